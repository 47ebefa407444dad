"""A layer means the same in every architecture, and vectors never depend on their batch."""

import shutil
from importlib.util import find_spec

import pytest
import torch
import transformers

from hyperbolic import probes
from hyperbolic.probes import Encoder, Encoding, InputError, word_vectors
from hyperbolic.probes.vectors.batching import Batching
from hyperbolic.probes.vectors.pieces import split_words
from tests.probes.support import edit_json

SHORT, LONG = ["the", "cat"], ["the", "clever", "painters", "repaired", "a", "bridge"] * 8
SIZES = {"vocab_size": 600, "hidden_size": 32, "num_hidden_layers": 3}
ATTENTION = SIZES | {"num_attention_heads": 2, "intermediate_size": 32}
GROUPED = ATTENTION | {"num_key_value_heads": 1, "head_dim": 16}
EYES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
EYES |= {"num_hidden_layers": 3, "image_size": 16, "patch_size": 8}
HYBRID = {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
HYBRID |= {f"linear_{part}_head_dim": 8 for part in ("key", "value")}
LED = {"encoder_layers": 3, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
CONFIGS = {
    "llama": GROUPED,
    "gemma3": {"text_config": GROUPED, "vision_config": EYES, "mm_tokens_per_image": 4},
    "mistral3": {"text_config": GROUPED, "vision_config": EYES},
    "qwen3_5": {
        "text_config": GROUPED | HYBRID,
        "vision_config": {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32},
    },
    "t5gemma": {"encoder": GROUPED, "decoder": GROUPED, "vocab_size": 600},
    "mamba": SIZES,
    "rwkv": SIZES,
    "fnet": SIZES | {"intermediate_size": 32},
    "convbert": ATTENTION | {"embedding_size": 32, "initializer_range": 0.2},
    "nystromformer": ATTENTION,
    "mobilebert": ATTENTION | {"embedding_size": 8, "intra_bottleneck_size": 16},
    "big_bird": ATTENTION | {"block_size": 2, "num_random_blocks": 1, "initializer_range": 0.2},
    "opt": SIZES | {"num_attention_heads": 2, "ffn_dim": 32, "word_embed_proj_dim": 16},
    "mpt": {"vocab_size": 600, "d_model": 32, "n_heads": 2, "n_layers": 3, "max_seq_len": 16},
    "led": LED
    | {"vocab_size": 600, "d_model": 32, "attention_window": 4}
    | {"max_encoder_position_embeddings": 16},
    "funnel": {"vocab_size": 600, "d_model": 32, "n_head": 2, "d_inner": 8, "block_sizes": [1, 2]},
}
WINDOWED, SHIFTED = {"mpt", "led"}, {"mamba", "rwkv"}


@pytest.fixture(scope="session")
def made(tmp_path_factory, tiny_model):
    """A random model's folder. Its tokenizer has a BOS token, and adds none."""
    root = tmp_path_factory.mktemp("architectures")

    def make(family):
        if family not in transformers.CONFIG_MAPPING:
            pytest.skip(f"transformers {transformers.__version__} has no {family}")
        if not (root / family).exists():
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(family, **CONFIGS[family])
            config.architectures = ["FunnelModel"] if family == "funnel" else None
            transformers.AutoModel.from_config(config).save_pretrained(root / family)
            tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model("gpt2"))
            tokenizer.bos_token = "<s>"
            tokenizer.save_pretrained(root / family)
        return root / family

    return make


def own_states(folder, words, start=()):
    """The model's own list of hidden states, by word, from a model that has seen nothing else."""
    pieces = split_words(Encoder(folder)._tokenizer, words)
    model = transformers.AutoModel.from_pretrained(folder)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    ids = torch.tensor([[*start, *(piece for word in pieces for piece in word)]])
    with torch.no_grad():
        states = model(input_ids=ids, output_hidden_states=True).hidden_states
    counts = list(map(len, pieces))
    return [
        torch.stack([own.mean(0) for own in layer[0, len(start) : ids.shape[1]].split(counts)])
        for layer in states
    ]


def assert_same(found, expected):
    assert ((found - expected).norm(dim=-1) <= 1e-4 * expected.norm(dim=-1)).all()


@pytest.mark.parametrize("family", sorted(CONFIGS.keys() - {"funnel"}))
def test_each_sentence_has_the_models_own_states(made, family):
    encoder = Encoder(made(family), encoding=Encoding(start_token="none"))
    sentences = [SHORT, LONG, LONG[:7], LONG[:6], LONG[1:7]]
    found = word_vectors(sentences, encoder, range(4))
    for number in (0, 3) if family in WINDOWED else (0, 1, 3):
        expected = own_states(made(family), sentences[number])
        for layer in range(4):
            own = found[layer].split(list(map(len, sentences)))[number]
            if family in SHIFTED and layer == 0:
                table = transformers.AutoModel.from_pretrained(made(family)).get_input_embeddings()
                pieces = split_words(encoder._tokenizer, sentences[number])
                assert_same(own, torch.stack([table.weight[word].mean(0) for word in pieces]))
            else:
                assert_same(own, expected[layer - (family in SHIFTED and layer < 3)])


def test_padding_is_used_only_where_the_trial_allows_it(made):
    assert Encoder(made("llama"))._batching(2) == Batching(True, 96)
    assert Encoder(made("fnet"))._batching(2) == Batching(True, 0)
    lengths = [200, 199, 200, 8, 7, 2]
    assert list(Batching(True, 96).batches(lengths)) == [[0, 2], [1], [3, 4], [5]]
    assert list(Batching().batches([3, 3])) == [[0], [1]]


def test_a_model_that_takes_no_mask_gets_none(made, monkeypatch):
    expected, forward = own_states(made("fnet"), SHORT)[2], transformers.FNetModel.forward

    def without_mask(self, input_ids, output_hidden_states=False):
        return forward(self, input_ids, output_hidden_states=output_hidden_states)

    monkeypatch.setattr(transformers.FNetModel, "forward", without_mask)
    assert_same(Encoder(made("fnet")).encode([SHORT, LONG], [2])[0][0], expected)


@pytest.mark.parametrize(("family", "start"), [("llama", [0]), ("mamba", [0]), ("convbert", [])])
def test_only_a_decoder_gets_a_start_token(made, family, start):
    (found,) = Encoder(made(family)).encode([LONG], [3])
    assert_same(found[0], own_states(made(family), LONG, start)[3])


def test_without_bos_it_is_eos_and_without_both_that_is_said(made, tiny_model, tmp_path, caplog):
    folder = shutil.copytree(made("llama"), tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model("gpt2"))
    tokenizer.eos_token = "</s>"
    tokenizer.save_pretrained(folder)
    assert_same(Encoder(folder).encode([SHORT], [2])[0][0], own_states(folder, SHORT, [2])[2])
    Encoder(tiny_model("gpt2")).encode([SHORT], [2])
    assert "has no BOS or EOS token" in caplog.text


def test_a_t5_encoder_saved_alone(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("t5"), tmp_path / "model")
    transformers.T5EncoderModel.from_pretrained(tiny_model("t5")).save_pretrained(folder)
    found, expected = (Encoder(name).encode([SHORT], [3]) for name in (folder, tiny_model("t5")))
    torch.testing.assert_close(found, expected)


def test_what_cannot_work_says_why(made):
    assert Encoder(made("funnel")).encode([LONG], [1])[0].shape == (1, len(LONG), 32)
    with pytest.raises(InputError, match=r"layer 3 of .* pools its positions"):
        Encoder(made("funnel")).encode([LONG], [3])
    with pytest.raises(InputError, match=r"differ in width, \[16, 32\]"):
        Encoder(made("opt")).encode([SHORT], [2, 3])
    with pytest.raises(InputError, match="a folder has no revisions"):
        Encoder(f"{made('opt')}@main")


@pytest.mark.skipif(find_spec("sentencepiece") is not None, reason="it is installed")
def test_a_sentencepiece_tokenizer_names_its_package(made, tmp_path):
    ignored = shutil.ignore_patterns("tokenizer*")
    folder = shutil.copytree(made("llama"), tmp_path / "model", ignore=ignored)
    (folder / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    with pytest.raises(InputError, match="pip install sentencepiece"):
        Encoder(folder)._tokenizer  # noqa: B018


def test_a_revision_is_pinned_to_its_commit():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    commit = Encoder(name).revision
    assert [Encoder(f"{name}@{wanted}").revision for wanted in ("main", commit)] == [commit] * 2
    with pytest.raises(InputError, match=f"cannot load the model {name}@no-such-branch"):
        Encoder(f"{name}@no-such-branch")


def test_a_models_own_code_runs_only_if_each_command_trusts_it(
    train, cli, evaluate, tense_run, splits, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("it asked"))
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "own.py").write_text(
        "from transformers import BertConfig, BertModel\n"
        "class Config(BertConfig):\n    model_type = 'own'\n"
        "class Model(BertModel):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_json(folder / "config.json", model_type="own", auto_map=classes)
    assert train("--model", folder, fails=True).endswith("pass --trust-remote-code")
    results = train("--model", folder, "--trust-remote-code")
    arguments = tmp_path / "run", splits["test"]
    assert evaluate(*arguments, "--trust-remote-code") == results["test"]
    assert cli("evaluate", *arguments, fails=True).endswith("pass --trust-remote-code")
    assert tense_run("--encoders", folder, fails=True).endswith("pass --trust-remote-code")
    study = tense_run("--encoders", folder, "--trust-remote-code", "--json")
    assert study["encoders"][0]["layer"] == 3


def test_each_choice_that_changes_the_vectors_has_its_own_entry(made, cache):
    def vectors(**choices):
        encoder = Encoder(made("llama"), encoding=Encoding(**choices))
        return word_vectors([SHORT, LONG], encoder, [2])[2]

    plain = vectors()
    assert torch.equal(vectors(dtype="auto", device_map="cpu"), plain)
    assert torch.equal(vectors(cache_dtype="bfloat16"), plain.bfloat16())
    for dtype in "bfloat16", "float16":
        assert 0 < (vectors(dtype=dtype) - plain).norm() / plain.norm() < 0.02
    assert not torch.allclose(vectors(start_token="none"), plain)
    entries = probes.list_cache()
    assert len(entries) == 5
    assert sum("stored in bfloat16" in entry.content for entry in entries) == 1
    probes.clear_cache(everything=True)
    assert not list(cache.glob("features/*"))


@pytest.mark.parametrize("device_map", ["cpu", "auto"])
def test_a_device_map_changes_no_vector(made, device_map):
    plain = Encoder(made("llama"))
    mapped = Encoder(made("llama"), encoding=Encoding(device_map=device_map))
    for pair in (plain, mapped), (plain.untrained(), mapped.untrained()):
        torch.testing.assert_close(*(own.encode([LONG], [2]) for own in pair), rtol=1e-4, atol=1e-5)


def test_a_run_evaluates_and_parses_as_it_was_trained(
    train, cli, evaluate, made, splits, tmp_path, cache
):
    flags = "--dtype", "bfloat16", "--cache-dtype", "bfloat16", "--normalize", "rms"
    results = train("--model", made("llama"), *flags)
    assert results["config"]["encoding"] == {"dtype": "bfloat16", "start_token": 0}
    shutil.rmtree(cache)
    assert evaluate(tmp_path / "run", splits["test"]) == results["test"]
    assert "\troot\t" in cli("parse", tmp_path / "run", "a cat")


def test_an_earlier_releases_run_keeps_its_layer_and_its_lack_of_a_start_token(
    train, evaluate, made, splits, tmp_path
):
    results = train("--model", made("mamba"), "--layer", 2, "--start-token", "none")
    released = "model model_revision layer probe task rank curvature".split()  # noqa: SIM905
    config = {key: results["config"][key] for key in released} | {"layer": 1}
    edit_json(tmp_path / "run/results.json", config=config)
    train("--model", made("mamba"), "--layer", 1, "--start-token", "none", out="in the same cache")
    assert evaluate(tmp_path / "run", splits["test"]) == results["test"]
