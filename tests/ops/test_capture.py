"""Every op, layer and optimiser is fit for a CUDA graph, as far as that shows without a GPU.

The ops run on meta tensors, through all the Python of both GPU back ends, and only the launches are
left out. A meta tensor has no values, so whatever reads one on the host fails, and no value of one
can be frozen into a launch. test_graph_arguments.py covers the arguments that are on the CPU.
"""

import copy
import gc
import inspect
import weakref
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hyperbolic
from hyperbolic import nn, optim
from hyperbolic._core import backends, memory, modes
from hyperbolic.kernels.cuda import CudaBackend
from tests.gpu import graphs, recording
from tests.ops.conftest import GPU_KERNELS, HAS_GPU
from tests.ops.samples import OPS, leaves, make_op, points

META = torch.device("meta")
LAYERS = [name for name in nn.__all__ if "c" in inspect.signature(getattr(nn, name)).parameters]
LAYERS.remove("Curvature")
without_gpu = pytest.mark.skipif(HAS_GPU, reason="test_devices.py captures real graphs")
on_gpu_kernels = pytest.mark.parametrize("kernel", GPU_KERNELS, indirect=True)


class Watch(TorchDispatchMode):
    """Refuses the ops of torch that a capture would, and remembers the tensors that are made."""

    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        name, options = op.overloadpacket.__name__, options or {}
        if (
            op.namespace == "hyperbolic"
        ):  # On a meta tensor, the dispatcher would skip the op's code.
            with self:
                keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
                return op.redispatch(keys, *arguments, **options)
        result = op(*arguments, **options)
        given, results = (
            [*filter(torch.is_tensor, tree_leaves(tree))] for tree in ((arguments, options), result)
        )
        if not any(tensor.is_meta for tensor in given + results):
            return result
        # Arithmetic takes a 0-d tensor on the CPU by value, but these ops copy it to the device.
        copies = "copy" in name or "index_put" in name or name == "where"
        for tensor in given:
            assert tensor.is_meta or not (tensor.ndim or copies), f"{name} copies from the host"
        if "index_put" in name:
            masks = [i for i in arguments[1] if i is not None and i.dtype == torch.bool]
            assert bool(masks) == (not arguments[2].ndim), f"{name} waits, or copies a number"
        if not (op.is_view or op._schema.is_mutable):
            self.made += [(name, weakref.ref(tensor)) for tensor in results]
        return result


class NoUploads(TorchFunctionMode):
    """Refuses a tensor that is made from numbers on the host, which `Watch` cannot see on meta."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if function in {torch.tensor, torch.as_tensor, torch.Tensor.new_tensor} and result.is_meta:
            assert torch.is_tensor(arguments[-1]), "a tensor is made from numbers on the host"
        return result


@pytest.fixture(params=["triton", "cuda"])
def on_meta(request, monkeypatch):
    """Send ops on meta tensors to a GPU back end, as in a capture, and give its launches."""
    launches = []
    if request.param == "triton":
        triton = pytest.importorskip("hyperbolic.kernels.triton.backend")
        backend = triton.TritonBackend()
        monkeypatch.setattr(triton.launch, "run", lambda kernel, *_, **__: launches.append(kernel))
    else:
        backend = CudaBackend.__new__(CudaBackend)
        backend.module = SimpleNamespace(run=lambda kernel, *_: launches.append(kernel))
        backend.run = lambda kernel, **arguments: backend.launch(kernel, arguments, META, 0)
    monkeypatch.setattr(backends, "choose", lambda *_: backend)
    monkeypatch.setattr(modes, "is_capturing", lambda device=None: True)
    monkeypatch.setattr(modes, "_dispatch_mode_count", lambda: 0)  # `Watch` must change no route.
    monkeypatch.setattr(modes, "are_ordinary", lambda tensors: True)
    monkeypatch.setattr(memory, "are_backed", lambda tensors: True)
    return launches


def assert_fit_for_a_graph(function, tensors, parameters=()):
    """Run both passes. No tensor may outlive them, as one in a cache would: a graph owns it."""

    def passes():
        inputs = [*leaves(tensors), *parameters]
        out = function(*inputs[: len(tensors)])
        assert out.is_meta
        if out.requires_grad:
            torch.autograd.grad(out, inputs, torch.empty_like(out), allow_unused=True)

    with NoUploads(), Watch() as watch:
        passes()
    if any(tensor() is not None for _, tensor in watch.made):
        gc.collect()
    assert [name for name, tensor in watch.made if tensor() is not None] == []


def move_to_meta(value):
    """Return the value on meta. A function's closure has its tensors and trees moved in place."""
    if isinstance(value, torch.Tensor | hyperbolic.Trees):
        return value.to(META)
    if isinstance(value, partial):
        keywords = {name: move_to_meta(held) for name, held in value.keywords.items()}
        return partial(value.func, *map(move_to_meta, value.args), **keywords)
    if inspect.isfunction(value) and value.__module__ == make_op.__module__:
        for cell in value.__closure__ or ():
            cell.cell_contents = move_to_meta(cell.cell_contents)
    return value


@pytest.mark.parametrize("name", OPS)
def test_an_op(on_meta, name):
    op, tensors = make_op(name, 9, 32)
    op, tensors = move_to_meta(op), [tensor.to(META) for tensor in tensors]
    assert_fit_for_a_graph(op, [*tensors, tensors[0].new_empty(())])
    assert_fit_for_a_graph(lambda *given: op(*given, 0.8), tensors)
    assert on_meta


@pytest.mark.parametrize("ops", [hyperbolic, hyperbolic.lorentz], ids=["ball", "lorentz"])
def test_the_calls_that_the_samples_lack(on_meta, ops):
    x, c = torch.empty(70, 8, device=META), torch.empty((), device=META)
    pairs, target = x.new_empty(2, 5, dtype=torch.int64), x.new_empty(70, dtype=torch.int64)
    for function in (
        lambda x, c: ops.ranks(x, x, pairs, c=c),
        lambda x, c: ops.ranks(x, x, pairs, c=c, exclude=pairs),
        lambda x, c: ops.midpoint(x, c=c),
        lambda x, c: ops.midpoint(x, x[:, :3].T, c=c),
        lambda x, c: ops.knn(x, x, 40, c=c)[0],
        lambda x, c: ops.cross_entropy(x, x, target, c=c),
        lambda x, c: ops.dist(x[:, None], x, c=c),
    ):
        assert_fit_for_a_graph(function, [x, c])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("is_learned", [False, True])
def test_a_layer(on_meta, name, is_learned):
    kind = getattr(nn, name)
    arguments = inspect.signature(kind).parameters
    sizes = [4 for argument in arguments.values() if argument.default is argument.empty]
    x = torch.empty((2, 4, 5, 5) if "Conv" in name else (5, 4), device=META)
    for options in [{"space": "ball"}, {"space": "lorentz"}] if "space" in arguments else [{}]:
        layer = kind(*sizes, c=nn.Curvature(0.7) if is_learned else 0.7, **options).to(META)
        if "Embedding" in name:
            assert_fit_for_a_graph(partial(layer, x.long()), [], [*layer.parameters()])
        else:
            assert_fit_for_a_graph(layer, [x], [*layer.parameters()])


KEPT = []
FAULTS = {
    "a read": lambda x: x * x.sum().item(),
    "a mask": lambda x: x[x > 0],
    "an upload": lambda x: x + torch.ones(3).to(x.device),
    "an upload of a number": lambda x: x + torch.ones(()).to(x.device),
    "a list": lambda x: x + x.new_tensor([1, 2, 3]),
    "an assignment": lambda x: x.clone().index_put_((x.long(),), x.new_ones(())),
    "a cache": lambda x: KEPT.append(x + 1) or x,
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_seen(on_meta, name):
    x = torch.empty(3, device=META)
    assert_fit_for_a_graph(torch.sin, [x])
    with pytest.raises((AssertionError, RuntimeError)):
        assert_fit_for_a_graph(FAULTS[name], [x])


@without_gpu
@on_gpu_kernels
@pytest.mark.parametrize("name", graphs.OPTIMISERS)
def test_each_replay_is_a_new_step(kernel, name):
    graphs.assert_steps_replay(name, recording.record)


def stepped_once(count, space, capturable):
    tensors = [points(1 + index % 3, 2 + index % 7) for index in range(count)]
    for x in tensors:
        x.grad = torch.randn_like(x)
    groups, lr = [{"params": tensors, "space": space}], torch.tensor(0.1)
    optimiser = optim.RiemannianAdam(groups, lr, capturable=capturable)
    with hyperbolic.use_backend("cpu"):
        optimiser.step()
    return optimiser


@without_gpu
@pytest.mark.parametrize("space", ["ball", None])
def test_triton_steps_100_tensors_in_four_launches(space):
    optimiser = stepped_once(100, space, capturable=True)
    with hyperbolic.use_backend("triton"), recording.record() as graph:
        optimiser.step()
    kernel = "step_kernel" if space else "euclidean_step_kernel"
    assert graph.launches == ["table_kernel", "table_kernel", kernel, "_foreach_add_"]


@without_gpu
@on_gpu_kernels
def test_more_tensors_than_one_launch_has_room_for(kernel):
    found = stepped_once(62, None, capturable=True)
    right = copy.deepcopy(found)
    for x, twin in zip(*(o.param_groups[0]["params"] for o in (found, right)), strict=True):
        twin.grad = x.grad
    found.step()
    with hyperbolic.use_backend("reference"):
        right.step()
    torch.testing.assert_close(found.param_groups[0]["params"], right.param_groups[0]["params"])
