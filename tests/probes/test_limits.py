"""Every reader refuses a file that unpacks past its limit, before it keeps any of it."""

import bz2
import gzip
import tracemalloc
from argparse import Namespace

import pytest

from hyperbolic import probes
from hyperbolic.cli.command import Command
from hyperbolic.cli.options_file import fill_from_file
from hyperbolic.probes.data import textfile
from hyperbolic.probes.data.word2vec import read_word_vectors
from hyperbolic.probes.tense.encoders.corpus import read_corpus
from hyperbolic.probes.tense.table import read_table
from tests.probes.support import row

READERS = {
    "treebank": (probes.read_treebank, row(1) + "\n"),
    "table": (read_table, "a\tone two\n"),
    "options": (lambda path: fill_from_file(Namespace(), Command(), path), "# a comment\n"),
    "corpus": (lambda path: read_corpus([path], "en", 10**6), "too short\n"),
    "tokens": (lambda path: probes.read_words(str(path)), "one two\n"),
    "word vectors": (lambda path: read_word_vectors(path, {"a"}), "a 1 2\n"),
}


@pytest.mark.parametrize("name", READERS)
def test_a_small_file_that_unpacks_to_gigabytes(tmp_path, name):
    reader, line = READERS[name]
    (tmp_path / "a").write_bytes(bz2.compress(line.encode() * (10**6 // len(line))) * 3000)
    tracemalloc.start()
    try:
        with pytest.raises(probes.InputError, match=r"more than \d.* the limit for"):
            reader(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 100 * textfile.MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_limit_is_on_the_unpacked_size(tmp_path, pack):
    (tmp_path / "a").write_bytes(pack(b"a\n" * 500))
    with textfile.open_input(tmp_path / "a", textfile.Limit("this", 1000)) as file:
        assert len(list(file.lines())) == 500
    with pytest.raises(probes.InputError, match="the limit for this"):
        textfile.open_input(tmp_path / "a", textfile.Limit("this", 999)).__enter__()


def test_a_pipe_without_end():
    with pytest.raises(probes.InputError, match=r"/dev/zero holds more than 2\.0 MB"):
        textfile.open_input("/dev/zero", textfile.Limit("this", 2 * textfile.MB)).__enter__()
