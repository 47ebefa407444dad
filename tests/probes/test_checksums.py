"""Damage to stored vectors and weights is noticed."""

import json

import numpy as np
import pytest
import torch

from hyperbolic import probes
from hyperbolic.probes.tense import stages
from hyperbolic.probes.vectors import features
from tests.probes.support import ONE_RUN

SENTENCES = [["the", "cat"] * n for n in (3, 1, 5, 2)]


def zero(path, start=-64, size=32):
    content = bytearray(path.read_bytes())
    content[start : start + size] = bytes(size)
    assert content != path.read_bytes()
    path.write_bytes(content)


@pytest.fixture
def vectors(tiny_model):
    encoder = probes.Encoder(tiny_model())

    def vectors(*layers):
        return probes.word_vectors(SENTENCES, encoder, layers)[layers[0]].clone()

    return vectors


@pytest.mark.parametrize("start", [0, 2000, -64])
def test_damaged_vectors_are_encoded_again(vectors, cache, caplog, start):
    expected = vectors(1)
    zero(file := next(cache.rglob("vectors.f32")), start)
    assert torch.equal(vectors(1), expected)
    assert caplog.text.count(f"{file} is damaged") == 1


@pytest.mark.parametrize("layers", [[1], [1, 2]])
@pytest.mark.parametrize("damaged", [False, True])
def test_a_resumed_entry_is_checked(vectors, cache, capsys, caplog, monkeypatch, damaged, layers):
    """With layer 2, which starts later, the sentences that layer 1 has are written again."""
    write = features.Entry.write

    def write_until_killed(entry, rows, done, is_temporary):
        if done == 3:
            raise KeyboardInterrupt
        write(entry, rows, done, is_temporary)

    monkeypatch.setattr(features, "_WORDS_PER_STEP", 1)
    with monkeypatch.context() as patch:
        patch.setattr(features.Entry, "write", write_until_killed)
        with pytest.raises(KeyboardInterrupt):
            vectors(1)
    if damaged:
        zero(next(cache.rglob("vectors.f32")), 0)
    found = vectors(*layers)
    assert ("is damaged" in caplog.text) == damaged
    capsys.readouterr()
    assert found.ne(0).all()
    assert torch.equal(vectors(1), found)
    assert "encoding" not in capsys.readouterr().err


def test_an_entry_without_a_checksum_is_encoded_again(vectors, cache, capsys):
    expected = vectors(1)
    state = json.loads((entry := next(cache.rglob("entry.json"))).read_text())
    del state["checksum"]
    entry.write_text(json.dumps(state))
    capsys.readouterr()
    assert torch.equal(vectors(1), expected)
    assert capsys.readouterr().err.count("encoding")


def test_damaged_weights_are_named(train, cli, splits, tmp_path):
    train()
    zero(weights := tmp_path / "run/probe.safetensors")
    assert f"{weights} is damaged" in cli("evaluate", tmp_path / "run", splits["dev"], fails=True)


@pytest.mark.parametrize("name", ["probe.safetensors", "scores.safetensors"])
def test_a_sweep_trains_a_damaged_run_again(sweep, tmp_path, name):
    expected = sweep(*ONE_RUN)
    whole = (file := next(tmp_path.glob(f"out/runs/*/{name}"))).read_bytes()
    zero(file, -len(whole) // 2, 256)
    assert sweep(*ONE_RUN) == expected
    assert file.read_bytes() == whole


def test_a_damaged_stage_is_made_again():
    def stage():
        return stages.cached("skipgram", 1, lambda: {"vectors": np.ones(100), "count": np.array(3)})

    stage()
    path = stages.stage_path("skipgram", 1)
    assert stages.read_arrays(path)["count"] == 3
    zero(path)
    assert stage()["vectors"].all()
