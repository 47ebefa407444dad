"""No flag, file or pipe is dropped without a word."""

import gzip
import hashlib
import os
import shlex
import subprocess
import sys
import threading

import pytest

from hyperbolic import probes
from hyperbolic.__main__ import main
from hyperbolic.probes import tense
from tests.probes.support import FLAT
from tests.support import ROOT, needs_gensim


@pytest.fixture
def pipe():
    """As the shell's `<(...)`."""
    ends = []

    def write(end, content):
        with os.fdopen(end, "wb") as file:
            file.write(content)

    def pipe(content):
        reading, writing = os.pipe()
        ends.append(reading)
        threading.Thread(target=write, args=(writing, content), daemon=True).start()
        return f"/dev/fd/{reading}"

    yield pipe
    for end in ends:
        os.close(end)


@pytest.fixture
def halves(splits, tmp_path):
    blocks = splits["train"].read_text().split("\n\n")
    for name, part in ("a", blocks[:80]), ("b", blocks[80:]):
        (tmp_path / name).write_text("\n\n".join(part))
    return tmp_path / "a", tmp_path / "b"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def test_a_split_may_have_several_files(train, splits, halves):
    whole, rest = train(), ("--dev", splits["dev"], "--test", splits["test"])
    for number, flags in enumerate([halves, (halves[0], "--train", halves[1])]):
        found = train("--train", *flags, *rest, out=f"parts{number}")
        assert (found["dev"], found["test"]) == (whole["dev"], whole["test"])
    described = found["config"]["inputs"]["train"]
    assert described["sentences"] == 200
    parts = [(part["path"], part["sha256"]) for part in described["parts"]]
    assert parts == [(str(path), sha256(path.read_bytes())) for path in halves]


@pytest.mark.parametrize("scored", ["dev", "test"])
@pytest.mark.parametrize("is_train_too_wide", [True, False])
def test_a_file_that_two_splits_share_is_refused(
    splits, tiny_model, scored, is_train_too_wide, tmp_path
):
    wide, shared = ("train", scored) if is_train_too_wide else (scored, "train")
    files = splits | {wide: [splits[wide], splits[shared]]}
    with pytest.raises(probes.InputError) as caught:
        probes.train(probes.RunSettings(str(tiny_model()), 1, epochs=1), files, tmp_path / "run")
    assert f"{splits[shared]} is also in the training set, so the {scored} " in str(caught.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("scored", [[], ["dev"], ["test"]])
def test_scores_on_the_training_set_itself_are_named(splits, tiny_model, scored, tmp_path, caplog):
    files = splits | dict.fromkeys(scored, splits["train"])
    probes.train(probes.RunSettings(str(tiny_model()), 1, epochs=1), files, tmp_path / "run")
    assert [message for message in caplog.messages if "training set" in message] == [
        f"{splits['train']} is also in the training set, so the {split} scores are not those of "
        "held-out sentences"
        for split in scored
    ]


def test_a_piped_treebank_is_read_once_and_hashed(train, splits, pipe):
    content = gzip.compress(splits["train"].read_bytes())
    found = train("--train", name := pipe(content), "--dev", name, out="piped")
    assert found["dev"] == train("--train", splits["train"], "--dev", splits["train"])["dev"]
    for described in found["config"]["inputs"].values():
        assert (described["path"], described["sha256"]) == (name, sha256(content))


def test_a_sweeps_workers_get_every_file_and_pipe(small_sweep, splits, halves, pipe, tmp_path):
    flags = "--dev", splits["dev"], *FLAT
    expected = small_sweep("--train", splits["train"], *flags, "--out", tmp_path / "whole")
    found = small_sweep("--train", halves[0], pipe(halves[1].read_bytes()), *flags, "--workers", 2)
    assert (found["failed"], found["summary"]) == ([], expected["summary"])


@needs_gensim
def test_a_tense_study_uses_every_pipe(splits, corpus, pipe, tmp_path):
    lines = corpus.read_bytes().splitlines(keepends=True)
    words = sorted({*corpus.read_text().lower().split()})
    rows = "".join(f"{word} {len(word)} {ord(word[-1])}\n" for word in words)
    contents = [splits["train"].read_bytes(), b"".join(lines[:50]), b"".join(lines[50:])]
    contents.append(f"{len(words)} 2\n{rows}".encode())
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_bytes(content)

    def run(name, treebank, first, second, vectors):
        settings = tense.TenseSettings(["sum", "mean"], vectors=[vectors], probes=["logistic"])
        results = tense.run(treebank, "en", tmp_path / name, settings, corpus=[first, second])
        hashes = [file["sha256"] for own in results["config"]["inputs"].values() for file in own]
        assert hashes == list(map(sha256, contents))
        return results["data"], results["summary"]

    piped = run("pipes", pipe(contents[0]), tmp_path / "1", *map(pipe, contents[2:]))
    assert piped[0]["corpus"]["sentences"] > 150
    assert piped == run("files", *(tmp_path / name for name in "0123"))


def test_a_fault_in_a_pipe_names_the_pipe(cli, train, splits, pipe, tmp_path):
    name = pipe(b"one two three four five\ncaf\xe9\n")
    study = "--lang", "en", "--encoders", "lstm", "--corpus", name, "--out", tmp_path / "out"
    assert f"{name}:2: byte 0xe9" in cli("tense", "run", splits["dev"], *study, fails=True)
    assert "cannot be read from a pipe" in train("--train-features", pipe(b""), fails=True)


def test_raw_text_is_not_taken_for_tokens(pipe):
    with pytest.raises(probes.InputError, match="raw text, which needs `kind='text'`"):
        probes.read_words(pipe(b"She sang.\n"))
    assert probes.read_words(pipe(b"She sang.\n"), "text") == [["She", "sang", "."]]
    assert probes.read_words(pipe(b"She sang.\n"), "tokens") == [["She", "sang."]]


def test_a_piped_treebank_is_not_taken_for_tokens(splits, pipe):
    with pytest.raises(probes.InputError, match="a treebank, which needs `kind='treebank'`"):
        probes.read_words(pipe(splits["dev"].read_bytes()))
    assert len(probes.read_words(pipe(splits["dev"].read_bytes()), "treebank")) == 30


def test_a_piped_table_is_hashed(pipe, tmp_path):
    content = "".join(f"{n % 2}\t{'a ' * (n % 2)}word{n}\n" for n in range(60)).encode()
    settings = tense.TenseSettings([lambda rows: [[len(row)] for row in rows]], probes=["logistic"])
    results = tense.probe_table(pipe(content), tmp_path / "out", settings)
    assert results["config"]["inputs"]["sentences"][0]["sha256"] == sha256(content)


def test_trees_can_be_written_to_a_pipe(train, cli, tmp_path):
    train()
    reading, writing = os.pipe()
    cli("parse", tmp_path / "run", "a cat", "--out", f"/dev/fd/{writing}")
    os.close(writing)
    with os.fdopen(reading) as file:
        assert file.read() == cli("parse", tmp_path / "run", "a cat")


def shell(line, *arguments):
    """The status of the command itself, and what reaches standard error."""
    command = shlex.join(map(str, [sys.executable, "-m", "hyperbolic", *arguments]))
    script = line.format(command) + "; exit ${PIPESTATUS[0]}"
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(["bash", "-c", script], capture_output=True, cwd=ROOT, env=environment)
    return done.returncode, done.stderr


def test_a_reader_that_leaves_early_costs_nothing(splits, tiny_model, tmp_path):
    assert shell("{} | true", "inspect", splits["dev"]) == (0, b"")
    assert shell("{} >&-", "inspect", splits["dev"]) == (0, b"")
    assert shell("{} 2>&1 | true", "inspect", "absent") == (2, b"")
    flags = "--treebank", splits["dev"].parent, "--model", tiny_model(), "--layer", 1, "--epochs", 2
    assert shell("{} 2>&1 | head -c 1", "train", *flags, "--out", tmp_path / "run") == (0, b"")
    assert len(probes.load_run(tmp_path / "run").results["epochs"]) == 2


@pytest.mark.parametrize(
    "line",
    [
        "train --layer 1 --out o --model a --model b",
        "train --layer 1 --out o --dev-features a --dev-features b",
        "evaluate r f --device auto --device cpu",
        "sweep --layers 1 --layers 2",
        "cache clear --model a --model b",
        "tense run f --lang en --out o --dims 4 --dims 8",
    ],
)
def test_a_flag_given_twice_is_an_error(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert f"{line.split()[-2]}: given twice" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "train --layer 1 --train a --dev b --first-layer 1",
        "train --layer 1 --train a --dev b --probe euclidean --curvature 2",
        "sweep --train a --dev b --probes euclidean --curvatures 2",
        "parse run absent.txt --input tokens --lang fr",
        "tense run a --lang en --corpus b --layer 2",
        "tense run a --lang en --corpus b --minutes 2",
        "tense run a --lang en --corpus b --vectors c --dims 2",
        "tense run a --lang en --corpus b --encoders lstm --vectors c",
        "tense run a --lang en --encoders model --vocabulary 9",
    ],
)
def test_a_flag_without_effect_is_named(line, tmp_path, capsys):
    main([*line.split(), "--out", str(tmp_path / "out")])
    notes = [note for note in capsys.readouterr().err.splitlines() if "has no effect" in note]
    assert [note.split()[0] for note in notes] == [line.split()[-2]]
