"""The numbers of the one recipe by which every probe is trained. docs/training.md explains them.

They were chosen on the dev sets of three models and treebanks. None depends on the length of the
word vectors, since each probe divides by that length where it matters.
"""

import math
from typing import NamedTuple

from torch import Tensor

# Runs and sweeps record this, so that a sweep never mixes two recipes. Raise it with any change
# that moves a score. Results that record none were trained by the first.
VERSION = 2

BATCH_WORDS = 512
LEAST_EPOCHS, LEAST_STEPS = 8, 500
# A smaller training set is repeated within each epoch. Otherwise the weight decay, which is stated
# for an epoch, would erase the weights within a few steps.
LEAST_STEPS_PER_EPOCH = 25
# Some models give a few words vectors that are hundreds of times as long as the rest. Their squared
# distances would swamp the loss, so training shortens any vector to this many times the median.
MOST_TIMES_THE_MEDIAN = 4
_WARM_UP = 0.05
_HIGHEST_LOW_RANK = 8


class Rate(NamedTuple):
    """How AdamW trains one weight.

    Attributes:
        peak: The learning rate at the end of the warm-up.
        decay: The weight decay, as the sum of its shrinkage over one epoch at the peak rate.
    """

    peak: float
    decay: float = 0.0


USUAL_RATE = Rate(3e-3)  # This is for every weight that its probe states no rate for.


class TaskRecipe(NamedTuple):
    """What a task changes in the training of the maps P and Q.

    Attributes:
        rate_factor: Multiplies P's learning rate.
        decay: P's weight decay, as in `Rate`.
        transform_rate: Q's learning rate.
    """

    rate_factor: float = 1.0
    decay: float = 0.5
    transform_rate: float = 2e-4


class MapRecipe(NamedTuple):
    """How the maps of one of our probes start and learn, at a curvature of 1.

    Attributes:
        length: The median length of `hP` at the start.
        rate: P's learning rate, for word vectors of length 1.
        transform: Q starts as this multiple of the identity.
        decay_factor: Multiplies P's weight decay.
        transform_rate: Q's learning rate, or None for the one that the task gives.
    """

    length: float
    rate: float
    transform: float
    decay_factor: float = 1.0
    transform_rate: float | None = None


EUCLIDEAN_MAP = MapRecipe(length=1.5, rate=0.04, transform=1.0)
# These start at the clip's radius with a small Q, and so end with nearly every word clipped.
CLIPPED_MAP = MapRecipe(length=6.0, rate=0.2, transform=0.25)
POINCARE_MAP = MapRecipe(length=6.0, rate=0.2, transform=0.1)
# With no clip to bound its points, this probe overfits sooner than the Poincaré probe.
# A task raises Q's rate only for the sake of clipped words, so here that rate is fixed.
LORENTZ_MAP = MapRecipe(length=6.0, rate=0.12, transform=0.1, decay_factor=1.5, transform_rate=2e-4)
# A clipped word loses one dimension, which a low rank cannot spare. This starts inside the clip.
_LOW_RANK_MAP = MapRecipe(length=1.5, rate=0.15, transform=0.4, decay_factor=0.6)


def at_rank(usual: MapRecipe, rank: int) -> MapRecipe:
    """Return the recipe for a probe of this rank, given the one that it has at high ranks."""
    low = _LOW_RANK_MAP._replace(transform_rate=usual.transform_rate)
    return low if rank <= _HIGHEST_LOW_RANK else usual


def typical_length(vectors: Tensor) -> float:
    """Return the median length of the rows that are finite and not zero, or 1 if there are none.

    A mean would follow the few huge vectors that some models give.
    """
    lengths = vectors.double().norm(dim=-1)
    lengths = lengths[(lengths > 0) & (lengths < math.inf)]
    return lengths.median().item() if len(lengths) else 1.0


def lr_multiplier(progress: float) -> float:
    """Return the learning rate over its peak, when `progress` (0 to 1) of the training is done."""
    return min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
