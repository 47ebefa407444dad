"""No CUDA graph may freeze an argument that is on the CPU. Meta tensors stand in for a GPU's."""

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._pytree import tree_leaves

import hyperbolic as h
from hyperbolic._core import modes
from tests.ops.samples import OPS, leaves, make_op
from tests.ops.test_capture import move_to_meta

X = torch.zeros(4, 3, device="meta")
PAIRS = torch.zeros(2, 1, dtype=torch.int64, device="meta")
WITH_C = {
    "cdist": lambda c: h.cdist(X, c=c),
    "expmap0": lambda c: h.lorentz.expmap0(X, c=c),
    "broadcast dist": lambda c: h.dist(X[:, None], X, c=c),
    "ranks": lambda c: h.ranks(X, X, PAIRS, c=c),
    "midpoint": lambda c: h.midpoint(X, c=c),
    "cross_entropy": lambda c: h.cross_entropy(X, X, c=c, squared=True),
}
WITH_OTHERS = {
    "temperature": lambda value: h.logsumexp(X, X, temperature=value),
    "lengths": lambda value: h.pairwise_loss(X[None], X.new_zeros(1, 4, 4), value.long()[None]),
    "target": lambda value: h.cross_entropy(X, X, [0, 0, 1, 1]),
}
CALLS = WITH_C | WITH_OTHERS


@pytest.fixture
def capturing(monkeypatch):
    monkeypatch.setattr(modes, "is_capturing", lambda device=None: True)


@pytest.mark.parametrize("name", CALLS)
def test_a_capture_refuses_a_tensor_on_the_cpu(capturing, name):
    named = "the curvature c" if name in WITH_C else name
    with pytest.raises(RuntimeError, match=f"{named} is on the CPU.*a tensor on meta"):
        CALLS[name](torch.tensor(1.0))


@pytest.mark.parametrize("name", ["PoincareBall", "Stereographic", "Lorentz"])
def test_a_capture_refuses_a_manifold_on_the_cpu(capturing, name):
    manifold = getattr(pytest.importorskip("hyperbolic.geoopt"), name)()
    with pytest.raises(RuntimeError, match="the curvature c is on the CPU"):
        manifold.dist0(X)
    assert manifold.dist0(torch.zeros(3)) == 0


def test_a_capture_takes_numbers_and_tensors_on_the_device(capturing):
    for c in 0.8, X.new_ones(()):
        assert all(call(c).is_meta for call in WITH_C.values())
        assert WITH_OTHERS["temperature"](c).is_meta
    for name in (
        name for name in OPS if "loss" not in name and "tree" not in name
    ):  # Those have lengths.
        with torch.device("meta"):
            op, tensors = make_op(name)
        assert op(*tensors, 0.8).is_meta


def our_nodes(function, *values):
    """Compile `function`, call it on each value, and return our ops' nodes in its last graph."""
    graphs = []

    def keep(module, inputs):
        graphs.append(module.graph)
        return module.forward

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend=aot_autograd(fw_compiler=keep))
    for value in values:
        compiled(value)
    nodes = [n for n in graphs[-1].nodes if getattr(n.target, "namespace", "") == "hyperbolic"]
    assert nodes
    return nodes


def test_no_compiled_op_takes_a_tensor_on_the_cpu():
    for node in our_nodes(lambda value: [call(value) for call in CALLS.values()], torch.ones(())):
        assert all(given.meta["val"].is_meta for given in node.all_input_nodes), node


def test_an_eps_that_changes_is_read_on_the_device():
    nodes = our_nodes(lambda eps: h.mobius_matvec(X, h.expmap0(X, eps=eps), eps=eps), 0.1, 0.2)
    for node in nodes:
        names = [argument.name for argument in node.target._schema.arguments]
        assert node.args[names.index("changing_eps")].meta["val"].is_meta


@pytest.mark.full
@pytest.mark.parametrize("name", OPS)
def test_no_compiled_pass_has_a_tensor_on_the_cpu(name):
    """One such tensor would keep `reduce-overhead` from capturing the pass."""
    values = []

    def keep(module, inputs):
        values.extend(tree_leaves([node.meta.get("val") for node in module.graph.nodes]))
        return make_boxed_func(module.forward)

    op, tensors = make_op(name)
    op, tensors = move_to_meta(op), leaves(tensor.to("meta") for tensor in tensors)
    torch.compiler.reset()
    compiled = torch.compile(op, fullgraph=True, backend=aot_autograd(fw_compiler=keep))
    compiled(*tensors, 0.8).sum().backward()
    assert {value.device.type for value in values if torch.is_tensor(value)} == {"meta"}
