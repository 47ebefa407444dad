"""Triton's threshold for close pairs, its fast distance and attention's limits, on models of a GPU.

The interpreter adds in float32. A tensor core multiplies float16 numbers exactly, aligns a few
products and the running sum to the largest of them, truncates each, adds, and truncates again. The
block sizes and widths are those measured by Fasi et al. (2021) and Khattak and Mikaitis (2025).
"""

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

import hyperbolic
from hyperbolic import lorentz
from hyperbolic.kernels.triton import formulas, launch
from hyperbolic.kernels.triton.attention import structs
from hyperbolic.kernels.triton.pairs.plan import MOST_CHUNK, closeness
from tests.gpu.triton_attention_cases import retaken_rows

# Products per addition, and the fraction bits that survive their alignment.
CORES = {"sm_80": (8, 24), "sm_90": (16, 25)}
PAIRS = 3000
# Of the contract's 1e-5, the formulas get 3e-6. Half of the rest is kept for flaws in the model.
FORMULAS, BUDGET = 3e-6, 3.5e-6
SINGLE = np.float32


def truncate(values, largest, fraction_bits):
    unit = np.ldexp(1.0, np.frexp(largest)[1] - 1 - fraction_bits)
    return np.trunc(values / unit) * unit


def tensor_core(products, core, start_from=0):
    (block, fraction_bits), total = CORES[core], np.zeros(len(products)) + start_from
    for start in range(0, products.shape[1], block):
        terms = np.column_stack([total, products[:, start : start + block]])
        total = truncate(terms, abs(terms).max(1, keepdims=True), fraction_bits).sum(1)
        total = truncate(total, abs(total), 23)
    return total.astype(SINGLE)


def in_halves(x, has_low):
    """As `prepare` splits them, but with the unit multiplied back in."""
    is_wide = x.shape[1] > MOST_CHUNK
    size = np.linalg.norm(x, np.inf if is_wide else 2, axis=1, keepdims=True)
    unit = np.ldexp(SINGLE(1), np.frexp(size)[1] - (9 if is_wide else 12))
    high = (x / unit if is_wide else np.floor(x / unit + SINGLE(0.5))).astype(np.float16)
    low = (x / unit - high).astype(np.float16) * has_low
    return high.astype(float) * unit, low.astype(float) * unit


def pairs_at(share, width, random):
    """Pairs whose squared gap is `share` of their squared norms."""
    x = random.normal(size=(PAIRS, width))
    x[::3] = abs(x[::3])  # Products of one sign all truncate the same way,
    x[1::3] = 1  # and equal ones by the same amount.
    x *= random.uniform(0.3, 1, (PAIRS, 1)) / np.linalg.norm(x, axis=1, keepdims=True)
    ratio = (1 - (share * (2 - share)) ** 0.5) / (1 - share)
    return x.astype(SINGLE), (ratio * x).astype(SINGLE)


def worst_distance_error(core, width, share, has_low=True):
    """As `gram.py` computes t, for a tile or for a window."""
    random = np.random.default_rng(width)
    x, y = pairs_at(share, width, random)
    (x_high, x_low), (y_high, y_low) = in_halves(x, has_low), in_halves(y, has_low)
    dots = np.zeros(PAIRS, SINGLE)
    terms = [x_low * y_high, x_high * y_low, x_high * y_high]
    if width <= MOST_CHUNK:
        terms = [x_low * y_low, x_high * y_low, x_low * y_high, x_high * y_high]
    terms = [np.pad(term, [(0, 0), (0, -width % 16)]) for term in terms]
    for at in range(0, width, MOST_CHUNK):
        dots += tensor_core(np.hstack([term[:, at : at + MOST_CHUNK] for term in terms]), core)
    a_x, a_y = random.uniform(1, 2, (2, PAIRS)).astype(SINGLE)
    of_x = (a_x * ((x_high + x_low) ** 2).sum(1)).astype(SINGLE)
    of_y = (a_y * ((y_high + y_low) ** 2).sum(1)).astype(SINGLE)
    norms = (of_x.astype(float) * a_y + a_x * of_y).astype(SINGLE)
    t = (norms - 2 * (a_x * a_y).astype(float) * dots).astype(SINGLE)
    # A distance changes by at most half as much, relatively, as t.
    return abs(t / (((x.astype(float) - y) ** 2).sum(1) * a_x * a_y) - 1).max() / 2


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(
    "width", [2, 32, 50, 64, 65, 448, 768, pytest.param(8192, marks=pytest.mark.full)]
)
def test_a_pair_at_the_threshold_is_within_the_budget(core, width):
    assert worst_distance_error(core, width, closeness(width)) < BUDGET


@pytest.mark.parametrize("width", [64, 768])
def test_half_of_the_threshold_would_not(width):
    assert worst_distance_error("sm_80", width, closeness(width) / 2) > BUDGET


@pytest.mark.parametrize("core", CORES)
def test_the_high_halves_of_narrow_points_have_an_exact_product(core):
    x, y = (in_halves(p, False)[0] for p in pairs_at(0.06, MOST_CHUNK, np.random.default_rng(0)))
    assert (tensor_core(x * y, core) == (x * y).sum(1)).all()


@pytest.mark.parametrize("core", CORES)
def test_the_high_halves_alone_would_not_at_any_threshold(core):
    assert worst_distance_error(core, 64, 0.8, has_low=False) > 1e-4


@pytest.mark.skipif(not launch.IS_INTERPRETED, reason="a GPU has the real instructions")
@pytest.mark.parametrize("log_error", [-(2.0**-22), 2.0**-22])
@pytest.mark.parametrize("root_error", [-(2.0**-22), 2.0**-22])
def test_the_fast_distance_bears_the_hardwares_worst_logarithm_and_root(
    log_error, root_error, monkeypatch
):
    """The bounds are those that CUDA's manual gives for `__log2f` and `rsqrtf`."""
    monkeypatch.setattr(
        formulas, "_quick_log2", lambda x: tl.log2(x) + log_error * tl.maximum(tl.log2(x), 1.0)
    )
    monkeypatch.setattr(tl, "rsqrt", lambda x: (1 + root_error) / tl.sqrt(x))
    origin = torch.zeros(1, 1)  # It is the centre too, so no product has an error.
    y = torch.cat([torch.logspace(-8, -1, 100), torch.linspace(0.1, 0.9999, 900)])[:, None]
    with hyperbolic.use_backend("triton"):
        found = hyperbolic.cdist(origin, y)
    torch.testing.assert_close(found.double(), 2 * y.double().atanh().T, rtol=FORMULAS, atol=0)


@pytest.fixture(params=["sm_80", pytest.param("sm_90", marks=pytest.mark.full)])
def attention_error(request, monkeypatch):
    """Give a function that runs attention on the model, and returns the worst row's distance."""
    if not launch.IS_INTERPRETED:
        pytest.skip("a GPU has the real instructions")

    def dot(_, left, right, total, *__):
        products = left.data.astype(float)[:, None] * right.data.astype(float).T
        sums = tensor_core(products.reshape(total.data.size, -1), request.param, total.data.ravel())
        return TensorHandle(sums.reshape(total.data.shape), total.dtype.scalar)

    def error(*tensors, **options):
        tensors = [tensor.float() for tensor in tensors]
        with hyperbolic.use_backend("triton"), retaken_rows() as counts:
            found = lorentz.attention(*tensors, **options)
        assert counts == [0]
        right = lorentz.attention(*(tensor.double() for tensor in tensors), **options)
        return lorentz.dist(found.double(), right).max()

    monkeypatch.setattr(InterpreterBuilder, "create_dot", dot)
    return error


@pytest.mark.parametrize("width", [2, 16, 64, pytest.param(256, marks=pytest.mark.full)])
def test_attentions_logits_at_their_limit_keep_half_of_the_contract(attention_error, width):
    """A bias makes two distant values equally heavy, so the result shows any error of a logit."""
    x = torch.from_numpy(pairs_at(0.5, width, np.random.default_rng(width))[0][:66]).double()
    q, k = (4 * torch.nn.functional.normalize(x)).split([64, 2])  # Each pair has the size 16.
    scale = 0.99 * structs.LOGIT_SIZE.value / (2 * 16 * max(width, structs.LEAST_WIDTH) ** 0.5)
    bias = 2 * scale * (16 - q @ k.T)
    assert attention_error(q, k, torch.tensor([[30.0], [-30.0]]), bias, scale=scale) < 5e-5


@pytest.mark.parametrize("keys", [200, pytest.param(8192, marks=pytest.mark.full)])
def test_attentions_sums_at_their_limit_keep_half_of_the_contract(attention_error, keys):
    """All the values are equal, so every product and every sum is rounded the same way."""
    v = (0.99 * (structs.CANCELLATION.value - 1) / 3) ** 0.5 * torch.ones(keys, 3)
    bias = -torch.rand(64, 1) * (torch.arange(keys) > 0)
    assert attention_error(torch.zeros(64, 1), torch.zeros(keys, 1), v, bias) < 5e-5
