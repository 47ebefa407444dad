"""Compares `hyperbolic.optim` and the drop-in's optimisers with geoopt's and torch's."""

import copy
import io
import pickle

import geoopt
import pytest
import torch

import hyperbolic
from hyperbolic import geoopt as ours
from hyperbolic import nn, optim
from hyperbolic.geoopt import fallbacks
from tests.ops.samples import assert_near, points

DOUBLE, C = torch.float64, torch.tensor(0.7, dtype=torch.float64)
MANIFOLDS = {
    "ball": lambda module: module.PoincareBall(C.clone()),
    "exact": lambda module: module.PoincareBallExact(C.clone()),
    "stereographic": lambda module: module.Stereographic(-C),
    "lorentz": lambda module: module.Lorentz(1 / C),
    "flat": lambda module: module.Euclidean(1),
}
METHODS = {
    "adam": ("RiemannianAdam", {}),
    "adam with decay": ("RiemannianAdam", {"weight_decay": 0.1, "betas": (0.7, 0.9)}),
    "sgd": ("RiemannianSGD", {}),
    "momentum": ("RiemannianSGD", {"momentum": 0.8, "dampening": 0.1}),
    "nesterov, decay": ("RiemannianSGD", {"momentum": 0.5, "nesterov": True, "weight_decay": 0.1}),
}
CASES = [(m, sparse) for m in METHODS for sparse in (False, True) if not (sparse and "decay" in m)]


def gradients(count, width, sparse):
    """Return random gradients. A sparse one may name a row twice, and is not coalesced."""
    if not sparse:
        return [torch.randn(6, width, dtype=DOUBLE) / 3 for _ in range(count)]
    rows, values = torch.randint(5, (count, 1, 4)), torch.randn(count, 4, width, dtype=DOUBLE) / 3
    both = zip(rows, values, strict=True)
    return [torch.sparse_coo_tensor(*entry, (6, width), check_invariants=True) for entry in both]


def follow(optimiser, x, all_gradients):
    for grad in all_gradients:
        x.grad = grad.to(x.dtype, copy=True)
        optimiser.step()
    return x.detach()


def follow_from_rest(optimiser, x, all_gradients):
    """Follow an optimiser of geoopt. Its SGD gets torch's start: no momentum, and no dampening."""
    group = optimiser.param_groups[0]
    if not group.get("momentum"):
        return follow(optimiser, x, all_gradients)
    optimiser.state[x]["momentum_buffer"] = torch.zeros_like(x)
    dampening, group["dampening"] = group["dampening"], 0
    follow(optimiser, x, all_gradients[:1])
    group["dampening"] = dampening
    return follow(optimiser, x, all_gradients[1:])


def class_in(module, name, sparse):
    return getattr(module.optim, f"Sparse{name}" if sparse else name)


def placed(module, kind, start):
    manifold = MANIFOLDS[kind](module)
    return geoopt.ManifoldParameter(manifold.projx(start.clone()), manifold=manifold)


@pytest.mark.parametrize("kind", MANIFOLDS)
@pytest.mark.parametrize(("method", "sparse"), CASES)
def test_twenty_steps_are_geoopts(kind, method, sparse):
    name, options = METHODS[method]
    start, given = points(6, 4, dtype=DOUBLE), gradients(20, 4, sparse)
    x = placed(geoopt, kind, start)
    theirs = class_in(geoopt, name, sparse)([x], lr=0.02, **options)
    right = follow(theirs, x, given)
    assert (right - placed(geoopt, kind, start)).norm() > 0.02

    x, y = placed(geoopt, kind, start), placed(geoopt, kind, start)
    from_rest = follow_from_rest(type(theirs)([y], lr=0.02, **options), y, given)
    assert_near(follow(getattr(optim, name)([x], lr=0.02, **options), x, given), from_rest, 1e-7)
    x = placed(ours, kind, start)
    drop_in = class_in(ours, name, sparse)([x], lr=0.02, **options)
    with fallbacks.recorded() as fallen_back:
        assert_near(follow(drop_in, x, given), right, 1e-7)
    assert not fallen_back
    torch.testing.assert_close(drop_in.state_dict(), theirs.state_dict(), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("space", ["ball", "lorentz"])
@pytest.mark.parametrize(("method", "sparse"), CASES)
def test_a_group_names_its_space(space, method, sparse):
    name, options = METHODS[method]
    start, given = points(6, 4, dtype=DOUBLE), gradients(20, 4, sparse)
    time = int(space == "lorentz")
    x = placed(geoopt, space, torch.nn.functional.pad(start, (time, 0)))
    padded = [torch.nn.functional.pad(grad.to_dense(), (time, 0)) for grad in given]
    theirs = class_in(geoopt, name, sparse)([x], lr=0.02, **options)
    right = follow_from_rest(theirs, x, [grad.to_sparse(1) if sparse else grad for grad in padded])
    group = {"params": [start], "space": space, "c": 0.7}
    found = follow(getattr(optim, name)([group], lr=0.02, **options), start, given)
    assert_near(found, right[:, time:], 1e-7)


@pytest.mark.parametrize("method", ["momentum", "nesterov, decay"])
def test_sgd_takes_torchs_steps_on_a_plain_parameter(method):
    start, given, options = points(6, 4, dtype=DOUBLE), gradients(3, 4, False), METHODS[method][1]
    x, y = start.clone(), start.clone()
    right = follow(torch.optim.SGD([y], 0.1, **options), y, given)
    assert_near(follow(optim.RiemannianSGD([x], 0.1, **options), x, given), right, 1e-15)


def test_the_first_step_with_momentum_has_the_length_of_the_rate():
    plain, point = torch.zeros(1, requires_grad=True), torch.tensor([0.99, 0], requires_grad=True)
    before = hyperbolic.dist0(point)
    (plain + before).sum().backward()
    groups = [{"params": [plain], "lr": 0.1}, {"params": [point], "space": "ball"}]
    optim.RiemannianSGD(groups, 0.01, momentum=0.9).step()
    assert plain.item() == pytest.approx(-0.1)
    assert (before - hyperbolic.dist0(point)).item() == pytest.approx(0.01, rel=0.01)


def test_a_stored_momentum_with_geoopts_start_goes_on_as_it_was():
    """Such a state holds the time of a momentum on the hyperboloid under `momentum_time`."""
    start = torch.nn.functional.pad(points(6, 4, dtype=DOUBLE), (1, 0))
    x, given = placed(geoopt, "lorentz", start), gradients(6, 4, False)
    padded = [torch.nn.functional.pad(grad, (1, 0)) for grad in given]
    theirs = geoopt.optim.RiemannianSGD([x], 0.02, 0.8)
    y, buffer = follow(theirs, x, padded[:2])[:, 1:].clone(), theirs.state[x]["momentum_buffer"]
    optimiser = optim.RiemannianSGD([{"params": [y], "space": "lorentz", "c": 0.7}], 0.02, 0.8)
    state = {"momentum_buffer": buffer[:, 1:].clone(), "momentum_time": buffer[:, :1].clone()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": {0: state}})
    assert_near(follow(optimiser, y, given[2:]), follow(theirs, x, padded[2:])[:, 1:], 1e-7)


@pytest.mark.parametrize("name", ["RiemannianAdam", "RiemannianSGD"])
def test_a_mixed_model_with_a_learned_curvature_follows_geoopt(name):
    start = points(4, 5, 3, dtype=DOUBLE)

    def train(module):
        ball, sphere = module.PoincareBall(C.clone(), learnable=True), module.Sphere()
        x = geoopt.ManifoldParameter(start[0].clone(), manifold=ball)
        y = geoopt.ManifoldParameter(sphere.projx(start[1]), manifold=sphere)
        w, calls = start[2].clone().requires_grad_(), []
        groups = [{"params": [ball.isp_c, y, x]}, {"params": [w], "lr": 0.01}]
        optimiser = getattr(module.optim, name)(groups, lr=0.02, stabilize=3)
        optimiser.register_step_post_hook(lambda *_: calls.append(1))

        def closure():
            optimiser.zero_grad()
            (ball.dist(x, ball.expmap0(w * y)) - 1).square().sum().backward()

        for _ in range(7):
            optimiser.step(closure)
        assert len(calls) == 7
        return torch.cat([t.detach().flatten() for t in (x, y, w, ball.isp_c)])

    assert_near(train(ours), train(geoopt), 1e-9)


def test_what_has_no_kernel_is_left_to_geoopt():
    class Slow(ours.PoincareBall):
        def retr(self, x, u, *, dim=-1):
            return super().retr(x, u / 2)

    start, given = points(6, 4, dtype=DOUBLE), gradients(3, 4, False)
    per_row = geoopt.Stereographic(-torch.rand(6, 1, dtype=DOUBLE))
    others = Slow(), geoopt.Stereographic(0.5), per_row, geoopt.Scaled(geoopt.PoincareBall(), 2.0)
    for manifold, amsgrad in [*((other, False) for other in others), (ours.PoincareBall(), True)]:
        found = []
        for module in ours, geoopt:
            x = geoopt.ManifoldParameter(start.clone(), manifold=manifold.double())
            found.append(follow(module.optim.RiemannianAdam([x], amsgrad=amsgrad), x, given))
        assert torch.equal(*found)
        if not amsgrad:
            with pytest.raises(TypeError, match=r"use hyperbolic\.geoopt\.optim"):
                optim.RiemannianAdam([x])
    with pytest.raises(RuntimeError, match="use SparseRiemannianAdam"):
        follow(ours.optim.RiemannianAdam([x]), x, gradients(1, 4, True))


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("layer", [nn.BallEmbedding, nn.LorentzEmbedding])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("method", "sparse"), [("adam", False), ("adam", True), ("momentum", True)]
)
def test_resuming_with_a_scheduler_gives_the_same_bits(layer, dtype, method, sparse):
    def make():
        table = layer(6, 4, c=nn.Curvature(0.7), sparse=sparse, padding_idx=-1, dtype=dtype)
        name, options = METHODS[method]
        optimiser = getattr(optim, name)(table.parameters(), 0.1, **options)
        return table, optimiser, torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.2, total_steps=12)

    def train(table, optimiser, scheduler):
        for _ in range(5):
            optimiser.zero_grad()
            (table(torch.tensor([0, 1, 1, 5])) - 0.3).square().sum().backward()
            optimiser.step()
            scheduler.step()
        return table.weight.detach()

    first, second = make(), make()
    train(*first)
    for source, target in zip(first, second, strict=True):
        target.load_state_dict(through_a_file(source.state_dict()))
    weight = train(*first)
    assert torch.equal(weight, train(*second))
    assert weight[:2].min() > 0.02
    assert not weight[5].any()


def test_a_state_of_geoopt_goes_on_here_and_a_live_curvature_stays_live():
    start, given = points(6, 4, dtype=DOUBLE), gradients(6, 4, False)
    x = placed(geoopt, "ball", start)
    theirs = geoopt.optim.RiemannianAdam([x], lr=0.05)
    y, c = follow(theirs, x, given[:3]).clone(), C.clone()
    optimiser = optim.RiemannianAdam([{"params": [y], "space": "ball", "c": c}])
    for source in theirs, optimiser:
        optimiser.load_state_dict(through_a_file(source.state_dict()))
    assert optimiser.param_groups[0]["c"] is c
    assert_near(follow(optimiser, y, given[3:]), follow(theirs, x, given[3:]), 1e-9)
    later = optimiser.state_dict()
    later["param_groups"][0]["format"] += 1
    with pytest.raises(ValueError, match="later release"):
        optimiser.load_state_dict(later)


def test_a_grad_scaler_skips_a_step_that_overflows():
    table = nn.BallEmbedding(3, 2)
    optimiser, scaler = optim.RiemannianAdam(table.parameters(), 0.1), torch.amp.GradScaler("cpu")
    for weight, length in (torch.inf, 0), (1.0, 0.05):
        before = table.weight.detach().clone()
        optimiser.zero_grad()
        with torch.autocast("cpu"):
            scaler.scale(weight * hyperbolic.dist0(table(torch.arange(3))).sum()).backward()
            scaler.step(optimiser)
        scaler.update()
        assert (table.weight - before).norm(dim=1).tolist() == pytest.approx([length] * 3, 1e-4)


@pytest.mark.parametrize("space", [None, "ball", "lorentz"])
def test_any_shape_and_layout(space):
    def step(x, grad):
        x.grad = grad
        optim.RiemannianAdam([{"params": [x], "space": space}], 0.1).step()
        return x

    start, grad = points(2, 3, 4), torch.randn(2, 3, 4)
    right = step(start.flatten(0, 1).clone(), grad.flatten(0, 1)).view(2, 3, 4)
    assert_near(step(start.mT.contiguous().mT, grad), right, 1e-6)
    for sparse_dims in 1, 3:
        assert_near(step(start.clone(), grad.to_sparse(sparse_dims)), right, 1e-6)
    assert_near(step(start[0, 0].clone(), grad[0, 0].to_sparse()), right[0, 0], 1e-6)
    assert torch.equal(step(start.clone(), (0 * grad).to_sparse(1)), start)


def test_autograd_and_the_compiler_see_the_step():
    x = points(3, 2).requires_grad_()
    twin, loss = x.detach().clone(), hyperbolic.dist0(x).sum()
    x.grad = twin.grad = torch.ones(3, 2)
    optim.RiemannianSGD([{"params": [twin], "space": "ball"}], 0.1).step()
    optimiser = optim.RiemannianSGD([{"params": [x], "space": "ball"}], 0.1)
    torch.compile(optimiser.step, backend="eager")()
    assert torch.equal(x, twin)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("layer", [nn.BallEmbedding, nn.LorentzEmbedding])
def test_a_copied_table_still_tells_its_space(layer):
    table = layer(3, 2)
    assigned = layer(3, 2, device="meta")
    assigned.load_state_dict(copy.deepcopy(table.state_dict()), assign=True)
    for other in copy.deepcopy(table), pickle.loads(pickle.dumps(table)), assigned, table.double():
        optimiser = optim.RiemannianAdam(other.parameters())
        follow(optimiser, other.weight, [torch.ones(3, 2)])
        assert optimiser.state[other.weight]["exp_avg_sq"].shape == (3, 1)


@pytest.mark.parametrize(
    ("group", "error", "message"),
    [
        ({"lr": -1}, ValueError, "lr must be at least 0"),
        ({"lr": "1e-3"}, TypeError, "lr must be a number"),
        ({"betas": (0.9, 1)}, ValueError, "below 1"),
        ({"space": "poincare"}, ValueError, "one of ball, lorentz"),
        ({"c": 2.0}, ValueError, 'needs a "space"'),
        ({"c": 2.0, "space": None}, ValueError, 'needs a "space"'),
        ({"maximize": True}, ValueError, "sets maximize"),
        ({"decoupled_weight_decay": True}, ValueError, "sets decoupled_weight_decay"),
        ({"space": "ball", "c": -1.0}, ValueError, "curvature"),
        ({"space": "ball", "params": [torch.zeros(())]}, ValueError, "a parameter"),
    ],
)
def test_a_bad_group_is_refused(group, error, message):
    optimiser = optim.RiemannianAdam([torch.zeros(2)])
    with pytest.raises(error, match=message):
        optimiser.add_param_group({"params": [torch.zeros(2)]} | group)
    assert len(optimiser.param_groups) == 1
