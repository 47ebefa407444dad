"""The check that "auto" makes before it trusts Triton.

The CPU's kernels play Triton's part in most tests, since the interpreter is slow. That a small call
takes the same binaries as a large one is shown in launches.py.
"""

import warnings
from collections import Counter

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import hyperbolic
from hyperbolic._core import backends, guard
from hyperbolic.kernels.cpu import CpuBackend
from tests.ops.samples import PAIR_OPS, assert_matches_reference, both_passes, make_op, points

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
WITH_PRODUCTS = [*PAIR_OPS, "matvec", "matvec_tangent"]
# For each guarded kernel, this has an op that launches it, and the name of its first result.
KERNELS = {
    "cdist": ("cdist", "out"),
    "cdist_backward": ("cdist", "grad_x"),
    "nearest_candidates": ("knn", "candidates"),
    "pairwise_loss": ("pairwise_loss", "grad_x"),
    "tree_loss": ("lorentz_tree_loss", "loss"),
    "logsumexp": ("logsumexp", "row_statistics"),
    "logsumexp_backward": ("cross_entropy", "grad_x"),
    "tree_cross_entropy": ("tree_cross_entropy", "loss"),
    "tree_cross_entropy_backward": ("lorentz_tree_cross_entropy", "grad_x"),
    "attention": ("lorentz_attention", "out"),
    "attention_backward": ("lorentz_attention_distance", "grad_x"),
    "rows": ("matvec", "out"),
    "ranks": (None, "counts"),
}


class Counted(CpuBackend):
    """Counts the calls of the compiled module."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def run(self, kernel, **arguments):
        self.calls[kernel] += 1
        super().run(kernel, **arguments)


def spoil(backend, spoilt, change):
    """Have `change` alter the first result of the kernel `spoilt`, in place."""
    right = backend.run

    def wrong(kernel, **arguments):
        right(kernel, **arguments)
        if kernel == spoilt:
            change(arguments[KERNELS[kernel][1]])

    backend.run = wrong
    return backend


@pytest.fixture
def use_guard(monkeypatch):
    def use(triton, alternative=None):
        guarded = guard.GuardedTriton(triton, CpuBackend, lambda: alternative)
        monkeypatch.setattr(backends, "choose", choose_for_auto(guarded))

    def choose_for_auto(guarded, choose=backends.choose):
        return lambda name, *rest: guarded if name == "auto" else choose(name, *rest)

    return use


@pytest.mark.parametrize("name", WITH_PRODUCTS)
@pytest.mark.parametrize("width", [0, 1, 32, 300])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_right_kernels_pass_and_no_random_number_is_drawn(use_guard, name, width, dtype):
    op, tensors = make_op(name, 5, width, dtype)
    tensors.append(torch.tensor(0.8))
    expected, state = both_passes(op, tensors), torch.get_rng_state()
    use_guard(CpuBackend())
    torch.testing.assert_close(both_passes(op, tensors), expected)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.full
@pytest.mark.skipif(torch.cuda.is_available(), reason="`make gpu-check-hard` has the real kernels")
@pytest.mark.parametrize("name", WITH_PRODUCTS)
def test_tritons_kernels_pass(use_guard, name):
    pytest.importorskip("triton")
    use_guard(backends.load("triton"))
    assert_matches_reference(*make_op(name, 5, 32))


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "ranks"])
def test_a_wrong_kernel_is_named_and_never_serves(use_guard, name):
    changes = {"nearest_candidates": lambda candidates: candidates.add_(1)}
    changes["logsumexp"] = lambda statistics: statistics[:, 1::3].mul_(1.003)  # only the sums
    wrong, other = spoil(Counted(), name, changes.get(name, lambda out: out.mul_(1.001))), Counted()
    use_guard(wrong, other)
    with pytest.warns(RuntimeWarning, match="at width 32 .* are off by .* using the cuda back end"):
        assert_matches_reference(*make_op(KERNELS[name][0], 5, 32))
    wrong.calls.clear()
    assert_matches_reference(*make_op("expmap0"))
    assert (wrong.calls.total(), other.calls.total() > 0) == (0, True)


def test_wrong_ranks_are_caught(use_guard):
    x, pairs = points(9, 4), torch.tensor([[0, 1], [2, 3]])
    expected = hyperbolic.ranks(x, x, pairs)
    use_guard(spoil(CpuBackend(), "ranks", lambda counts: counts.add_(1)), CpuBackend())
    with pytest.warns(RuntimeWarning, match="ranks at width 4"):
        assert torch.equal(hyperbolic.ranks(x, x, pairs), expected)


def test_nan_is_a_fault_and_the_reference_is_the_last_resort(use_guard):
    use_guard(spoil(CpuBackend(), "logsumexp_backward", lambda out: out.fill_(torch.nan)))
    with pytest.warns(RuntimeWarning, match="using the far slower reference"):
        assert_matches_reference(*make_op("logsumexp"))


def test_each_kind_of_call_is_checked_once(use_guard):
    use_guard(triton := Counted())

    def checks(x, **options):
        triton.calls.clear()
        hyperbolic.cdist(x, **options)
        return triton.calls["cdist"] - 1

    assert checks(points(5, 8)) == 1
    assert checks(points(3, 40, 8), c=0.5) == 0
    assert checks(points(5, 8) * torch.nan) == 0
    assert checks(points(5, 9)) == checks(points(5, 8).half()) == 1
    assert checks(points(5, 8), squared=True) == 1
    assert checks(points(5, 8).double()) == 0  # It takes no tensor cores.


@pytest.mark.parametrize(("has_cuda", "outcome"), [(True, "cuda back end"), (False, "unchecked")])
def test_no_check_runs_during_a_capture(use_guard, monkeypatch, has_cuda, outcome):
    triton, other = Counted(), Counted()
    use_guard(triton, other if has_cuda else None)
    hyperbolic.cdist(points(5, 8))
    monkeypatch.setattr(guard.modes, "is_capturing", lambda device: True)
    triton.calls.clear()
    hyperbolic.cdist(points(5, 8))
    with pytest.warns(RuntimeWarning, match=f"{outcome}. Run the call once before the capture"):
        hyperbolic.cdist(points(5, 9))
    assert (triton.calls["cdist"], other.calls["cdist"]) == ((1, 1) if has_cuda else (2, 0))


WRAPPERS = {
    "compile": lambda op: torch.compile(op, backend="aot_eager", fullgraph=True),
    "vmap": torch.vmap,
    "checkpoint": lambda op: lambda x: checkpoint(op, x, use_reentrant=False),
    "autocast": torch.autocast("cpu"),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_check_runs_under_torchs_modes(use_guard, wrapper):
    def op(x):
        return hyperbolic.cdist(x)

    x = points(2, 5, 8)
    expected = both_passes(op, [x])
    use_guard(spoil(CpuBackend(), "cdist_backward", torch.zero_), CpuBackend())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.testing.assert_close(both_passes(WRAPPERS[wrapper](op), [x]), expected)
    assert sum("may be miscompiled" in str(warning.message) for warning in caught) == 1
