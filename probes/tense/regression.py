"""Fits L1-regularised logistic regression, in a time that correlated coordinates hardly affect.

The objective and the test of convergence are those of liblinear, and so is the proximal Newton
method (Yuan, Ho and Lin, 2012). But liblinear finds each Newton step by coordinate descent over all
sentences. That takes thousands of passes if the vectors are nearly collinear, as when most of them
are one word at different positions. Here the step is found on the Hessian, whose size does not
depend on the sentences.
"""

import logging

import numpy as np
from scipy.special import expit

from hyperbolic.probes.store import Array

logger = logging.getLogger(__name__)

_TOLERANCE, _STEP_TOLERANCE = 1e-3, 0.03
_MAX_STEPS, _MAX_INNER_STEPS, _MAX_HALVINGS = 100, 1000, 30
_NEWCOMERS = 100  # A step may always make this many more weights non-zero.


def fit(features: Array, is_positive: Array, costs: Array, start: Array) -> Array:
    """Return the weights that minimise their L1 norm plus the sum of `costs` times the log losses.

    `features` is (width, sentences) in float32, and the search begins at the weights `start`. A
    sentence with a cost of 0 is left out.
    """
    signs = np.where(is_positive, 1.0, -1.0)

    def objective(weights: Array, scores: Array) -> float:
        return float(np.abs(weights).sum() + costs @ np.logaddexp(0, -signs * scores))

    def gradient(scores: Array) -> Array:
        return np.asarray(features @ np.float32(costs * (expit(scores) - is_positive)), np.float64)

    rarer_share = min(costs @ is_positive, costs @ ~is_positive) / costs.sum()
    at_zero = _violations(0 * start, gradient(0 * signs)).sum()
    if not at_zero:
        return 0 * start
    weights, scores = start.copy(), np.asarray(start.astype(np.float32) @ features, np.float64)
    for _ in range(_MAX_STEPS):
        slopes = gradient(scores)
        violations = _violations(weights, slopes)
        if violations.sum() <= _TOLERANCE * rarer_share * at_zero:
            return weights
        # Only the non-zero weights move, and those zeros that are furthest from optimal.
        priority = np.where(weights, np.inf, violations)
        size = min(2 * np.count_nonzero(weights) + _NEWCOMERS, np.count_nonzero(priority))
        moving = np.argsort(-priority, kind="stable")[:size]
        rows = features[moving]
        scaled = rows * np.sqrt(costs * expit(scores) * expit(-scores), dtype=np.float32)
        step = np.zeros_like(weights)
        step[moving] = _newton_step(scaled @ scaled.T, slopes[moving], weights[moving])
        change, before = step[moving].astype(np.float32) @ rows, objective(weights, scores)
        for length in 0.5 ** np.arange(_MAX_HALVINGS):
            if objective(weights + length * step, scores + length * change) < before:
                break
        else:
            return weights  # What is left to gain is below the rounding error.
        weights, scores = weights + length * step, scores + length * change
    logger.warning(f"a logistic probe has not converged in {_MAX_STEPS} Newton steps")
    return weights


def _violations(weights: Array, slopes: Array) -> Array:
    """Return the size of each weight's smallest subgradient, which is 0 at the optimum."""
    return np.where(weights, np.abs(slopes + np.sign(weights)), (np.abs(slopes) - 1).clip(min=0))


def _newton_step(hessian: Array, slopes: Array, weights: Array) -> Array:
    """Minimise the loss's quadratic model plus the penalty, by FISTA (Beck and Teboulle, 2009)."""
    # Each weight's rate is scaled by its curvature. The norm bounds the largest eigenvalue.
    scales = np.sqrt(hessian.diagonal().clip(min=1e-12), dtype=np.float64)
    rates = 1 / (scales**2 * max(float(np.linalg.norm(hessian / scales / scales[:, None])), 1))
    goal = _STEP_TOLERANCE * _violations(weights, slopes).sum()
    current = ahead = weights
    for count in range(_MAX_INNER_STEPS):
        moved = ahead - rates * (slopes + hessian @ (ahead - weights).astype(np.float32))
        previous, current = current, moved - moved.clip(-rates, rates)
        if np.abs((current - ahead) / rates).sum() <= goal:
            break
        ahead = current + count / (count + 3) * (current - previous)
    step: Array = current - weights
    return step
