import gzip
import unicodedata

import numpy as np
import pytest

from hyperbolic.probes import InputError
from hyperbolic.probes.data.word2vec import read_word_vectors

VECTORS = {"ice cream": [0.5, -1, 2], "café": [0.25, 0, 1e3], "1990": [1, 2, 3], "\xa0": [4, 5, 6]}
VECTORS["route 66"] = [7, 8, 9]
ROWS = "".join(f"{w} {' '.join(str(float(x)) for x in v)}\n" for w, v in VECTORS.items())
TEXT = f"5 3\n{ROWS}"


def binary(rows, count=None, end=b"\n"):
    body = (word + b" " + np.array(vector, "<f4").tobytes() + end for word, vector in rows)
    return b"%d %d\n" % (count or len(rows), len(rows[0][1])) + b"".join(body)


@pytest.fixture
def read(tmp_path):
    def read(content, wanted=(*VECTORS, "hen")):
        (tmp_path / "v").write_bytes(content.encode() if isinstance(content, str) else content)
        return {word: v.tolist() for word, v in read_word_vectors(tmp_path / "v", wanted).items()}

    return read


SAVED_AS = {
    "word2vec": TEXT,
    "glove": ROWS,
    "nfd": unicodedata.normalize("NFD", TEXT),
    "a mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "tabs and crlf": TEXT.replace(" ", "\t").replace("\n", " \r\n"),
    "blank lines": TEXT.replace("\n", "\n\n"),
    "gzip": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_text_reads_the_same_however_it_was_saved(read, way):
    assert read(SAVED_AS[way]) == VECTORS


@pytest.mark.parametrize("end", [b"\n", b""])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (300, 50)])
def test_binary_numbers_are_never_taken_for_text(read, end, shape):
    for seed in range(20):
        table = np.random.default_rng(seed).normal(size=shape).astype(np.float32).tolist()
        words = [f"é{number}" for number in range(shape[0])]
        rows = [
            (unicodedata.normalize("NFD", w).encode(), v) for w, v in zip(words, table, strict=True)
        ]
        assert read(binary(rows, end=end), words) == dict(zip(words, table, strict=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"2 3\nhen 1 2 3\ncaf\xe9 1 2 3\n", ":3: byte 0xe9"),
        (b"1 3\ncaf\xe9 0.1 0.2 0.3\n", ":2: byte 0xe9"),
        ("2 3\nhen 0.3\nowl 1 2 3\n", ":2: expected 3 numbers, found 1"),
        ("owl 1 2 3\nfox 1 2 3\nhen 0.1 0.2 0.3 0.4\n", ":3: expected 3 numbers, found 4"),
        ("2 3\nowl 1 2 3\nice cream 1 2\n", ":3: expected a word and 3 numbers"),
        ("1 2\nhen 0,1 0,2\n", ":2: expected a word and 2 numbers"),
        ("1 3\nowl 1 2 3\nhen 1 2 3\n", ":3: there are more than the 1 rows"),
        ("3 3\nowl 1 2 3\nhen 1 2 3\n", "has 2 rows, but its header says 3"),
        ("1 2\nhen nan 1\n", ":2: the vector of 'hen' holds NaN"),
        ("", "no row has numbers"),
        (binary([(b"owl", [0.1]), (b"caf\xe9", [0.1])]), "binary row 2: the word"),
        (binary([(b"owl", [0.1])], count=10**9), "binary row 2: the file ends"),
        (binary([(b"owl", [0.1]), (b"hen", [0.1])], count=1), "more than the 1 rows"),
    ],
)
def test_a_faulty_row_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("cut", ["привет".encode()[:-1], "我们".encode()[:-2], b"a" * 97 + b"\xe4"])
@pytest.mark.parametrize("is_binary", [True, False])
def test_a_word_cut_inside_a_character_is_skipped_and_counted(read, caplog, cut, is_binary):
    rows = [(cut, [0.5]), (b"hen", [1.5]), (cut, [2.5])]
    text = b"3 1\n" + b"".join(b"%s %.1f\n" % (word, *vector) for word, vector in rows)
    assert read(binary(rows) if is_binary else text) == {"hen": [1.5]}
    assert "skipped 2 word(s) cut inside a character" in caplog.text
