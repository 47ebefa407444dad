"""A model's folder gives the model's own vectors, or a message with the cause."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from hyperbolic.probes import Encoder, Encoding, InputError, word_vectors
from hyperbolic.probes.vectors.pieces import pool, split_words
from tests.probes.support import edit_json
from tests.probes.test_models import ATTENTION, CONFIGS, EYES, LONG, SHORT

AS_GIVEN = Encoding(start_token="none")


@pytest.fixture
def saved(tiny_model, tmp_path):
    """Saves a random model of a configuration, with a byte-level tokenizer."""

    def save(family, **options):
        config = transformers.AutoConfig.for_model(family, **options)
        (model := transformers.AutoModel.from_config(config).eval()).save_pretrained(tmp_path / "m")
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model("gpt2"))
        tokenizer.save_pretrained(tmp_path / "m")
        return model, tmp_path / "m"

    return save


@torch.no_grad()
def output_of(model, encoder, words):
    pieces = split_words(encoder._tokenizer, words)
    ids = torch.tensor([[piece for word in pieces for piece in word]])
    return pool(model(input_ids=ids).last_hidden_state[0], list(map(len, pieces)))


@pytest.mark.parametrize(
    ("family", "rename", "message"),
    [
        ("opt", lambda key: None if "layers.2" in key else key, r"lacks 16 weights.*layers\.2"),
        ("opt", lambda key: f"_orig_mod.{key}", r"It has _orig_mod\.decoder"),
        ("led", lambda key: None if "encoder.layers.1" in key else key, r"encoder\.layers\.1"),
        ("led", lambda key: None if "shared" in key or "embed_tokens" in key else key, "lacks"),
    ],
)
def test_a_checkpoint_that_lacks_weights_is_refused(saved, family, rename, message):
    folder = saved(family, **CONFIGS[family])[1]
    weights = load_file(file := folder / "model.safetensors")
    kept = {rename(key): value.clone() for key, value in weights.items() if rename(key)}
    save_file(kept, file, {"format": "pt"})
    with pytest.raises(InputError, match=message):
        Encoder(folder).encode([SHORT], [1])


@pytest.mark.parametrize("is_whole", [False, True])
def test_the_last_layer_of_clip_is_its_text_towers_output(saved, is_whole):
    if is_whole:
        model, folder = saved("clip", text_config=ATTENTION, vision_config=EYES)
    else:
        model, folder = saved("clip_text_model", **ATTENTION)
    encoder = Encoder(folder, encoding=AS_GIVEN)
    expected = output_of(model.text_model if is_whole else model, encoder, SHORT)
    torch.testing.assert_close(word_vectors([SHORT], encoder, [1, 3])[3], expected)


def test_a_stored_run_keeps_the_last_layer_that_it_was_trained_on(
    saved, train, evaluate, splits, tmp_path, monkeypatch
):
    flags = "--model", saved("clip_text_model", **ATTENTION)[1], "--layer", 3
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "version", 1)
        earlier = train(*flags, out="earlier")
    del earlier["config"]["encoder_version"]
    (tmp_path / "earlier/results.json").write_text(json.dumps(earlier))
    today = train(*flags)
    assert today["test"] != earlier["test"]
    assert evaluate(tmp_path / "earlier", splits["test"]) == earlier["test"]
    assert evaluate(tmp_path / "run", splits["test"]) == today["test"]


@pytest.mark.parametrize("family", ["bert", "gpt2", "t5"])
def test_a_config_that_asks_for_tuples_changes_nothing(tiny_model, tmp_path, family):
    folder = shutil.copytree(tiny_model(family), tmp_path / "model")
    edit_json(folder / "config.json", return_dict=False)
    found, expected = (Encoder(own).encode([SHORT], [1, 3]) for own in (folder, tiny_model(family)))
    torch.testing.assert_close(found, expected)


def test_an_adapters_folder_is_named_as_the_cause(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(InputError, match=r"PEFT adapter.*merge_and_unload"):
        Encoder(tmp_path)


def test_a_model_without_positions_reads_as_much_as_its_tokenizer_allows(saved):
    model, folder = saved("bloom", vocab_size=600, hidden_size=16, n_layer=1, n_head=2)
    assert Encoder(folder)._positions == 512
    edit_json(folder / "tokenizer_config.json", model_max_length=2048)
    encoder, words = Encoder(folder, encoding=AS_GIVEN), LONG * 12
    assert encoder._positions == 2048
    torch.testing.assert_close(encoder.encode([words], [1])[0][0], output_of(model, encoder, words))


@pytest.mark.parametrize("trim_offsets", [False, True])
def test_each_word_keeps_its_pieces_when_offsets_are_trimmed(trim_offsets):
    vocabulary = {piece: number for number, piece in enumerate(["<unk>", "Ġ", "I", "ĠI", "a"])}
    core = Tokenizer(models.BPE(vocabulary, [("Ġ", "I")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    core.post_processor = processors.RobertaProcessing(("x", 8), ("y", 9), trim_offsets, False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>", add_prefix_space=True
    )
    assert split_words(tokenizer, ["I", "a", "I"]) == [[3], [1, 4], [3]]
    assert split_words(tokenizer, ["a", "I"]) == [[1, 4], [3]]


def test_a_word_that_spells_a_special_token_is_text():
    pieces = ["<unk>", "</s>", "▁", "a", "<", "/", "s", ">"]
    core = Tokenizer(models.Unigram([(piece, -float(len(piece) == 1)) for piece in pieces], 0))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>", eos_token="</s>"
    )
    found = split_words(tokenizer, ["a", "</s>", "a</s>", "?"])
    assert found == [[2, 3], [2, 4, 5, 6, 7], [2, 3, 4, 5, 6, 7], [2, 0]]
