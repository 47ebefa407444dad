"""Reports what is installed, which back ends can run, and whether they match the reference.

The command `hyperbolic info` prints this.
"""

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

_TOLERANCE = 1e-4  # A back end passes its check if each relative error is below this.


def instruction_set() -> str | None:
    """Find out which instruction set the CPU kernels use.

    Returns:
        `"avx512"`, `"avx2"`, `"baseline"` or `"neon"`, or None if the CPU kernels are missing.
    """
    try:
        backend = backends.load("cpu")
    except hyperbolic.BackendUnavailableError:
        return None
    assert isinstance(backend, CpuBackend)
    return backend.instruction_set


def why_no_kernels(device: torch.device | str) -> str | None:
    """Explain why the ops would fall back to the slow reference on a device.

    Args:
        device: The device that the points would be on.

    Returns:
        The reasons, or None if some back end has kernels that run there.
    """
    found, reasons = backends.first_that_runs(torch.device(device))
    return None if found else "; ".join(reasons) or f"there are none for {device} tensors"


def describe(*, check: bool = False) -> dict[str, Any]:
    """Describe the installation: its versions and its back ends.

    Args:
        check: Whether to run some small ops on each available back end, and compare their values
            and gradients with the reference's.

    Returns:
        A dictionary that can be written as JSON. `"hyperbolic"`, `"torch"` and `"python"` are
        versions. `"instruction_set"` and `"threads"` describe the CPU kernels. `"build_warning"`
        is a warning about the CUDA build, or None. `"backends"` maps each back end's name to
        `"available"`, and to the `"reason"` if it is not. With `check`, each back end that was
        compared also has `"passed"`, and its worst relative `"error"`.

    Example:
        >>> from hyperbolic.info import describe
        >>> describe()["backends"]["reference"]
        {'available': True, 'reason': None}
    """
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
    """Yield each op of the check with its inputs."""
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.rand(2, 70, 19, generator=generator) / 3 - 1 / 6).to(device)
    y[0] = x[0] * 1.0001  # A Gram product alone gets so close a pair wrong.
    trees = hyperbolic.Trees([-1, *(word // 2 for word in range(69))]).to(device)
    yield hyperbolic.cdist, (x, y)
    for loss in hyperbolic.tree_loss, hyperbolic.tree_cross_entropy:
        yield partial(loss, trees=trees), (x,)
    yield partial(hyperbolic.pairwise_loss, target=trees.path_lengths()[None]), (x[None],)
    yield hyperbolic.mobius_matvec, (y, x)
    yield lambda x, y, c: hyperbolic.knn(x, y, 3, c=c)[0], (x, y)
    for op in (hyperbolic.expmap0, hyperbolic.logmap0, hyperbolic.dist0):
        yield op, (x,)
    yield hyperbolic.project, (3 * x,)
    for name in ("expmap", "logmap", "mobius_add", "dist"):
        yield getattr(hyperbolic, name), (x, y)


def _error(name: str, op: Callable[..., Tensor], tensors: tuple[Tensor, ...]) -> Tensor:
    """Return the worst relative error of an op's value and gradients on the back end `name`."""

    def results(backend: str) -> list[Tensor]:
        leaves = [t.clone().requires_grad_() for t in (*tensors, tensors[0].new_tensor(0.9))]
        with hyperbolic.use_backend(backend):
            out = op(*leaves[:-1], c=leaves[-1])
        return [out.detach(), *torch.autograd.grad(out.square().sum(), leaves)]

    pairs = zip(results(name), results("reference"), strict=True)
    return torch.stack([(found - right).norm() / right.norm() for found, right in pairs]).max()
