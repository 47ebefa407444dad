"""The two switches that users can set: the back end and strictness. Both are per thread."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hyperbolic._core import backends


# Not a ContextVar, which torch.compile cannot read.
class _Settings(threading.local):
    def __init__(self) -> None:
        self.backend = os.environ.get("HYPERBOLIC_BACKEND") or "auto"
        self.strict = os.environ.get("HYPERBOLIC_STRICT", "").lower() not in {"", "0", "false"}


settings = _Settings()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run ops on "auto", "reference", "cpu", "triton" or "cuda".

    A backward pass uses the back end of its forward pass. One that cannot run raises
    `BackendUnavailableError`.
    """
    if name != "auto" and not torch.compiler.is_compiling():
        backends.load(name)
    previous, settings.backend = settings.backend, name
    try:
        yield
    finally:
        settings.backend = previous


@contextmanager
def strict(enabled: bool = True) -> Iterator[None]:
    """Raise `ValueError` for a point on or outside the boundary, where ops would give NaN."""
    previous, settings.strict = settings.strict, enabled
    try:
        yield
    finally:
        settings.strict = previous
