import bz2
import copy
import gzip
import lzma
import pickle
import unicodedata

import pytest

from hyperbolic import Trees
from hyperbolic.probes import InputError, read_treebank


def row(id, form="w", head=0, upos="X", xpos="_"):
    return f"{id}\t{form}\t_\t{upos}\t{xpos}\t_\t{head}\tdep\t_\t_\n"


CLEAN = (
    "# sent_id = first\n"
    + (row(1, "I", 4) + row("2-3", "can't", "_") + row(2, "ca", 4) + row(3, "n't", 4))
    + (row(4, "go") + row("4.1", "go", "_") + "\n")
    + (row(1, "#tag") + row(2, "_", 1) + row(3, "6 000", 1) + row(4, "café", 3))
    + (row(5, "a  b\u2028c", 3) + "\n")
)


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "file.conllu"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def test_words_are_the_rows_with_whole_ids(write, cli):
    first, second = read_treebank(write(CLEAN)).sentences
    assert (first.id, first.forms) == ("first", ["I", "ca", "n't", "go"])
    assert Trees(first.parents).path_lengths()[0, 1] == 2
    assert (second.id, second.forms) == ("2", ["#tag", "_", "6 000", "café", "a  b\u2028c"])
    expected = {"sentences": 2, "words": 9, "longest": 5, "edge_length_sum": 12}
    assert cli("inspect", write(CLEAN), "--json") == expected


SAVED_AS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "joined files with marks": CLEAN.replace("\n\n", "\n\n\ufeff"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "trailing spaces": CLEAN.replace("\n", "  \n"),
    "trailing tabs": CLEAN.replace("\n", "\t\n"),
    "no last blank line": CLEAN.rstrip("\n"),
    "extra blank lines": "\n\n" + CLEAN.replace("\n\n", "\n\n \n\n"),
    "nfd": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "xz": lzma.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(write, way):
    assert read_treebank(write(SAVED_AS[way])).sentences == read_treebank(write(CLEAN)).sentences


@pytest.mark.parametrize(
    ("upos", "xpos", "expected"),
    [("PUNCT", "_", True), ("_", ",", True), ("-LRB-", "-LRB-", True), ("``", "_", True),
     ("SYM", ".", False), ("NN", "NN", False), ("_", "$", False)],
)  # fmt: skip
def test_punctuation_is_found_in_whichever_column_has_it(write, upos, xpos, expected):
    (sentence,) = read_treebank(write(row(1, upos=upos, xpos=xpos))).sentences
    assert sentence.words[0].is_punctuation == expected


@pytest.mark.parametrize(
    ("bad", "line", "cause"),
    [
        (row(1) + row(2), 4, "two roots"),
        (row(1, head=2) + row(2, head=1), 3, "no root"),
        (row(1) + row(2, head=3) + row(3, head=2), 4, "cycle"),
        (row(1) + row(2, head=2), 4, "cycle"),
        (row(1) + row(2, head="_"), 4, "HEAD must be"),
        (row(1) + row(2, head=3), 4, "out of range"),
        (row(1) + row(2, head=-1), 4, "out of range"),
        (row(1) + "2\tw\t_\n", 4, "10 tab-separated columns, found 3"),
        (row(1) + row(3, head=1), 4, "expected ID 2"),
        (row(1) + row(1), 4, "blank line missing"),
        (row(1, "caf\udce9"), 3, "0xe9 is not UTF-8"),
    ],
)
def test_a_fault_is_named_or_skipped(write, cli, bad, line, cause):
    path = write((row(1) + "\n" + bad + "\n" + row(1)).encode(errors="surrogateescape"))
    message = cli("inspect", path, fails=True)
    assert f"{path}:{line}: " in message
    assert cause in message
    counts = cli("inspect", path, "--skip-invalid", "--json")
    assert (counts["sentences"], counts["skipped"]) == (2, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no sentences"),
        ("# only a comment\n\n", "no sentences"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged"),
        (CLEAN.encode("utf-16")[:-1], "decoded|UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("x" * 2_000_000, "longer than"),
    ],
    ids=range(6),
)
def test_an_unusable_file(write, content, cause):
    with pytest.raises(InputError, match=cause):
        read_treebank(write(content))


def test_a_missing_file(cli, tmp_path):
    assert "No such file" in cli("inspect", tmp_path / "none.conllu", fails=True)


def test_the_validation_cases_of_universal_dependencies(real_data):
    for path in (real_data / "conllu-cases").rglob("*.conllu"):
        try:
            sentences = read_treebank(path).sentences
        except InputError:
            assert "invalid" in path.parts or path.name == "empty-file.conllu"
            continue
        rows = [line.split("\t") for line in path.read_text().splitlines()]
        heads = [int(r[6]) - 1 for r in rows if r[0].strip().isdecimal()]
        assert [parent for s in sentences for parent in s.parents] == heads
        assert len(Trees(heads, list(map(len, sentences)))) == len(sentences)


def test_a_sentence_can_be_copied_and_pickled(splits):
    sentence = read_treebank(splits["dev"]).sentences[0]
    for clone in sentence, copy.deepcopy(sentence), pickle.loads(pickle.dumps(sentence)):
        assert clone == sentence
        features = next(word.features for word in clone.words if "Tense" in word.features)
        with pytest.raises(TypeError, match="read-only"):
            features["Tense"] = "Fut"
