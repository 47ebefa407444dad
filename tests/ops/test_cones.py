import math
from functools import cache, partial

import pytest
import torch

import hyperbolic
from hyperbolic import lorentz
from tests.ops import exact
from tests.ops.exact import mp
from tests.ops.placing import MODULES, NEAR, Place, lifted, of_every_size
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, assert_near, both_passes, points

in_both = pytest.mark.parametrize("geometry", MODULES)
FARTHEST = {("ball", torch.float32): 15}  # Beyond it, float32 has no points left in the ball.
_oracle = cache(lambda key: [])  # The back ends share their inputs, and so the slow answers.


def textbook(geometry, min_radius, scale, parent, child, c):
    """The angle is from the hyperbolic law of cosines, which is 0 / 0 at c = 0."""
    with mp.workdps(450):
        c = c or mp.mpf(10) ** -200
        (x, g_x), (y, g_y) = lifted(parent, c, geometry), lifted(child, c, geometry)
        cosh, sinh_parent = g_x * g_y - c * exact.dot(x, y), mp.sqrt(c) * exact.norm(x)
        angle = mp.acos(mp.re((g_y - g_x * cosh) / (sinh_parent * mp.sqrt(cosh**2 - 1))))
        aperture = mp.asin(min(1, 2 * min_radius / abs(sinh_parent)))
        return [max(0, angle - scale * aperture)]


def check(place, parent, child, min_radius, scale=1.0):
    def ours(parent, child, c):
        return MODULES[place.geometry].cone_energy(
            parent, child, c=c, min_radius=min_radius, aperture_scale=scale
        )

    tensors = [place.rounded(parent), place.rounded(child), place.curvature()]
    grad = torch.ones((), dtype=place.dtype)
    known = _oracle(
        (place.geometry, min_radius, scale, grad.device, *(str(t.tolist()) for t in tensors))
    )
    if not known:
        known += exact.evaluate(partial(textbook, place.geometry, min_radius, scale), tensors, grad)
    right, *right_gradients = known
    value, *gradients = both_passes(ours, tensors, grad)
    assert_near(value, right, place.slack * VALUE_TOLERANCE[place.dtype])
    for found, expected in zip(gradients, right_gradients, strict=True):
        assert_near(found, expected, place.slack * GRADIENT_TOLERANCE[place.dtype])
    return right


@in_both
@pytest.mark.parametrize(("c", "radius"), [*NEAR, (0.3, 12), (1, 20)])
@pytest.mark.parametrize("where", ["far", "opposite", "near", "close", "behind"])
def test_accuracy(backend, geometry, dtype, c, radius, where):
    place = Place(geometry, dtype, c, min(radius, FARTHEST.get((geometry, dtype), radius)))
    parent = place.centre()
    child = {
        "far": place.centre,
        "opposite": lambda: 0.01 * place.centre() - parent,
        "near": lambda: place.step(parent, 0.7, 2),
        "close": lambda: parent - 8 * torch.finfo(dtype).eps * parent * torch.tensor([1, 3, 5]),
        "behind": lambda: place.step(parent, 0.5, math.pi - 1e-4),
    }[where]()
    check(place, parent, child, 0.1)


@in_both
@pytest.mark.parametrize("radius", [3, 10, 19])
@pytest.mark.parametrize("min_radius", [0, 0.1])
def test_a_child_just_outside_a_narrow_cone(backend, geometry, dtype, radius, min_radius):
    """Off the axes, float32 has no point that near to a far cone."""
    place = Place(geometry, dtype, 1, min(radius, FARTHEST.get((geometry, dtype), radius)))
    parent = torch.tensor([math.sinh(place.radius - 1), 0, 0], dtype=torch.float64)
    parent = parent if dtype == torch.float32 else parent.norm() * points(3, dtype=dtype, radius=1)
    aperture = 0.2 / parent.norm().item()
    assert 0 < check(place, parent, place.step(parent, 1, 2 * aperture), min_radius) < 3 * aperture


@in_both
@pytest.mark.parametrize(("radius", "scale"), [(0.1, 1.2), (1.5, 0.7), (1.5, 0), (7, 1.2)])
def test_a_scaled_aperture(backend, geometry, dtype, radius, scale):
    """At the first radius, the cone is a half space before it is scaled."""
    place = Place(geometry, dtype, 0.3, radius)
    parent = place.centre()
    assert check(place, parent, place.step(parent, 0.7, 2.5), 0.1, scale) > 0


def test_the_aperture_in_the_ball_is_that_of_ganea():
    parent, radius = torch.tensor([0.6, 0.0], dtype=torch.float64), 0.6
    found = hyperbolic.cone_energy(parent, parent / 2, min_radius=0.2)
    assert found.item() == pytest.approx(math.pi - math.asin(0.2 * (1 - radius**2) / radius))


@in_both
@pytest.mark.parametrize("c", [0, 1])
@pytest.mark.parametrize("min_radius", [0, 0.1])
@pytest.mark.parametrize("width", [1, 3])
def test_what_a_cone_holds_has_no_energy_and_no_gradient(
    backend, geometry, dtype, c, min_radius, width
):
    def op(parent, child, c):
        return MODULES[geometry].cone_energy(parent, child, c=c, min_radius=min_radius)

    x, origin = points(5, width, dtype=dtype), torch.zeros(5, width, dtype=dtype)
    for pair in (x, x), (x / 2, x), (origin, x), (origin, origin), (1e-101 * x, -x):
        results = both_passes(op, [*pair, torch.tensor(float(c))])
        assert not any(result.any() for result in results)


@pytest.mark.parametrize("size", [1e-98, 1e-30, 1e30, 1e140])
def test_flat_space_at_any_scale(backend, size):
    tensors = [size * torch.tensor(v, dtype=torch.float64) for v in ([1.0, 0], [0, 1.0])]
    value, _, grad_child = both_passes(
        partial(lorentz.cone_energy, c=0), tensors, tensors[0].new_ones(())
    )
    assert value.item() == pytest.approx(math.pi / 4, rel=1e-12)
    assert_near(grad_child, torch.full_like(grad_child, -0.5 / size), 1e-10)


@pytest.mark.parametrize("c", [0, 1e-9, 1, 50])
def test_no_finite_point_gives_nan(backend, dtype, c):
    x = of_every_size(dtype)
    pairs = [v.clone() for v in torch.broadcast_tensors(x[:, None], x[None])]
    tensors = [*pairs, torch.tensor(c, dtype=torch.float64)]
    value, *gradients = both_passes(lambda x, y, c: lorentz.cone_energy(x, y, c=c), tensors)
    assert ((value >= 0) & (value <= math.pi)).all()
    assert not any(gradient.isnan().any() for gradient in gradients)


@in_both
def test_inputs_broadcast(geometry):
    energy, parents, children = MODULES[geometry].cone_energy, points(4, 1, 3), points(5, 3)
    found = energy(parents, children)
    assert found.shape == (4, 5)
    assert_near(found[2], energy(parents[2].expand(5, 3), children), 1e-6)
    assert energy(parents[:0], children).shape == (0, 5)
    assert torch.equal(energy(torch.ones(2, 0), torch.ones(2, 0)), torch.zeros(2))


def test_a_point_outside_the_ball_gives_nan(backend):
    x = torch.tensor([[0.0, 0], [0.3, 0.1], [0.75, 1]])
    found = hyperbolic.cone_energy(x[:, None], x)
    assert found.isnan().tolist() == [[False, False, True]] * 2 + [[True] * 3]
    with hyperbolic.strict(), pytest.raises(ValueError, match=r"child\[2\] is not inside the ball"):
        hyperbolic.cone_energy(x[1], x)


@in_both
@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"parent": torch.zeros(())}, ValueError, "parent must have shape"),
        ({"child": torch.zeros(4, 2)}, ValueError, "last dimensions must match"),
        ({"child": torch.zeros(5, 3)}, ValueError, "do not broadcast"),
        ({"child": torch.zeros(4, 3).double()}, TypeError, "child has dtype torch.float64"),
        ({"c": -1}, ValueError, "must be finite and >= 0"),
        ({"min_radius": -0.1}, ValueError, "min_radius must be finite and >= 0"),
        ({"min_radius": math.nan}, ValueError, "min_radius must be finite and >= 0"),
        ({"min_radius": torch.tensor(0.1)}, TypeError, "min_radius must be a number"),
        ({"aperture_scale": -1}, ValueError, "aperture_scale must be finite and >= 0"),
        ({"aperture_scale": None}, TypeError, "aperture_scale must be a number"),
    ],
)
def test_wrong_arguments(geometry, wrong, error, message):
    arguments = {"parent": torch.zeros(4, 3), "child": torch.zeros(4, 3)} | wrong
    with pytest.raises(error, match=message):
        MODULES[geometry].cone_energy(**arguments)
