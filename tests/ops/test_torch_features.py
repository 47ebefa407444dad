"""The ops under torch's transforms, compilers and modes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hyperbolic
from hyperbolic.kernels.reference.parts import Computation
from tests.ops.samples import OPS, assert_near, both_passes, leaves, make_op, points, random_trees

pytestmark = pytest.mark.parametrize("name", OPS)


@pytest.fixture
def case(name):
    torch.compiler.reset()
    op, tensors = make_op(name, 5, 3, torch.float64)
    return op, [*tensors, torch.tensor(0.8, dtype=torch.float64)]


def assert_all_near(found, expected, tolerance=1e-11):
    for a, b in zip(found, expected, strict=True):
        assert_near(a, b, tolerance)


@pytest.mark.slow_per_op
def test_opcheck(case):
    calls = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "hyperbolic":
                calls.append((op, args))
            return op(*args, **(kwargs or {}))

    with Record():
        both_passes(*case)
    *forwards, (backward, backward_args) = calls
    assert forwards
    for forward, forward_args in forwards:
        # opcheck runs a backward pass, which must stop short of the graph that was freed above.
        cut = [
            a.detach().requires_grad_(a.requires_grad) if isinstance(a, torch.Tensor) else a
            for a in forward_args
        ]
        torch.library.opcheck(forward, cut)
    plain = [a.detach() if isinstance(a, torch.Tensor) else a for a in backward_args]
    torch.library.opcheck(backward, plain)


@pytest.mark.slow_per_op
def test_compile_as_one_graph_with_dynamic_shapes(case):
    op, tensors = case
    compiled = torch.compile(op, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_all_near(both_passes(compiled, tensors), both_passes(op, tensors))
    assert torch.equal(compiled(*tensors), op(*tensors))


@pytest.mark.slow_per_op
def test_compile_with_one_tensor_for_every_input(name):
    op, tensors = make_op(name, 3, 3, torch.float64)
    x = tensors[-1][0] if len(tensors) > 1 else tensors[0]

    def repeated(x):
        return op(*[x] * len(tensors), 0.8)

    torch.compiler.reset()
    compiled = torch.compile(repeated, fullgraph=True, backend="aot_eager")
    assert_all_near(both_passes(compiled, [x / 4]), both_passes(repeated, [x / 4]))


def test_export(case):
    op, tensors = case
    module = type("Wrapper", (torch.nn.Module,), {"forward": lambda self, *inputs: op(*inputs)})()
    exported = torch.export.export(module, tuple(tensors)).module()
    assert_all_near(both_passes(exported, tensors), both_passes(op, tensors))


def test_func_grad_keeps_the_kernel(case, monkeypatch):
    op, tensors = case
    expected = both_passes(lambda *inputs: op(*inputs).sum(), tensors, tensors[-1] ** 0)[1:]
    monkeypatch.setattr(Computation, "__init__", None)
    gradient = torch.func.grad(lambda *inputs: op(*inputs).sum(), tuple(range(len(tensors))))
    assert_all_near(gradient(*tensors), expected)


@pytest.mark.parametrize("backend_name", ["cpu", "reference"])
def test_vmap_over_each_input(case, backend_name):
    op, tensors = case
    for which, tensor in enumerate(tensors):
        stack = torch.stack([tensor, 0.9 * tensor, 0.5 * tensor], -1)

        def one(value, which=which):
            return op(*tensors[:which], value, *tensors[which + 1 :]).square().sum()

        looped = [both_passes(one, [value], stack.new_ones(())) for value in stack.unbind(-1)]
        values, gradients = (torch.stack(results, -1) for results in zip(*looped, strict=True))
        with hyperbolic.use_backend(backend_name):
            assert_near(torch.vmap(torch.func.grad(one), -1, -1)(stack), gradients, 1e-11)
            outside = both_passes(torch.vmap(one, -1), [stack], stack.new_ones(3))
        assert_all_near(outside, [values, gradients])


@pytest.mark.slow_per_op
def test_jvp_and_every_route_to_the_hessian(case):
    op, (first, *rest) = case

    def f(x):
        return op(x, *rest).square().sum()

    direction, func = torch.randn_like(first), torch.func
    slope = (func.grad(f)(first) * direction).sum()
    assert_near(func.jvp(f, (first,), (direction,))[1], slope, 1e-11)
    expected = torch.autograd.functional.hessian(f, first)
    for outer, inner in (func.jacrev, func.jacrev), (func.jacfwd, func.jacrev), (func.jacfwd,) * 2:
        assert_near(outer(inner(f))(first), expected, 1e-10)


@pytest.mark.parametrize("backend_name", ["cpu", "reference"])
def test_autocast_and_inference_mode_change_nothing(name, backend_name):
    op, tensors = make_op(name)
    tensors.append(torch.tensor(0.8))
    with hyperbolic.use_backend(backend_name):
        expected = both_passes(op, tensors)
        with torch.autocast("cpu"):
            assert all(map(torch.equal, both_passes(op, tensors), expected))
        with torch.inference_mode():
            assert torch.equal(op(*leaves(t.clone() for t in tensors)), expected[0])


def test_meta_tensors(name):
    if "tree" in name:
        ops = hyperbolic.lorentz if name.startswith("lorentz") else hyperbolic
        trees = random_trees([2, 3]).to("meta")
        loss = ops.tree_loss if "loss" in name else ops.tree_cross_entropy
        op, tensors = lambda x, c: loss(x, trees, c=c), [points(5, 3).to("meta")]
        shape = ()
    else:
        real_op, real = make_op(name)
        shape = real_op(*real, 1.0).shape
        with torch.device("meta"):
            op, tensors = make_op(name)
    tensors = leaves(tensors)
    out = op(*tensors, 1.0)
    assert (out.shape, out.is_meta) == (shape, True)
    assert [g.shape for g in torch.autograd.grad(out.sum(), tensors)] == [t.shape for t in tensors]


def test_several_python_threads(name):
    op, tensors = make_op(name, 70, 9)
    tensors.append(torch.tensor(0.8))
    expected = both_passes(op, tensors)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: both_passes(op, tensors), range(12)):
            assert_all_near(found, expected, 1e-6)


def test_strict_holds_under_compile_and_vmap(name, case):
    op, (*tensors, c) = case
    if name in {"expmap0", "matvec_tangent", "project"} or name.startswith("lorentz"):
        pytest.skip("this op takes no point of the ball")
    with hyperbolic.strict():
        compiled = torch.compile(op, fullgraph=True, backend="aot_eager")
        assert compiled(*tensors, c).isfinite().all()
        with pytest.raises(ValueError, match="not inside the ball"):
            compiled(*tensors, 1e4 * c)
        with pytest.raises(ValueError, match="not inside the ball"):
            torch.vmap(lambda c: op(*tensors, c))(torch.stack([c, 1e4 * c]))
