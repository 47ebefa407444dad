"""Trains the two probes of a sentence vector: logistic regression and a Poincaré classifier."""

import copy
import math

import numpy as np
import torch
from joblib import Parallel, delayed
from scipy.special import log_expit, log_softmax
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from hyperbolic import mobius_matvec
from hyperbolic.nn import PrototypeClassifier
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.hashes import array_hash
from hyperbolic.probes.structural.probes.classic import EPS
from hyperbolic.probes.tense import regression
from hyperbolic.probes.tense.splits import folds
from hyperbolic.probes.tense.stages import Arrays, cached

_STRENGTHS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)  # scikit-learn's C
_FOLDS = 10
_VERSION = 2  # It changes whenever the same vectors could give other predictions.
_PARALLEL_ABOVE = 500_000  # Vectors with fewer elements than this do not repay extra processes.
_RANK, _BATCH, _MAX_EPOCHS, _PATIENCE, _MIN_STEPS = 64, 64, 40, 4, 50
_STEPS_PER_CHECK = 10  # On unseen forms the best loss often comes within the first epoch.


def predict(
    probe: str,
    vectors: Array,
    classes: Array,
    groups: Array,
    is_train: Array,
    seed: int,
    standardise: bool = True,
) -> Arrays:
    """Train a probe on the training sentences, and predict the classes of the test sentences.

    `vectors` is (sentences, width), and the other arrays are (sentences,). The result is cached. It
    holds `predicted`, and as `choice` the C or the number of epochs that validation chose.
    """

    def fit() -> Arrays:
        if standardise:
            scaled = StandardScaler().fit(vectors[is_train]).transform(vectors).astype(np.float32)
        else:  # One common factor keeps the geometry, and makes the grid of C fit the vectors.
            scaled = vectors / np.float32(vectors[is_train].std(dtype=np.float64) or 1)
        inputs = scaled[is_train], classes[is_train], groups[is_train], scaled[~is_train], seed
        predicted, choice = (_logistic if probe == "logistic" else _poincare)(*inputs)
        return {"predicted": predicted, "choice": np.array(choice)}

    key = _VERSION, probe, array_hash(vectors, classes, groups, is_train), seed, standardise
    return cached("probe", key, fit)


def _folds(groups: Array, classes: Array, count: int, seed: int) -> list[tuple[Array, Array]]:
    if not (found := folds(groups, classes, count, seed)):
        raise InputError("there are too few training sentences, or verb forms, to cross-validate")
    return found


def _logistic(
    vectors: Array, classes: Array, groups: Array, test: Array, seed: int
) -> tuple[Array, float]:
    """Return the predictions of L1-regularised logistic regression, and its cross-validated C.

    The chosen C has the lowest mean log loss. Each fold counts equally, however large it is. Each
    fold's fit starts from its weights for the previous C.
    """
    features, parts = _features(vectors), _folds(groups, classes, _FOLDS, seed)
    # Each class is told from the rest, but two classes need only one regression.
    targets = classes == np.arange(classes.max() + 1)[:, None]
    targets = targets[1:] if len(targets) == 2 else targets
    masks = [np.isin(np.arange(len(classes)), fit) for fit, _ in parts]
    weights = [np.zeros((len(targets), len(features)))] * len(parts)
    losses, starts = dict[float, float](), dict[float, Array]()
    with Parallel(torch.get_num_threads() if vectors.size > _PARALLEL_ABOVE else 1) as parallel:
        for strength in _STRENGTHS:
            weights = parallel(
                delayed(_fit)(features, targets, strength * mask, start)
                for mask, start in zip(masks, weights, strict=True)
            )
            by_fold = [
                -_log_probabilities(found, features[:, rest])[
                    classes[rest], range(len(rest))
                ].mean()
                for found, (_, rest) in zip(weights, parts, strict=True)
            ]
            losses[strength], starts[strength] = float(np.mean(by_fold)), weights[0]
            if _is_past_the_best(list(losses.values())):
                break
    best = min(losses, key=losses.__getitem__)
    final = _fit(features, targets, np.full(len(classes), best), starts[best])
    # The penalty may leave every weight at zero, so a tie goes to the commonest class.
    by_count = np.argsort(-np.bincount(classes), kind="stable")
    return by_count[_log_probabilities(final, _features(test))[by_count].argmax(0)], best


def _is_past_the_best(losses: list[float]) -> bool:
    """Return whether the search for C can stop, because the latest loss is above the lowest.

    Weaker penalties are then worse still, and take longer. While the penalty keeps all weights at
    zero the loss only drifts, so a small rise counts only after the loss has fallen.
    """
    has_fallen = losses[0] > 1.02 * min(losses)
    return losses[-1] > (1 if has_fallen else 1.1) * min(losses)


def _features(vectors: Array) -> Array:
    """Return (width + 1, sentences). The last row is for the intercept, which is penalised too."""
    return np.ascontiguousarray(np.vstack([vectors.T, np.ones(len(vectors))]), np.float32)


def _fit(features: Array, targets: Array, costs: Array, starts: Array) -> Array:
    pairs = zip(targets, starts, strict=True)
    return np.stack([regression.fit(features, target, costs, start) for target, start in pairs])


def _log_probabilities(weights: Array, features: Array) -> Array:
    """Return (classes, sentences), from each regression's probability of its class."""
    scores = weights @ features
    scores = np.vstack([-scores, scores]) if len(scores) == 1 else scores
    return np.asarray(log_softmax(log_expit(scores), 0))


class _IntoBall(nn.Module):
    """Maps standardised vectors into the ball, with the initialisation of Chen et al. (2021)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection, self.transform = (
            nn.Parameter(torch.empty(rows, _RANK).uniform_(-0.05, 0.05)) for rows in (width, _RANK)
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return mobius_matvec(self.transform, vectors @ self.projection, eps=EPS, tangent=True)


def _poincare(
    vectors: Array, classes: Array, groups: Array, test: Array, seed: int
) -> tuple[Array, float]:
    """Return the predictions of the Poincaré probe, and the number of epochs that it kept.

    The probe maps a vector into the ball as the structural probe does, and picks the nearest class
    prototype. Adam trains it, with early stopping on a fifth of the groups.
    """
    x, y = torch.from_numpy(vectors), torch.from_numpy(classes)
    candidates = _folds(groups, classes, 5, seed)
    nearest = min(candidates, key=lambda fold: abs(len(fold[1]) - len(x) / 5))
    fit, held_out = map(torch.from_numpy, nearest)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        head = PrototypeClassifier(_RANK, int(y.max()) + 1)
        model = nn.Sequential(_IntoBall(x.shape[1]), head)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)

        def loss(rows: Tensor) -> Tensor:
            return nn.functional.cross_entropy(model(x[rows]), y[rows])

        size = min(_BATCH, -(-len(fit) // _MIN_STEPS))
        steps_per_epoch = -(-len(fit) // size)
        orders = (fit[torch.randperm(len(fit))] for _ in range(_MAX_EPOCHS))
        best_loss, best, best_step = math.inf, model.state_dict(), 0
        for step, rows in enumerate((rows for order in orders for rows in order.split(size)), 1):
            loss(rows).backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % _STEPS_PER_CHECK:
                continue
            if (held_out_loss := loss(held_out).item()) < best_loss:
                best_loss, best, best_step = held_out_loss, copy.deepcopy(model.state_dict()), step
            elif step - best_step >= _PATIENCE * steps_per_epoch:
                break
    model.load_state_dict(best)
    return model(torch.from_numpy(test)).argmax(1).numpy(), best_step / steps_per_epoch
