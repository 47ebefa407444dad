"""Checks a GPU's kernels against the reference back end on the first batch of a training run."""

import torch
from torch import Tensor

import hyperbolic
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.training.examples import parts_by_pairs

# This is far above the kernels' error, because torch may compute the probe's products in TF32.
TOLERANCE = 1e-3
# The L1 loss has a kink where a prediction meets its target, and there rounding alone can flip the
# sign of a pair's gradient. So a failed check is repeated with slightly longer vectors. That moves
# every pair off its kink, while a wrong kernel still fails.
_INPUT_SCALES = 1.0, 1.01


def check_kernels(probe: Probe, vectors: Tensor, trees: hyperbolic.Trees) -> None:
    """Raise `BackendUnavailableError` if the loss or a gradient differs from the reference's.

    The probe's weights and their stored gradients do not change.
    """
    for part, _ in parts_by_pairs((vectors, trees)):
        _check_part(probe, *part)


def _check_part(probe: Probe, vectors: Tensor, trees: hyperbolic.Trees) -> None:
    for scale in _INPUT_SCALES:
        errors = _relative_errors(probe, vectors * scale, trees)
        if not (wrong := {name: e for name, e in errors.items() if not e <= TOLERANCE}):
            return
    found = ", and ".join(f"{name} is off by {error:.2g}" for name, error in wrong.items())
    raise hyperbolic.BackendUnavailableError(
        f"the kernels on {vectors.device} disagree with the reference on the first batch: {found} "
        f"(relative; the limit is {TOLERANCE:g}). Nothing was trained. Train on the CPU, or try "
        "the other GPU back end through HYPERBOLIC_BACKEND, and report `hyperbolic info`'s output"
    )


def _relative_errors(probe: Probe, vectors: Tensor, trees: hyperbolic.Trees) -> dict[str, float]:
    """Return the relative error of the loss and of each gradient that is not exactly right."""
    weights = {name: value for name, value in probe.named_parameters() if value.requires_grad}
    names = "the loss", *(f"the gradient of {name}" for name in weights)

    def results() -> list[Tensor]:
        loss = probe.loss(vectors, trees)
        # A probe that overrides `loss` may leave the temperature unused.
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        return [loss.detach(), *gradients]

    actual = results()
    with hyperbolic.use_backend("reference"):
        expected = results()
    return {
        name: ((value - reference).norm() / reference.norm()).item()
        for name, value, reference in zip(names, actual, expected, strict=True)
        # A reference that is not finite points to bad input, which the training loop reports.
        if reference.isfinite().all() and not torch.equal(value, reference)
    }
