"""Fast, exact ops on the Poincaré ball and the hyperboloid, for PyTorch."""

from hyperbolic import lorentz, nn, optim
from hyperbolic._core.settings import strict, use_backend
from hyperbolic.cones import cone_energy
from hyperbolic.distances import cdist
from hyperbolic.kernels.interface import BackendUnavailableError
from hyperbolic.losses import pairwise_loss, tree_loss
from hyperbolic.matvec import mobius_matvec
from hyperbolic.midpoints import midpoint
from hyperbolic.neighbours import knn
from hyperbolic.ranking import ranks
from hyperbolic.rows import dist, dist0, expmap, expmap0, logmap, logmap0, mobius_add, project
from hyperbolic.softmax import cross_entropy, logsumexp
from hyperbolic.trees import Trees

__version__ = "0.1.0"

__all__ = [
    "BackendUnavailableError",
    "Trees",
    "cdist",
    "cone_energy",
    "cross_entropy",
    "dist",
    "dist0",
    "expmap",
    "expmap0",
    "knn",
    "logmap",
    "logmap0",
    "logsumexp",
    "lorentz",
    "midpoint",
    "mobius_add",
    "mobius_matvec",
    "nn",
    "optim",
    "pairwise_loss",
    "project",
    "ranks",
    "strict",
    "tree_loss",
    "use_backend",
]
