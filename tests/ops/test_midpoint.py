from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hyperbolic
from hyperbolic import lorentz
from tests.ops import exact
from tests.ops.placing import MODULES, NEAR, Place, lifted, of_every_size, rows
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, assert_near, both_passes, points
from tests.support import from_the_docs

in_both = pytest.mark.parametrize("geometry", MODULES)


def textbook(geometry, x, weights, c):
    """Einstein's midpoint in the Klein model. In the ball, that point's Möbius half."""
    x, result = rows(x), []
    for row in rows(weights, len(x)):
        spaces, heights = zip(*(lifted(point, c, geometry) for point in x), strict=True)
        klein = [
            exact.dot(row, column) / exact.dot(row, heights) for column in zip(*spaces, strict=True)
        ]
        if geometry == "ball":
            result += exact.expmap0(exact.scaled(0.5, exact.logmap0(klein, c)), c)
        else:
            result += exact.scaled(1 / exact.mp.sqrt(1 - c * exact.dot(klein, klein)), klein)
    return result


def cluster(place, apart):
    centre = place.centre()
    if apart == "far":
        return place.rounded(torch.stack([centre, place.centre(), 1e-3 * place.centre()]))
    return place.rounded(torch.stack([centre, *(place.step(centre, apart, a) for a in (2, 3))]))


@in_both
@pytest.mark.parametrize(("c", "radius"), [*NEAR, (0.3, 12)])
@pytest.mark.parametrize("apart", ["far", 1, 1e-4, 0])
def test_accuracy(geometry, dtype, c, radius, apart):
    place = Place(geometry, dtype, c, radius)
    x = cluster(place, apart)
    weights = torch.tensor([[0.3, 1.1, 0.7], [1, 1e-7, 0]], dtype=dtype)
    tensors, grad = [x, weights, place.curvature()], torch.randn(2, 3, dtype=dtype)
    right = exact.evaluate(partial(textbook, geometry), tensors, grad)
    found = both_passes(lambda x, w, c: MODULES[geometry].midpoint(x, w, c=c), tensors, grad)

    tolerance = place.slack * GRADIENT_TOLERANCE[dtype]
    for row, right_row in zip(found[0], right[0], strict=True):
        assert_near(row, right_row, place.slack * VALUE_TOLERANCE[dtype])
    # The midpoint of coincident points depends on neither their weights nor c: its numerator's and
    # its norm's terms cancel. Each is about the gradient times the result.
    terms = grad.double().norm() * right[0].norm()
    # So do their terms in the gradient of x, which shows only in float64, far out.
    is_judged_by_terms = (geometry, dtype) == ("lorentz", torch.float64) and radius > 7
    assert_near(found[1], right[1], tolerance, c**0.5 * terms if is_judged_by_terms else None)
    assert (found[2] - right[2]).norm() <= tolerance * max(right[2].norm(), terms)
    terms_of_c = terms * min(right[0].norm(), place.unit) ** 2
    assert (found[3] - right[3]).abs() <= tolerance * max(right[3].abs(), terms_of_c)


@in_both
@pytest.mark.parametrize("radius", [10, 12])
@pytest.mark.parametrize(("count", "width"), [(1, 2), (1, 300), (3000, 2)])
def test_copies_of_a_far_point_have_it_as_their_midpoint(geometry, dtype, radius, count, width):
    """With so many copies, the rounding of the sums adds up beyond what plain float64 can bear."""
    place = Place(geometry, dtype, 1, radius)
    x = place.rounded(lorentz.expmap0(points(8, 1, width, dtype=torch.float64, radius=radius)))
    found = MODULES[geometry].midpoint(x.expand(8, count, width))
    for row, point in zip(found, x[:, 0], strict=True):
        assert_near(row, point, place.slack * VALUE_TOLERANCE[dtype])


@in_both
def test_it_lies_halfway_between_two_points(geometry):
    ops, x = MODULES[geometry], points(5, 2, 4, dtype=torch.float64)
    halves = ops.dist(x, ops.midpoint(x, c=0.7)[:, None], c=0.7)
    assert_near(halves, ops.dist(x, x.flip(1), c=0.7) / 2, 1e-12)


@in_both
def test_second_derivatives_at_coincident_points(geometry):
    x = points(1, 2, dtype=torch.float64).repeat(2, 1).requires_grad_()
    assert torch.autograd.gradgradcheck(MODULES[geometry].midpoint, x, fast_mode=True)


@in_both
def test_batches_broadcast_and_a_mask_selects(geometry):
    midpoint, x = MODULES[geometry].midpoint, points(2, 1, 6, 3)
    mask = torch.rand(4, 5, 6) < 0.6
    found = midpoint(x, mask)
    assert found.shape == (2, 4, 5, 3)
    assert_near(found[1, 2, 3], midpoint(x[1, 0, mask[2, 3]]), 1e-6)
    assert_near(midpoint(x, 7 * mask), found, 1e-6)


@in_both
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_only_the_ratios_of_weights_count(geometry, scale):
    x, weights = 1e-30 * points(4, 3, dtype=torch.float64), torch.rand(2, 4, dtype=torch.float64)
    midpoint = MODULES[geometry].midpoint
    assert_near(midpoint(x, scale * weights), midpoint(x, weights), 1e-12)


@in_both
def test_a_row_of_zeros_gives_the_origin_and_no_gradient(geometry):
    def op(x, weights, c):
        return MODULES[geometry].midpoint(x, weights, c=c)

    x, weights, c = points(4, 3), torch.rand(2, 4) * torch.tensor([[1], [0]]), torch.tensor(0.8)
    value, grad_x, grad_weights, grad_c = both_passes(op, [x, weights, c], torch.ones(2, 3))
    _, right_x, _, right_c = both_passes(op, [x, weights[:1], c], torch.ones(1, 3))
    assert not value[1].any()
    assert not grad_weights[1].any()
    assert_near(grad_x, right_x, 1e-6)
    assert_near(grad_c, right_c, 1e-6)


@in_both
def test_empty_inputs(geometry):
    midpoint = MODULES[geometry].midpoint
    value, grad_x = both_passes(midpoint, [torch.ones(2, 0, 3)])
    assert torch.equal(value, torch.zeros(2, 3))
    assert grad_x.shape == (2, 0, 3)
    assert torch.equal(midpoint(torch.ones(0, 3), torch.ones(2, 0)), torch.zeros(2, 3))
    assert midpoint(points(4, 3), torch.ones(0, 4)).shape == (0, 3)
    assert midpoint(torch.ones(0, 4, 3)).shape == (0, 3)
    assert midpoint(torch.ones(4, 0)).shape == (0,)


@pytest.mark.parametrize("c", [0, 1e-9, 1, 50])
def test_no_finite_point_gives_nan(dtype, c):
    x = of_every_size(dtype)
    pairs = torch.stack(torch.broadcast_tensors(x[:, None], x[None]), -2)
    weights = torch.tensor([[1, 1], [0.3, 0], [1, 1e-20]], dtype=dtype).repeat(len(x), len(x), 1, 1)
    tensors = [pairs, weights, torch.tensor(c, dtype=torch.float64)]
    value, *gradients = both_passes(lambda x, w, c: lorentz.midpoint(x, w, c=c), tensors)
    assert value.isfinite().all()
    if (c, dtype) == (0, torch.float64):
        gradients.pop()  # That of c is the cube of a coordinate, which is beyond float64.
    assert not any(gradient.isnan().any() for gradient in gradients)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("c", [1, 0.37])
def test_a_midpoint_is_strictly_inside_the_ball(dtype, c):
    """The points are the last of their dtype before the boundary."""
    x = points(400, 1, 3, dtype=dtype, radius=c**-0.5) * (1 - torch.finfo(dtype).eps)
    x = x[c * x.double().square().sum((1, 2)) < 1]
    found = hyperbolic.midpoint(torch.cat([x, x.nextafter(torch.zeros_like(x))], 1), c=c)
    assert len(found) > 50
    assert all(0.9 < c * exact.dot(row, row) < 1 for row in found.tolist())


def test_a_point_outside_the_ball_spoils_only_its_own_set():
    x = points(2, 4, 3)
    x[1, 2] = 1
    assert hyperbolic.midpoint(x).isnan().tolist() == [[False] * 3, [True] * 3]
    with hyperbolic.strict(), pytest.raises(ValueError, match=r"x\[1, 2\] is not inside the ball"):
        hyperbolic.midpoint(x)


@in_both
def test_a_negative_weight_is_an_error_or_where_it_cannot_be_read_nan(geometry):
    midpoint, x = MODULES[geometry].midpoint, points(2, 3)
    weights = torch.tensor([[1, 2], [3, -0.5], [1, -1]])
    with pytest.raises(ValueError, match=r"weights must be >= 0, but weights\[1, 1\] is -0.5"):
        midpoint(x, weights)
    found = torch.vmap(midpoint)(x[None], weights[None])[0]
    assert found.isnan().all(-1).tolist() == [False, True, True]


@in_both
@pytest.mark.parametrize(
    ("x", "weights", "error", "message"),
    [
        (torch.zeros(3), None, ValueError, r"x must have shape \(..., M, D\)"),
        (torch.zeros(4, 3).long(), None, TypeError, "x has dtype torch.int64"),
        (torch.zeros(4, 3), [[1, 1, 1, 1]], TypeError, "weights must be a tensor"),
        (torch.zeros(4, 3), torch.ones(4), ValueError, r"must have shape \(..., N, 4\)"),
        (torch.zeros(4, 3), torch.ones(4, 3), ValueError, "a column for each point"),
        (torch.zeros(2, 4, 3), torch.ones(3, 1, 4), ValueError, "do not broadcast"),
        (torch.zeros(4, 3), torch.ones(1, 4).double(), TypeError, "weights has dtype"),
        (torch.zeros(4, 3), torch.ones(1, 4, device="meta"), ValueError, "weights is on device"),
    ],
)
def test_wrong_arguments(geometry, x, weights, error, message):
    with pytest.raises(error, match=message):
        MODULES[geometry].midpoint(x, weights)


@in_both
def test_no_array_is_larger_than_the_weights(geometry):
    sizes = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            out = op(*args, **(kwargs or {}))
            sizes.append(out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    tensors = [points(2, 30, 8), torch.rand(2, 20, 30)]
    with Record():
        both_passes(MODULES[geometry].midpoint, tensors)
    assert max(sizes) == tensors[1].numel()


@pytest.mark.parametrize("size", [1, 1000])
def test_the_docs_attention_with_a_row_that_sees_nothing(dtype, size):
    attention = from_the_docs("guides/attention.md", "attention")
    tensors = list(size * torch.randn(3, 5, 4, dtype=dtype))
    is_earlier, grad = torch.ones(5, 5).tril(-1).bool(), torch.randn(5, 4, dtype=dtype)

    def without_that_row(queries, keys, values):
        logits = -lorentz.cdist(queries, keys).masked_fill(~is_earlier, torch.inf)
        return lorentz.midpoint(values, logits[1:].softmax(-1))

    found, *gradients = both_passes(partial(attention, is_seen=is_earlier), tensors, grad)
    right, *right_gradients = both_passes(without_that_row, tensors, grad[1:])
    assert not found[0].any()
    assert_near(found[1:], right, VALUE_TOLERANCE[dtype])
    for gradient, expected in zip(gradients, right_gradients, strict=True):
        assert_near(gradient, expected, GRADIENT_TOLERANCE[dtype])
