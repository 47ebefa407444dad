"""Parameters that are stepped together, or with `capturable`, move as they would one by one."""

import copy
import pickle

import pytest
import torch

from hyperbolic import geoopt as ours
from hyperbolic import nn, optim
from hyperbolic._parameters import batches
from tests.gpu import graphs
from tests.gpu.recording import as_if_capturing
from tests.ops.samples import points


def with_gradients(tensors):
    for x in tensors:
        x.grad = x.detach().cos()
    return tensors


@pytest.fixture
def calls(monkeypatch):
    """Give the test the number of tensors in each kernel call."""
    sizes, take_step = [], batches.take_step
    monkeypatch.setattr(
        batches, "take_step", lambda call: (sizes.append(len(call.x)), take_step(call))
    )
    return sizes


@pytest.mark.parametrize("module", [optim, ours.optim])
def test_a_space_takes_one_call_whatever_the_shapes(calls, module):
    manifolds = [ours.PoincareBall(), ours.PoincareBall(), ours.Lorentz(), ours.Euclidean()] * 3
    tensors = [
        ours.ManifoldParameter(manifold.projx(points(1 + index, 2 + index)), manifold=manifold)
        for index, manifold in enumerate(manifolds)
    ]
    module.RiemannianAdam(with_gradients(tensors)).step()
    assert calls == [6, 3, 3]


@pytest.mark.parametrize("kind", ["Curvature", "tensor", "manifold"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_learned_curvature_is_read_at_each_parameters_turn(kind, place):
    def after_a_step(is_one_by_one):
        torch.manual_seed(0)
        tensors = [torch.nn.Parameter(points(3, 4)) for _ in range(2)]
        if kind == "manifold":
            ball = ours.PoincareBall(0.7, learnable=True)
            tensors, c = [ours.ManifoldParameter(x, manifold=ball) for x in tensors], ball.isp_c
        else:
            c = nn.Curvature(0.7) if kind == "Curvature" else torch.tensor(0.7, dtype=torch.float64)
            for x in tensors:
                batches.spaces.attach(x, "lorentz", c)
        tensors.insert(place, getattr(c, "isp_c", c))
        groups = [{"params": [x]} for x in tensors] if is_one_by_one else [{"params": tensors}]
        with_gradients(tensors)
        optim.RiemannianSGD(groups, 0.2).step()
        return tensors

    assert all(map(torch.equal, after_a_step(False), after_a_step(True)))


def test_parameters_that_share_their_memory_take_their_steps_in_turn(calls):
    x = torch.zeros(2)
    tensors = with_gradients([x, x.detach()])
    optim.RiemannianSGD(tensors, 0.5).step()
    assert (x.tolist(), calls) == ([-1, -1], [1, 1])


@pytest.mark.parametrize(("most", "sizes"), [(1 << 24, [2, 3]), (20, [2, 1, 2])])
def test_arrays_that_need_copies_are_stepped_together(calls, monkeypatch, most, sizes):
    monkeypatch.setattr(batches, "_MOST_COPIED_ELEMENTS", most)
    tensors = [
        points(2, 3),
        points(3, 2).T,
        *(points(2, 4, dtype=torch.bfloat16) for _ in range(3)),
    ]
    tensors[1].mul_(0.5)
    twins = [x.float().contiguous().clone() for x in with_gradients(tensors)]
    optim.RiemannianAdam([{"params": tensors, "space": "ball"}], 0.01).step()
    assert calls == sizes
    for x, twin in zip(tensors, twins, strict=True):
        twin.grad = x.grad.float()
        optim.RiemannianAdam([{"params": [twin], "space": "ball"}], 0.01).step()
        assert torch.equal(x, twin.to(x.dtype))


def test_those_before_a_refused_parameter_have_stepped_and_counted():
    first, refused, last = tensors = with_gradients([torch.zeros(2) for _ in range(3)])
    refused.data, optimiser = torch.zeros(3), optim.RiemannianAdam(tensors)
    with pytest.raises(ValueError, match="the gradient has shape"):
        optimiser.step()
    assert (first.all(), optimiser.state[first]["step"], last.any()) == (True, 1, False)


def test_autograd_sees_the_step_of_every_parameter():
    tensors = with_gradients([points(2, 3).requires_grad_() for _ in range(3)])
    losses = [x.square().sum() for x in tensors]
    optim.RiemannianAdam(tensors).step()
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def adam(x, capturable, lr=0.125):
    lr = torch.tensor(lr) if capturable else lr
    return optim.RiemannianAdam([{"params": [x], "space": "ball"}], lr, capturable=capturable)


@pytest.mark.parametrize("stored_as", [False, True, "an earlier release"])
@pytest.mark.parametrize("capturable", [False, True])
def test_a_state_loads_in_either_mode(stored_as, capturable):
    (x,) = with_gradients([points(3, 4)])
    (source := adam(x, stored_as is True)).step()
    state = copy.deepcopy(source.state_dict())
    if stored_as == "an earlier release":
        del state["param_groups"][0]["capturable"]
    y = x.clone()
    y.grad, target = x.grad, adam(y, capturable, lr=0.5)
    lr = target.param_groups[0]["lr"]
    target.load_state_dict(state)
    assert (
        torch.is_tensor(target.state[y]["step"])
        == target.param_groups[0]["capturable"]
        == capturable
    )
    assert (target.param_groups[0]["lr"] is lr) == capturable
    source.step()
    target.step()
    assert torch.equal(x, y)
    assert target.state[y]["step"] == 2


def test_a_pickled_optimiser_without_the_option_goes_on():
    optimiser = adam(points(3, 4), capturable=False)
    del optimiser.param_groups[0]["capturable"], optimiser.defaults["capturable"]
    optimiser = pickle.loads(pickle.dumps(optimiser))
    (x,) = with_gradients(optimiser.param_groups[0]["params"])
    optimiser.step()
    optimiser.load_state_dict(optimiser.state_dict())
    assert optimiser.state[x]["step"] == 1


@pytest.mark.parametrize("name", graphs.OPTIMISERS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda group, x, state: group.update(capturable=False), "pass capturable=True"),
        (lambda group, x, state: group.update(weight_decay=torch.ones(())), "freeze weight_decay"),
        (lambda group, x, state: group.update(lr=torch.ones((), device="meta")), "lr is on meta"),
        (lambda group, x, state: setattr(x, "grad", x.grad.to_sparse(1)), "gradient is sparse"),
        (lambda group, x, state: state.clear(), "take one step before the capture"),
    ],
)
def test_a_capture_that_would_replay_wrongly_is_refused(name, change, message):
    first, x = tensors = with_gradients([points(3, 4), points(3, 4)])
    optimiser = graphs.OPTIMISERS[name]([{"params": [t]} for t in tensors], 0.1, capturable=True)
    optimiser.step()
    change(optimiser.param_groups[1], x, optimiser.state[x])
    before = first.clone()
    with as_if_capturing(), pytest.raises(RuntimeError, match=message):
        optimiser.step()
    assert torch.equal(first, before)


def test_a_capture_refuses_a_parameter_on_the_cpu(monkeypatch):
    (optimiser := adam(*with_gradients([points(3, 4)]), capturable=True)).step()
    monkeypatch.setattr(optim.updates, "is_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="a parameter is on the CPU"):
        optimiser.step()


@pytest.mark.parametrize("name", graphs.OPTIMISERS)
def test_a_compiled_step_is_right_with_reduce_overhead(name):
    torch.compiler.reset()
    graphs.assert_compiled_steps_are_right(name)
