"""Named cases for batch normalisation, and for the Poincaré linear layer and convolution."""

import torch

import hyperbolic
from tests.gpu.branches.common import DOUBLE, case, compare
from tests.ops.placing import as_function
from tests.ops.samples import make_op


@case
def batch_norm_of_rows():
    """The points fill more than a tile, and their coordinates more than one step of each loop."""
    compare(*make_op("batch_norm", 17, 35), gives_vectors=True)


@case
def batch_norm_of_images():
    op, (x, y) = make_op("lorentz_batch_norm", 7, 3, DOUBLE)
    compare(op, [x.mT.contiguous().mT, y], gives_vectors=True)


@case
def a_poincare_layer_across_tiles():
    compare(*make_op("poincare_linear", 9, 35), gives_vectors=True)


@case
def a_poincare_layer_in_two_splits():
    compare(*make_op("poincare_conv", 3, 67, DOUBLE), gives_vectors=True)


@case
def a_poincare_layer_whose_sinh_would_overflow():
    """The first two outputs nearly tie, so the direction of the result depends on both."""
    weight = torch.tensor([[500.0, 0], [500, 0.5], [-1, 2]], dtype=DOUBLE)
    x = torch.tensor([[0.5, 0.3], [1e-4, 1e-4]], dtype=DOUBLE)
    op = as_function(hyperbolic.nn.PoincareLinear(2, 3, bias=False))
    compare(lambda x, c: op(x, weight, None, c), [x], gives_vectors=True)
