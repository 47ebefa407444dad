"""Training: the batches, the schedule of learning rates, and the loop that fits probes."""

from hyperbolic.probes.structural.training.examples import Examples
from hyperbolic.probes.structural.training.loop import (
    Training,
    fit,
    fit_together,
    mean_losses,
    train_epoch,
)
from hyperbolic.probes.structural.training.schedule import Overrides, Schedule
