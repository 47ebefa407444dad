"""The two probes of a sentence vector. Each learns from standardised vectors, and predicts."""

import copy
import math
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from hyperbolic.nn import PrototypeClassifier
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.hashes import array_hash
from hyperbolic.probes.structural.classic import StructuralProbe
from hyperbolic.probes.tense.splits import folds
from hyperbolic.probes.tense.stages import Arrays, cached

_STRENGTHS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)  # scikit-learn's C
_FOLDS = 10
_WORTH_PROCESSES = 500_000  # elements
_RANK, _BATCH, _MOST_EPOCHS, _PATIENCE, _LEAST_STEPS = 64, 64, 40, 4, 50
_STEPS_PER_CHECK = 10  # On unseen forms the best loss often comes within the first epoch.


def predict(
    probe: str, vectors: Array, classes: Array, groups: Array, is_train: Array, seed: int
) -> Arrays:
    """`predicted`, the class of each test sentence, and `choice`, the C or the epochs chosen."""

    def fit() -> Arrays:
        scaled = StandardScaler().fit(vectors[is_train]).transform(vectors).astype(np.float32)
        inputs = scaled[is_train], classes[is_train], groups[is_train], scaled[~is_train], seed
        predicted, choice = (_logistic if probe == "logistic" else _poincare)(*inputs)
        return {"predicted": predicted, "choice": np.array(choice)}

    return cached("probe", [probe, array_hash(vectors, classes, groups, is_train), seed], fit)


def _folds(groups: Array, classes: Array, count: int, seed: int) -> list[tuple[Array, Array]]:
    if not (found := folds(groups, classes, count, seed)):
        raise InputError("there are too few training sentences, or verb forms, to cross-validate")
    return found


def _logistic(
    vectors: Array, classes: Array, groups: Array, test: Array, seed: int
) -> tuple[Array, float]:
    is_recent = tuple(map(int, version("scikit-learn").split(".")[:2])) >= (1, 8)
    l1: dict[str, Any] = {"l1_ratio": 1} if is_recent else {"penalty": "l1"}
    model = LogisticRegression(solver="liblinear", tol=1e-3, random_state=seed % 2**32, **l1)
    search = GridSearchCV(
        OneVsRestClassifier(model),
        {"estimator__C": _STRENGTHS},
        # A count, since the folds differ in size; a tie goes to the strongest penalty.
        scoring=lambda fitted, x, y: np.sum(fitted.predict(x) == y),
        cv=_folds(groups, classes, _FOLDS, seed),
        n_jobs=torch.get_num_threads() if vectors.size > _WORTH_PROCESSES else 1,
        error_score="raise",
    ).fit(vectors, classes)
    return search.predict(test), search.best_params_["estimator__C"]


def _poincare(
    vectors: Array, classes: Array, groups: Array, test: Array, seed: int
) -> tuple[Array, float]:
    """Into the ball as the structural probe goes, then to the nearest of one point per class.

    It is trained with Adam, and stopped by its loss on a fifth of the groups.
    """
    x, y = torch.from_numpy(vectors), torch.from_numpy(classes)
    candidates = _folds(groups, classes, 5, seed)
    fit, held_out = map(
        torch.from_numpy, min(candidates, key=lambda f: abs(len(f[1]) - len(x) / 5))
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        head = PrototypeClassifier(_RANK, int(y.max()) + 1)
        model = nn.Sequential(StructuralProbe(x.shape[1], _RANK), head)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)

        def loss(rows: Tensor) -> Tensor:
            return nn.functional.cross_entropy(model(x[rows]), y[rows])

        size = min(_BATCH, -(-len(fit) // _LEAST_STEPS))
        steps_per_epoch = -(-len(fit) // size)
        orders = (fit[torch.randperm(len(fit))] for _ in range(_MOST_EPOCHS))
        least, best, best_step = math.inf, model.state_dict(), 0
        for step, rows in enumerate((rows for order in orders for rows in order.split(size)), 1):
            loss(rows).backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % _STEPS_PER_CHECK:
                continue
            if (found := loss(held_out).item()) < least:
                least, best, best_step = found, copy.deepcopy(model.state_dict()), step
            elif step - best_step >= _PATIENCE * steps_per_epoch:
                break
    model.load_state_dict(best)
    return model(torch.from_numpy(test)).argmax(1).numpy(), best_step / steps_per_epoch
