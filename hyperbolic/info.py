"""What is installed, which back ends can run, and whether they agree with the reference."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import hyperbolic
from hyperbolic._core import backends
from hyperbolic.kernels.cpu import CpuBackend
from hyperbolic.kernels.cuda import build_warning

_TOLERANCE = 1e-4


def instruction_set() -> str | None:
    """The one that the CPU kernels use, or None if they are missing."""
    try:
        backend = backends.load("cpu")
    except hyperbolic.BackendUnavailableError:
        return None
    assert isinstance(backend, CpuBackend)
    return backend.instruction_set


def why_no_kernels(device: torch.device | str) -> str | None:
    """None if some back end has kernels that run on `device`."""
    found, reasons = backends.first_that_runs(torch.device(device))
    return None if found else "; ".join(reasons) or f"there are none for {device} tensors"


def describe(*, check: bool = False) -> dict[str, Any]:
    """Versions and back ends. With `check`, each that can run is compared with the reference."""
    return {
        "hyperbolic": hyperbolic.__version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "instruction_set": instruction_set(),
        "threads": torch.get_num_threads(),
        "backends": {name: _describe_backend(name, check) for name in backends.LOADERS},
        "build_warning": build_warning(),
    }


def _describe_backend(name: str, check: bool) -> dict[str, Any]:
    try:
        backend = backends.load(name)
        device = torch.device("cpu" if backend.accepts(torch.device("cpu")) else "cuda")
        backends.load_for(name, device)
    except hyperbolic.BackendUnavailableError as error:
        return {"available": False, "reason": str(error.__cause__)}
    report: dict[str, Any] = {"available": True, "reason": None}
    if check and name != "reference":
        errors = torch.stack([_error(name, op, tensors) for op, tensors in _samples(device)])
        worst = errors.nan_to_num(1).max().item()
        report |= {"passed": worst < _TOLERANCE, "error": worst}
    return report


def _samples(device: torch.device) -> Iterator[tuple[Callable[..., Tensor], tuple[Tensor, ...]]]:
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.rand(2, 70, 19, generator=generator) / 3 - 1 / 6).to(device)
    y[0] = x[0] * 1.0001  # a pair that a Gram product gets wrong
    trees = hyperbolic.Trees([-1, *(word // 2 for word in range(69))]).to(device)
    yield hyperbolic.cdist, (x, y)
    yield partial(hyperbolic.tree_loss, trees=trees), (x,)
    yield partial(hyperbolic.pairwise_loss, target=trees.path_lengths()[None]), (x[None],)
    yield hyperbolic.mobius_matvec, (y, x)
    yield lambda x, y, c: hyperbolic.knn(x, y, 3, c=c)[0], (x, y)
    for op in (hyperbolic.expmap0, hyperbolic.logmap0, hyperbolic.dist0):
        yield op, (x,)
    yield hyperbolic.project, (3 * x,)
    for name in ("expmap", "logmap", "mobius_add", "dist"):
        yield getattr(hyperbolic, name), (x, y)


def _error(name: str, op: Callable[..., Tensor], tensors: tuple[Tensor, ...]) -> Tensor:
    def results(backend: str) -> list[Tensor]:
        leaves = [t.clone().requires_grad_() for t in (*tensors, tensors[0].new_tensor(0.9))]
        with hyperbolic.use_backend(backend):
            out = op(*leaves[:-1], c=leaves[-1])
        return [out.detach(), *torch.autograd.grad(out.square().sum(), leaves)]

    pairs = zip(results(name), results("reference"), strict=True)
    return torch.stack([(found - right).norm() / right.norm() for found, right in pairs]).max()
