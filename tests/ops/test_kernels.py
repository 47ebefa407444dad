"""Each kernel against the reference: awkward sizes, strides, and data that is hard for Gram."""

import pytest
import torch

import hyperbolic
from hyperbolic._ops.cdist import has_room_for_gaps
from hyperbolic.kernels.cpu import CpuBackend
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    OPS,
    PAIR_OPS,
    VALUE_TOLERANCE,
    assert_matches_reference,
    assert_near,
    both_passes,
    make_op,
    points,
)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    ("n", "width"), [(131, 10), (1, 1), (2, 2), (7, 5), (17, 16), (33, 67), (65, 33), (5, 4099)]
)
@pytest.mark.slow_on_triton(where=lambda name, width, **_: name in PAIR_OPS and width > 1000)
def test_sizes(kernel, dtype, name, n, width):
    assert_matches_reference(*make_op(name, n, width, dtype))


@pytest.mark.parametrize("shape", [(3, 400), (400, 3), (260,)])
def test_few_rows_against_many(kernel, shape):
    tensors = [points(2, n, 20) for n in shape]
    assert_matches_reference(lambda *inputs: hyperbolic.cdist(*inputs[:-1], c=inputs[-1]), tensors)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(("n", "width"), [(0, 3), (3, 0)])
def test_empty(backend, name, n, width):
    op, tensors = make_op(name, n, width)
    for result, like in zip(
        both_passes(op, [*tensors, torch.tensor(1.0)])[1:], tensors, strict=False
    ):
        assert result.shape == like.shape
        assert not result.any()
    assert_matches_reference(op, tensors)


def test_empty_batches(backend):
    x = torch.zeros(0, 4, 3)
    no_trees = hyperbolic.Trees(torch.zeros(0, dtype=torch.int64), [])
    assert both_passes(hyperbolic.cdist, [x])[0].shape == (0, 4, 4)
    assert both_passes(lambda x: hyperbolic.pairwise_loss(x, torch.zeros(0, 4, 4)), [x])[0] == 0
    assert both_passes(lambda x: hyperbolic.tree_loss(x, no_trees), [x.view(0, 3)])[0] == 0
    grad_x = both_passes(hyperbolic.cdist, [points(4, 3), torch.zeros(0, 3)])[1]
    assert torch.equal(grad_x, torch.zeros(4, 3))


LAYOUTS = {
    "transposed": lambda t: t.mT.contiguous().mT,
    "every_other": lambda t: t.repeat_interleave(2, -1)[..., ::2],
    "unaligned": lambda t: torch.nn.functional.pad(t, (1, 2, 1, 0), value=torch.nan)[..., 1:, 1:-2],
    "expanded": lambda t: t[:1].expand(t.shape),
}


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides(kernel, name, layout):
    op, tensors = make_op(name, 9, 8)
    tensors = [*map(LAYOUTS[layout], tensors), torch.tensor(0.8)]
    grad = torch.rand_like(op(*tensors))
    grad = LAYOUTS[layout](grad) if grad.ndim > 1 else grad
    expected = both_passes(op, [t.contiguous() for t in tensors], grad.contiguous())
    for found, right in zip(both_passes(op, tensors, grad), expected, strict=True):
        torch.testing.assert_close(found, right, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", OPS)
def test_each_gradient_alone(kernel, name):
    op, tensors = make_op(name, 9, 6)
    tensors = [*tensors, torch.tensor(0.8)]
    grad = torch.rand_like(op(*tensors))
    for which, expected in enumerate(both_passes(op, tensors, grad)[1:]):
        inputs = [t.detach().requires_grad_(i == which) for i, t in enumerate(tensors)]
        assert_near(torch.autograd.grad(op(*inputs), inputs[which], grad)[0], expected, 1e-6)


def hard_points(kind, n, width, dtype):
    spread, centres = points(n, width, dtype=torch.float64), points(2, width, radius=0.7).double()
    if kind == "few_close":
        spread[n // 2 :: 9] = spread[0] + 1e-5 * spread[n // 2 :: 9]
        spread[-1] = spread[1]
    # Equal coordinates make rounding errors add up, not cancel.
    constant = torch.linspace(0.02, 0.98, n, dtype=torch.float64)[:, None].expand(n, width)
    return {
        "few_close": spread,
        "cluster": centres[0] + 1e-4 * spread,
        "boundary_cluster": centres[0] * 0.999 / 0.7 + 1e-4 * spread,
        "two_clusters": centres[torch.arange(n) % 2] + 1e-4 * spread,
        "every_scale": centres[0] + spread * torch.logspace(-6, -0.6, n)[:, None],
        "constant": constant / width**0.5,
        "boundary": points(n, width, dtype=torch.float64, radius=0.999),
    }[kind].to(dtype)


KINDS = ["few_close", "cluster", "boundary_cluster", "two_clusters", "every_scale"]
KINDS += ["constant", "boundary"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "width"), [(70, 3), (70, 64), (20, 1500)])
def test_every_distance_and_every_gradient_row(kernel, dtype, kind, n, width):
    x = hard_points(kind, n, width, dtype)
    for inputs in ([x], [x, x.flip(0)]):
        value, *gradients = both_passes(hyperbolic.cdist, inputs)
        with hyperbolic.use_backend("reference"):
            right, *right_gradients = both_passes(hyperbolic.cdist, inputs)
        torch.testing.assert_close(value, right, rtol=VALUE_TOLERANCE[dtype], atol=0)
        for found, expected in zip(gradients, right_gradients, strict=True):
            errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1)
            assert errors.max() < GRADIENT_TOLERANCE[dtype]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sides", [1, 2])
def test_kept_gaps_give_the_gradient_that_fresh_ones_give(dtype, kind, sides, monkeypatch):
    def overwritten(*inputs):
        return hyperbolic.cdist(*inputs).mul_(3)

    x = hard_points(kind, 150, 96, dtype)
    inputs = [x, x.flip(0)][:sides]
    assert has_room_for_gaps(150, 150, 96)
    kept = both_passes(overwritten, inputs)
    monkeypatch.setattr(CpuBackend, "keeps_gaps", False)
    for found, fresh in zip(kept, both_passes(overwritten, inputs), strict=True):
        assert ((found - fresh).norm(dim=1) / fresh.norm(dim=1)).max() < GRADIENT_TOLERANCE[dtype]


@pytest.mark.parametrize("weight", [-torch.inf, torch.inf, torch.nan])
def test_a_weight_that_is_not_finite_spoils_only_its_own_two_points(kernel, dtype, weight, threads):
    """It stays in scratch memory, beyond the edge of the narrower tile that comes next."""
    grad = torch.ones(128, 65, dtype=dtype)
    grad[70, 1] = weight
    inputs = [points(n, 64, dtype=dtype, radius=0.7) for n in grad.shape]
    threads(1)
    gradients = both_passes(hyperbolic.cdist, inputs, grad)[1:]
    assert [(~g.isfinite()).any(1).nonzero().item() for g in gradients] == [70, 1]


def test_no_gaps_are_kept_that_would_dwarf_the_points():
    assert not has_room_for_gaps(5000, 5000, 128)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["pairwise_loss_l2", "tree_loss_l2"])
def test_losses_on_hard_points(kernel, kind, name):
    op, (like,) = make_op(name, 48, 24)
    assert_matches_reference(op, [hard_points(kind, 96, 24, like.dtype).view(like.shape)], c=1)


@pytest.mark.parametrize("name", PAIR_OPS)
@pytest.mark.parametrize("c", [0, 1e-12])
def test_the_flat_limit(kernel, dtype, name, c):
    assert_matches_reference(*make_op(name, 11, 7, dtype), c=c)


@pytest.mark.parametrize("squared", [False, True])
def test_a_point_is_exactly_zero_from_itself(backend, dtype, squared):
    x = points(20, 9, dtype=dtype, radius=0.9999)
    for inputs in ([x], [x, x.clone()], [x[:1].expand(20, 9)]):
        value, *gradients = both_passes(
            lambda *xy: hyperbolic.cdist(*xy, squared=squared).diagonal(), inputs
        )
        assert not any(result.any() for result in (value, *gradients))


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(backend, name, half):
    op, tensors = make_op(name, 9, 6, half)
    c = torch.tensor(0.8)
    grad = torch.rand(op(*tensors, c).shape).to(half)
    right = both_passes(op, [*(t.float() for t in tensors), c], grad.float())
    found = both_passes(op, [*tensors, c], grad.to(op(*tensors, c).dtype))
    of_points = "matvec", "expmap", "add", "logmap", "project", "residual", "batch_norm", "poincare"
    is_point = any(part in name for part in (*of_points, "attention"))
    assert [t.dtype for t in found] == [
        half if is_point else c.dtype,
        *[half] * len(tensors),
        c.dtype,
    ]
    for result, expected in zip(found, right, strict=True):
        assert_near(result, expected, torch.finfo(half).eps if result.dtype == half else 1e-5)


def test_batches_broadcast(backend):
    x, y = points(2, 1, 4, 3), points(3, 5, 3)
    out = hyperbolic.cdist(x, y)
    assert out.shape == (2, 3, 4, 5)
    torch.testing.assert_close(out[1, 2], hyperbolic.cdist(x[1, 0], y[2]))
    assert_matches_reference(lambda x, y, c: hyperbolic.cdist(x, y, c=c), [x, y])


@pytest.mark.parametrize("dim", [0, 1, -2, -1])
def test_any_dim(backend, dim):
    x, u = torch.rand(3, 3, 3) / 2, torch.rand(3, 3, 3)
    last = [t.movedim(dim, -1).contiguous() for t in (x, u)]
    assert torch.equal(hyperbolic.expmap(x, u, dim=dim), hyperbolic.expmap(*last).movedim(-1, dim))
    assert torch.equal(hyperbolic.dist0(x, dim=dim), hyperbolic.dist0(last[0]))
    assert hyperbolic.dist0(x, dim=dim, keepdim=True).shape == x.sum(dim, keepdim=True).shape


def test_rows_broadcast(backend):
    x, u = points(3), points(4, 2, 3)
    assert torch.equal(hyperbolic.expmap(x, u), hyperbolic.expmap(x.expand(4, 2, 3).clone(), u))
    assert_matches_reference(lambda x, u, c: hyperbolic.expmap(x, u, c=c), [x, u])
