"""Tests the curvature and the layers of the ball, and whole networks in both geometries."""

import copy
import pickle

import geoopt
import pytest
import torch
from torch.nn.functional import cross_entropy

import hyperbolic
from hyperbolic import nn
from tests.ops.samples import assert_near, points


@pytest.mark.parametrize("c", [1e-6, 0.3, 1, 500])
def test_a_curvature_starts_at_its_value(c):
    assert nn.Curvature(c)().item() == pytest.approx(c, rel=1e-6)


def test_a_curvature_stays_positive():
    curvature = nn.Curvature()
    torch.nn.init.constant_(curvature.isp_c, -1e4)
    assert curvature() > 0
    assert not nn.Curvature(learnable=False)().requires_grad


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Curvature(0), ValueError, "must be finite and > 0"),
        (lambda: nn.MobiusLinear(2, 2, c=-1), ValueError, "must be finite and >= 0"),
        (lambda: nn.MobiusLinear(2, 2, c=torch.tensor(1.0)), TypeError, "c must be a number"),
        (lambda: nn.BallEmbedding(2, 2, c=0), ValueError, "c must be > 0"),
        (lambda: nn.PrototypeClassifier(2, 2, temperature=0), ValueError, "must be > 0"),
        (lambda: nn.HyperplaneClassifier(2, 2, space="klein"), ValueError, "space must be one of"),
        (lambda: nn.LorentzLinear(2, 2, c=-1), ValueError, "must be finite and >= 0"),
        (lambda: nn.LorentzEmbedding(2, 2, c=torch.ones(())), TypeError, "c must be a number"),
        (lambda: nn.LorentzLinear(2, 2)(torch.zeros(3)), ValueError, r"shape \(..., 2\), got"),
        (lambda: nn.HyperplaneClassifier(2, 2)(torch.zeros(3)), ValueError, r"shape \(..., 2\)"),
        (lambda: nn.LorentzLinear(2, 2)(torch.zeros(2).double()), TypeError, "weight has dtype"),
        (lambda: nn.HyperplaneClassifier(2, 2)(torch.zeros(2).long()), TypeError, "x has dtype"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_linear_layer_is_that_of_geoopt():
    layer, ball = nn.MobiusLinear(4, 3, c=0.5).double(), geoopt.Stereographic(-0.5).double()
    torch.nn.init.normal_(layer.bias, std=0.3)
    x = points(2, 5, 4, dtype=torch.float64)
    expected = ball.mobius_add(ball.mobius_matvec(layer.weight, x), ball.expmap0(layer.bias))
    assert_near(layer(x), expected, 1e-10)
    layer.tangent = True
    assert_near(layer(ball.logmap0(x)), expected, 1e-10)


def test_logits_are_minus_the_distances():
    head, x = nn.PrototypeClassifier(4, 3, temperature=0.5), points(2, 5, 4)
    assert_near(head(x), -2 * hyperbolic.dist(x[..., None, :], head.prototypes), 1e-5)
    assert head(x[0, 0]).shape == (3,)


def network(space, sparse=False):
    c = nn.Curvature(0.5)
    if space == "ball":
        layers = nn.BallEmbedding(12, 4, c=c, sparse=sparse), nn.MobiusLinear(4, 3, c=c)
        return torch.nn.Sequential(*layers, nn.PrototypeClassifier(3, 4, c=c))
    layers = nn.LorentzEmbedding(12, 4, c=c, sparse=sparse), nn.LorentzLinear(4, 3, c=c)
    return torch.nn.Sequential(*layers, nn.HyperplaneClassifier(3, 4, c=c, space="lorentz"))


@pytest.mark.parametrize(
    ("space", "adam", "sparse_adam", "steps"),
    [
        ("ball", geoopt.optim.RiemannianAdam, geoopt.optim.SparseRiemannianAdam, 60),
        ("lorentz", torch.optim.Adam, torch.optim.SparseAdam, 40),
    ],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_a_network_learns_its_labels_and_its_curvature(space, adam, sparse_adam, steps, sparse):
    model, words = network(space, sparse), torch.arange(12)
    rest = [p for p in model.parameters() if p is not model[0].weight]
    optimisers = (sparse_adam if sparse else adam)([model[0].weight], lr=0.05), adam(rest, lr=0.05)
    for _ in range(steps):
        model.zero_grad()
        cross_entropy(model(words), words % 4).backward()
        for optimiser in optimisers:
            optimiser.step()
    assert torch.equal(model(words).argmax(-1), words % 4)
    assert torch.equal(model[0](words), model[0].weight) == (space == "lorentz")
    assert abs(model[0].c.item() - 0.5) > 0.05


def test_a_growing_curvature_leaves_no_embedding_outside():
    c = nn.Curvature()
    table = nn.BallEmbedding(5, 2, c=c, init_radius=0.9)
    torch.nn.init.constant_(c.isp_c, 100)
    assert hyperbolic.dist0(table(torch.arange(5)), c=c()).isfinite().all()


@pytest.mark.parametrize("space", ["ball", "lorentz"])
def test_a_network_copies_converts_and_compiles(space):
    model, loaded, words = network(space), network(space), torch.arange(12)
    with torch.device("meta"):
        assigned, emptied = network(space), network(space)
        assert assigned(torch.arange(12)).shape == (12, 4)
    for other in loaded, assigned, emptied.to_empty(device="cpu"):
        other.load_state_dict(model.state_dict(), assign=other is assigned)
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model).double()]
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for other in loaded, assigned, emptied, *copies, compiled:
        assert_near(other(words), model(words), 1e-5)
    assert all(other[0].curvature is other[2].curvature for other in copies)


def on_meta():
    with torch.device("meta"):
        return nn.BallEmbedding(5, 2)


def assigned(state):
    (table := on_meta()).load_state_dict(state, assign=True)
    return table


def emptied(state):
    (table := on_meta().to_empty(device="cpu")).load_state_dict(state)
    return table


def replaced(state):
    table = nn.BallEmbedding(5, 2)
    table.weight = torch.nn.Parameter(state["weight"])
    return table.double().float()


@pytest.mark.parametrize("make", [assigned, emptied, replaced])
@pytest.mark.parametrize("swaps", [False, True])
def test_an_embedding_stays_on_its_ball(make, swaps):
    def trained(table):
        optimiser = geoopt.optim.RiemannianAdam(table.parameters(), lr=0.3)
        for _ in range(30):
            table.zero_grad()
            hyperbolic.dist0(table(torch.arange(5))).sum().neg().backward()
            optimiser.step()
        return table.weight.detach()

    original = nn.BallEmbedding(5, 2, init_radius=0.5)
    try:
        torch.__future__.set_swap_module_params_on_conversion(swaps)
        table = make(copy.deepcopy(original.state_dict()))
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert isinstance(table.weight, geoopt.ManifoldParameter)
    assert torch.equal(trained(table), trained(original))
    assert 0.99 < table.weight.norm(dim=1).max() < 1
