"""The Triton back end's repair threshold, from a bit-level model of its Gram product.

The interpreter multiplies in float32. A tensor core multiplies TF32 numbers exactly, aligns a few
products and the running sum to the largest of them, truncates each, adds, and truncates again. The
block sizes and widths are those measured by Fasi et al. (2021) and Khattak and Mikaitis (2025).
"""

import numpy as np
import pytest

pytest.importorskip("triton")

from hyperbolic.kernels.triton.gram import RUN, closeness

# Products per addition, and the fraction bits that survive their alignment.
CORES = {"sm_80": (4, 24), "sm_90": (8, 25)}
PAIRS = 3000
# Of the contract's 1e-5, the formulas need 3e-6. Half of the rest is kept for flaws in the model.
BUDGET = 3.5e-6


def to_tf32(values, *, rounds):
    bits = values.view(np.uint32) + np.uint32(0x1000 if rounds else 0)
    return (bits & np.uint32(0xFFFFE000)).view(np.float32)


def truncate(values, largest, fraction_bits):
    unit = np.ldexp(1.0, np.frexp(largest)[1] - 1 - fraction_bits)
    return np.trunc(values / unit) * unit


def tensor_core(a, b, total, core):
    block, fraction_bits = CORES[core]
    products = to_tf32(a, rounds=False).astype(np.float64) * to_tf32(b, rounds=False)
    for start in range(0, a.shape[1], block):
        terms = np.column_stack([total, products[:, start : start + block]])
        total = truncate(terms, abs(terms).max(1, keepdims=True), fraction_bits).sum(1)
        total = truncate(total, abs(total), 23)
    return total


def dot(a, b, core, precision):
    """As Triton lowers `tl.dot`: tf32x3 adds the two cross terms first, and the large one last."""
    total = np.zeros(len(a))
    if precision == "tf32x3":
        high_a, high_b = to_tf32(a, rounds=True), to_tf32(b, rounds=True)
        total = tensor_core(high_a, b - high_b, tensor_core(a - high_a, high_b, total, core), core)
        a, b = high_a, high_b
    return tensor_core(a, b, total, core).astype(np.float32)


def pairs_at(share, width):
    """Pairs whose squared gap is `share` of their squared norms."""
    random = np.random.default_rng(width)
    x = random.normal(size=(PAIRS, width))
    x[::3] = abs(x[::3])  # Products of one sign all truncate the same way,
    x[1::3] = 1  # and equal ones by the same amount.
    x *= random.uniform(0.3, 1, (PAIRS, 1)) / np.linalg.norm(x, axis=1, keepdims=True)
    ratio = (1 - (share * (2 - share)) ** 0.5) / (1 - share)
    return x.astype(np.float32), (ratio * x).astype(np.float32)


def worst_distance_error(core, width, share, precision="tf32x3"):
    x, y = pairs_at(share, width)
    dots = np.zeros(PAIRS, np.float32)
    for at in range(0, width, RUN.value):
        dots += dot(x[:, at : at + RUN.value], y[:, at : at + RUN.value], core, precision)
    x, y = x.astype(np.float64), y.astype(np.float64)
    gap2 = (x * x).sum(1).astype(np.float32) + (y * y).sum(1).astype(np.float32) - 2 * dots
    # A distance changes by at most half as much, relatively, as its squared gap.
    return abs(gap2 / ((x - y) ** 2).sum(1) - 1).max() / 2


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("width", [2, 32, 64, 768, pytest.param(8192, marks=pytest.mark.full)])
def test_a_pair_at_the_threshold_is_within_the_budget(core, width):
    assert worst_distance_error(core, width, closeness(width)) < BUDGET


@pytest.mark.parametrize("width", [64, 768])
def test_half_of_the_threshold_would_not(width):
    assert worst_distance_error("sm_80", width, closeness(width) / 2) > BUDGET


@pytest.mark.parametrize("core", CORES)
def test_plain_tf32_would_not_at_any_threshold(core):
    assert worst_distance_error(core, 64, 0.8, "tf32") > 1e-4
