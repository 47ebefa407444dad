"""Fast, exact ops on the Poincaré ball for PyTorch."""

from hyperbolic._settings import strict, use_backend
from hyperbolic.distances import cdist
from hyperbolic.kernels.interface import BackendUnavailableError
from hyperbolic.losses import pairwise_loss, tree_loss
from hyperbolic.matvec import mobius_matvec
from hyperbolic.rows import dist0, expmap, expmap0
from hyperbolic.trees import Trees

__version__ = "0.1.0"

__all__ = [
    "BackendUnavailableError",
    "Trees",
    "cdist",
    "dist0",
    "expmap",
    "expmap0",
    "mobius_matvec",
    "pairwise_loss",
    "strict",
    "tree_loss",
    "use_backend",
]
