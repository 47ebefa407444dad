"""Holds the hyperparameters with which every probe is trained. See docs/guides/training.md.

They were chosen on the dev sets of three models and treebanks. None depends on the length of the
word vectors, since each probe divides by that length where it matters.
"""

import math
from typing import NamedTuple

from torch import Tensor

# Runs and sweeps record this, so that a sweep never mixes two recipes. Raise it with any change
# that moves a score. Results that record no version were trained by version 1.
VERSION = 3

BATCH_WORDS = 512
# Some losses hold a matrix of each sentence's pairs of words. So a batch with more pairs than this
# is computed in parts, whose gradients add up. A single sentence is never cut.
BATCH_PAIRS = 4096**2
LEAST_EPOCHS, LEAST_STEPS = 8, 500  # Training goes on until it has reached both minimums.
# A training set with fewer batches than this is repeated within each epoch. Otherwise the weight
# decay, which is stated per epoch, would erase the weights within a few steps.
LEAST_STEPS_PER_EPOCH = 25
# Some models give a few words vectors that are hundreds of times as long as the rest. Their squared
# distances would swamp the loss, so training shortens any vector to this many times the median.
MAX_LENGTH_OVER_MEDIAN = 4
_WARM_UP_FRACTION = 0.05
_MAX_LOW_RANK = 8  # A probe of this rank or less uses `_LOW_RANK_MAP`.


class Rate(NamedTuple):
    """The learning rate and the weight decay with which AdamW trains one parameter.

    Attributes:
        peak: The learning rate at the end of the warm-up.
        decay: The weight decay, stated as the sum over one epoch's steps of the fraction by which
            each step shrinks the parameter at the peak learning rate.
    """

    peak: float
    decay: float = 0.0


DEFAULT_RATE = Rate(3e-3)  # A parameter gets this if `Probe.learning_rates` does not name it.

# The softmax loss's target is proportional to exp(-SHARPNESS t), where t is the path length.
SHARPNESS = 1.75
# A long tree has nodes with many children, such as a document's root, and their pairs at the path
# length 2 would outweigh the edges. So from each of these numbers of words on, it is sharper.
LONG_TREE_SHARPNESS = {100: 2.0, 500: 3.0}
TEMPERATURE = 1.0  # The softmax loss's temperature starts here.
TEMPERATURE_RATE = Rate(0.01)  # The probe learns the temperature's logarithm at this rate.


class TaskRecipe(NamedTuple):
    """The hyperparameters that depend on the task.

    P is a probe's projection matrix, and Q is the square matrix that follows it.

    Attributes:
        rate_factor: A factor on P's learning rate.
        decay: P's weight decay, as in `Rate`.
        transform_rate: Q's learning rate.
    """

    rate_factor: float = 1.0
    decay: float = 0.5
    transform_rate: float = 2e-4


class MapRecipe(NamedTuple):
    """The initialisation and learning rates of a built-in probe's P and Q, at a curvature of 1.

    Attributes:
        length: The median length of `hP` at initialisation, where `h` is a word vector.
        rate: P's learning rate, for word vectors of length 1.
        transform: Q starts as this multiple of the identity.
        decay_factor: A factor on P's weight decay.
        transform_rate: Q's learning rate, or None for the one that the task gives.
        softmax_transform_factor: A factor on Q's start under the softmax loss.
    """

    length: float
    rate: float
    transform: float
    decay_factor: float = 1.0
    transform_rate: float | None = None
    softmax_transform_factor: float = 1.0


EUCLIDEAN_MAP = MapRecipe(length=1.5, rate=0.04, transform=1.0)
# The next two probes clip `hP` at a length of about 6. They start at that radius with a small Q,
# and so they end their training with nearly every word clipped.
CLIPPED_MAP = MapRecipe(length=6.0, rate=0.2, transform=0.25)
# The softmax's temperature absorbs the scale of the distances. Under that loss this probe is free
# to place its points farther out, where the curvature helps more.
POINCARE_MAP = MapRecipe(length=6.0, rate=0.2, transform=0.1, softmax_transform_factor=2.0)
# With no clip to bound its points, the Lorentz probe overfits sooner than the Poincaré probe.
# A task raises Q's rate only for the sake of clipped words, so here that rate is fixed.
LORENTZ_MAP = MapRecipe(length=6.0, rate=0.12, transform=0.1, decay_factor=1.5, transform_rate=2e-4)
# A clipped word loses one dimension, which a low rank cannot spare. So a probe of low rank starts
# well inside the clip radius.
_LOW_RANK_MAP = MapRecipe(length=1.5, rate=0.15, transform=0.4, decay_factor=0.6)


def at_rank(high_rank: MapRecipe, rank: int) -> MapRecipe:
    """Return the recipe for a probe of this rank, given the one that it has at high ranks."""
    low_rank = _LOW_RANK_MAP._replace(transform_rate=high_rank.transform_rate)
    return low_rank if rank <= _MAX_LOW_RANK else high_rank


def sharpness_for(words: int) -> float:
    """Return the sharpness of the softmax loss's target for a tree of this many words."""
    reached = (value for least, value in LONG_TREE_SHARPNESS.items() if words >= least)
    return max(reached, default=SHARPNESS)


def typical_length(vectors: Tensor) -> float:
    """Return the median length of the rows that are finite and not zero, or 1 if there are none.

    A mean would follow the few huge vectors that some models give.
    """
    lengths = vectors.double().norm(dim=-1)
    lengths = lengths[(lengths > 0) & (lengths < math.inf)]
    return lengths.median().item() if len(lengths) else 1.0


def lr_multiplier(progress: float) -> float:
    """Return the learning rate over its peak, when `progress` (0 to 1) of the training is done."""
    return min(progress / _WARM_UP_FRACTION, (1 - progress) / (1 - _WARM_UP_FRACTION))
