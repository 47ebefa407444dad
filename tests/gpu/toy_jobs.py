"""Jobs for test_check.py. They import no torch, so that a worker starts at once."""

from tests.gpu.check.workers import SkipError

_errors = []


def set_up(backend):
    def settle():
        if _errors:
            raise RuntimeError(_errors[0])

    return settle


def poison():
    """Like a kernel, it returns as if all were well, and spoils every later wait."""
    _errors.append("CUDA error: an illegal memory access was encountered")


def fail():
    raise AssertionError("off by 1")


def skip():
    raise SkipError("it needs a GPU")
