"""The text as it was written: from CoNLL-U to the model, and the window in which it is read."""

import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from hyperbolic import probes
from hyperbolic.probes import Encoder, Encoding, InputError, word_vectors
from hyperbolic.probes.data.passages import passage_of, spaced
from hyperbolic.probes.vectors.conventions import CONVENTIONS
from hyperbolic.probes.vectors.pieces import split_passage
from tests.probes.conftest import POSITIONS, SOURCE


def rows(*lines):
    cells = (line.split() for line in lines)
    return "".join("{}\t{}\t_\tX\t_\t_\t{}\tdep\t_\t{}\n".format(*row) for row in cells)


def marked(template):
    """Return the passage in which brackets mark the words."""
    before, *parts = template.split("[")
    words = (part.split("]") for part in parts)
    return passage_of((before if n == 0 else "", *word) for n, word in enumerate(words))


def words_in(passage):
    return [passage.text[start:end] for start, end in passage.spans]


def test_a_treebank_of_code_gives_back_its_source(code):
    (sentence,) = probes.read_treebank(code["dev"]).sentences
    assert sentence.is_code
    assert sentence.passage.text == SOURCE.format(sentence.forms[1])
    assert words_in(sentence.passage) == [form.replace("a b", "a  b") for form in sentence.forms]


def test_multiword_tokens_and_odd_escapes(tmp_path):
    lines = ["1-2 du _ _", "1 de 0 _", "2 le 1 _", "3-4 don't _ SpaceAfter=No", "3 do 1 _"]
    lines += [
        "4 n't 1 _",
        "4.1 x _ _",
        "5-9 far _ _",
        r"5 ! 1 A=b|SpacesAfter=\u00A0\uD800\UFFFFFFFF\q",
    ]
    (tmp_path / "t").write_text(rows(*lines))
    (sentence,) = probes.read_treebank(tmp_path / "t").sentences
    assert sentence.passage.text == "de le don't!\xa0\\uD800\\UFFFFFFFF\\q"
    assert words_in(sentence.passage) == sentence.forms


def test_a_piece_is_cut_between_words_and_the_space_belongs_to_no_word():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.train_from_iterator(["f ():\n  # c\n  éé"] * 9)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    passage = marked("[f] [(][)][:]\n  # c\n  [é][é] ")
    assert "Ġ():" in tokenizer.tokenize(passage.text)
    ids, of_word = split_passage(tokenizer, passage)
    tokens = tokenizer.convert_ids_to_tokens(ids)
    assert "".join(tokens) == "fĠ():ĊĠĠ#ĠcĊĠĠÃ©Ã©"
    # A byte-level piece outside ASCII is not cut, and serves both of its words.
    spelled = ["".join(tokens[at] for at in word) for word in of_word]
    assert spelled == ["f", "Ġ(", ")", ":", "ĠÃ©Ã©", "ĠÃ©Ã©"]


def test_indentation_that_is_spelled_space_by_space_is_read_once():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.train_from_iterator(["a a\na ##"] * 9)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    ids, of_word = split_passage(tokenizer, marked("[a]\n        [a] ####\n[a   a]"))
    tokens = tokenizer.convert_ids_to_tokens(ids)
    assert "".join(tokens) == "aĊĠĠaĠ####ĊaĠĠĠa"  # The spaces within a word all stay.
    assert ["".join(tokens[at] for at in word) for word in of_word] == ["a", "Ġa", "aĠĠĠa"]


def test_dropped_words_get_the_unknown_token_in_their_places(tiny_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
    ids, of_word = split_passage(tokenizer, marked("[\u200b] [a] [\u200b] cat [b] [\u200b]"))
    assert tokenizer.convert_ids_to_tokens(ids) == ["<unk>", "a", "<unk>", "cat", "b", "<unk>"]
    assert of_word == [[0], [1], [2], [4], [5]]


@pytest.mark.parametrize("family", ["bert", "gpt2", "roberta"])
@pytest.mark.parametrize("comment", [1, 3 * POSITIONS])
def test_the_model_reads_what_is_between_the_words(tiny_model, family, comment):
    encoder, text = Encoder(tiny_model(family)), ["the", *["cat"] * comment, "cat", "the"]
    passage = marked(f"[the] {'cat ' * comment}[cat] [the] ")
    found, whole, same = encoder.encode([passage, text, spaced(text)], [2])
    torch.testing.assert_close(same, whole)
    torch.testing.assert_close(found, whole[:, [0, -2, -1]])


def test_the_cache_tells_spacings_and_windows_apart(tiny_model):
    texts = [["a", "b"] * 9], [marked("[a]\n[b] " * 9)], [marked("[a] [b]\n" * 9)]
    found = []
    for window in None, 16:
        encoder = Encoder(tiny_model("roberta"), encoding=Encoding(window=window))
        for text in texts:
            found.append(word_vectors(text, encoder, [2])[2])
            torch.testing.assert_close(found[-1], encoder.encode(text, [2])[0][0])
    assert len({vectors.numpy().tobytes() for vectors in found}) == 6


def test_only_a_new_run_on_bert_has_a_short_window(tiny_model, monkeypatch):
    monkeypatch.setattr("hyperbolic.probes.vectors.encoder.BERT_WINDOW", 16)

    def vectors(window=None, family="bert", **attributes):
        encoder = Encoder(tiny_model(family), encoding=Encoding(window=window))
        vars(encoder).update(attributes)
        return encoder.encode([["the", "cat"] * 20], [2])[0]

    assert torch.equal(vectors(), vectors(16))
    assert not torch.allclose(vectors(), vectors(POSITIONS))
    assert torch.equal(vectors(family="gpt2"), vectors(POSITIONS, "gpt2"))
    assert torch.equal(vectors(version=2), vectors(POSITIONS))
    assert torch.equal(vectors(convention=CONVENTIONS["chen"]), vectors(POSITIONS))
    with pytest.raises(InputError, match="reads at most 24 pieces"):
        vectors(25)
    with pytest.raises(InputError, match="at least 16 pieces"):
        vectors(0)


def test_only_code_is_read_as_written_and_a_run_keeps_its_choice(
    train, evaluate, code, tiny_model, tmp_path
):
    flags = "--train", code["train"], "--dev", code["dev"], "--model", tiny_model("roberta")
    written = train(*flags, "--window", 16, out="written")
    stored = train(*flags, "--window", 16, "--spacing", "spaces", out="stored")
    assert (written["config"]["spacing"], train()["config"]["spacing"]) == ("written", "spaces")
    assert written["epochs"][0]["dev_loss"] != stored["epochs"][0]["dev_loss"]
    del stored["config"]["spacing"]
    (tmp_path / "stored/results.json").write_text(json.dumps(stored))
    entries = set((tmp_path / "cache/features").iterdir())
    assert evaluate(tmp_path / "written", code["dev"]) == written["dev"]
    assert evaluate(tmp_path / "stored", code["dev"]) == stored["dev"]
    assert set((tmp_path / "cache/features").iterdir()) == entries
