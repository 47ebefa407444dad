import csv
import io

import pytest

from hyperbolic.probes import InputError, tense
from hyperbolic.probes.tense.table import read_table
from tests.probes.support import read_csv

ROWS = [("past", "She left , and he came"), ("present", '" Go " , he says')]
ROWS += [("past", "It was ; so"), ("present", "Rain falls")]
ROWS += [("past", "=1+1 held"), ("present", "Stop")]


def saved(rows, delimiter="\t", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def typed(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


HEADER = [("label", "sentence")]
SAVED_AS = {
    "typed": typed(ROWS),
    "tense and sentence": typed([("tense", "sentence"), *ROWS]),
    "class and text": typed([("Class", "Text"), *ROWS]),
    "any name for the label": typed([("polarity", "sentence"), *ROWS]),
    "a title": typed([("My study",), (), *ROWS]),
    "a title and a header": saved([("My study, 2", ""), ("By me", "May"), *HEADER, *ROWS]),
    "a title above csv": "Tenses\n" + saved(HEADER + ROWS, ","),
    "csv": saved(ROWS, ","),
    "semicolons": saved(HEADER + ROWS, ";"),
    "excel's separator line": "sep=;\n" + saved(ROWS, ";"),
    "a space after each comma": "".join(
        '"{}", "{}" \n'.format(label, sentence.replace('"', '""')) for label, sentence in ROWS
    ),
    "quoted tabs": saved(ROWS),
    "all quoted": saved(HEADER + ROWS, quoting=csv.QUOTE_ALL),
    "an empty last cell": typed([("label", "sentence", "notes"), *((*r, "") for r in ROWS)]),
    "an empty group": typed([("label", "sentence", "group"), *ROWS]),
    "an empty first column": saved([("", *row) for row in ROWS], ","),
    "an index": saved([("", *HEADER[0]), *((i, *row) for i, row in enumerate(ROWS))], ","),
    "the sentence first": typed([row[::-1] for row in ROWS]),
    "two files joined": typed(HEADER + ROWS[:3] + HEADER + ROWS[3:]),
    "empty rows": saved([ROWS[0], ("", ""), *ROWS[1:], ("", "")], ";"),
    "a line break in a cell": saved([(a, b.replace(" ", "\n", 1)) for a, b in ROWS], ","),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "table").write_bytes(text.encode())
        return [(item.label, " ".join(item.words)) for item in read_table(tmp_path / "table")[0]]

    return read


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, way):
    assert read(SAVED_AS[way]) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (typed([("Zeitform", "Satz"), *ROWS]), ":1: no other row has the label 'Zeitform'"),
        ("Tenses, May\n" + saved(ROWS, ","), ":1: no other row has the label 'Tenses'"),
        (typed([*ROWS, ("Total", "6")]), ":7: no other row has the label 'Total'"),
        ("id,sentence\n1,one\n2,two\n3,three\n", ":2: .* seems to hold ids"),
        ("doc_id,text\n1,one\n1,two\n2,three\n2,four\n", ":2: .* seems to hold ids"),
        ("s1\tit is\ns2\tit was\ns3\tit will be\n", ":1: .* seems to hold ids"),
        ("label,text\n1,one\n0,two\n1.0,three\n", ":4: the label '1.0' was '1' before"),
        ("a,one\nb,two, three\na,four\n", ":2: expected 2 columns, found 3"),
        ('a,one\nb,"two\na,four\n', ":2: a quotation mark"),
        ("1\ta\tone\n2\tb\ttwo\n", ":1: the row has 3 column"),
        (saved([("a", "one"), ("b", "two\nlines")]), ":3: .* a line break"),
    ],
)
def test_a_doubtful_row_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_title_is_never_passed_in_silence(read, caplog):
    assert read(typed([("My study",), *ROWS])) == ROWS
    assert ":1: 'My study' is taken for a title" in caplog.text


def test_a_spreadsheets_quotes_are_not_words(read):
    text = '"label"\t"text"\n"a"\t""" go "" she said"\nb\t" go now "\n'
    assert read(text) == [("a", '" go " she said'), ("b", '" go now "')]
    assert read('a\t"Go"\nb\tHe said "go"\nb\t"No" it is\n')[0] == ("a", '"Go"')


def test_csv_reads_every_row_of_a_studys_sentences(read, tmp_path):
    rows = [(label, f"{sentence} {n}") for n in range(8) for label, sentence in ROWS]
    rows += [("past", '=A1 "x"'), ("past", '" unclosed')]
    (tmp_path / "in").write_text(typed(rows))
    settings = tense.TenseSettings([lambda all: [[len(s)] for s in all]], probes=["logistic"])
    tense.probe_table(tmp_path / "in", tmp_path / "out", settings)
    text = (file := tmp_path / "out/sentences.tsv").read_text()
    found = read_csv(file, delimiter="\t")
    assert [(row["label"], row["sentence"].strip()) for row in found] == rows == read(text)
    assert not any(cell.startswith("=") for row in found for cell in row.values())


@pytest.mark.parametrize(("name", "cell"), [("=1+1", "'=1+1"), ("a\tb", "a\tb"), ('"a', '"a')])
def test_a_sent_id_stays_text_in_its_column(cli, splits, tmp_path, name, cell):
    (tmp_path / "t").write_text(splits["dev"].read_text().replace("synthetic-dev-1\n", f"{name}\n"))
    printed = cli("tense", "label", tmp_path / "t", "--lang", "en")
    rows = list(csv.reader(io.StringIO(printed), delimiter="\t"))
    assert (rows[1][0], len(rows), set(map(len, rows))) == (cell, 31, {12})
