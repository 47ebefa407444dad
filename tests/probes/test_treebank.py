import bz2
import copy
import csv
import gzip
import io
import lzma
import pickle
import unicodedata
import zipfile
from dataclasses import replace

import pytest

from hyperbolic import Trees
from hyperbolic.probes import InputError, as_conllu, read_treebank
from tests.probes.support import row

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
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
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
        (bytes(range(256)), "not UTF-8 text"),
        (b"\x7fELF\2\1\1\0\0", "a zero byte"),
        ("x" * 2_000_000, "longer than"),
    ],
    ids=range(7),
)
def test_an_unusable_file(write, content, cause):
    with pytest.raises(InputError, match=cause):
        read_treebank(write(content))


@pytest.mark.parametrize("end", ["\n", "\r\n", ""])
def test_a_line_may_have_exactly_a_million_characters(write, end):
    comment = "#" * 1_000_000
    assert len(read_treebank(write(row(1) + comment + end)).sentences) == 1
    with pytest.raises(InputError, match=":2: the line is longer"):
        read_treebank(write(row(1) + comment + "#" + end))


def test_the_content_says_how_a_file_is_packed(tmp_path):
    (tmp_path / "unpacked.conllu.gz").write_text(CLEAN)
    assert len(read_treebank(tmp_path / "unpacked.conllu.gz").sentences) == 2
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.conllu", CLEAN)
    with pytest.raises(InputError, match="is a zip archive"):
        read_treebank(tmp_path / "a.zip")


@pytest.mark.parametrize(
    ("columns", "line"),
    [
        ("ID LEMMA FORM UPOS XPOS FEATS HEAD DEPREL DEPS MISC", "1 sing sang X _ _ 0 root _ _"),
        (
            "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC A:B",
            "1 sang sing X _ _ 0 root _ _ *",
        ),
        ("FORM ID HEAD LEMMA", "sang 1 0 sing"),
    ],
)
def test_conllu_plus_is_read_by_its_header(write, columns, line):
    line = line.replace(" ", "\t")
    sentences = read_treebank(write(f"# global.columns = {columns}\n{line}\n\n{line}\n")).sentences
    assert [s.words[0][:2] for s in sentences] == [("sang", "sing")] * 2


def test_conllu_plus_needs_heads(write):
    with pytest.raises(InputError, match=r":1: global\.columns has no HEAD"):
        read_treebank(write("# global.columns = ID FORM\n1\tsang\n"), skip_invalid=True)


def test_a_form_may_be_a_space(write):
    assert read_treebank(write(row(1, "a") + row(2, " ", 1))).sentences[0].forms == ["a", " "]


@pytest.mark.parametrize("forms", [["a", ",", "b"], ["a", '"', "1,5"], ["a", "b", "c"]])
@pytest.mark.parametrize("way", ["as it is", "where needed", "all text"])
def test_a_spreadsheets_quotes_are_not_part_of_a_treebank(write, forms, way):
    text = "# sent_id = a,1\n" + "".join(row(i + 1, form, i) for i, form in enumerate(forms))
    saved = io.StringIO()
    for line in text.splitlines():
        cells = [int(cell) if cell.isdecimal() else cell for cell in line.split("\t")]
        if way == "all text":
            csv.writer(saved, delimiter="\t", quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
        else:
            quoted = (
                '"' + c.replace('"', '""') + '"' if {*c} & {*'",'} else c for c in map(str, cells)
            )
            print(*quoted, *[""] * (10 - len(cells)), sep="\t", file=saved)
    (sentence,) = read_treebank(write(text if way == "as it is" else saved.getvalue())).sentences
    assert (sentence.id, sentence.forms) == ("a,1", forms)


def test_a_word_in_quotes_keeps_them(write):
    assert read_treebank(write(row(1, '"word"'))).sentences[0].forms == ['"word"']


def test_a_treebank_without_text_is_refused_wherever_words_matter(write, cli, train, tmp_path):
    path = write(row(1, "_") + row(2, "_", 1))
    assert "has no text" in train("--train", path, "--dev", path, fails=True)
    assert "has no text" in cli("tense", "label", path, "--lang", "en", fails=True)
    assert "has no text" in cli("parse", tmp_path, path, fails=True)
    assert cli("inspect", path, "--json")["words"] == 2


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


def test_conllu_plus_with_no_heads_gains_the_columns_for_a_parse(write):
    text = "# global.columns = ID FORM\n1-2\tcannot\n1\tcan\n2\tnot\n"
    (sentence,) = read_treebank(write(text), to_parse=True).sentences
    root, other = (word._replace(relation="root") for word in sentence.words)
    parsed = replace(sentence, words=(root, other._replace(parent=0, relation="dep")))
    assert as_conllu([parsed]) == (
        "# global.columns = ID FORM HEAD DEPREL\n"
        "1-2\tcannot\t_\t_\n1\tcan\t0\troot\n2\tnot\t1\tdep\n\n"
    )
