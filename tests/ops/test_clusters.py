"""Tiles that are full of close pairs on the hyperboloid: narrow cones, duplicates and classes.

The CPU computes them from scaled differences (csrc/cpu/scaled_differences.h). Each distance and
each point's gradient is checked alone, since a norm over all of them would hide the closest pairs.
"""

import math
from functools import partial

import pytest
import torch
from torch.nn.functional import normalize

import hyperbolic
from hyperbolic import lorentz
from tests.ops import exact, exact_hyperboloid
from tests.ops.conftest import CPU_LOADERS, activate
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    PAIR_OPS,
    VALUE_TOLERANCE,
    assert_matches_reference,
    assert_near,
    both_passes,
    make_op,
    points,
)

# Each kind has a number of cones, their angle in degrees, and the spread of the radii.
KINDS = {
    "5 degrees": (1, 5, 0.05),
    "1 degree": (1, 1, 1e-3),
    "0.01 degrees": (1, 0.01, 1e-5),
    "a few roundings": (1, 1e-4, 1e-7),
    "nearly a ray": (1, 1e-3, 0.3),
    "a ray": (1, 0, 0.3),
    "duplicates": (3, 0, 0),
    "three cones": (3, 0.01, 1e-3),
    "classes": (12, 1, 1e-3),
}


@pytest.fixture(params=CPU_LOADERS)
def kernel(request, monkeypatch):
    """Run the test on each of the CPU's instruction sets."""
    yield from activate(request.param, monkeypatch)


def clustered(kind, count, width, radius, dtype, c=1.0):
    """Return points in shuffled cones, at about this radius in units of the curvature's."""
    cones, degrees, spread = KINDS[kind]
    unit = partial(points, dtype=torch.float64, radius=1)
    axes = unit(cones, width)[torch.randint(cones, (count,))]
    directions = normalize(axes + math.radians(degrees) * unit(count, width), dim=-1)
    radii = radius * (1 - spread * torch.rand(count, 1, dtype=torch.float64))
    return (directions * (radii.sinh() / c**0.5 if c >= 0.1 else radii)).to(dtype)


def slack_for(x, c):
    height = math.sqrt(1 + c * x.double().square().sum(-1).max())
    return max(1, height / 1000) if x.dtype == torch.float64 else 1


def assert_each_near(found, right, tolerance):
    """Compare each vector along the last dimension with its own norm."""
    errors, sizes = (found.double() - right).norm(dim=-1), right.double().norm(dim=-1)
    assert (errors <= tolerance * sizes).all(), (errors / sizes).nan_to_num().max()


def assert_cdist_is_right(sides, c, grad, **options):
    """Compare with the reference in float64. The gradient of c is measured against its terms."""
    dtype, slack = sides[0].dtype, slack_for(sides[0], c)
    curvature = torch.tensor(c, dtype=torch.float64)

    def op(*tensors):
        return lorentz.cdist(*tensors[:-1], c=tensors[-1], **options)

    value, *gradients, grad_c = both_passes(op, [*sides, curvature], grad.to(dtype))
    with hyperbolic.use_backend("reference"):
        right, *right_gradients, right_c = both_passes(
            op, [*(side.double() for side in sides), curvature], grad.double()
        )
    assert_each_near(value[..., None], right[..., None], slack * VALUE_TOLERANCE[dtype])
    for found, expected in zip(gradients, right_gradients, strict=True):
        assert_each_near(found, expected, slack * GRADIENT_TOLERANCE[dtype])
    norm2 = sides[0].double().square().sum(-1).max()
    terms = (right * grad).sum() * norm2 / (1 + c * norm2)
    assert_near(grad_c, right_c, slack * GRADIENT_TOLERANCE[dtype], terms)


@pytest.mark.parametrize("radius", [1e-3, 1, 6, 15])
@pytest.mark.parametrize("kind", KINDS)
def test_each_pair_alone(kernel, dtype, kind, radius):
    """Each point has one pair with a weight, so that no larger term hides its gradient."""
    x, y = clustered(kind, 2 * 70, 19, radius, dtype, 0.7).chunk(2)
    assert_cdist_is_right([x, y], 0.7, torch.eye(70).roll(9, 1))


@pytest.mark.parametrize("c", [0, 1e-9, 1e4])
@pytest.mark.parametrize("kind", ["0.01 degrees", "nearly a ray", "duplicates"])
def test_any_curvature(kernel, dtype, kind, c):
    x, y = clustered(kind, 2 * 40, 7, 3, dtype, c).chunk(2)
    assert_cdist_is_right([x, y], c, torch.eye(40))


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("width", [2, 33, pytest.param(768, marks=pytest.mark.full)])
@pytest.mark.parametrize("kind", ["duplicates", "three cones"])
def test_a_set_with_itself(kernel, dtype, kind, width, squared):
    """From a width of 32 on, the backward pass reads the gaps that the forward pass saved."""
    x = clustered(kind, 75, width, 2, dtype)
    assert_cdist_is_right([x], 1.0, torch.rand(75, 75), squared=squared)


@pytest.mark.parametrize("radius", [0.02, 4, 12])
@pytest.mark.parametrize("kind", ["0.01 degrees", "a few roundings", "nearly a ray"])
def test_a_pair_of_a_full_tile_in_150_digits(kernel, dtype, kind, radius):
    x, y = clustered(kind, 2 * 32, 6, radius, dtype, 0.3).chunk(2)
    c, one = torch.tensor(0.3, dtype=torch.float64), torch.ones(1, dtype=dtype)
    value, grad_x, grad_y = both_passes(lambda x, y: lorentz.cdist(x, y, c=c)[5, 7:8], [x, y], one)
    right, *gradients, _ = exact.evaluate(exact_hyperboloid.dist, [x[5], y[7], c], one)
    slack = slack_for(x, 0.3)
    assert_near(value, right, slack * VALUE_TOLERANCE[dtype])
    for found, expected in zip([grad_x[5], grad_y[7]], gradients, strict=True):
        assert_near(found, expected, slack * GRADIENT_TOLERANCE[dtype])


@pytest.mark.parametrize("name", [name for name in PAIR_OPS if name.startswith("lorentz_")])
def test_every_op(kernel, dtype, name):
    op, tensors = make_op(name, n=70, width=9, dtype=dtype)
    shape = len(tensors), -1, 9
    cloud = clustered("classes", len(tensors) * 140, 9, 2, dtype).view(shape)
    tensors = [side[: t.numel() // 9].view(t.shape) for side, t in zip(cloud, tensors, strict=True)]
    assert_matches_reference(op, tensors)


@pytest.mark.parametrize("kind", ["three cones", "duplicates"])
def test_ranks(kernel, dtype, kind):
    x, y = clustered(kind, 2 * 100, 9, 2, dtype).chunk(2)
    y[::7] = -y[::7]  # These have the norms of the others, and are not their duplicates.
    pairs = torch.randint(100, (2, 300))
    with hyperbolic.use_backend("reference"):
        expected = lorentz.ranks(x, y, pairs)
    assert torch.equal(lorentz.ranks(x, y, pairs), expected)


def test_odd_points_in_a_full_tile(kernel, dtype):
    """These are the origin, a point too far out to be fast, and gaps too small to square."""
    x = clustered("duplicates", 60, 5, 2, dtype)
    x[:, 0] = 0
    x[7], x[8], x[9] = 0, 1e9 * x[8], x[10]
    x[9, 0] = {torch.float32: 1e-30, torch.float64: 1e-140}[dtype]
    assert_cdist_is_right([x], 1.0, torch.rand(60, 60))


def test_a_nan_spoils_only_its_own_pairs(kernel, dtype):
    x, y = clustered("1 degree", 2 * 50, 5, 2, dtype).chunk(2)
    expected = lorentz.cdist(x, y)
    x[3, 1] = y[20, 0] = expected[3] = expected[:, 20] = math.nan
    torch.testing.assert_close(lorentz.cdist(x, y), expected, equal_nan=True)


@pytest.mark.parametrize("count", [2, 5])
def test_several_panels_and_threads_repeat_exactly(threads, count):
    threads(count)
    x, y = clustered("classes", 1100 + 130, 5, 2, torch.float32).split([1100, 130])
    assert_matches_reference(lambda x, y, c: lorentz.cdist(x, y, c=c), [x, y])
    first = both_passes(lorentz.cdist, [x, y])
    assert all(map(torch.equal, both_passes(lorentz.cdist, [x, y]), first))
