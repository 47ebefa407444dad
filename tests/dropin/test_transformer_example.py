"""Runs examples/transformer.py, with a narrower network so that it is quick."""

import gzip
import re
import sys

import pytest
import torch

from bench.attention import through_sdpa
from examples import transformer
from hyperbolic import lorentz
from hyperbolic.probes import InputError

LINE = "a naïve cat sat on the mat\n"


@pytest.fixture(autouse=True)
def small(monkeypatch):
    sizes = {"WIDTH": 16, "HEADS": 2, "BLOCKS": 1, "TOKENS_IN_A_STEP": 128, "LEARNING_RATE": 0.03}
    for name, size in sizes.items():
        monkeypatch.setattr(transformer, name, size)


def test_both_networks_learn_a_text_and_one_writes_it(tmp_path, monkeypatch, capsys):
    (path := tmp_path / "text.gz").write_bytes(gzip.compress((LINE * 40).encode()))
    monkeypatch.setattr(sys, "argv", ["", str(path), "--steps", "100", "--context", "16"])
    transformer.main()
    printed = capsys.readouterr().out
    found = dict(re.findall(r"(\w+): held-out loss ([\d.]+) nats, .* ms a step", printed))
    assert list(found) == ["euclidean", "lorentz"]
    assert max(map(float, found.values())) < 0.3, found  # Pairs of characters alone give 0.7.
    assert "cat sat on the mat" in printed


@pytest.mark.parametrize("geometry", transformer.GEOMETRIES.values(), ids=transformer.GEOMETRIES)
def test_no_network_sees_a_later_token(geometry):
    model, tokens = transformer.Transformer(geometry, 9), torch.randint(9, (2, 12))
    torch.testing.assert_close(model(tokens)[:, :5], model(tokens[:, :5]))


def test_the_alphabet_comes_from_the_training_text_alone(tmp_path):
    (path := tmp_path / "text").write_bytes(("ab\r\n" * 9 + "az").encode("utf-16"))
    tokens, held_out, alphabet = transformer.read_tokens(path, 2)
    assert "".join(alphabet[token] for token in tokens) == "ab\n" * 9
    assert "".join(alphabet[token] for token in held_out) == f"a{transformer.RARE}\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "has 0 characters, but a context of 16 needs 170"),
        (LINE.encode(), "has 27 characters, but"),
        (b"\x7fELF" + bytes(range(256)), "this is not text"),
        (bytes(range(256)), "is not UTF-8 text"),
    ],
)
def test_an_unusable_file_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match=f"text.*{message}"):
        transformer.read_tokens(tmp_path / "text", 16)


@pytest.mark.parametrize("width", [3, 9])
def test_the_benchmarks_rival_is_the_same_function(width):
    q, k, v = (torch.randn(2, *shape).double() for shape in ((4, 6, 5), (2, 7, 5), (2, 7, width)))
    options = {"attn_mask": torch.ones(6, 7).tril(-1).bool(), "c": 0.6, "enable_gqa": True}
    right = lorentz.attention(q, k, v, **options)
    torch.testing.assert_close(through_sdpa(q, k, v, **options), right)
