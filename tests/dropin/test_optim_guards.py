"""Tests what the optimisers refuse, and what they must keep when they load a state."""

import copy

import pytest
import torch
from torch._subclasses import FakeTensorMode

from hyperbolic import geoopt as ours
from hyperbolic import optim
from tests.ops.samples import points
from tests.ops.test_memory_guard import SPOILERS

MAKERS = {
    "adam": lambda params: optim.RiemannianAdam(params, 0.1),
    "sgd": lambda params: optim.RiemannianSGD(params, 0.1, 0.9),
    "drop-in adam": lambda params: ours.optim.RiemannianAdam(params, 0.1),
    "drop-in sgd": lambda params: ours.optim.RiemannianSGD(params, 0.1, 0.9),
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


@pytest.fixture(params=["flat", "ball"])
def parameter(request):
    """Make a parameter of that many rows, with a gradient."""

    def with_rows(rows):
        manifold = ours.Euclidean() if request.param == "flat" else ours.PoincareBall()
        x = ours.ManifoldParameter(points(rows, 16), manifold=manifold)
        x.grad = torch.ones(rows, 16)
        return x

    return with_rows


def stepped(optimiser):
    optimiser.step()
    return optimiser


def momentum_key(state):
    return "exp_avg" if "exp_avg" in state else "momentum_buffer"


@pytest.mark.parametrize("rows", [80, 120])
def test_the_state_of_another_shape_is_refused(make, parameter, rows):
    x = parameter(rows)
    optimiser, before = make([x]), x.detach().clone()
    optimiser.load_state_dict(stepped(make([parameter(100)])).state_dict())
    with pytest.raises(ValueError, match=rf"\(100, 16\), but its parameter has \({rows}, 16\)"):
        optimiser.step()
    assert torch.equal(x, before)
    assert optimiser.state[x].get("step", 1) == 1


def test_the_variances_of_points_do_not_serve_a_plain_parameter():
    x = points(3, 4)
    x.grad, optimiser = torch.ones(3, 4), optim.RiemannianAdam([x])
    on_ball = stepped(optim.RiemannianAdam([{"params": [x], "space": "ball"}]))
    optimiser.load_state_dict(optimiser.state_dict() | {"state": on_ball.state_dict()["state"]})
    with pytest.raises(ValueError, match=r"exp_avg_sq has shape \(3, 1\)"):
        optimiser.step()


def test_the_gradient_of_a_parameter_that_has_grown_is_refused(make, parameter):
    x = parameter(3)
    x.data = points(300, 16)
    with pytest.raises(ValueError, match=r"gradient has shape \(3, 16\), .* \(300, 16\)"):
        make([x]).step()


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("part", ["parameter", "gradient", "state"])
def test_a_tensor_without_its_memory_is_refused(make, parameter, part, spoil):
    x = parameter(3)
    state = (optimiser := stepped(make([x]))).state[x]
    if part == "parameter":
        x.data = SPOILERS[spoil](x.data)
    elif part == "gradient":
        x.grad = SPOILERS[spoil](x.grad)
    else:
        state[momentum_key(state)] = SPOILERS[spoil](state[momentum_key(state)])
    with pytest.raises(TypeError, match="no memory of its own"):
        optimiser.step()


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda x: x.to("meta"), ValueError, "is on meta, but its parameter is on cpu"),
        (torch.Tensor.to_sparse, TypeError, "must be a dense tensor"),
        (lambda x: x.view(16, 3), ValueError, r"has shape \(16, 3\)"),
        (FakeTensorMode().from_tensor, TypeError, "is a FakeTensor"),
    ],
)
def test_a_state_that_changes_between_steps_is_checked_again(
    make, parameter, spoil, error, message
):
    x = parameter(3)
    state = (optimiser := stepped(stepped(make([x])))).state[x]
    state[momentum_key(state)] = spoil(state[momentum_key(state)])
    with pytest.raises(error, match=message):
        optimiser.step()


def test_a_subclass_with_its_own_operations_is_refused(make):
    with FakeTensorMode():
        x = torch.zeros(3, 2)
        x.grad = torch.ones(3, 2)
    with pytest.raises(TypeError, match="a parameter is a FakeTensor"):
        make([x]).step()


def test_a_negated_view_is_read_with_its_sign(make, parameter):
    x = parameter(3)
    y = copy.deepcopy(x)
    y.grad, y.data = torch._neg_view(-x.grad), torch._neg_view(-x.data)
    right, optimiser = stepped(make([x])), stepped(make([y]))
    state = optimiser.state[y]
    state[momentum_key(state)] = torch._neg_view(-state[momentum_key(state)])
    right.step()
    optimiser.step()
    assert y.grad.is_neg()
    assert torch.equal(x, y)


@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_a_complex_parameter_is_refused(name):
    x = torch.tensor([1 + 2j])
    x.grad = torch.ones_like(x)
    with pytest.raises(TypeError, match="complex64"):
        MAKERS[name]([x]).step()
    assert x.item() == 1 + 2j


def test_a_step_is_refused_while_a_cuda_graph_is_captured(make, parameter, monkeypatch):
    """torch's answer is made up here, so no GPU is needed."""
    optimiser = make([parameter(3)])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="cannot be captured in a CUDA graph"):
        optimiser.step()
    assert not optimiser.state


@pytest.mark.parametrize(
    ("name", "source", "options", "message"),
    [
        ("adam", torch.optim.Adam, {"maximize": True}, "sets maximize"),
        ("sgd", torch.optim.SGD, {"maximize": True}, "sets maximize"),
        ("adam", torch.optim.AdamW, {}, "sets decoupled_weight_decay"),
        ("adam", torch.optim.Adam, {"amsgrad": True}, "sets amsgrad"),
        ("adam", optim.RiemannianSGD, {"momentum": 0.9}, "than RiemannianAdam's: .* no betas"),
        ("sgd", optim.RiemannianAdam, {}, "than RiemannianSGD's: .* no dampening, momentum"),
        ("adam", torch.optim.Adamax, {}, "it holds exp_inf"),
    ],
)
def test_a_state_that_asks_for_another_step_is_refused(name, source, options, message):
    x = torch.zeros(2)
    x.grad, optimiser = torch.ones(2), MAKERS[name]([x])
    before = optimiser.state_dict()
    with pytest.raises(ValueError, match=message):
        optimiser.load_state_dict(stepped(source([x], lr=0.5, **options)).state_dict())
    assert optimiser.state_dict() == before


def test_an_option_that_is_set_later_is_refused():
    optimiser = optim.RiemannianAdam([torch.zeros(2)])
    optimiser.param_groups[0]["maximize"] = True
    with pytest.raises(ValueError, match="sets maximize"):
        optimiser.step()


def test_torchs_adam_goes_on_here():
    x, y = torch.zeros(2), torch.zeros(2)
    x.grad = y.grad = torch.tensor([1.0, -2.0])
    theirs, optimiser = stepped(torch.optim.Adam([x], 0.1)), optim.RiemannianAdam([y.copy_(x)])
    optimiser.load_state_dict(copy.deepcopy(theirs.state_dict()))
    x.grad = y.grad = torch.tensor([-3.0, 1.0])
    theirs.step()
    optimiser.step()
    torch.testing.assert_close(y, x)


def test_loading_keeps_the_live_space():
    def in_group(**group):
        return optim.RiemannianAdam([{"params": [torch.zeros(2)]} | group])

    optimiser, learned = in_group(space="ball", c=2.0), torch.tensor(3.0)
    optimiser.load_state_dict(in_group(lr=0.5).state_dict())
    assert [optimiser.param_groups[0][key] for key in ("space", "c", "lr")] == ["ball", 2.0, 0.5]
    with pytest.raises(ValueError, match="'lorentz', but its group has 'ball'"):
        optimiser.load_state_dict(in_group(space="lorentz").state_dict())
    with pytest.raises(ValueError, match="a c that it does not hold"):
        in_group().load_state_dict(in_group(space="ball", c=learned).state_dict())
    (learning := in_group(space="ball", c=learned)).load_state_dict(optimiser.state_dict())
    assert learning.param_groups[0]["c"] is learned


def test_an_optimiser_takes_the_groups_of_another():
    groups = [{"params": [torch.zeros(2)]}, {"params": [torch.zeros(2)], "space": "ball", "c": 2.0}]
    old = optim.RiemannianAdam(groups, 0.5)
    assert optim.RiemannianAdam(old.param_groups).state_dict() == old.state_dict()


def test_a_closure_has_gradients_under_no_grad(make):
    x = torch.zeros(2, requires_grad=True)
    with torch.no_grad():
        make([x]).step(lambda: x.sum().backward())
    assert (x < 0).all()
