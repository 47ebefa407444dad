"""The accuracy contract on the hyperboloid, against mpmath out to radius 20."""

import math
from functools import cache

import pytest
import torch

import hyperbolic
from hyperbolic import lorentz
from tests.ops import exact
from tests.ops import exact_hyperboloid as formulas
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    VALUE_TOLERANCE,
    assert_near,
    both_passes,
    leaves,
    points,
)

WIDTH = 6
RADII = [1e-20, 0.02, 0.7, 4, 12, 20]
CURVATURES = [0, 1e-9, 0.3, 1e4]
_oracle = cache(lambda key: {})  # The back ends share their inputs, and so the slow answers.


def check(ours, formula, tensors, c, terms_in_c=0.0, grad_scale=None):
    """`terms_in_c` is the size of the terms of c's gradient, over that of the result."""
    dtype, tensors = tensors[0].dtype, [*tensors, torch.tensor(c, dtype=torch.float64)]
    shape = ours(*tensors).shape
    grad = torch.linspace(-1, 2, shape.numel()).view(shape).to(dtype)
    known = _oracle((formula, grad.device, *(str(t.tolist()) for t in tensors)))
    if not known:
        known["results"] = exact.evaluate(formula, tensors, grad)
    right, *right_gradients = known["results"]
    value, *gradients = both_passes(ours, tensors, grad)

    slack = max(1, height(tensors[:-1], c) / 1000) if dtype == torch.float64 else 1
    assert_near(value, right, slack * VALUE_TOLERANCE[dtype])
    scales = [grad_scale] * (len(tensors) - 1) + [terms_in_c * right.norm() * grad.norm()]
    for found, expected, scale in zip(gradients, right_gradients, scales, strict=True):
        assert_near(found, expected, slack * GRADIENT_TOLERANCE[dtype], scale)


def norm2(vectors):
    return max(v.double().square().sum().item() for v in vectors)


def height(vectors, c):
    return math.sqrt(1 + c * norm2(vectors))


def unit_of(c):
    return c**-0.5 if c >= 0.1 else 1


def at_radius(radius, c, dtype):
    return points(
        WIDTH, dtype=dtype, radius=unit_of(c) * (math.sinh(radius) if c >= 0.1 else radius)
    )


def pair(radius, kind, c, dtype):
    x, other = at_radius(radius, c, dtype), at_radius(radius, c, torch.float64)
    if kind.startswith("on a ray"):  # Few bits, so that multiples stay exactly on it.
        x = x.bfloat16().to(dtype)
    step = min(radius, 1) * points(WIDTH, dtype=torch.float64, radius=unit_of(c))
    y = {
        "anywhere": other,
        "at a small angle": 0.9 * x + 0.1 * other,
        "a step aside": x + step,
        "a tiny step aside": x + 1e-4 * step + 3e-7 * x,
        "nearly on a ray": x.double() / 3,
        "on a ray, close": x * (1 - 2**-15),
        "on a ray, far": x * 3 / 2**14,
        "on a ray, opposite": x * -0.75,
        "at the origin": 0 * x,
    }[kind].to(dtype)
    return [x, y.nextafter(2 * y) if torch.equal(x, y) else y]


KINDS = ["anywhere", "at a small angle", "a step aside", "a tiny step aside", "nearly on a ray"]
KINDS += ["on a ray, close", "on a ray, far", "on a ray, opposite", "at the origin"]


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["cdist", "dist"])
def test_distance(backend, dtype, c, radius, kind, name):
    def ours(x, y, c):
        return getattr(lorentz, name)(x[None], y[None], c=c).view(1)

    both = pair(radius, kind, c, dtype)
    for inputs in both, both[::-1]:
        check(ours, formulas.dist, inputs, c, norm2(both) / height(both, c) ** 2)


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("name", ["dist0", "logmap0", "expmap0"])
def test_ops_at_the_origin(backend, dtype, c, radius, name):
    x = at_radius(radius, c, dtype)
    if name == "expmap0":
        x = points(WIDTH, dtype=dtype, radius=radius * unit_of(c))
    check(lambda x, c: getattr(lorentz, name)(x, c=c), getattr(formulas, name), [x], c)


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("kind", KINDS)
def test_logmap(backend, dtype, c, radius, kind):
    both = pair(radius, kind, c, dtype)
    terms = norm2(both) / height(both, c) ** 2
    for inputs in both, both[::-1]:
        check(lambda x, y, c: lorentz.logmap(x, y, c=c), formulas.logmap, inputs, c, terms, 1)


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("step", ["tiny", "aside", "outward", "inward", "across"])
def test_expmap(backend, dtype, c, radius, step):
    x = at_radius(radius, c, dtype).bfloat16().to(dtype)
    aside = points(WIDTH, dtype=dtype, radius=unit_of(c))
    stretch = height([x], c) * radius * unit_of(c) / norm2([x]) ** 0.5
    shares = {"outward": 0.02, "inward": -0.9, "across": -1.7}
    along = torch.tensor(shares.get(step, 0) * stretch).bfloat16().to(dtype) * x
    u = {"tiny": 1e-9 * aside, "aside": 2 * aside}.get(step, along)
    terms = norm2([x, u]) / height([x], c) ** 2
    check(lambda x, u, c: lorentz.expmap(x, u, c=c), formulas.expmap, [x, u], c, terms, 1)


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("radius", RADII[:-1])
def test_to_the_ball_and_back(dtype, c, radius):
    x = at_radius(radius, c, dtype)
    check(lambda x, c: lorentz.to_ball(x, c=c), formulas.to_ball, [x], c)
    point = lorentz.to_ball(x, c=c)
    assert_near(lorentz.from_ball(point.double(), c=c), x, 1e-6 * height([x], c))
    if dtype == torch.float32:
        check(lambda x, c: lorentz.from_ball(x, c=c), formulas.from_ball, [point], c)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_far_point_lands_strictly_inside_the_ball(dtype):
    x = lorentz.to_ball(points(50, 5, dtype=dtype, radius=1e30), c=0.37)
    assert hyperbolic.dist0(x, c=0.37).isfinite().all()
    assert lorentz.from_ball(2 * x, c=0.37).isnan().all()


def test_time_puts_a_point_on_the_sheet():
    x = 9 * points(4, 3, dtype=torch.float64)
    assert_near(
        x.square().sum(0) - lorentz.time(x, c=0.25, dim=0) ** 2, x.new_full((3,), -4), 1e-12
    )


KNOWN = [
    ([3, 4], [3, 4.001], 6.20081018895e-4, [0.744301387, -0.620173646]),
    ([1e-5, 0], [-1e-5, 0], 1.99999994944e-5, [1, 0]),
    ([3000, 4000], [6000, 8000], 0.69314717306, [-1.19999998e-4, -1.59999997e-4]),
    ([30000, 0], [30000, 1], 0.962423649995, [1.49071198e-5, -0.894427191]),
    ([1e20, 0], [-1e20, 0], 93.489698121, [1e-20, 0]),
]


@pytest.mark.parametrize(("x", "y", "distance", "gradient"), KNOWN)
@pytest.mark.parametrize("name", ["cdist", "dist"])
def test_where_the_usual_formula_gives_zero(backend, name, x, y, distance, gradient):
    inputs = torch.tensor([[x], [y]], dtype=torch.float32).unbind()
    value, grad_x, _ = both_passes(
        lambda x, y: getattr(lorentz, name)(x, y).sum(), inputs, torch.ones(())
    )
    assert_near(value, torch.tensor(distance), 1e-5)
    assert_near(grad_x[0], torch.tensor(gradient), 1e-4)


@pytest.mark.parametrize("radius", [1, 5, 12, 17])
@pytest.mark.parametrize("width", [2, 32])
@pytest.mark.slow_on_triton(where=lambda radius, width, **_: (radius, width) != (17, 32))
def test_the_fast_pairs_of_one_ray(kernel, dtype, radius, width):
    """A gradient along the ray is tiny beside those that the rounding of p could bring."""
    x = points(1, width, dtype=torch.bfloat16, radius=math.sinh(radius)).to(dtype)
    y = x * (0.7 ** torch.arange(1, 60)).bfloat16().to(dtype)[:, None]
    inputs = [x.expand(len(y), 1, -1), y[:, None]]
    found = both_passes(lorentz.cdist, inputs)
    with hyperbolic.use_backend("reference"):
        right = both_passes(lorentz.cdist, inputs)
    slack = max(1, math.cosh(radius) / 1000) if dtype == torch.float64 else 1
    tolerances = VALUE_TOLERANCE[dtype], *[GRADIENT_TOLERANCE[dtype]] * 2
    for ours, theirs, tolerance in zip(found, right, tolerances, strict=True):
        assert ((ours - theirs).norm(dim=-1) <= slack * tolerance * theirs.norm(dim=-1)).all()


@pytest.mark.parametrize("name", ["cdist", "dist"])
@pytest.mark.parametrize("beside", [0, 30])
def test_a_gap_too_small_to_square(backend, dtype, beside, name):
    gap = {torch.float32: 1e-30, torch.float64: 1e-200}[dtype]
    x, y = (torch.tensor([[beside, v, 0]], dtype=dtype) for v in (gap, 0))
    value, grad_x, _ = both_passes(
        lambda x, y: getattr(lorentz, name)(x, y).sum(), [x, y], x.new_ones(())
    )
    assert_near(value, x[0, 1], VALUE_TOLERANCE[dtype])
    assert_near(grad_x[0], torch.eye(3)[1], GRADIENT_TOLERANCE[dtype])


@pytest.mark.parametrize("radius", [0, 1, 1e4, 1e30])
def test_a_point_is_at_exactly_zero_from_itself(backend, dtype, radius):
    x = points(3, 5, dtype=dtype, radius=radius)
    ops = lambda x: lorentz.cdist(x).diag(), lambda x: lorentz.cdist(x, x * 1).diag()
    for op in *ops, lambda x: lorentz.dist(x, x * 1):
        assert not any(result.any() for result in both_passes(op, [x]))


def test_equal_points_have_equal_heights_whatever_c(kernel):
    x = 3 * points(500, 16)
    assert not any(r.any() for r in both_passes(lambda x: lorentz.dist(x, x * 1, c=0.7), [x]))


@pytest.mark.parametrize("name", ["cdist", "dist", "expmap", "logmap"])
def test_no_coordinates(backend, name):
    inputs = [torch.zeros(2, 0), torch.zeros(2, 0), torch.tensor(0.7)]
    found = both_passes(lambda x, y, c: getattr(lorentz, name)(x, y, c=c), inputs)
    assert not any(result.any() for result in found)


@pytest.mark.parametrize("c", [0, 1e-9, 1, 1e4])
def test_finite_inputs_give_no_nan(backend, dtype, c):
    largest = 3e38 if dtype == torch.float32 else 1e148
    radii = torch.tensor([0, 1e-30, 1, 1e10, 1e25, largest], dtype=torch.float64)[:, None]
    x = points(6, 3, dtype=dtype, radius=radii)
    x[:, 1] = 0
    rows = [x.repeat(8, 1), torch.cat([x.repeat_interleave(6, 0), -x, x / 3])]
    calls = [(lorentz.dist, rows), (lorentz.cdist, [x, rows[1][-18:]])]
    nearer = [v.double().clamp(-1e75, 1e75).to(dtype) for v in rows]
    calls += [(lorentz.logmap, nearer), (lorentz.expmap, nearer)]
    calls += [(op, [x]) for op in (lorentz.dist0, lorentz.logmap0, lorentz.expmap0)]
    for op, inputs in calls:
        found = both_passes(lambda *inputs, op=op: op(*inputs, c=c), inputs)
        assert not any(result.isnan().any() for result in found), op.__name__


def test_second_derivatives_at_the_origin_and_between_equal_points():
    origin, x = torch.zeros(1, 2, dtype=torch.float64), 9 * points(1, 2, dtype=torch.float64)
    for op, inputs in [
        (lorentz.expmap0, [origin]),
        (lorentz.expmap, [origin, origin]),
        (lorentz.expmap, [x, origin]),
        (lorentz.expmap, [x, -3 * x + 1]),
        (lorentz.logmap, [x, x.clone()]),
        (lorentz.logmap, [origin, x]),
        (lorentz.to_ball, [origin]),
        (lambda x, y: lorentz.cdist(x, y, squared=True), [x, x.clone()]),
    ]:
        assert torch.autograd.gradgradcheck(op, leaves(t.clone() for t in inputs))


@pytest.mark.parametrize("name", ["time", "to_ball", "from_ball"])
def test_the_ops_without_a_kernel_follow_the_rules_of_the_others(name):
    op = getattr(lorentz, name)
    inputs = [points(4, 3)]
    expected = both_passes(op, inputs)
    torch.compiler.reset()
    compiled = torch.compile(op, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(both_passes(compiled, inputs), expected)
    with torch.autocast("cpu"):
        assert torch.equal(op(*inputs), expected[0])
    assert op(*[t.half() for t in inputs]).dtype == torch.half
    curvatures = torch.tensor([1.0, -1.0])
    mapped = torch.vmap(lambda c: op(*inputs, c=c))(curvatures)
    assert torch.equal(mapped[0], expected[0])
    assert mapped[1].isnan().all()
    with pytest.raises(ValueError, match="finite and >= 0"):
        op(*inputs, c=curvatures[1])
    with pytest.raises(IndexError, match="dim must be"):
        op(*inputs, dim=3)
