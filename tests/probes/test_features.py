import json
import shutil

import pytest
import torch
import transformers

from hyperbolic.probes import Encoder, InputError, word_vectors
from hyperbolic.probes.vectors import features
from hyperbolic.probes.vectors.pieces import split_words, windows
from tests.probes.conftest import POSITIONS

FAMILIES = ["bert", "gpt2", "roberta", "t5", "albert"]
SHORT = ["the", "cat"]
LONG = ["the", "clever", "painters", "quietly", "repaired", "unheardof", "bridges"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("layer", [0, 2, 3])
def test_a_word_is_the_mean_of_its_pieces_alone_or_in_a_batch(tiny_model, family, layer):
    folder = tiny_model(family)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)
    model = model.get_encoder() if family == "t5" else model
    batch = Encoder(folder).encode([SHORT, LONG], [layer])
    for words, found in zip([SHORT, LONG], batch, strict=True):
        encoded = tokenizer(" ".join(words), return_tensors="pt")
        output = model(input_ids=encoded["input_ids"], output_hidden_states=True)
        states = output.hidden_states[layer][0]
        owners = torch.tensor([-1 if word is None else word for word in encoded.word_ids()])
        expected = torch.stack([states[owners == word].mean(0) for word in range(len(words))])
        torch.testing.assert_close(found[0], expected, rtol=1e-4, atol=1e-5)


def test_the_encoder_stops_at_the_layer(tiny_model):
    encoder, ran = Encoder(tiny_model()), []
    for number, block in enumerate(encoder._layers.blocks):
        block.register_forward_hook(lambda *_, number=number: ran.append(number))
    encoder.encode([SHORT], [1])
    assert ran == [0]


@pytest.mark.parametrize("invisible", ["\u200b", "\u00ad", "\ufffd"])
def test_a_word_without_pieces_gets_the_unknown_token(tiny_model, invisible):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
    pieces = split_words(tokenizer, ["a", invisible, "b"])
    assert list(map(tokenizer.convert_ids_to_tokens, pieces)) == [["a"], ["<unk>"], ["b"]]
    assert Encoder(tiny_model()).encode([[invisible]], [1])[0].shape == (1, 1, 48)


@pytest.mark.parametrize("family", ["gpt2", "roberta"])
def test_byte_level_pieces_keep_the_leading_space(tiny_model, family):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model(family))
    pieces = split_words(tokenizer, ["the", "cat", "6 000", "</s>", "Ω"])
    spelled = ["".join(tokenizer.convert_ids_to_tokens(word)) for word in pieces]
    assert spelled == ["the", "Ġcat", "Ġ6Ġ000", "Ġ</s>", "ĠÎ©"]
    assert tokenizer.sep_token_id not in pieces[3]


@pytest.mark.parametrize("size", [1, 2, 7, 10])
@pytest.mark.parametrize("pieces", [1, 10, 11, 37])
def test_windows_keep_each_piece_once_and_away_from_their_ends(pieces, size):
    found = windows(pieces, size)
    assert [piece for window in found for piece in window.kept] == list(range(pieces))
    for seen, kept in found:
        assert len(seen) <= size
        assert kept.start == 0 or kept.start - seen.start >= size // 4
        assert kept.stop == pieces or seen.stop - kept.stop >= size // 4


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sentence_longer_than_the_positions_loses_no_word(tiny_model, family):
    words, encoder = SHORT * 3 * POSITIONS, Encoder(tiny_model(family))
    (before,) = encoder.encode([words], [2])
    (after,) = encoder.encode([[*words[:-1], "a"]], [2])
    assert before.shape == (1, len(words), 48)
    assert torch.allclose(before[0, :POSITIONS], after[0, :POSITIONS], atol=1e-5)
    assert not torch.allclose(before[0, -1], after[0, -1], atol=1e-2)


@pytest.mark.parametrize("layer", [-1, 4])
def test_a_missing_layer_is_refused_before_the_weights_load(tiny_model, layer):
    encoder = Encoder(tiny_model())
    with pytest.raises(InputError, match="valid layers are 0 to 3"):
        word_vectors([SHORT], encoder, [layer])
    assert "_model" not in vars(encoder)


def test_the_cache_is_keyed_by_text_weights_and_layer(tiny_model, tmp_path, cache):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    first = word_vectors([SHORT, LONG], Encoder(folder), [1, 2])
    encoder = Encoder(folder)
    assert torch.equal(word_vectors([SHORT, LONG], encoder, [2])[2], first[2])
    assert "_model" not in vars(encoder)
    word_vectors([SHORT + LONG], encoder, [2])
    torch.manual_seed(1)
    transformers.AutoModel.from_config(encoder._config).save_pretrained(folder)
    assert not torch.equal(word_vectors([SHORT, LONG], Encoder(folder), [2])[2], first[2])
    assert len(list((cache / "features").iterdir())) == 4


def test_a_killed_extraction_resumes_and_a_damaged_one_is_redone(tiny_model, monkeypatch, cache):
    sentences, encoder = [LONG[:n] for n in (3, 7, 1, 5, 2, 6)], Encoder(tiny_model())
    expected, encode, seen = torch.cat(encoder.encode(sentences, [2]), 1)[0], encoder.vectors_of, []

    def encode_until_killed(text, numbers, layers):
        seen.append(len(text[numbers[0]]))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return encode(text, numbers, layers)

    monkeypatch.setattr(features, "_WORDS_PER_STEP", 1)
    monkeypatch.setattr(encoder, "vectors_of", encode_until_killed)
    with pytest.raises(KeyboardInterrupt):
        word_vectors(sentences, encoder, [2])
    torch.testing.assert_close(word_vectors(sentences, encoder, [2])[2], expected)
    assert seen == [7, 6, 5, 5, 3, 2, 1]

    (entry,) = (cache / "features").iterdir()
    assert json.loads((entry / "entry.json").read_text())["format"] == 1
    (entry / "vectors.f32").write_bytes(bytes(100))
    torch.testing.assert_close(word_vectors(sentences, encoder, [2])[2], expected)
