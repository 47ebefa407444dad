"""Compares `Lorentz` with geoopt's in float64, and checks where the two are meant to differ."""

import math
import pickle

import geoopt
import pytest
import torch
from torch.nn.functional import pad

from hyperbolic import geoopt as ours
from hyperbolic import lorentz
from hyperbolic._ops import broadcast_dist
from tests.dropin.test_methods import (
    assert_agree,
    assert_all_near,
    assert_compiles,
    assert_same_signatures,
)
from tests.ops.samples import assert_near, both_passes, leaves, points

THEIRS = geoopt.Lorentz
# The arguments of each method: points x and y, u tangent at x, o tangent at the origin, g any.
ARGUMENTS = {
    "dist": "xy",
    "dist2": "xy",
    "dist0": "x",
    "expmap0": "o",
    "logmap0": "x",
    "logmap0back": "x",
    "expmap": "xu",
    "retr": "xu",
    "logmap": "xy",
    "transp": "xyu",
    "transp0": "xo",
    "transp0back": "xu",
    "transp_follow_expmap": "xuu",
    "egrad2rgrad": "xg",
}
OVERRIDES = sorted(set(ARGUMENTS) - {"dist2", "transp_follow_expmap"})


def both(k, **options):
    return [cls(torch.tensor(k, dtype=torch.float64), **options) for cls in (ours.Lorentz, THEIRS)]


def arguments(manifold, method, x, y, u):
    """Return valid arguments for a method, made from any vectors as a model makes them."""
    x, y = manifold.projx(x), manifold.projx(y)
    made = {"x": x, "y": y, "u": manifold.proju(x, u / 2), "o": pad(u[..., 1:], (1, 0))}
    made["g"] = 1 * u  # a copy, since geoopt changes it
    return [made[letter] for letter in ARGUMENTS[method]]


def sample(manifold, method, shape=(5, 4), dtype=torch.float64):
    return [t.detach() for t in arguments(manifold, method, *points(3, *shape, dtype=dtype) * 2)]


def point_at(radius, shape=(20, 3)):
    return ours.Lorentz().expmap0(pad(points(*shape, radius=radius), (1, 0)))


def test_every_override_is_tested_and_keeps_its_signature():
    assert {n for n in vars(ours.Lorentz) if not n.startswith("_")} == {*OVERRIDES, "cdist"}
    assert_same_signatures("Lorentz", [*OVERRIDES, "__init__"])


@pytest.mark.parametrize("method", ARGUMENTS)
@pytest.mark.parametrize("k", [1.0, 0.3, 40.0, [2.0]])
def test_values_agree_and_gradients_through_valid_points(method, k):
    vectors = points(3, 2, 5, 4, dtype=torch.float64) * 2

    def passes(manifold):
        leaf = vectors.clone().requires_grad_()
        out = getattr(manifold, method)(*arguments(manifold, method, *leaf))
        weights = torch.linspace(0.5, 1.5, out.numel()).view(out.shape).to(out)
        return out, *torch.autograd.grad(out, [leaf, manifold.k], weights)

    for found, right in zip(*map(passes, both(k, learnable=True)), strict=True):
        assert found.dtype == right.dtype
        assert_near(found, right, 1e-9, scale=1e-2)


@pytest.mark.parametrize("k", [1.0, 0.3])
def test_gradients_agree_through_expmap0(k):
    vectors = pad(points(2, 5, 3, dtype=torch.float64) * 2, (1, 0))

    def passes(manifold):
        leaf = vectors.clone().requires_grad_()
        x, y = manifold.expmap0(leaf)
        loss = manifold.dist(x[:, None], y).sum() + manifold.logmap0(x).sum()
        return loss, *torch.autograd.grad(loss, [leaf, manifold.k])

    assert_all_near(*map(passes, both(k, learnable=True)), 1e-10)


@pytest.mark.parametrize("method", ["dist", "dist0", "logmap", "logmap0"])
def test_a_point_has_no_gradient_in_time_and_the_same_riemannian_one(method):
    manifolds = both(0.3)
    tensors = sample(manifolds[0], method)
    found, right = (both_passes(getattr(m, method), tensors)[1:] for m in manifolds)
    for x, gradient, theirs in zip(tensors, found, right, strict=True):
        assert not gradient[:, 0].any()
        assert_near(
            manifolds[0].egrad2rgrad(x, gradient), manifolds[1].egrad2rgrad(x, theirs), 1e-9
        )


def test_the_gradient_of_k_keeps_stored_points_on_the_manifold():
    manifold, original = both(0.3, learnable=True)
    x, y = sample(manifold, "dist")
    manifold.dist(x, y).sum().backward()
    original.dist(original.projx(x), original.projx(y)).sum().backward()
    assert_near(manifold.k.grad, original.k.grad, 1e-10)


def test_vectors_that_are_not_tangent_go_where_geoopt_takes_them():
    manifolds, u = both(0.3, learnable=True), torch.randn(30, 4, dtype=torch.float64) / 2
    assert_agree(manifolds, "expmap0", [u])
    x, y = sample(manifolds[0], "dist", (30, 4))
    assert_near(*(m.expmap(x, u / 4) for m in manifolds), 1e-10)
    assert_near(*(m.transp(x, y, u) for m in manifolds), 1e-10)
    drawn = [(torch.manual_seed(1), m.random_normal(30, 4))[1].detach() for m in manifolds]
    assert_near(*drawn, 1e-8)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("expmap0", {"project": False}),
        ("expmap", {"project": False}),
        ("expmap", {"norm_tan": False}),
        ("dist", {"keepdim": True}),
        ("dist0", {"keepdim": True}),
    ],
)
def test_options(method, options):
    manifolds = both(0.3)
    tensors = sample(manifolds[0], method)
    assert_near(*(getattr(m, method)(*tensors, **options) for m in manifolds), 1e-10)


@pytest.mark.parametrize("method", OVERRIDES)
@pytest.mark.parametrize("dim", [0, -2])
def test_any_dim(method, dim):
    """geoopt's maps take some of their sums along the last dimension, whatever `dim` is."""
    manifold, original = both(0.3)
    tensors = sample(manifold, method, (2, 3, 4))
    options = {"keepdim": True} if method.startswith("dist") else {}
    found = getattr(manifold, method)(*(t.movedim(-1, dim) for t in tensors), dim=dim, **options)
    assert_near(found, getattr(original, method)(*tensors, **options).movedim(-1, dim), 1e-10)


@pytest.mark.parametrize("method", ["dist", "logmap", "expmap", "transp"])
@pytest.mark.parametrize(
    ("shapes", "k"),
    [
        ([(4,), (4,)], 0.7),  # geoopt cannot project a lone point with a 1-d k
        ([(4,), (5, 4)], 0.7),
        ([(4,), (5, 4)], [0.7]),
        ([(3, 1, 4), (5, 4)], 0.7),
        ([(3, 1, 4), (5, 4)], [0.7]),
    ],
)
def test_shapes_follow_geoopt(method, shapes, k):
    manifolds = both(k)
    x, y = (both(0.7)[0].projx(points(*shape, dtype=torch.float64)) for shape in shapes)
    tensors = [x, y, y / 3] if method == "transp" else [x, y]
    assert_near(*(getattr(m, method)(*tensors) for m in manifolds), 1e-10)


@pytest.mark.parametrize("method", OVERRIDES)
@pytest.mark.parametrize("k", [0.7, [0.7]], ids=["0-d", "1-d"])
def test_dtypes_follow_geoopt(method, k):
    tensors = sample(THEIRS(0.7), method, dtype=torch.float32)
    found, right = (getattr(m, method)(*tensors) for m in both(k))
    assert found.dtype == right.dtype
    assert_near(found, right, 1e-5)


@pytest.mark.parametrize("method", OVERRIDES)
def test_half_precision(method):
    manifold = ours.Lorentz()
    tensors = [t.half() for t in sample(manifold, method)]
    found = getattr(manifold, method)(*tensors)
    assert found.dtype == (torch.float32 if method.startswith("dist") else torch.float16)
    assert_near(found, getattr(manifold, method)(*(t.double() for t in tensors)), 3e-3)


# geoopt's `egrad2rgrad` writes to its argument, which a leaf forbids.
@pytest.mark.parametrize("method", sorted(set(OVERRIDES) - {"egrad2rgrad"}))
def test_a_k_for_each_row_runs_the_code_of_geoopt(method):
    manifolds = both([[0.7]] * 5, learnable=True)
    tensors = sample(both(0.7)[0], method)
    options = {"keepdim": True} if method.startswith("dist") else {}
    options |= {"project": False} if method in {"expmap", "expmap0", "retr"} else {}
    assert_agree(manifolds, method, tensors, 1e-12, **options)


def test_each_against_each_runs_as_cdist(monkeypatch):
    calls, op = [], broadcast_dist.cdist_op
    monkeypatch.setattr(broadcast_dist, "cdist_op", lambda c: calls.append(c.geometry) or op(c))
    manifold, original = both(0.3)
    x, y = sample(manifold, "dist")
    right = original.dist(x[:, None], y)
    assert_near(manifold.dist(x[:, None], y), right, 1e-10)
    assert_near(manifold.dist(*torch.broadcast_tensors(x[:, None], y)), right, 1e-10)
    assert calls == ["lorentz"] * 2
    assert_near(manifold.cdist(x, y), right, 1e-10)
    assert_near(ours.Scaled(manifold, 1.5).cdist(x, y), 1.5 * right, 1e-10)


def test_cdist_with_a_k_for_each_head():
    k, x = torch.tensor([0.5, 2]).double(), torch.randn(2, 5, 4, dtype=torch.float64)
    found = ours.Lorentz(k.view(2, 1, 1)).cdist(x)
    for head in range(2):
        assert_near(found[head], lorentz.cdist(x[head, :, 1:], c=1 / k[head]), 1e-12)


@pytest.mark.parametrize(
    ("x", "y", "right"),
    [
        ([3, 4], [3, 4.001], 6.20081018895e-4),
        ([1e-5, 0], [-1e-5, 0], 1.99999994944e-5),
        ([3000, 4000], [6000, 8000], 0.69314717306),
        ([30000, 0], [30000, 1], 0.962423649995),
    ],
)
def test_float32_distances_that_geoopt_loses(x, y, right):
    manifold = ours.Lorentz()
    x, y = (manifold.projx(torch.tensor([0.0, *space])) for space in (x, y))
    assert manifold.dist(x, y).item() == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize("radius", [1e-6, 1, 8, 20])
def test_float32_maps_are_exact(radius):
    manifold, u = ours.Lorentz(), pad(points(20, 33, radius=radius), (1, 0))
    right = both_passes(lambda u: lorentz.expmap0(u[:, 1:].double()).float(), [u])
    assert_all_near(both_passes(lambda u: manifold.expmap0(u)[:, 1:], [u]), right, 1e-5)
    x = manifold.expmap0(u)
    assert_near(x, manifold.projx(x.double()), 1e-6)
    assert_near(manifold.logmap0(x), u, 1e-5)


def test_a_rounded_tangent_vector_is_not_projected_again():
    manifold, x = ours.Lorentz(), point_at(10)
    inward = manifold.logmap0back(x) / 10
    assert_near(manifold.dist0(manifold.expmap(x, inward)), torch.full((20,), 9.0), 1e-5)


def test_nothing_is_clamped_at_zero():
    manifold, x, v = ours.Lorentz(), point_at(1), torch.randn(20, 4)
    for result in both_passes(manifold.dist, [x, x]):
        assert not result.any()
    assert not manifold.logmap(x, x).any()
    assert torch.equal(manifold.expmap(x, torch.zeros_like(x))[:, 1:], x[:, 1:])
    assert torch.equal(manifold.transp(x, x, v), v)
    origin, space_only = manifold.origin(4), torch.diag(torch.tensor([0.0, 1, 1, 1]))
    for method, at in (manifold.expmap0, torch.zeros(4)), (manifold.logmap0, origin):
        assert torch.equal(torch.autograd.functional.jacobian(method, at), space_only)


@pytest.mark.parametrize("k", [0.0, -1.0, math.nan])
def test_a_bad_k_is_refused(k):
    with pytest.raises(ValueError, match="curvature"):
        ours.Lorentz(k).dist0(torch.ones(3))


@pytest.mark.parametrize("method", ["expmap0", "expmap", "transp"])
def test_second_derivatives(method):
    manifold = both(0.7)[0]
    tensors = leaves(sample(manifold, method, (3,)))
    assert torch.autograd.gradgradcheck(getattr(manifold, method), tensors, fast_mode=True)


def test_a_model_compiles_as_one_graph():
    manifold = ours.Lorentz(0.7, learnable=True)

    def model(u):
        x = manifold.expmap0(u)
        return manifold.dist(x[:, None], x) + manifold.logmap0(x).sum()

    assert_compiles(model, [torch.randn(5, 3)], 1e-6)


def trained(module, kind, optimiser, start, target, steps=5, **options):
    manifold = module.Lorentz(0.75)
    manifold = {
        "plain": manifold,
        "scaled": module.Scaled(manifold, 1.5),
        "product": module.ProductManifold((manifold, 3), (module.Euclidean(1), 1)),
    }[kind].to(start.dtype)
    table = module.ManifoldParameter(manifold.projx(start), manifold=manifold)
    stepper = getattr(module.optim, optimiser)([table], lr=0.03, **options)
    rows = torch.arange(0, len(start), 1 + optimiser.startswith("Sparse"))
    for step in range(steps):
        stepper.zero_grad()
        found = torch.nn.functional.embedding(rows, table, sparse=optimiser.startswith("Sparse"))
        loss = manifold.dist2(found, manifold.projx(target)[rows]).sum()
        # RiemannianSGD starts its momentum from the first gradient, without `egrad2rgrad`.
        (loss * 0 if "momentum" in options and not step else loss).backward()
        stepper.step()
    return manifold.dist(table, manifold.projx(target)).detach(), table.detach()


@pytest.mark.parametrize("kind", ["plain", "scaled", "product"])
@pytest.mark.parametrize(
    ("optimiser", "options"),
    [
        ("RiemannianAdam", {"weight_decay": 0.1, "stabilize": 2}),
        ("RiemannianSGD", {}),
        ("SparseRiemannianAdam", {}),
        ("SparseRiemannianSGD", {}),
    ],
)
def test_training_follows_the_same_path(kind, optimiser, options):
    start, target = points(2, 6, 4, dtype=torch.float64)
    found, right = (
        trained(m, kind, optimiser, start, target, **options)[1] for m in (ours, geoopt)
    )
    assert (found - start)[:, 1:].norm() > 0.05
    assert_near(found, right, 1e-9)


def test_momentum_agrees_from_the_same_first_gradient():
    start, target = points(2, 6, 4, dtype=torch.float64)
    found, right = (
        trained(m, "plain", "RiemannianSGD", start, target, momentum=0.9)[1] for m in (ours, geoopt)
    )
    assert (found - start)[:, 1:].norm() > 0.05
    assert_near(found, right, 1e-8)  # geoopt's step of length 0 moves a point by 5e-9 / k


def test_float32_training_closes_small_gaps():
    start = point_at(3)
    target = start + 1e-3 * torch.randn_like(start)
    before, after = (trained(ours, "plain", "RiemannianSGD", start, target, n)[0] for n in (0, 10))
    assert_near(after, before * 0.94**10, 1e-2)


def test_a_pickle_of_geoopt_loads_and_passes_isinstance():
    stored = pickle.loads(pickle.dumps(THEIRS(0.3)))
    assert type(stored) is THEIRS
    assert isinstance(stored, ours.Lorentz)
    assert ours.ismanifold(ours.Scaled(stored), ours.Lorentz)
    assert not isinstance(stored, type("Special", (ours.Lorentz,), {}))
    assert not isinstance(ours.PoincareBall(), ours.Lorentz)


def test_a_projected_point_is_on_the_manifold():
    manifold = ours.Lorentz(5.0)
    assert manifold.check_point_on_manifold(manifold.projx(torch.tensor([0.0, 30, 40])))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("width", [2, 64, 3000])
@pytest.mark.parametrize("radius", [0.1, 4, 15])
def test_the_checks_allow_for_rounding_and_no_more(dtype, width, radius):
    manifold = ours.Lorentz(torch.tensor(5.0, dtype=torch.float64))
    step = pad(points(50, width, dtype=dtype, radius=radius * 5**0.5), (1, 0))
    x = manifold.expmap0(step)
    for point in x, manifold.projx(x), manifold.expmap(0 * x, step):
        manifold.assert_check_point_on_manifold(point)
    for tangent in manifold.logmap(x, x.flip(0)), manifold.transp0(x, step.flip(0)):
        manifold.assert_check_vector_on_tangent(x, tangent)
    later = torch.ones(1 + width, dtype=dtype)
    later[0] = 1.25 if dtype == torch.bfloat16 else 1.0001
    assert not manifold.check_point_on_manifold(x * later)
    assert not manifold.check_vector_on_tangent(x, manifold.logmap0back(x) * later**10)


def test_the_check_takes_a_k_for_each_row_and_refuses_what_is_not_finite():
    manifold = ours.Lorentz(torch.tensor([[1.0], [4.0]]))
    assert manifold.check_point_on_manifold(torch.tensor([[1.0, 0], [2, 0]]))
    for time in 1, math.inf, math.nan:
        x = torch.tensor([[1.0, 0], [time, 0]])
        is_on, reason = manifold.check_point_on_manifold(x, explain=True)
        assert not is_on
        assert "[[-1.0], [-4.0]]" in reason
