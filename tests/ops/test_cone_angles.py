"""`cone_angles` gives each pair the angle that `cone_energy` does, with no array for each pair."""

import math

import pytest
import torch

import hyperbolic
from hyperbolic._core import modes
from hyperbolic._ops import cone_angles
from tests.ops.placing import MODULES, NEAR, Place, of_every_size
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, assert_near, both_passes, points
from tests.ops.test_cones import FARTHEST

in_both = pytest.mark.parametrize("geometry", MODULES)


def both_ops(geometry):
    ops = MODULES[geometry]
    return (
        lambda x, y, c: ops.cone_angles(x, y, c=c),
        lambda x, y, c: ops.cone_energy(x[..., None, :], y[..., None, :, :], c=c, min_radius=0),
    )


@in_both
@pytest.mark.parametrize(("c", "radius"), [*NEAR, (0.3, 12), (1, 20)])
def test_accuracy_on_both_sides_of_the_threshold(geometry, dtype, c, radius):
    """The children lie from a right angle to within rounding of the parent's line."""
    place = Place(geometry, dtype, c, min(radius, FARTHEST.get((geometry, dtype), radius)))
    parent, aside = place.centre(), place.centre()
    children = [
        stretch * (parent + turn * aside) / (1 + turn)
        for stretch in (1, 0.3, 1 - 1e-6, -1e-3, -0.9)
        for turn in (3, 0.1, 1e-3, 4e-4, 1e-6)
    ]
    ours, by_pairs = both_ops(geometry)
    for child in children:
        for pair in (parent, child), (child, parent):
            tensors = [*(place.rounded(point)[None] for point in pair), place.curvature()]
            found = both_passes(ours, tensors, torch.ones(1, 1, dtype=dtype))
            right = both_passes(by_pairs, [t.double() for t in tensors], torch.ones(1, 1).double())
            assert_near(found[0], right[0], place.slack * VALUE_TOLERANCE[dtype])
            tolerance = place.slack * GRADIENT_TOLERANCE[dtype]
            assert_near(found[1], right[1], tolerance)
            assert_near(found[2], right[2], tolerance)
            # The gradient of c is a sum of one term for each point's length, and they can cancel.
            terms = sum(
                t.double().norm() * g.norm() for t, g in zip(tensors, right[1:3], strict=False)
            )
            assert_near(found[3], right[3], tolerance, terms * min(radius, 1) ** 2 * place.unit**2)


@in_both
@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("shape", [(3, 5, 4), (1, 40, 2), (1, 1, 70), (2, 19, 23)])
def test_blocks_with_exact_pairs_among_them(monkeypatch, geometry, dtype, shape, is_captured):
    monkeypatch.setattr(cone_angles, "_BLOCK_ON_CPU", 48)
    monkeypatch.setattr(modes, "is_capturing", lambda device: is_captured)
    batch, rows, columns = shape
    x, y = points(batch, rows, 9, dtype=dtype), points(batch, columns, 9, dtype=dtype)
    y[:, 0], y[:, 1], x[0, -1] = x[:, 0], x[:, 0] + 1e-5 * y[:, 1], 0 if rows > 1 else x[0, -1]
    tensors = [x, y, torch.tensor(0.8, dtype=dtype)]
    found, right = (both_passes(op, tensors) for op in both_ops(geometry))
    torch.testing.assert_close(found[0], right[0], rtol=VALUE_TOLERANCE[dtype], atol=0)
    for gradient, expected in zip(found[1:], right[1:], strict=True):
        assert_near(gradient, expected, GRADIENT_TOLERANCE[dtype])


@pytest.mark.parametrize("c", [0, 1e-9, 1, 50])
def test_no_finite_point_gives_nan(dtype, c):
    x = of_every_size(dtype)
    value, *gradients = both_passes(both_ops("lorentz")[0], [x, x, torch.tensor(float(c)).double()])
    assert ((value >= 0) & (value <= math.pi)).all()
    assert not any(gradient.isnan().any() for gradient in gradients[:2])


def test_a_point_outside_the_ball_spoils_only_its_own_angles():
    x = torch.tensor([[0.0, 0], [0.3, 0.1], [0.75, 1]])
    assert hyperbolic.cone_angles(x, x).isnan().tolist() == [[False, False, True]] * 2 + [
        [True] * 3
    ]


@in_both
def test_errors_name_the_arguments(geometry):
    with pytest.raises(ValueError, match=r"parents must have shape \(..., N, D\)"):
        MODULES[geometry].cone_angles(torch.zeros(3), torch.zeros(2, 3))
    with pytest.raises(ValueError, match="children"):
        MODULES[geometry].cone_angles(torch.zeros(2, 3), torch.zeros(2, 4))
