"""Products through oneDNN equal torch's own."""

import pytest
import torch
from torch import nn

from hyperbolic import probes
from hyperbolic.probes.vectors import products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def calls(monkeypatch):
    """oneDNN is chosen on any processor, and this lists its products."""
    seen, linear = [], products.onednn_linear
    monkeypatch.setattr(products, "_has_slow_mkl", lambda: True)
    monkeypatch.setattr(products, "onednn_linear", lambda *args: seen.append(args) or linear(*args))
    return seen


@pytest.mark.parametrize(
    ("processor", "is_slow"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_f": True}, True),
        ({"cpu_name": "AMD EPYC", "avx512_f": False}, False),
        ({"cpu_name": "Intel Xeon", "avx512_f": True}, False),
        ({"cpu_name": "Neoverse V2"}, False),
    ],
)
def test_onednn_is_chosen_only_where_mkl_leaves_avx512_unused(monkeypatch, processor, is_slow):
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: processor)
    assert products._has_slow_mkl.__wrapped__() is is_slow


@pytest.mark.parametrize("family", ["bert", "gpt2", "t5"])
def test_a_model_gives_the_same_vectors(tiny_model, calls, monkeypatch, family):
    encoder, text = probes.Encoder(tiny_model(family)), [["a", "cat"], ["the"] * 9]
    found = encoder.encode(text, [3])
    assert calls
    calls.clear()
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    torch.testing.assert_close(found, encoder.encode(text, [3]), rtol=0, atol=1e-5)
    assert not calls


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w, b: nn.functional.linear(x[:, ::2].view(2, 3, 4).mT.mT, w, b),
        lambda x, w, b: nn.functional.linear(x[:, :4], w.T.contiguous().T),
        lambda x, w, b: nn.functional.linear(x, w[:, :1].expand(5, 8), b),
        lambda x, w, b: nn.functional.linear(x[:, :4], w, b[:1].expand(5)),
        lambda x, w, b: nn.functional.linear(x[:, :1], w[:, :1], b),
        lambda x, w, b: nn.functional.linear(x[0, :4], w[0]),
        lambda x, w, b: nn.functional.linear(x[:0, :4], w, bias=b),
        lambda x, w, b: nn.functional.linear(x[:, :4].double(), w.double()),
        lambda x, w, b: torch.addmm(b, x[:, 4:], w.T),
        lambda x, w, b: torch.addmm(x[:, :5], x[:, 4:], w.T),
        lambda x, w, b: torch.addmm(b, x[:, 4:], w.T, alpha=2),
    ],
)
@torch.no_grad()
def test_any_call_has_torchs_result(calls, call):
    tensors = torch.randn(6, 8), torch.randn(5, 4), torch.randn(5)
    with products.fast_products():
        found = call(*tensors)
    torch.testing.assert_close(found, call(*tensors))


@pytest.mark.parametrize(("words", "rank"), [(70, 9), (1, 9), (70, 1), (1, 1)])
def test_a_projection_has_torchs_gradient(calls, words, rank):
    vectors, matrix = torch.randn(words, 33), torch.randn(33, rank, requires_grad=True)
    with products.fast_projections():
        found = products.project(vectors, matrix)
    expected, grad = products.project(vectors, matrix), torch.randn(words, rank)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, matrix, grad) for y in (found, expected)))
    assert len(calls) == 2
