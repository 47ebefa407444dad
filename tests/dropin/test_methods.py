"""Compares each method of the ball that has a kernel with geoopt's, in float64."""

import inspect

import geoopt
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hyperbolic
from hyperbolic import geoopt as ours
from hyperbolic._ops import cdist, mobius_matvec, rows
from tests.ops.samples import assert_near, both_passes, points

CLASSES = ["PoincareBall", "PoincareBallExact", "Stereographic", "StereographicExact"]
UNARY = ["dist0", "projx", "expmap0", "logmap0"]
BINARY = ["dist", "dist2", "retr", "expmap", "logmap", "mobius_add", "mobius_sub"]
METHODS = [*UNARY, *BINARY, "mobius_matvec"]
TESTED_ELSEWHERE = [
    *("dist2plane", "transp", "transp0", "transp0back", "egrad2rgrad"),
    *("mobius_scalar_mul", "mobius_pointwise_mul", "weighted_midpoint"),
]


def both(name, value, **options):
    """Return our manifold and geoopt's. Each gets a copy of c, which PoincareBall changes."""
    value = torch.as_tensor(value, dtype=torch.float64)
    value = value if name.startswith("Poincare") else -value
    return [getattr(module, name)(value.clone(), **options) for module in (ours, geoopt)]


def inputs_for(method, n, width, c=1.0, dtype=torch.float64):
    x, y = points(2, n, width, dtype=dtype) / max(c, 0.01) ** 0.5
    if method == "mobius_matvec":
        return [torch.randn(width + 1, width, dtype=dtype) / width**0.5, x]
    if method in {"projx", "expmap0"}:
        return [7 * x if method == "projx" else 8 * x]
    return [x] if method in UNARY else [x, y]


def results(manifold, method, tensors, **options):
    tensors = [t.detach().requires_grad_() for t in tensors]
    out = getattr(manifold, method)(*tensors, **options)
    grad = torch.linspace(0.5, 1.5, out.numel()).view(out.shape).to(out)
    learned = [p for p in manifold.parameters() if p.requires_grad]
    return [out, *torch.autograd.grad(out, [*tensors, *learned], grad)]


def assert_agree(manifolds, method, tensors, tolerance=1e-8, **options):
    found, expected = (results(m, method, tensors, **options) for m in manifolds)
    for result, right in zip(found, expected, strict=True):
        assert result.dtype == right.dtype
        assert_near(result, right, tolerance, scale=1)


def assert_all_near(found, expected, tolerance):
    for result, right in zip(found, expected, strict=True):
        assert_near(result, right, tolerance)


def assert_compiles(op, tensors, tolerance=1e-12, **options):
    """Assert that op compiles as one graph, which gives its eager value and gradients."""
    torch.compiler.reset()
    compiled = torch.compile(lambda *t: op(*t), fullgraph=True, backend="aot_eager", **options)
    assert_all_near(both_passes(compiled, tensors), both_passes(op, tensors), tolerance)


def assert_same_signatures(name, methods):
    for method in methods:
        a, b = (inspect.signature(getattr(getattr(m, name), method)) for m in (ours, geoopt))
        new, old = ([(p.name, p.kind, p.default) for p in s.parameters.values()] for s in (a, b))
        assert new == old


@pytest.fixture
def kernel_calls(monkeypatch):
    calls = []
    for module, name in (rows, "apply"), (mobius_matvec, "multiply"), (cdist, "all_pairs"):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=function, **k: calls.append(f) or f(*a, **k))
    return calls


def test_every_override_is_tested_and_keeps_its_signature():
    overrides = {n for n in vars(ours.Stereographic) if not n.startswith("_")}
    assert overrides == {*METHODS, *TESTED_ELSEWHERE, "cdist"}
    for name in CLASSES:
        assert issubclass(getattr(ours, name), getattr(geoopt, name))
        assert_same_signatures(name, [*METHODS, *TESTED_ELSEWHERE])


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("method", METHODS)
@given(st.integers(0, 2**32), st.floats(0.01, 3), st.integers(1, 9), st.integers(2, 20))
def test_values_and_gradients_agree(kernel_calls, name, method, seed, c, n, width):
    torch.manual_seed(seed)
    kernel_calls.clear()
    assert_agree(both(name, c, learnable=True), method, inputs_for(method, n, width, c))
    assert len(kernel_calls) == 1


@pytest.mark.parametrize("method", METHODS)
def test_zero_curvature(method):
    assert_agree(both("Stereographic", 0, learnable=True), method, inputs_for(method, 4, 3))


@pytest.mark.parametrize(
    "method", ["expmap0", "expmap", "mobius_add", "mobius_sub", "mobius_matvec"]
)
def test_without_the_projection(method):
    assert_agree(both("PoincareBall", 0.7), method, inputs_for(method, 6, 3), project=False)


@pytest.mark.parametrize("method", UNARY + BINARY)
@pytest.mark.parametrize("dim", [0, -2, 1])
def test_any_dim(method, dim):
    tensors = [t.view(2, 3, 4).movedim(-1, dim) for t in inputs_for(method, 6, 4)]
    options = {"keepdim": True} if method.startswith("dist") else {}
    assert_agree(both("PoincareBall", 1), method, tensors, dim=dim, **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("c", [-0.3, [[0.5], [1.0], [0.1]]], ids=["sphere", "per row"])
def test_what_has_no_kernel_runs_the_code_of_geoopt(kernel_calls, method, c):
    options = {"keepdim": True} if method.startswith("dist") else {}
    manifolds = both("Stereographic", c, learnable=True)
    assert_agree(manifolds, method, inputs_for(method, 3, 4), 1e-12, **options)
    assert not kernel_calls


@pytest.mark.parametrize(
    ("method", "shapes", "options"),
    [
        ("mobius_matvec", [(5, 2, 3), (5, 3)], {}),
        ("mobius_matvec", [(4, 3), (3,)], {}),
        ("mobius_add", [(5, 3), (1,)], {}),
        ("mobius_add", [(2, 5, 3), (3,)], {}),
        ("dist", [(3,), (3,)], {}),
        ("dist", [(4, 1, 3), (5, 3)], {"keepdim": True}),
    ],
)
@pytest.mark.parametrize("c", [0.7, [0.7]], ids=["0-d", "1-d"])
def test_shapes_follow_geoopt(method, shapes, options, c):
    tensors = [points(*shape, dtype=torch.float64) / 2 for shape in shapes]
    assert_agree(both("PoincareBall", c, learnable=True), method, tensors, **options)


@pytest.mark.parametrize("c", [0.7, [0.7]], ids=["0-d", "1-d"])
@pytest.mark.parametrize("other", [torch.float32, torch.float64, torch.bfloat16])
def test_dtypes_follow_geoopt(c, other):
    x, y = points(4, 3), points(4, 3, dtype=other)
    found, right = (ball.mobius_add(x, y) for ball in both("PoincareBall", c))
    torch.testing.assert_close(found, right, rtol=0, atol=2e-2 if other.itemsize == 2 else 1e-6)


@pytest.mark.parametrize(("dtype", "radius"), [(torch.float32, 0.996), (torch.float64, 0.99999)])
def test_the_clip_radii(dtype, radius):
    ball, far = ours.PoincareBall(4.0), torch.tensor([30, 40], dtype=dtype)
    edge = ball.projx(far)
    for point in edge, ball.expmap0(far), ball.mobius_add(edge, edge), ball.expmap(edge, far):
        assert point.norm().item() == pytest.approx(radius / 2, rel=3e-7)
        assert ball.check_point_on_manifold(point)


@pytest.mark.parametrize("c", [0.7, -0.3])
def test_cdist(c):
    (manifold, original), x, y = both("Stereographic", c), *points(2, 2, 5, 3, dtype=torch.float64)
    assert_near(manifold.cdist(x, y), original.dist(x[:, :, None], y[:, None]), 1e-12)
    assert_near(manifold.cdist(x), original.dist(x[:, :, None], x[:, None]), 1e-12)


@pytest.mark.parametrize("method", [*METHODS, "cdist"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_points_on_and_outside_the_boundary_survive(method, dtype):
    x = torch.tensor([[1, 0], [0.75, 0.75], [0, 0], [-3, 0]], dtype=dtype)
    tensors = [x] if method in UNARY else [x, x.roll(1, 0)]
    found = results(ours.PoincareBall(learnable=True), method, tensors)
    assert all(result.isfinite().all() for result in found)


def test_a_sum_with_a_point_outside_is_that_of_geoopt():
    x, y = points(2, 9, 3, dtype=torch.float64) * 2.5
    assert_agree(both("PoincareBall", 1, learnable=True), "mobius_add", [x, y])


@pytest.mark.parametrize("method", [*METHODS, "cdist"])
def test_a_ball_compiles_as_one_graph(method):
    function = getattr(ours.PoincareBall(0.7, learnable=True), method)
    assert_compiles(function, inputs_for(method, 5, 3), dynamic=True)


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("n", [4, 5])
@pytest.mark.parametrize("shape", [(4, 1, 1), (2, 1, 1, 1), (2, 4, 1, 1), (1, 1, 1)])
def test_cdist_with_a_curvature_for_each_head(kernel_calls, name, n, shape):
    c = 0.2 + torch.rand(shape, dtype=torch.float64)
    x, y = (points(2, 4, count, 8, dtype=torch.float64) * 0.9 for count in (n, n + 1))
    manifold = both(name, c, learnable=True)[0]
    for tensors in [x], [x, y], [x[0]]:
        leaves = [t.detach().requires_grad_() for t in tensors]
        heads = [t.expand(2, 4, -1, -1).flatten(0, 1) for t in (-manifold.k, *leaves)]
        right = torch.stack([hyperbolic.cdist(*xy, c=c) for c, *xy in zip(*heads, strict=True)])
        found = manifold.cdist(*leaves).expand(2, 4, -1, -1).flatten(0, 1)
        assert_near(found, right, 1e-12)
        inputs = [*leaves, *manifold.parameters()]
        gradients = (torch.autograd.grad(out.square().sum(), inputs) for out in (found, right))
        assert_all_near(*gradients, 1e-10)
    assert len(kernel_calls) == 3  # Each `cdist` of the manifold takes all heads in one call.


def test_cdist_with_heads_on_both_sides_of_flat():
    manifold, original = both("Stereographic", [[[0.5]], [[-0.7]]], learnable=True)
    x, y = points(2, 3, 2, 4, 8, dtype=torch.float64)
    original.cdist = lambda x, y: original.dist(x[..., None, :], y[..., None, :, :], keepdim=True)
    original.k = torch.nn.Parameter(original.k[..., None])
    found, right = (results(m, "cdist", [x, y]) for m in (manifold, original))
    assert_all_near(*([t.squeeze() for t in side] for side in (found, right)), 1e-9)


@pytest.mark.parametrize("shape", [(4,), (4, 1), (1, 4, 1)])
def test_cdist_refuses_a_curvature_for_each_point(shape):
    with pytest.raises(ValueError, match=r"shape \(..., 1, 1\)"):
        ours.PoincareBall(torch.ones(shape)).cdist(points(4, 4))


def test_a_fixed_curvature_is_read_anew_at_each_call():
    class Doubled(ours.PoincareBall):
        c = property(lambda self: 2 * torch.nn.functional.softplus(self.isp_c))

    x, ball = torch.tensor([0.3, 0.4]), ours.PoincareBall(0.5)
    for change in lambda: None, lambda: ball.isp_c.data.fill_(0.9), ball.half:
        change()
        assert torch.equal(ball.dist0(x), hyperbolic.dist0(x, c=ball.c))
    assert_near(Doubled(0.5).dist0(x), hyperbolic.dist0(x, c=1.0), 1e-6)
    ball.isp_c.requires_grad_()
    assert ball.dist0(x).requires_grad
