import bz2
import json
import os

import numpy as np
import pytest

from hyperbolic.probes import InputError, tense
from hyperbolic.probes.data.tokens import Tokenizer
from hyperbolic.probes.tense import study
from hyperbolic.probes.tense.encoders import bags
from hyperbolic.probes.tense.encoders.corpus import UNKNOWN, read_corpus
from tests.support import needs_gensim

ONE, TWO = "The red hen met Dr. Fox today.", '"The hen ran off!"'
TOKENS = ["the red hen met dr. fox today .".split(), '" the hen ran off ! "'.split()]  # noqa: SIM905


@pytest.mark.parametrize(
    ("lang", "text", "words", "tokens"),
    [
        ("en", "I can\u2019t re-read Jo's note.", "I ca n't re - read Jo 's note .", "i ca n't re - read jo 's note ."),
        ("es", "¿Vas al bar del puerto?", "¿ Vas a el bar de el puerto ?", "¿ vas a el bar de el puerto ?"),
        ("fr", "L'ami du roi a-t-il des ânes?", "L' ami de le roi a -t-il des ânes ?", "l' ami de le roi a - t - il de les ânes ?"),
        ("it", "Nell\u2019orto c'è il re dei gatti.", "In l' orto c' è il re di i gatti .", "in l' orto c' è il re di i gatti ."),
    ],
)  # fmt: skip
def test_text_and_treebank_are_tokenised_alike(lang, text, words, tokens):
    tokenizer = Tokenizer(lang)
    assert list(tokenizer.sentences(text)) == [tokens.split()] == [tokenizer.words(words.split())]


@pytest.mark.parametrize(
    "content",
    [
        f"{ONE}\r\nToo short.\r\n\r\n{'long ' * 71}\r\n{TWO}",
        f'<doc id="1" title="A">\nA title of more than five words\n\n{ONE} {TWO}\n</doc>\n',
        json.dumps({"id": "1", "text": f"{ONE}\n{TWO}"}),
        f"1\t{ONE}\n2\t{TWO}\n",
        f"a-1\teng\t{ONE}\t\na-2\teng\t{TWO}\t\n",
    ],
    ids=["plain", "wikiextractor", "json", "ids", "ids and languages"],
)
def test_formats(tmp_path, content):
    (tmp_path / "dump/AA").mkdir(parents=True)
    (tmp_path / "dump/AA/wiki_00.bz2").write_bytes(bz2.compress(content.encode()))
    (tmp_path / "dump/.git/hooks").mkdir(parents=True)
    (tmp_path / "dump/.git/hooks/sample").write_text("An example hook script to verify commits.")
    assert list(read_corpus([tmp_path / "dump"], "en", 100)) == TOKENS
    assert list(read_corpus([tmp_path / "dump"], "en", most=1)) == TOKENS[:1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Hi.\n", "no sentence of 5 to 70"),
        (b"a\ncaf\xe9\n", r":2: byte 0xe9"),
        (rb'{"text": "one two three four \ud83d"}', ":1: the text has half of a character"),
        (b'[\n  {\n    "text": "a b c d e"\n  }\n]', "is JSON: write an object"),
        (b'[{"text": "a b c d e"}]', "is JSON: write an object"),
        (b'["a b c d e", "f g h i j"]', "is JSON: write an object"),
        (b'[\n "a b c d e"\n]', "is JSON: write an object"),
        (b'[["a", "b", "c", "d", "e"]]', "is JSON: write an object"),
        (b'<mediawiki xml:lang="en">\n<page>a b c d e', "is XML or HTML.*WikiExtractor"),
        (b'<?xml version="1.0"?>\n<text>a b c d e</text>', "is XML or HTML"),
        (b'{ "text": 5}', ":1: expected a JSON object"),
        (b"# sent_id = 1\n1\tw\t_\tX\t_\t_\t0\troot\t_\t_\n", ":2: this is a treebank"),
    ],
)
def test_a_bad_corpus(tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_corpus([tmp_path / "a.txt"], "en", 100)


@pytest.mark.parametrize("form", ['<doc id="1">\nA\n%s\n</doc>', '{"text": "%s"}', "%s"])
def test_entities_are_their_characters(tmp_path, form):
    (tmp_path / "a").write_text(form % "Alder &amp; Birch &lt; Caf&#233; a&copy")
    expected = ["alder", "&", "birch", "<", "café", "a", "&", "copy"]
    assert list(read_corpus([tmp_path / "a"], "en", 9)) == [expected]


def test_a_comment_among_json_lines_is_no_sentence(tmp_path):
    (tmp_path / "a").write_text(f"// exported on 2020-11-23\n{json.dumps({'text': ONE})}\n")
    assert list(read_corpus([tmp_path / "a"], "en", 9)) == TOKENS[:1]


@pytest.mark.parametrize(("name", "gigabytes"), [("corpus", 65), ("vectors", 33)])
def test_a_file_past_its_limit_is_refused_unread(tmp_path, monkeypatch, splits, name, gigabytes):
    files = {"corpus": tmp_path / "corpus", "vectors": tmp_path / "vectors"}
    for path in files.values():
        path.write_text(ONE)
    os.truncate(files[name], gigabytes * 10**9)  # A sparse file takes no room.
    monkeypatch.setattr(study, "file_hash", lambda _: pytest.fail("a file was hashed"))
    settings = tense.TenseSettings(["sum"], vectors=[files["vectors"]])
    with pytest.raises(InputError, match=f"{name} holds more than {gigabytes - 1}.0 GB"):
        tense.run(splits["dev"], "en", tmp_path / "out", settings, corpus=files["corpus"])
    files[name].unlink()


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "a.txt").write_text(f"{ONE}\n{TWO}\n")
    return read_corpus([tmp_path / "a.txt"], "en", 100)


def test_the_vocabulary_is_the_commonest_and_the_probing_words(corpus):
    limited = corpus.limited(2, ["fox", "absent"])
    assert limited.words == [UNKNOWN, "the", "hen", "fox"]
    assert next(iter(limited)) == [word if word in limited.words else UNKNOWN for word in TOKENS[0]]


@pytest.mark.parametrize("is_binary", [False, True])
@needs_gensim
def test_word2vec_files(tmp_path, corpus, is_binary):
    known = bags.import_gensim().KeyedVectors(3)
    known.add_vectors(["hen", "Fox", "owl"], np.arange(9.0).reshape(3, 3))
    known.save_word2vec_format(str(tmp_path / "vectors"), binary=is_binary)
    table = bags.load_word2vec(tmp_path / "vectors", corpus)
    assert table[corpus.encode(["hen", "fox", "red"])].tolist() == [[0, 1, 2], [3, 4, 5], [0, 0, 0]]
    with pytest.raises(InputError, match="not in word2vec's"):
        bags.load_word2vec(tmp_path / "a.txt", corpus)


@needs_gensim
def test_skipgram_vectors_repeat(corpus, cache, monkeypatch):
    first = bags.skipgram(corpus, 8, seed=1)
    monkeypatch.setenv("HYPERBOLIC_CACHE", str(cache / "other"))
    assert np.array_equal(bags.skipgram(corpus, 8, seed=1), first)
    assert first.any(1).tolist() == [False] + [True] * (len(corpus.words) - 1)


def test_the_bags():
    table, counts = np.array([[0, 0], [1, 0], [3, 4]], np.float32), np.array([0, 999, 1])
    sentences, is_train = [[1, 1], [1, 0, 2], [0]], np.array([True, False, False])

    def bag(kind):
        return bags.bag_of_vectors(kind, sentences, table, counts, is_train)

    assert bag("sum").tolist() == [[2, 0], [4, 4], [0, 0]]
    assert bag("mean").tolist() == [[1, 0], [2, 2], [0, 0]]
    # The rare word weighs a half, and the one training sentence's direction is taken out.
    np.testing.assert_allclose(bag("sif"), [[0, 0], [0, 1], [0, 0]], atol=1e-6)
