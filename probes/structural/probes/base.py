"""Defines `Probe`, the base class of the maps from word vectors to points in a space."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hyperbolic import Trees
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import defaults, recipe
from hyperbolic.probes.structural.probes import input_weight
from hyperbolic.probes.structural.recipe import Rate
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks import ControlTask, Task, find_task
from hyperbolic.probes.structural.tasks.base import check_loss
from hyperbolic.probes.structural.tasks.losses import L1, LOSSES

NORMALIZATIONS = "none", "rms"
LOG_TEMPERATURE = "softmax_log_temperature"  # This names the parameter of the softmax loss.


class Probe(nn.Module, ABC):
    """The base class of all probes, which map word vectors to points in a space.

    A subclass needs only to set `space` and to define `forward`. `train` and `sweep` build it as
    `Class(width, rank)`, and add the keywords `curvature`, `initial_scale` and `generator` if its
    constructor has them. They then set its `task` and `width`. To change how it is initialised and
    trained, override `scale_start` and `learning_rates`.

    Under the softmax loss, `set_loss` gives the probe one more parameter, the scalar
    `softmax_log_temperature`. Loading a `state_dict` adds or removes it as needed, so weights that
    were stored without it load as a probe with the L1 loss.

    Attributes:
        space: The space in which the points lie.
        task: The name of the task that gives the probe its loss and its predictions.
        width: The width of the word vectors, or None if it is not known.
        relations: The dependency relations that the probe was trained on, if its task has any.
        control_seed: The seed that draws the heads, if the task is the control task.
        start_multiplier: The run's `initial_scale`, which multiplies the initial weights.
        is_trained: Whether the weights were trained or loaded. If so, `fit` does not rescale them.

    Example:
        >>> import torch
        >>> from hyperbolic import probes
        >>> class Linear(probes.Probe):
        ...     def __init__(self, width, rank):
        ...         super().__init__()
        ...         self.space = probes.Ball(0)
        ...         self.map = torch.nn.Linear(width, rank)
        ...
        ...     def forward(self, vectors):
        ...         return self.map(vectors)
        >>> Linear(16, 4).answer(torch.ones(5, 16)).shape
        torch.Size([5, 5])
    """

    space: Space
    task: str = defaults.TASK
    width: int | None = None
    relations: Sequence[str] = ()
    control_seed: int | None = None
    start_multiplier: float = defaults.INITIAL_SCALE
    _has_unit_rms: bool = False
    # `__init__` sets this to False. A pickled probe that lacks the attribute may hold trained
    # weights, so the class's default is True.
    is_trained: bool = True
    # `__init__` sets this to None, which stands for the task's default. A pickled probe that lacks
    # the attribute has no temperature.
    _chosen_loss: str | None = L1

    def __init__(self) -> None:
        super().__init__()
        self.is_trained, self._chosen_loss = False, None
        self.register_load_state_dict_post_hook(_mark_as_trained)  # type: ignore[no-untyped-call]

    @abstractmethod
    def forward(self, vectors: Tensor) -> Tensor:
        """Map word vectors to points in `space`.

        Args:
            vectors: Word vectors of shape (..., width).

        Returns:
            Points of shape (..., rank).
        """

    def scale_start(self, vectors: Tensor) -> None:
        """Scale the initial weights, in place, to suit the training vectors.

        By default, the first matrix that has a side of `width` is scaled until the points are as
        far out as the Euclidean probe's. Training calls this under `torch.no_grad()`.

        Args:
            vectors: A sample of the training vectors, of shape (words, width).
        """
        if found := input_weight.find_input_weight(self, vectors.shape[-1]):
            input_weight.scale_to_move(found[1], lambda: self(vectors), input_weight.POINT_LENGTH)
            found[1].mul_(self.start_multiplier)

    def learning_rates(self, vectors: Tensor) -> Mapping[str, Rate]:
        """Choose the learning rates and weight decays of the parameters.

        By default, only the matrix that `scale_start` scales is named, and its learning rate is
        proportional to the root mean square of its entries.

        Args:
            vectors: A sample of the training vectors, of shape (words, width).

        Returns:
            A `Rate` for each of some names in `named_parameters()`. A parameter that is not named
            has no decay, and a peak learning rate of 0.003, or 0.01 if it is the temperature's.
        """
        if not (found := input_weight.find_input_weight(self, vectors.shape[-1])):
            return {}
        name, weight = found
        rms = weight.double().square().mean().sqrt().item() / self.start_multiplier
        task = self.get_task().recipe
        return {name: Rate(input_weight.RATE_OVER_RMS * rms * task.rate_factor, task.decay)}

    def read_at_unit_rms(self) -> None:
        """Make the probe divide each word vector by its root mean square before `forward`."""
        self._has_unit_rms = True
        self.register_forward_pre_hook(at_unit_rms)

    def as_received(self, vectors: Tensor) -> Tensor:
        """Apply the normalisation of `read_at_unit_rms`, if the probe has it.

        Args:
            vectors: Word vectors of shape (..., width).

        Returns:
            The vectors as `forward` receives them, of the same shape.
        """
        return at_unit_rms(self, (vectors,)) if self._has_unit_rms else vectors

    @property
    def loss_name(self) -> str:
        """The name of the loss that `loss` computes, such as "softmax" or "l1"."""
        names = find_task(self.task).loss_names()
        return self._chosen_loss if self._chosen_loss and self._chosen_loss in names else names[0]

    def set_loss(self, loss: str | None = None) -> None:
        """Choose the loss, and add or remove the temperature's parameter to suit it.

        `train`, `sweep` and `fit` call this. If you train a custom probe with your own optimiser,
        call it first, or else the temperature stays fixed.

        Args:
            loss: "softmax" or "l1" for the distance task. None keeps the loss that the probe has.

        Raises:
            InputError: If the loss does not apply to the probe's task.
        """
        check_loss(loss, self.task, find_task(self.task))
        self._chosen_loss = loss or self._chosen_loss
        if not LOSSES[self.loss_name].has_softmax:
            self._parameters.pop(LOG_TEMPERATURE, None)
        elif LOG_TEMPERATURE not in self._parameters:
            like = next(self.parameters(), torch.empty(0))
            start = like.new_full((), math.log(recipe.TEMPERATURE))
            self.register_parameter(LOG_TEMPERATURE, nn.Parameter(start))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Take a loss that has a temperature if and only if the stored weights have one."""
        has_temperature = prefix + LOG_TEMPERATURE in state_dict
        others = (name for name, _ in self.named_parameters() if LOG_TEMPERATURE not in name)
        if all(prefix + name in state_dict for name in others):  # A part says nothing of the loss.
            names = self.loss_name, *find_task(self.task).loss_names()
            if fitting := [n for n in names if LOSSES[n].has_softmax == has_temperature]:
                self.set_loss(fitting[0])
        super()._load_from_state_dict(state_dict, prefix, *args)

    def get_task(self) -> Task:
        """Look up the task that the attribute `task` names.

        Returns:
            The task, with this probe's relations, and with its seed if it is the control task.
        """
        task = find_task(self.task).with_relations(self.relations)
        if not LOSSES[self.loss_name].has_task_loss:
            task = copy.copy(task)
            task.is_to_scale = False
        return task.with_seed(self.control_seed) if isinstance(task, ControlTask) else task

    def check_width(self, width: int) -> None:
        """Check that the probe can read word vectors of a given width.

        Args:
            width: The width of the vectors.

        Raises:
            InputError: If the probe was built for another width.
        """
        if self.width not in {None, width}:
            raise InputError(
                f"the probe reads vectors of width {self.width}, but these have {width}"
            )

    def predict(self, points: Tensor) -> Tensor:
        """Predict the task's targets from the points of a sentence.

        Args:
            points: The output of `forward` for a sentence, of shape (..., n, rank).

        Returns:
            The task's prediction, such as squared distances (..., n, n) or depths (..., n).
        """
        return self.get_task().predict(self.space, points)

    @torch.no_grad()
    def answer(self, vectors: Tensor) -> Tensor:
        """Predict the task's targets from the word vectors of a sentence, without gradients.

        Args:
            vectors: Word vectors of shape (..., n, width), in any dtype and on any device.

        Returns:
            The result of `predict`, on the CPU.
        """
        return self.predict(self(vectors.to(next(self.parameters())))).cpu()

    def loss(self, vectors: Tensor, trees: Trees) -> Tensor:
        """Compute this probe's loss on a packed batch.

        Args:
            vectors: The word vectors of all sentences in a row, of shape (words, width).
            trees: The trees of those sentences.

        Returns:
            The loss that `loss_name` names, as a scalar mean over the sentences.
        """
        loss, log_temperature = LOSSES[self.loss_name], getattr(self, LOG_TEMPERATURE, None)
        return loss.compute(self.get_task().loss, self.space, self(vectors), trees, log_temperature)


def _mark_as_trained(probe: Probe, incompatible_keys: object) -> None:
    """Keep training from rescaling loaded weights. This hook runs after `load_state_dict`."""
    probe.is_trained = True


def at_unit_rms(probe: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    """Divide each word vector by its root mean square. This hook runs before `forward`."""
    return nn.functional.rms_norm(arguments[0], arguments[0].shape[-1:], eps=1e-30)
