import geoopt
import h5py
import numpy as np
import pytest
import torch
import transformers

from hyperbolic import probes
from hyperbolic.probes.structural.runs.experiment import encoder_of
from hyperbolic.probes.structural.runs.input_options import stored_input_options
from hyperbolic.probes.vectors.user_features import UserSource
from tests.probes.support import row

SENTENCES = [["the", "cat", "can't", "sleep"], ["gardens"], ["a", "U.S.", "bookkeeper"]]


@pytest.fixture
def treebank(tmp_path):
    blocks = ("".join(row(i + 1, word, i) for i, word in enumerate(s)) for s in SENTENCES)
    (tmp_path / "t.conllu").write_text("\n".join(blocks))
    return tmp_path / "t.conllu"


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for number, array in enumerate(arrays):
            file[str(number)] = array
    return path


def read(vectors, treebank, layer, encoder=None, first_layer=None):
    sentences = probes.read_treebank(treebank).sentences
    source = UserSource(probes.UserFeatures(vectors, first_layer), sentences, encoder)
    return probes.word_vectors([s.forms for s in sentences], source, [layer])[layer]


@pytest.mark.parametrize("is_running_text", [False, True])
def test_a_file_of_pieces_is_pooled_and_starts_at_layer_1(
    treebank, tiny_model, tmp_path, is_running_text
):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
    split = tokenizer.tokenize if is_running_text else tokenizer.backend_tokenizer.model.tokenize
    counts = [[len(split(word)) for word in words] for words in SENTENCES]
    arrays = [torch.randn(3, sum(own) + 2, 48) for own in counts]
    means = [
        pieces.mean(0)
        for array, own in zip(arrays, counts, strict=True)
        for pieces in array[1, 1:-1].split(own)
    ]
    path, encoder = hdf5(tmp_path / "f.h5", arrays), probes.Encoder(tiny_model())
    torch.testing.assert_close(read(path, treebank, 2, encoder), torch.stack(means))
    with pytest.raises(probes.InputError, match="valid layers are 1 to 3"):
        read(path, treebank, 0, encoder)
    with pytest.raises(probes.InputError, match=r"sentence 0 .* but 4 words; .* `model`"):
        read(path, treebank, 1)
    arrays[2] = arrays[2][:, 1:]
    wanted = sum(counts[2]) + 2
    message = f"sentence 2 .* {wanted - 1} vectors, but {wanted}"
    with pytest.raises(probes.InputError, match=message):
        read(hdf5(tmp_path / "g.h5", arrays), treebank, 1, encoder)


def test_words_come_alike_from_a_file_a_list_and_one_array(treebank, tmp_path):
    packed = torch.randn(2, 8, 5).half()
    parts = [part.numpy() for part in packed.split([4, 1, 3], 1)]
    for vectors in hdf5(tmp_path / "f.h5", parts), parts, packed:
        assert torch.equal(read(vectors, treebank, 1), packed[1].float())
    assert torch.equal(read(packed[0], treebank, 7, first_layer=7), packed[0].float())


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([np.ones((4, 5))] * 2, "2 sentences, but the treebank has 3"),
        ([np.ones((4, 5))] * 3, r"sentence 1 \(sent_id 2\) has 4 vectors, but 1 words"),
        ([np.ones((n, n)) for n in (4, 1, 3)], "width 1, but the first has 1 of width 4"),
        ([np.ones(4)] * 3, "must be numbers shaped"),
        (np.ones((9, 5)), r"8 words, but their array has shape \(9, 5\)"),
        (np.full((8, 5), np.nan), "holds NaN"),
        (__file__, "not a readable HDF5 file"),
    ],
)
def test_vectors_that_do_not_fit_are_named(treebank, vectors, message):
    with pytest.raises(probes.InputError, match=message):
        read(vectors, treebank, 0)


def test_own_features_need_no_model(cli, evaluate, treebank, tmp_path):
    path = hdf5(tmp_path / "f.h5", [torch.randn(2, len(words), 5) for words in SENTENCES])
    data = "--train", treebank, "--dev", treebank, "--epochs", 1, "--train-features", path
    assert "features for the dev file" in cli("sweep", *data, "--out", tmp_path / "s", fails=True)
    data += "--dev-features", path
    dev = cli("train", *data, "--layer", 1, "--out", tmp_path / "run", "--json")["dev"]
    assert evaluate(tmp_path / "run", treebank, "--features", path) == dev
    assert "give --features" in cli("evaluate", tmp_path / "run", treebank, fails=True)
    options = "--losses", "l1", "--workers", 1, "--json"  # The count depends on the best layers.
    results = cli("sweep", *data, "--out", tmp_path / "s", *options)
    assert (results["runs"], results["config"]["layers"]) == (6 + 3 * 2 + 2, [0, 1])
    assert "no untrained control" in results["notes"][0]


@pytest.mark.parametrize(("size", "k"), [(6, -1.0), (3, -0.5), (9, -1.0)])
@pytest.mark.parametrize("task", ["distance", "depth"])
def test_a_poincare_checkpoint_predicts_as_geoopt_does(
    cli, tiny_model, tmp_path, monkeypatch, size, k, task
):
    ball = geoopt.Stereographic(k).double()
    proj, trans = torch.randn(48, 6).double() / 20, torch.randn(size, 6).double() / 6
    with monkeypatch.context() as patch:  # The checkpoint claims to come from a GPU.
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        weights = {"proj": proj, "trans": trans, "ball.k": ball.k}
        torch.save(weights, tmp_path / "p", _use_new_zipfile_serialization=False)
    flags = "--model", tiny_model(), "--layer", 2, "--task", task, "--out", tmp_path / "run"
    cli("import", tmp_path / "p", *flags)
    h = torch.randn(5, 48).double() * torch.logspace(0, 2, 5)[:, None]  # some are clipped
    q = ball.mobius_matvec(trans, ball.expmap0(h @ proj))
    expected = ball.dist(q[:, None], q) if task == "distance" else ball.dist0(q)
    found = probes.load_run(tmp_path / "run").probe.answer(h)
    torch.testing.assert_close(found, expected**2, rtol=1e-5, atol=1e-6)


def test_a_euclidean_checkpoint_is_scored_and_a_wrong_one_refused(
    cli, splits, tiny_model, tmp_path
):
    def load(content, fails=True):
        torch.save(content, tmp_path / "p")
        flags = "--model", tiny_model(), "--layer", 2, "--out", tmp_path / "run"
        return cli("import", tmp_path / "p", *flags, fails=fails)

    proj, h = torch.randn(48, 4), torch.randn(3, 48)
    assert "more than tensors" in load(torch.nn.Linear(1, 1))
    assert "holds ['weight']" in load({"weight": proj})
    assert "width 47, but these have 48" in load({"proj": proj[1:]})
    assert "negative" in load({"proj": proj, "trans": torch.eye(4), "ball.k": torch.tensor(1.0)})
    load({"proj": proj}, fails=False)
    found = probes.load_run(tmp_path / "run").probe.answer(h)
    torch.testing.assert_close(found, ((h[:, None] - h) @ proj).square().sum(-1))
    assert 0 < cli("evaluate", tmp_path / "run", splits["dev"], "--json")["uuas"] < 1


def test_rows_for_multiword_tokens_are_named_as_the_cause(tmp_path):
    (tmp_path / "t").write_text("1-2\tdu" + "\t_" * 8 + f"\n{row(1, 'de')}{row(2, 'le', 1)}")
    with pytest.raises(probes.InputError, match=r"3 vectors, but 2 words\. It also has 1 row"):
        read([torch.randn(3, 4)], tmp_path / "t", 0)


@pytest.mark.parametrize(
    ("keys", "flags", "segment"),
    [
        (["proj"], [], 1),
        (["proj"], ["--trained-by", "chen"], 0),
        (["proj", "trans", "ball.k"], [], 0),
    ],
)
def test_a_checkpoint_gets_the_vectors_that_it_was_trained_on(
    cli, tiny_model, tmp_path, keys, flags, segment
):
    weights = {"proj": torch.randn(48, 4), "trans": torch.eye(4), "ball.k": torch.tensor(-1.0)}
    torch.save({key: weights[key] for key in keys}, tmp_path / "p")
    flags = *flags, "--model", tiny_model(), "--layer", 2, "--out", tmp_path / "run"
    cli("import", tmp_path / "p", *flags)
    words, tokenizer = SENTENCES[0], transformers.AutoTokenizer.from_pretrained(tiny_model())
    pieces = [[piece.id for piece in tokenizer.backend_tokenizer.model.tokenize(w)] for w in words]
    ids = torch.tensor([[0, *(piece for word in pieces for piece in word), 2]])
    assert ids[0].tolist() != tokenizer(" ".join(words))["input_ids"]
    model = transformers.AutoModel.from_pretrained(tiny_model())
    output = model(ids, token_type_ids=torch.full_like(ids, segment), output_hidden_states=True)
    expected = [own.mean(0) for own in output.hidden_states[2][0, 1:-1].split([*map(len, pieces)])]

    probes.word_vectors([words], probes.Encoder(tiny_model()), [2])  # This entry must not serve.
    run = probes.load_run(tmp_path / "run")
    encoder = encoder_of(run, torch.device("cpu"), stored_input_options(run.results["config"]))
    torch.testing.assert_close(probes.word_vectors([words], encoder, [2])[2], torch.stack(expected))


def test_a_model_that_their_code_cannot_run_is_encoded_our_way(cli, tiny_model, tmp_path):
    torch.save({"proj": torch.randn(48, 4)}, tmp_path / "p")
    flags = tmp_path / "p", "--model", tiny_model("gpt2"), "--layer", 2, "--out", tmp_path / "run"
    assert "lacks its WordPiece" in cli("import", *flags, "--trained-by", "chen", fails=True)
    assert "--trained-by hyperbolic" in cli("import", *flags)
