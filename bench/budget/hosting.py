"""Lets the public ops reach a GPU back end with CPU tensors, when only some programs run."""

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

import hyperbolic
from bench.budget.works import Call, Work
from hyperbolic._core import backends

_M_PERTURB = -6  # of glibc's mallopt


def using(backend_class: Any, *arguments: Any) -> AbstractContextManager[None]:
    class OnTheHost(backend_class):
        def accepts(self, device: torch.device) -> bool:
            return True

        def check(self, device: torch.device) -> None:
            pass

        def run(self, kernel: str, **arguments: Any) -> None:
            """The rows that no program visited have no neighbours, so all are made up."""
            super().run(kernel, **arguments)
            if found := {"nearest": "indices", "nearest_heaps": "heaps"}.get(kernel):
                arguments[found].numpy().fill(0)  # Done by torch, this would count as a launch.

    name = f"{backend_class.__name__}{arguments}"
    backends.LOADERS.setdefault(name, lambda: OnTheHost(*arguments))
    torch.set_num_threads(1)
    return hyperbolic.use_backend(name)


def set_up(work: Work) -> Call:
    torch.manual_seed(0)
    return work.set_up()


@contextmanager
def zeroed_memory() -> Iterator[None]:
    """Later launches read what the programs outside a sample have left unwritten."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_PERTURB, 0xFF)  # New memory is filled with the complement of this byte.
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)
