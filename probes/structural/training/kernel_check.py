"""Holds a device's kernels to the reference, on the very batch with which training starts."""

import torch
from torch import Tensor

import hyperbolic
from hyperbolic.probes.structural.probes.base import Probe

# Far above the kernels' own error, since torch's products in the probe may be in TF32.
TOLERANCE = 1e-3
# The L1 loss has a kink where a prediction meets its target, and there rounding alone can turn a
# pair's gradient round. Slightly longer vectors move every pair off its kink, but mend no kernel.
_STRETCHES = 1.0, 1.01


def check_kernels(probe: Probe, vectors: Tensor, trees: hyperbolic.Trees) -> None:
    """Raises `BackendUnavailableError` if the loss or a gradient differs. Changes no weight."""
    for stretch in _STRETCHES:
        errors = _errors(probe, vectors * stretch, trees)
        if not (wrong := {name: e for name, e in errors.items() if not e <= TOLERANCE}):
            return
    found = ", and ".join(f"{name} is off by {error:.2g}" for name, error in wrong.items())
    raise hyperbolic.BackendUnavailableError(
        f"the kernels on {vectors.device} disagree with the reference on the first batch: {found} "
        f"(relative; the limit is {TOLERANCE:g}). Nothing was trained. Train on the CPU, or try "
        "the other GPU back end through HYPERBOLIC_BACKEND, and report `hyperbolic info`'s output"
    )


def _errors(probe: Probe, vectors: Tensor, trees: hyperbolic.Trees) -> dict[str, float]:
    weights = {name: value for name, value in probe.named_parameters() if value.requires_grad}
    names = "the loss", *(f"the gradient of {name}" for name in weights)

    def results() -> list[Tensor]:
        loss = probe.loss(vectors, trees)
        return [loss.detach(), *torch.autograd.grad(loss, list(weights.values()))]

    found = results()
    with hyperbolic.use_backend("reference"):
        expected = results()
    return {
        name: ((own - right).norm() / right.norm()).item()
        for name, own, right in zip(names, found, expected, strict=True)
        # Vectors that hold NaN are no fault of a kernel, and training names them.
        if right.isfinite().all() and not torch.equal(own, right)
    }
