"""The table that every named case joins, and the comparison with the reference that they share."""

import torch

import hyperbolic
from hyperbolic._core import backends
from hyperbolic._core.settings import settings
from tests.ops.samples import GRADIENT_TOLERANCE, ROW_OPS, VALUE_TOLERANCE, both_passes, make_op

SINGLE, DOUBLE = torch.float32, torch.float64
CASES = {}


def case(function):
    CASES[function.__name__.replace("_", " ")] = function
    return function


def assert_rows_near(found, right, tolerance):
    found, right = torch.atleast_2d(found.double(), right.double())
    errors, sizes = (found - right).abs().amax(-1), right.abs().amax(-1)
    assert (errors <= tolerance * sizes).all(), f"off by {(errors / sizes).nan_to_num().max():.3g}"


def compare(op, tensors, c=0.8, gives_vectors=False):
    dtype, tensors = tensors[0].dtype, [*tensors, torch.tensor(c, dtype=DOUBLE)]
    value, *gradients = both_passes(op, tensors)
    with hyperbolic.use_backend("reference"):
        right, *right_gradients = both_passes(op, tensors)
    if not gives_vectors:  # but distances or losses, each of which counts on its own
        value, right = value[..., None], right[..., None]
    assert_rows_near(value, right, VALUE_TOLERANCE[dtype])
    for found, expected in zip(gradients, right_gradients, strict=True):
        assert_rows_near(found, expected, GRADIENT_TOLERANCE[dtype])


def compare_op(name, n, width, dtype=SINGLE, c=0.8):
    compare(*make_op(name, n, width, dtype), c, name in ROW_OPS)


def backend():
    return backends.load(settings.backend)
