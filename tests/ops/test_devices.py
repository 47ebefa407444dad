"""What the GPU back ends promise beyond their results. The last tests need a real GPU."""

import pytest
import torch

import hyperbolic
from hyperbolic import _backends
from hyperbolic.probes import Examples, StructuralProbe, training
from tests.ops.conftest import GPU_KERNELS, HAS_GPU
from tests.ops.samples import OPS, both_passes, make_op, points, random_parents, random_trees

pytestmark = pytest.mark.parametrize("kernel", GPU_KERNELS, indirect=True)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no CUDA GPU")


def losses(kernel, op, x, *arrays, c=1.0):
    """Past the public checks, which see only what is on the host."""
    c = torch.tensor(c, dtype=torch.float64)
    return getattr(_backends.load(kernel), op)(x, *arrays, c, True, False, 0, needs=(True, True))[0]


@pytest.mark.parametrize("length", [-1, 6, 2**40])
def test_a_length_out_of_range_spoils_its_sentence(kernel, length):
    arrays = torch.ones(3, 5, 5), torch.tensor([5, length, 2])
    found = losses(kernel, "pairwise_loss", points(3, 5, 4), *arrays)
    assert found.isnan().tolist() == [False, True, False]


@pytest.mark.parametrize("value", [-(2**40), 2**40])
def test_a_tree_index_out_of_range_spoils_its_sentence(kernel, value):
    trees, x = random_trees([4, 3]), points(7, 4)
    order, offsets = trees.order.clone(), trees.offsets.clone()
    order[5] = offsets[2] = value
    for arrays in (order, trees.offsets), (trees.order, offsets):
        found = losses(kernel, "tree_loss", x, arrays[0], trees.preorder_depths, arrays[1])
        assert found.isnan().tolist() == [False, True]


@pytest.mark.parametrize("c", [-1.0, torch.inf, torch.nan])
def test_a_bad_curvature_spoils_everything(kernel, c):
    backend, x = _backends.load(kernel), points(2, 5, 4)
    assert losses(kernel, "pairwise_loss", x, torch.ones(2, 5, 5), None, c=c).isnan().all()
    c = torch.tensor(c, dtype=torch.float64)
    assert backend.cdist(x, None, c, False, False).isnan().all()
    assert backend.rows(x[0], None, c, "expmap0", 0.0, False).isnan().all()


@pytest.mark.parametrize("name", ["cdist", "tree_loss", "pairwise_loss", "matvec", "knn"])
def test_results_repeat_exactly(kernel, name, monkeypatch):
    op, tensors = make_op(name, 300 if HAS_GPU else 9, 33)
    tensors.append(torch.tensor(0.8))
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        torch.use_deterministic_algorithms(name == "knn")
        first = both_passes(op, tensors)
        torch.use_deterministic_algorithms(True)  # This also fills every new tensor with NaN.
        assert all(map(torch.equal, both_passes(op, tensors), first))
    finally:
        torch.use_deterministic_algorithms(False)


def synthetic_examples(sentences, device):
    """A word's vector is the sum of one axis per edge above it, so squared gaps are paths."""
    parents = [random_parents(n) for n in torch.randint(2, 12, (sentences,)).tolist()]
    vectors = []
    for tree in parents:
        above = torch.eye(len(tree) + 1)[tree, :-1]
        vectors.append(torch.linalg.inv(torch.eye(len(tree)) - above) @ torch.eye(len(tree), 12))
    return Examples(torch.cat(vectors), parents, device)


def epoch_losses(examples, epochs):
    torch.manual_seed(0)
    probe = StructuralProbe(12, 16).to(examples.device)
    optimizer = torch.optim.Adam(probe.parameters(), lr=0.05, fused=True)
    order = torch.arange(len(examples))
    return [training.train_epoch([probe], optimizer, examples, order, 4)[0] for _ in range(epochs)]


@pytest.mark.parametrize("gpu_share", [0.5, 0], ids=["resident", "streamed"])
def test_a_probe_trains_as_on_the_reference(kernel, gpu_share, monkeypatch):
    monkeypatch.setattr(training, "_GPU_SHARE", gpu_share)
    with torch.device("cpu"):
        examples = synthetic_examples(8, "cuda" if HAS_GPU else "cpu")
        found = epoch_losses(examples, 3)
        with hyperbolic.use_backend("reference"):
            assert found == pytest.approx(epoch_losses(examples, 3), rel=1e-3)
    assert found[-1] < 0.8 * found[0]


@needs_gpu
def test_an_epoch_waits_for_the_device_only_to_read_its_loss(kernel):
    with torch.device("cpu"):
        examples, probe = synthetic_examples(40, "cuda"), StructuralProbe(12, 16).cuda()
        optimizer = torch.optim.Adam(probe.parameters(), fused=True)
        training.train_epoch([probe], optimizer, examples, torch.arange(40), 4)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with pytest.warns(UserWarning, match="synchronizing") as caught:
                training.train_epoch([probe], optimizer, examples, torch.arange(40), 4)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing CUDA" in str(warning.message) for warning in caught) == 1


@needs_gpu
@pytest.mark.parametrize("name", OPS)
def test_a_cuda_graph_replays_on_new_values(kernel, name):
    """A capture fails on any wait, and misses any launch on another stream."""
    op, tensors = make_op(name, 70, 33)
    tensors.append(torch.tensor(0.8))
    grad, graph = torch.rand_like(op(*tensors)), torch.cuda.CUDAGraph()
    both_passes(op, tensors, grad)
    with torch.cuda.graph(graph):
        captured = both_passes(op, tensors, grad)
    for tensor in tensors:
        tensor.mul_(0.9)
    graph.replay()
    torch.testing.assert_close(captured, both_passes(op, tensors, grad), rtol=1e-5, atol=1e-6)
