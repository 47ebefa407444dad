"""The protocol of a probe: a map from word vectors to points in a space."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from hyperbolic import Trees
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes import input_weight
from hyperbolic.probes.structural.recipe import Rate
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks import ControlTask, Task, find_task

NORMALIZATIONS = "none", "rms"


class Probe(nn.Module, ABC):
    """A map from word vectors to points. Yours needs only `space` and `forward`.

    It is built as `Class(width, rank)`, with the keywords `curvature`, `initial_scale` and
    `generator` if it takes them, and is then given its `task` and `width`. To state how it trains,
    override `scale_start` and `learning_rates`.
    """

    space: Space
    task: str = defaults.TASK
    width: int | None = None
    relations: Sequence[str] = ()  # those that it was trained on, if its task has any
    control_seed: int | None = None  # This draws the heads, if its task is the control task.
    start_multiplier: float = defaults.INITIAL_SCALE  # This is the run's `initial_scale`.
    _has_unit_rms: bool = False
    # Training rescales only a start. A pickle that lacks this attribute may hold trained weights.
    is_trained: bool = True

    def __init__(self) -> None:
        super().__init__()
        self.is_trained = False
        self.register_load_state_dict_post_hook(_mark_as_trained)  # type: ignore[no-untyped-call]

    @abstractmethod
    def forward(self, vectors: Tensor) -> Tensor:
        """(..., width) -> (..., rank)"""

    def scale_start(self, vectors: Tensor) -> None:
        """Fit the first weights to a sample of the training vectors (words, width), in place.

        By default, the first matrix that has a side of `width` is scaled until the points are as
        far out as the Euclidean probe's. No gradient is recorded during this call.
        """
        if found := input_weight.find_input_weight(self, vectors.shape[-1]):
            input_weight.scale_to_move(found[1], lambda: self(vectors), input_weight.POINT_LENGTH)
            found[1].mul_(self.start_multiplier)

    def learning_rates(self, vectors: Tensor) -> Mapping[str, Rate]:
        """Return rates by parameter name, from a sample of the training vectors (words, width).

        A parameter that is not named has a peak rate of 0.003 and no decay. By default, only the
        matrix that `scale_start` scales is named, with a rate in proportion to its entries.
        """
        if not (found := input_weight.find_input_weight(self, vectors.shape[-1])):
            return {}
        name, weight = found
        spread = weight.double().square().mean().sqrt().item() / self.start_multiplier
        task = self.get_task().recipe
        return {name: Rate(input_weight.RATE_OVER_SPREAD * spread * task.rate_factor, task.decay)}

    def read_at_unit_rms(self) -> None:
        """From now on, divide each word vector by its root mean square before `forward`."""
        self._has_unit_rms = True
        self.register_forward_pre_hook(at_unit_rms)

    def as_received(self, vectors: Tensor) -> Tensor:
        """Return word vectors as `forward` will get them."""
        return at_unit_rms(self, (vectors,)) if self._has_unit_rms else vectors

    def get_task(self) -> Task:
        task = find_task(self.task).with_relations(self.relations)
        return task.with_seed(self.control_seed) if isinstance(task, ControlTask) else task

    def check_width(self, width: int) -> None:
        if self.width not in {None, width}:
            raise InputError(
                f"the probe reads vectors of width {self.width}, but these have {width}"
            )

    def predict(self, points: Tensor) -> Tensor:
        """From a sentence's points (..., n, rank): its task's targets, such as path lengths."""
        return self.get_task().predict(self.space, points)

    @torch.no_grad()
    def answer(self, vectors: Tensor) -> Tensor:
        """`predict` from word vectors of any type and device, to the CPU."""
        return self.predict(self(vectors.to(next(self.parameters())))).cpu()

    def loss(self, vectors: Tensor, trees: Trees) -> Tensor:
        """Its task's, for packed sentences."""
        return self.get_task().loss(self.space, self(vectors), trees)


def _mark_as_trained(probe: Probe, incompatible_keys: object) -> None:
    probe.is_trained = True


def at_unit_rms(probe: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    """As a hook, it goes before any probe's `forward`."""
    return nn.functional.rms_norm(arguments[0], arguments[0].shape[-1:], eps=1e-30)
