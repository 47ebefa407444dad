"""The two switches that users can set: the back end and strictness. Both are per thread."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hyperbolic._core import backends


# This is a thread-local rather than a ContextVar, which torch.compile cannot read.
class _Settings(threading.local):
    def __init__(self) -> None:
        self.backend = os.environ.get("HYPERBOLIC_BACKEND") or "auto"
        self.strict = os.environ.get("HYPERBOLIC_STRICT", "").lower() not in {"", "0", "false"}


settings = _Settings()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Choose the back end on which the current thread's ops run, within a `with` block.

    A backward pass uses the back end of its forward pass. The environment variable
    `HYPERBOLIC_BACKEND` sets the default.

    Args:
        name: `"auto"`, which takes the fastest kernels that run on the tensors' device, or one of
            `"cpu"`, `"triton"`, `"cuda"` and `"reference"`, which is plain PyTorch in float64.

    Returns:
        A context manager.

    Raises:
        BackendUnavailableError: The named back end cannot run. The message says why.

    Example:
        >>> import torch, hyperbolic
        >>> with hyperbolic.use_backend("reference"):
        ...     hyperbolic.dist0(torch.tensor([0.5, 0.0]))
        tensor(1.0986)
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
    """Make ops raise a `ValueError` for a point that is not inside the ball, within a `with` block.

    Such a point otherwise gives NaN. The check costs time and waits for a GPU, so use it to find a
    fault. It holds for the current thread, and `HYPERBOLIC_STRICT=1` turns it on everywhere.

    Args:
        enabled: Whether to check. False turns off the check of an enclosing block.

    Returns:
        A context manager.

    Example:
        >>> import torch, hyperbolic
        >>> with hyperbolic.strict():
        ...     hyperbolic.dist0(torch.tensor([[0.1, 0.2], [0.75, 1.0]]))
        Traceback (most recent call last):
        ValueError: x[1] is not inside the ball: its norm is 1.25, and the radius is 1
    """
    previous, settings.strict = settings.strict, enabled
    try:
        yield
    finally:
        settings.strict = previous
