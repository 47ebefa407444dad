"""Lets the public ops reach a GPU back end with CPU tensors, when few of its programs run."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

import hyperbolic
from bench.budget.works import Call, Work
from hyperbolic._core import backends
from hyperbolic._core.op import Needs, Op
from hyperbolic.kernels.interface import Backend, Tensors

_M_PERTURB = -6  # of glibc's mallopt
_serial_numbers = itertools.count()

# This fills in the tensors that an op's forward pass returned. It gets the op, its call and needs.
Completion = Callable[[Tensors, Op[Any], Any, Needs], None]


class OnTheHost(Backend):
    """As the first base class of a GPU back end, this makes it take CPU tensors."""

    def __init__(self) -> None:
        pass

    def accepts(self, device: torch.device) -> bool:
        return True

    def check(self, device: torch.device) -> None:
        pass


@contextmanager
def without_results(backend: Backend) -> Iterator[None]:
    """Use a back end whose launches do nothing. Every index that an op returns is 0."""

    def complete(results: Tensors, *_: object) -> None:
        for result in results:
            if result is not None and not result.is_floating_point():
                result.numpy().fill(0)  # Done by torch, this would count as a launch.

    with _using(backend, complete):
        yield


@contextmanager
def with_true_results(
    backend: Backend, on_completed: Callable[[Tensor], None] = lambda _: None
) -> Iterator[None]:
    """Use a back end that runs a sample of its programs.

    The CPU's back end completes the results of each forward pass, so that later ops and the
    backward pass read true values. Other memory that no program has written holds zeros.
    """

    def complete(results: Tensors, op: Op[Any], call: Any, needs: Needs) -> None:
        true_results = op.forward(backends.load("cpu"), call, needs)
        # The CPU may keep more for its backward pass.
        for result, true in zip(results, true_results, strict=False):
            if result is not None and true is not None and result.shape == true.shape:
                on_completed(result.copy_(true))

    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_PERTURB, 0xFF)  # New memory is filled with the complement of this byte.
    try:
        with _using(backend, complete):
            yield
    finally:
        mallopt(_M_PERTURB, 0)


def set_up(work: Work) -> Call:
    torch.manual_seed(0)
    return work.set_up()


@contextmanager
def _using(hosted: Backend, complete: Completion) -> Iterator[None]:
    usual_forward = Op.run_forward

    def run_forward(op: Op[Any], backend: Backend, call: Any, needs: Needs) -> Tensors:
        if backend is not hosted:
            return usual_forward(op, backend, call, needs)
        results = op.forward(backend, call, needs)  # On a GPU, `check_values` would do nothing.
        complete(results, op, call, needs)
        return results

    name = f"hosted {next(_serial_numbers)}"  # Back ends are cached by name.
    backends.LOADERS[name] = lambda: hosted
    torch.set_num_threads(1)
    with hyperbolic.use_backend(name), patch.object(Op, "run_forward", run_forward):
        yield
