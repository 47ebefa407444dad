"""Tests our replacements for geoopt's functions, the composed methods, and `--report`."""

import inspect
import sys

import geoopt
import pytest
import torch

from hyperbolic import geoopt as ours
from hyperbolic.geoopt import fallbacks
from hyperbolic.geoopt.replacing import FUNCTIONS
from tests.dropin.test_methods import assert_all_near
from tests.ops.samples import assert_near, both_passes, points
from tests.support import ROOT, run

DOUBLE = torch.float64
BALL, LORENTZ = geoopt.manifolds.stereographic.math, geoopt.manifolds.lorentz.math
SHAPES = {"m": (4, 4), "r": (3, 1), "w": (4,), "weights": (3,), "p": (2, 1, 4), "a": (2, 1, 4)}


def assert_same(function, original, inputs):
    """Assert that the values and all gradients agree, and that no call fell back to geoopt."""
    expected = both_passes(original, inputs)
    with fallbacks.recorded() as fallen_back:
        found = both_passes(function, inputs)
    assert not fallen_back
    assert_all_near(found, expected, 1e-8)


@pytest.mark.parametrize("name", FUNCTIONS[BALL])
def test_a_function_of_the_ball(name):
    original, function = getattr(BALL, name), FUNCTIONS[BALL][name]
    names = inspect.getfullargspec(original).args
    inputs = [points(*SHAPES.get(arg, (3, 4)), dtype=DOUBLE) for arg in names]
    inputs = [t.abs() if arg == "weights" else t for arg, t in zip(names, inputs, strict=True)]
    inputs[0] *= 3 if name == "project" else 1
    assert_same(
        lambda *given: function(**dict(zip([*names, "k"], given, strict=True))),
        lambda *given: original(*given[:-1], k=given[-1]),
        [*inputs, torch.tensor(-0.7, dtype=DOUBLE)],
    )
    others = [torch.tensor(0.4, dtype=DOUBLE), -torch.rand(3, 1, dtype=DOUBLE)]
    for k in others[: 1 if name == "dist2plane" else 2]:  # dist2plane takes no k for each row.
        assert torch.equal(function(*inputs, k=k), original(*inputs, k=k))


@pytest.mark.parametrize("name", FUNCTIONS[LORENTZ])
def test_a_function_of_the_hyperboloid(name):
    original, function = getattr(LORENTZ, name), FUNCTIONS[LORENTZ][name]
    names, project_u = inspect.getfullargspec(original).args, LORENTZ.project_u

    def on_manifold(call):
        def placed(*given):
            k = given[-1]
            inputs = [
                LORENTZ.project(v, k=k) if arg in "xy" else 1 * v
                for arg, v in zip(names, given, strict=False)
            ]
            if names[-1] in "uv":
                base = LORENTZ.project(0 * inputs[0], k=k) if name.endswith("0") else inputs[0]
                inputs[-1] = project_u(base, inputs[-1], k=k)
            return call(*inputs, k=k)

        return placed

    inputs = [*points(len(names), 3, 4, dtype=DOUBLE), torch.tensor(1.4, dtype=DOUBLE)]
    assert_same(on_manifold(function), on_manifold(original), inputs)


def assert_same_method(name, inputs, **options):
    def on(module):
        return lambda *given: getattr(module.PoincareBall(0.7).double(), name)(*given, **options)

    assert_same(on(ours), on(geoopt), inputs)


@pytest.mark.parametrize("dim", [-1, 0])
@pytest.mark.parametrize(
    "name", ["transp", "transp0", "transp0back", "egrad2rgrad", "mobius_pointwise_mul"]
)
def test_a_method(name, dim):
    inputs = points(2 + (name == "transp"), 3, 4, dtype=DOUBLE).movedim(-1, dim + (dim >= 0))
    assert_same_method(name, list(inputs), dim=dim)


def test_a_product_is_clipped_and_has_its_gradient_at_zero():
    x, ball = points(3, 4, dtype=DOUBLE), ours.PoincareBall()
    assert_same_method("mobius_scalar_mul", [torch.tensor([[-40.0], [0.5], [2]]).double(), x])
    w = torch.zeros(4, dtype=DOUBLE, requires_grad=True)
    ball.mobius_pointwise_mul(w, x).sum().backward()
    assert_near(w.grad, ball.logmap0(x).sum(0), 1e-12)


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(5, 3, 4)], {}),
        ([(5, 3, 4)], {"reducedim": [1], "lincomb": True}),
        ([(5, 3, 4), (5, 1)], {"reducedim": [0, 1], "keepdim": True, "lincomb": True}),
        ([(2, 1, 5, 4), (2, 3, 5)], {"reducedim": [-2]}),
        ([(5, 4), (3, 5)], {"reducedim": [1], "posweight": True, "lincomb": True}),
    ],
)
def test_weighted_midpoint(shapes, options):
    least = -0.5 if options.get("posweight") else -0.02
    weights = [torch.rand(shape, dtype=DOUBLE) + least for shape in shapes[1:]]
    assert_same_method("weighted_midpoint", [points(*shapes[0], dtype=DOUBLE), *weights], **options)


def test_float32_is_exact_near_the_boundary():
    x, v = points(4, 5, radius=1 - 1e-5), torch.randn(4, 5)
    y, ball, right = x * (1 - 1e-5), ours.Stereographic(-1.0), geoopt.Stereographic(-1.0).double()
    assert_near(ball.egrad2rgrad(x, v), right.egrad2rgrad(x.double(), v.double()), 1e-6)
    assert_near(ball.transp(x, y, v), right.transp(x.double(), y.double(), v.double()), 1e-5)


SCRIPT = """import geoopt, torch, sys
from geoopt.manifolds.stereographic import math
ball, x = geoopt.PoincareBall(), torch.rand(2, 3) / 3
ball.dist(x, math.expmap0(x, k=ball.k))
for _ in range(3): ball.geodesic(torch.tensor(0.5), x, x)
math.dist(x, x, k=torch.tensor(1.0))
y = geoopt.ManifoldParameter(x, manifold=ball); y.grad = x
geoopt.optim.RiemannianAdam([y], amsgrad=True).step()
geoopt.optim.RiemannianAdam([y]).step()
print(*sys.argv[1:]); sys.exit()
"""


def test_the_report_lists_what_reached_no_kernel(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = run(sys.executable, "-m", "hyperbolic.geoopt", "--report", script, "--report", cwd=ROOT)
    assert done.stdout == "--report\n"
    assert {tuple(row.split()[1:]) for row in done.stderr.splitlines() if str(script) in row} == {
        ("3", "stereographic.math.geodesic", f"{script}:5"),
        ("1", "stereographic.math.dist", f"{script}:6"),
        ("1", "optim.RiemannianAdam.step", f"{script}:8"),
    }
