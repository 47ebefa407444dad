"""What the GPU back ends promise beyond their results. The last tests need a real GPU."""

import json
import os
import sys
from functools import partial

import pytest
import torch

import hyperbolic
from hyperbolic.probes import Examples, StructuralProbe
from hyperbolic.probes.structural.tasks.losses import LOSSES
from hyperbolic.probes.structural.training import loop as training
from hyperbolic.probes.structural.training.schedule import Overrides, Schedule
from tests.gpu.graphs import OPTIMISERS, assert_replays, assert_steps_replay
from tests.ops.conftest import GPU_KERNELS, HAS_GPU
from tests.ops.samples import OPS, assert_near, both_passes, make_op, points, random_parents
from tests.support import ROOT, run, run_python

pytestmark = pytest.mark.parametrize("kernel", GPU_KERNELS, indirect=True)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no CUDA GPU")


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


def assert_all_near(found, expected, tolerance=1e-5):
    for result, right in zip(found, expected, strict=True):
        assert result.dtype == right.dtype
        assert_near(result, right.to(result.device), tolerance)


@pytest.mark.full
@pytest.mark.parametrize("name", ["tree_loss", "cdist", "matvec"])
def test_inductor(kernel, name):
    op, tensors = make_op(name, 70 if HAS_GPU else 5, 64)

    def model(*inputs):
        return op(*(t * 0.9 for t in inputs), 0.8).sin()

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True)
    assert_all_near(both_passes(compiled, tensors), both_passes(model, tensors))


@pytest.mark.parametrize("name", ["cdist", "tree_loss", "matvec", "expmap"])
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(kernel, name, half):
    op, tensors = make_op(name, 70 if HAS_GPU else 5, 64)
    tensors.append(torch.tensor(0.8))
    expected = both_passes(op, tensors)
    with torch.autocast(tensors[0].device.type, half):
        assert all(map(torch.equal, both_passes(op, tensors), expected))


@pytest.mark.parametrize("kind", ["Curvature", "PoincareBall"])
def test_a_ball_left_on_the_cpu(kernel, kind):
    """As `model.cuda()` leaves the manifold of a `ManifoldParameter`."""
    with torch.device("cpu"):
        if kind == "Curvature":
            ball = hyperbolic.nn.Curvature(0.7)
            expmap0, cdist = (partial(op, c=ball) for op in (hyperbolic.expmap0, hyperbolic.cdist))
        else:
            ball = pytest.importorskip("hyperbolic.geoopt").PoincareBall(0.7, learnable=True)
            expmap0, cdist = ball.expmap0, ball.cdist

    def results(u):
        u = u.detach().requires_grad_()
        out = cdist(expmap0(u))
        return [out, *torch.autograd.grad(out.sum(), [u, *ball.parameters()])]

    u = points(9, 64)
    found = results(u)
    assert [t.device.type for t in found] == [u.device.type, u.device.type, "cpu"]
    with hyperbolic.use_backend("reference"), torch.device("cpu"):
        assert_all_near(found, results(u.cpu()), 1e-4)


def synthetic_examples(sentences, device):
    """A word's vector is the sum of one axis per edge above it, so squared gaps are paths."""
    parents = [random_parents(n) for n in torch.randint(2, 12, (sentences,)).tolist()]
    vectors = []
    for tree in parents:
        above = torch.eye(len(tree) + 1)[tree, :-1]
        vectors.append(torch.linalg.inv(torch.eye(len(tree)) - above) @ torch.eye(len(tree), 12))
    return Examples(torch.cat(vectors), parents, device)


def epoch_losses(examples, epochs, loss=None):
    torch.manual_seed(0)
    probe = StructuralProbe(12, 16, loss=loss).to(examples.device)
    history = training.fit(probe, examples, examples, epochs=epochs, batch_size=4)
    return [epoch.train_loss for epoch in history]


@pytest.mark.parametrize("gpu_share", [0.5, 0], ids=["resident", "streamed"])
@pytest.mark.parametrize("loss", ["softmax", "l1"])
def test_a_probe_trains_as_on_the_reference(kernel, gpu_share, loss, monkeypatch):
    monkeypatch.setattr("hyperbolic.probes.structural.training.examples._GPU_SHARE", gpu_share)
    with torch.device("cpu"):
        examples = synthetic_examples(8, "cuda" if HAS_GPU else "cpu")
        found = epoch_losses(examples, 3, loss)
        with hyperbolic.use_backend("reference"):
            assert found == pytest.approx(epoch_losses(examples, 3, loss), rel=1e-3)
    floor = LOSSES[loss].floor(examples.trees)  # Perfect predictions have this loss.
    assert found[-1] - floor < 0.8 * (found[0] - floor)


@needs_gpu
def test_an_epoch_waits_for_the_device_only_to_read_its_loss(kernel):
    with torch.device("cpu"):
        examples, probe = synthetic_examples(40, "cuda"), StructuralProbe(12, 16).cuda()
        schedule = Schedule(examples, Overrides(batch_size=4))
        trainings = [training.Training(probe, examples.sample(), schedule)]
        training.train_epoch(trainings, examples, plan := next(schedule.plans(None)))
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with pytest.warns(UserWarning, match="synchronizing") as caught:
                training.train_epoch(trainings, examples, plan)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing CUDA" in str(warning.message) for warning in caught) == 1


@needs_gpu
@pytest.mark.parametrize("name", OPS)
def test_a_cuda_graph_replays_on_new_values(kernel, name):
    assert_replays(name, 33)


@needs_gpu
@pytest.mark.parametrize("name", OPTIMISERS)
def test_each_replay_of_a_step_is_a_new_step(kernel, name):
    assert_steps_replay(name)


@pytest.mark.full
def test_the_command_line(kernel, tmp_path):
    """On own vectors, so that it needs no model. Without a GPU it rehearses on the CPU."""
    for package in "conllu", "platformdirs", "pooch", "xopen":  # A GPU machine may lack them.
        pytest.importorskip(package)
    h5py, probes = pytest.importorskip("h5py"), hyperbolic.probes
    with torch.device("cpu"):
        file = probes.write_synthetic_treebank(tmp_path, {"train": 40})["train"]
        with h5py.File(tmp_path / "vectors.hdf5", "w") as vectors:
            for number, sentence in enumerate(probes.read_treebank(file).sentences):
                vectors[str(number)] = torch.randn(1, len(sentence), 24).numpy()

    def command(*arguments, backend=kernel if HAS_GPU else "auto"):
        variables = {"HYPERBOLIC_BACKEND": backend, "HYPERBOLIC_CACHE": str(tmp_path / "cache")}
        line = sys.executable, "-m", "hyperbolic", *arguments, "--json"
        return json.loads(run(*line, env=os.environ | variables, cwd=ROOT).stdout)

    def train(name, *flags, **options):
        for split in "train", "dev":
            flags += f"--{split}", file, f"--{split}-features", tmp_path / "vectors.hdf5"
        command("train", *flags, "--layer", 0, "--epochs", 2, "--out", tmp_path / name, **options)
        return probes.load_run(tmp_path / name).results

    found, on_cpu = train("run"), train("cpu", "--device", "cpu", backend="cpu")
    assert found["config"]["device"] == ("cuda" if HAS_GPU else "cpu")
    assert found["epochs"][1]["dev_loss"] == pytest.approx(on_cpu["epochs"][1]["dev_loss"], 1e-3)
    scores = command("evaluate", tmp_path / "run", file, "--features", tmp_path / "vectors.hdf5")
    assert {metric: scores[metric] for metric in found["dev"]} == found["dev"]
    assert command("info", "--check")["backends"][kernel if HAS_GPU else "cpu"]["passed"]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_the_second_gpu_leaves_the_first_alone(kernel):
    code = """
import torch, hyperbolic
x = (torch.rand(200, 64, device="cuda:1") / 10).requires_grad_()
hyperbolic.cdist(hyperbolic.expmap0(x)).sum().backward()
assert x.grad.isfinite().all() and torch.cuda.current_device() == 0
assert not torch._C._cuda_hasPrimaryContext(0)
"""
    run_python(code, HYPERBOLIC_BACKEND=kernel)
