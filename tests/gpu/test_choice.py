"""Tests which back end and which device are chosen on various GPUs, with torch.cuda mocked."""

import contextlib
import math
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch

from hyperbolic._core import backends
from hyperbolic._ops.cdist import Cdist, CdistOp
from hyperbolic._ops.knn import Nearest, NearestOp
from hyperbolic._ops.mobius_matvec import Matvec, MatvecOp
from hyperbolic._ops.pairwise_loss import PairwiseLoss, PairwiseLossOp
from hyperbolic._ops.tree_loss import TreeLoss, TreeLossOp
from hyperbolic.kernels import cuda, tuning
from hyperbolic.probes.store import devices

launch = pytest.importorskip("hyperbolic.kernels.triton.launch")
CACHES = backends.load, backends.load_for, backends.choose, backends._warn_once
CACHES += backends.guarded_triton, tuning._of_card, devices._kernels_run, devices._torch_runs
C = torch.ones((), dtype=torch.float64)
NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def machine(monkeypatch):
    """Give a function that mocks some cards. Its `used` lists those on which a context starts."""
    state = SimpleNamespace(current=0, used=[])

    @contextlib.contextmanager
    def device(chosen):
        before, state.current = state.current, chosen.index or 0
        yield
        state.current = before

    class Trial:
        def __getitem__(self, grid):
            return lambda **options: state.used.append(state.current)

    def make(*cards, built=(), fault=NO_IMAGE, hip=None, multiprocessors=132):
        def check_device(index):
            state.used.append(index)
            if cards[index] not in built:
                raise RuntimeError(fault)

        def capability(card):
            return cards[card if isinstance(card, int) else card.index or 0]

        def properties(card):
            major, minor = capability(card)
            size = {"multi_processor_count": multiprocessors}
            return SimpleNamespace(name=f"sm_{major}{minor}", major=major, minor=minor, **size)

        mocked = {"is_available": lambda: True, "device_count": lambda: len(cards)}
        mocked |= {"current_device": lambda: state.current, "get_device_capability": capability}
        mocked |= {"device": device, "get_device_properties": properties}
        for name, value in mocked.items():
            monkeypatch.setattr(torch.cuda, name, value)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(launch, "IS_INTERPRETED", False)
        monkeypatch.setattr(launch, "empty_kernel", Trial())
        monkeypatch.setattr(devices, "_torch_runs", lambda: True)
        module = SimpleNamespace(check_device=check_device) if built else None
        monkeypatch.setitem(sys.modules, "hyperbolic._cuda", module)
        return state

    for cached in CACHES:
        cached.cache_clear()
    yield make
    for cached in CACHES:
        cached.cache_clear()


def chosen(index=0, *, large=False):
    """Return the class of the back end that "auto" takes, and its warnings. `Backend` is the
    reference.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        backend = backends.choose("auto", torch.device("cuda", index), large)
    return type(backend).__name__, " ".join(str(warning.message) for warning in caught)


class OnGpu(torch.Tensor):
    """A meta tensor that claims to be on the first card."""

    is_cuda, device = True, torch.device("cuda", 0)


def on_gpu(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta").as_subclass(OnGpu)


def cdist(batch, rows, columns, width, dtype=torch.float32):
    x, y = (on_gpu(batch, count, width, dtype=dtype) for count in (rows, columns))
    return CdistOp(), Cdist(x, y, C, "ball", squared=False)


def tree_loss(sentences, words, width):
    x, indices = on_gpu(sentences * words, width), on_gpu(sentences * words)
    call = TreeLoss(x, indices, indices, on_gpu(sentences + 1), C, "ball", True, False, 0)
    return TreeLossOp(), call


def pairwise_loss(sentences, words, width):
    x, target = on_gpu(sentences, words, width), on_gpu(sentences, words, words)
    return PairwiseLossOp(), PairwiseLoss(x, target, None, C, "ball", True, False, 0)


def knn(queries, count, k):
    return NearestOp(), Nearest(on_gpu(1, queries, 64), on_gpu(1, count, 64), C, "ball", k)


def mobius_matvec(rows, outputs):
    return MatvecOp(), Matvec(on_gpu(outputs, 64), on_gpu(rows, 64), C, None, 0.0, False, False)


CARDS = {"H100": ((9, 0), 132), "A30": ((8, 0), 56), "RTX 4090": ((8, 9), 128)}
# Each kind of call, with the cards on which it goes to Triton.
CALLS = {
    "a treebank's batch": (tree_loss(32, 30, 64), []),
    "no sentences": (tree_loss(0, 0, 64), []),
    "a great many short sentences": (tree_loss(100_000, 30, 64), []),
    "a few long sentences": (tree_loss(4, 512, 64), []),
    "half of an H100's even work": (tree_loss(20, 512, 64), ["A30"]),
    "twice that even work": (tree_loss(80, 512, 64), ["H100", "A30"]),
    "twice that even work, padded": (pairwise_loss(80, 512, 64), ["H100", "A30"]),
    "a hierarchy": (tree_loss(1, 82_115, 64), [*CARDS]),
    "a narrow hierarchy": (tree_loss(1, 82_115, 32), ["H100", "A30"]),
    "a very narrow hierarchy": (tree_loss(1, 82_115, 10), []),
    "a small cdist": (cdist(1, 512, 512, 64), []),
    "the same, wide": (cdist(1, 512, 512, 1024), ["H100", "A30"]),
    "a large cdist": (cdist(8, 4096, 4096, 64), [*CARDS]),
    "the same in float64": (cdist(8, 4096, 4096, 64, torch.float64), []),
    "a few prototypes": (cdist(1, 10**8, 10, 64), []),
    "a large search": (knn(4096, 65_536, 32), [*CARDS]),
    "many neighbours": (knn(4096, 65_536, 33), []),
    "sixteen queries": (knn(16, 10**8, 10), [*CARDS]),
    "one query": (knn(1, 10**8, 10), []),
    "a small matvec": (mobius_matvec(1024, 64), []),
    "a large matvec": (mobius_matvec(1 << 20, 64), [*CARDS]),
    "a matvec too wide to fuse": (mobius_matvec(1 << 20, 256), []),
}


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("name", CALLS)
def test_auto_chooses_by_the_whole_problem_and_by_the_card(machine, name, card):
    (op, call), triton_cards = CALLS[name]
    capability, multiprocessors = CARDS[card]
    machine(capability, built=[capability], multiprocessors=multiprocessors)
    triton, cuda = backends.guarded_triton(OnGpu.device), backends.load("cuda")
    assert backends.for_call(op, "auto", call) is (triton if card in triton_cards else cuda)
    for named in "triton", "cuda":
        assert backends.for_call(op, named, call) is backends.load(named)


def test_a_measured_row_serves_its_card_and_no_other(machine, monkeypatch, tmp_path):
    machine((9, 0), (8, 0), built=[(9, 0)])
    row = tuning.Tuning(tile_columns=64, least_work=1e6, least_matvec_outputs=math.inf)
    monkeypatch.setattr(tuning, "TABLE", tmp_path / "tuning.json")
    tuning.write_table(tuning.TABLE, {"sm_90": row})
    rows = [tuning.for_device(torch.device("cuda", index)) for index in (0, 1)]
    tiles = {"tile_columns": 16, "pair_least_tiles": 8, "pair_least_wide_tiles": 2}
    of_ampere = tuning.Tuning(**tiles, attention_columns=32, attention_backward_columns=16)
    assert rows == [row, of_ampere]
    calls = cdist(1, 512, 512, 64), mobius_matvec(1 << 20, 64)
    found = [backends.for_call(op, "auto", call) for op, call in calls]
    assert found == [backends.guarded_triton(OnGpu.device), backends.load("cuda")]


def test_with_both_back_ends_there_is_no_warning(machine):
    machine((9, 0), built=[(9, 0)])
    assert (chosen(), chosen(large=True)) == (("CudaBackend", ""), ("GuardedTriton", ""))


def test_a_t4_runs_the_cuda_kernels(machine, caplog):
    machine((7, 5), built=[(7, 5)])
    assert chosen() == ("CudaBackend", "")
    name, warning = chosen(large=True)
    assert name == "CudaBackend"
    assert "8.0 or later, not 7.5. Using the cuda back end instead" in warning
    assert (devices.probe_device("auto").type, caplog.text) == ("cuda", "")


@pytest.mark.parametrize(("card", "hip"), [((7, 0), None), ((9, 4), "7.0")], ids=["V100", "ROCm"])
def test_with_no_kernels_the_probe_trains_on_the_cpu(machine, caplog, card, hip):
    machine(card, built=[card] if hip else [], hip=hip)
    assert devices.probe_device("auto") == torch.device("cpu")
    assert "The probe runs on the CPU, since the GPU has no kernels" in caplog.text
    assert devices.model_device("auto").type == devices.probe_device("cuda").type == "cuda"
    name, warning = chosen()
    assert name == "Backend"
    assert "far slower reference" in warning


def test_a_card_that_torch_cannot_use_is_left_alone(machine, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise RuntimeError(f"{NO_IMAGE}\nand advice on debugging")

    real = devices._torch_runs
    machine((7, 0))
    monkeypatch.setattr(devices, "_torch_runs", real)
    monkeypatch.setattr(torch, "ones", fail)
    assert devices.model_device("auto") == devices.probe_device("auto") == torch.device("cpu")
    assert caplog.text.count(NO_IMAGE) == 1


def test_a_built_module_that_cannot_run_is_a_warning(machine):
    machine((12, 0), built=[(9, 0)], fault="CUDA error: the provided PTX is too new")
    name, warning = chosen()
    assert name == "GuardedTriton"
    assert "cannot run on cuda:0: CUDA error: the provided PTX is too new" in warning


def test_the_builds_warning_is_the_reason_for_a_missing_module(machine, monkeypatch, tmp_path):
    machine((7, 0))
    (tmp_path / "warning").write_text("nvcc 13.0 has no target 7.0\n")
    monkeypatch.setattr(cuda, "_BUILD_WARNING", tmp_path / "warning")
    assert "nvcc 13.0 has no target 7.0" in chosen()[1]


def test_each_card_is_judged_alone_and_no_other_is_touched(machine, monkeypatch):
    state = machine((7, 0), (9, 0), built=[(9, 0)])
    assert (chosen(1), chosen(1, large=True)) == (("CudaBackend", ""), ("GuardedTriton", ""))
    backend = backends.load("cuda")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    backend.module.run = lambda *arguments: state.used.append(state.current)
    backend.run("cdist", x=SimpleNamespace(device=torch.device("cuda:1")))
    assert (state.used, state.current) == ([1, 1, 1], 0)
    assert chosen(0)[0] == "Backend"


def test_without_a_c_compiler_the_other_back_end_runs(machine, monkeypatch):
    machine((9, 0), built=[(9, 0)])
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    name, warning = chosen(large=True)
    assert name == "CudaBackend"
    assert "Triton needs a C compiler" in warning


def test_a_trial_launch_that_fails_is_a_warning_too(machine, monkeypatch):
    machine((9, 0), built=[(9, 0)])
    monkeypatch.setattr(launch, "empty_kernel", {})
    name, warning = chosen(large=True)
    assert name == "CudaBackend"
    assert "Triton cannot launch a kernel" in warning
