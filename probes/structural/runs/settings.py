"""Defines the settings of one run, and builds the probe that they describe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hyperbolic.probes.errors import InputError, check_choice, check_seed, option
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.base import NORMALIZATIONS, Probe
from hyperbolic.probes.structural.probes.classic import check_rank_and_curvature
from hyperbolic.probes.structural.probes.head import HeadProbe
from hyperbolic.probes.structural.probes.registry import accepts_keyword, probe_class
from hyperbolic.probes.structural.runs.input_options import InputOptions
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks import Depth, Head, find_task
from hyperbolic.probes.structural.tasks.base import check_loss
from hyperbolic.probes.structural.training.schedule import Overrides
from hyperbolic.probes.structural.user_classes import name_of


@dataclass(frozen=True)
class RunSettings(InputOptions, Overrides):
    """The choices that define one run of `train`.

    The attributes from `epochs` on can be given only by keyword.

    Attributes:
        model: The name or folder of a Hugging Face model, or None if `features` gives all vectors.
        layer: The layer whose word vectors are probed. The embeddings are layer 0.
        probe: "poincare", "euclidean", "euclidean-clipped", "lorentz", or a custom probe as
            `package.module:Class`. If you give the class itself, its name is stored.
        task: "distance", "depth", "head", "head-control", or a custom task in the same forms.
        rank: The number of dimensions of the probe's points.
        curvature: The probe's space has the curvature minus this. It also sets the clip radius.
        normalize: "none", or "rms" to divide each word vector by its root mean square.
        initial_scale: A factor on the initial size of the projection P.
        seed: The seed of the initial weights, the shuffling and the control task.
        loss: For the distance task, "softmax" or "l1". None means "softmax" there, and on another
            task the one loss that it has. The run's config names the loss that was used.
        epochs: The number of passes. By default there are 8, or enough for 500 steps.
        batch_size: The number of sentences in a step. By default a step has about 512 words.
        learning_rate: One peak rate for every weight. By default the probe states its rates.
        dtype: The dtype in which the model runs, as in `Encoding`.
        cache_dtype: The dtype in which the word vectors are stored, "float32" or "bfloat16".
        start_token: "auto" to start a decoder's input with its BOS or EOS token, or "none".
        window: The most pieces that the model reads at once, or None for the default.
        device_map: How transformers spreads the model over devices, such as "auto".
        trust_remote_code: Whether transformers may run code that comes with the model.
        spacing: "written", "spaces", or "auto" to read only source code as it was written.
        context: The text that the model sees at once, which is a "sentence" or a "document".
        join_documents: Whether the sentences of each document are joined into one tree.

    Raises:
        InputError: If a setting is invalid.

    Example:
        >>> from hyperbolic import probes
        >>> settings = probes.RunSettings("google-bert/bert-base-cased", layer=7, task="depth")
        >>> settings.probe, settings.rank
        ('poincare', 64)
    """

    model: str | None
    layer: int
    probe: str = defaults.PROBE
    task: str = defaults.TASK
    rank: int = defaults.RANK
    curvature: float = defaults.CURVATURE
    normalize: str = defaults.NORMALIZE
    initial_scale: float = defaults.INITIAL_SCALE
    seed: int = defaults.SEED
    loss: str | None = None

    def __post_init__(self) -> None:
        InputOptions.__post_init__(self)
        for role in "probe", "task":
            object.__setattr__(self, role, name_of(getattr(self, role)))
        probe_class(self.probe)
        check_loss(self.loss, self.task, find_task(self.task))
        if isinstance(find_task(self.task), Depth) and self.join_documents:
            raise InputError(
                f"with {option('join_documents', True)} every root is the added one, "
                "so a depth probe has nothing to be scored on"
            )
        check_choice("normalize", self.normalize, NORMALIZATIONS)
        if not 0 < self.initial_scale < math.inf:
            raise InputError(f"the initial scale must be above 0, got {self.initial_scale}")
        check_rank_and_curvature(self.rank, self.curvature)
        check_seed(self.seed)
        Overrides.__post_init__(self)

    def new_probe(self, width: int, relations: Sequence[str] = ()) -> Probe:
        """Build the untrained probe that these settings describe.

        Args:
            width: The width of the word vectors.
            relations: The relations that a head probe is to predict, with the root's first.

        Returns:
            The probe, on the CPU, with the initial weights that the seed gives.

        Raises:
            InputError: If a custom probe has no `space` or no parameters.
        """
        build, task = probe_class(self.probe), find_task(self.task)
        relations = tuple(relations) if task.has_likelihood else ()
        offered: dict[str, Any] = {"curvature": self.curvature, "initial_scale": self.initial_scale}
        offered["generator"] = torch.Generator().manual_seed(self.seed)
        kwargs = {
            name: value for name, value in offered.items() if accepts_keyword(self.probe, name)
        }

        def new_map() -> Probe:
            probe = build(width, self.rank, **kwargs)
            if not isinstance(getattr(probe, "space", None), Space):
                raise InputError(f"{self.probe} needs a `space`: an instance of a probes.Space")
            if not list(probe.parameters()):
                raise InputError(f"{self.probe} has no parameters to train")
            probe.task = self.task
            probe.set_loss(self.loss or task.loss_names()[0])
            probe.start_multiplier = kwargs.get("initial_scale", defaults.INITIAL_SCALE)
            return probe

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            probe = new_map()
            if isinstance(task, Head):  # The root's relation needs no logit.
                probe = HeadProbe(probe, new_map(), width, max(len(relations) - 1, 0))
        probe.task, probe.width, probe.relations = self.task, width, relations
        probe.control_seed = self.seed
        if self.normalize == "rms":
            probe.read_at_unit_rms()
        return probe
