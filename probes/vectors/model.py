"""A Hugging Face model: its name, its revision, and its parts, which load when they are needed."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.hashes import content_hash, file_hash

_DEFAULT_POSITIONS = 512
_MODEL_FILES = {".json", ".txt", ".model", ".safetensors", ".bin"}
_UNUSED_WEIGHTS = ("pooler.", "decoder.")
_Self = TypeVar("_Self", bound="Model")


class Model:
    """By hub name or folder."""

    def __init__(
        self, model: str | Path, device: str | torch.device = "cpu", revision: str | None = None
    ) -> None:
        """`revision` is that of an earlier model, whose very weights are wanted again."""
        self.is_local = Path(model).is_dir()
        self.name = str(Path(model).resolve()) if self.is_local else str(model)
        self.device = torch.device(device)
        self._hub_revision = None if self.is_local else revision
        self._is_untrained = False
        if revision is None:
            self.check_layers([0])  # A wrong name fails now. A known one may never need loading.
        elif self.is_local and revision != self.revision:
            raise InputError(f"the files in {self.name} have changed since the probe was trained")

    def untrained(self: _Self) -> _Self:
        """The same model and tokenizer with random weights, which are the same each time."""
        control = copy.copy(self)
        control.release()
        control._is_untrained, control._pinned = True, self._pinned
        control.revision = f"{self.revision}, untrained"
        return control

    def release(self) -> None:
        """Free the weights until they are needed again."""
        vars(self).pop("_model", None)

    @cached_property
    def revision(self) -> str:
        """The hub's commit, or a hash of the files in a model folder."""
        if self.is_local:
            files = [p for p in Path(self.name).iterdir() if p.suffix in _MODEL_FILES]
            return content_hash({path.name: file_hash([path]) for path in files if path.is_file()})
        if self._hub_revision is not None:
            return self._hub_revision
        from transformers.utils.hub import cached_file

        return Path(str(cached_file(self.name, "config.json", local_files_only=True))).parent.name

    @property
    def last_layer(self) -> int:
        return self._size("num_hidden_layers")

    @property
    def width(self) -> int:
        return self._size("hidden_size")

    def check_layers(self, layers: Sequence[int]) -> None:
        for layer in layers:
            if not 0 <= layer <= self.last_layer:
                raise InputError(
                    f"{self.name} has no layer {layer}: "
                    f"valid layers are 0 to {self.last_layer}, where 0 is the embeddings"
                )

    def _size(self, name: str) -> int:
        if not isinstance(size := getattr(self._config, name, None), int):
            raise InputError(f"{self.name} is not a text model with hidden layers")
        return size

    @cached_property
    def _config(self) -> Any:
        return self._load("AutoConfig", revision=self._hub_revision)

    def _load(self, auto_class: str, **options: Any) -> Any:
        import transformers

        if not self.is_local and _is_a_path(self.name):
            fault = "give its folder, not a file" if Path(self.name).exists() else "no such folder"
            raise InputError(f"cannot load the model {self.name}: {fault}")
        try:
            return getattr(transformers, auto_class).from_pretrained(self.name, **options)
        except Exception as error:  # The hub, the tokenizers and safetensors each have their own.
            cause = " ".join(str(error).split())
            raise InputError(f"cannot load the model {self.name}: {cause}") from error

    @cached_property
    def _pinned(self) -> dict[str, str]:
        return {} if self.is_local else {"revision": self.revision}

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = self._load("AutoTokenizer", **self._pinned)
        if not tokenizer.is_fast:
            raise InputError(f"{self.name} needs a fast tokenizer, to align pieces with words")
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"{self.name} has no tokenizer files")
        return tokenizer

    @cached_property
    def _model(self) -> Any:
        model = self._random_model() if self._is_untrained else self._pretrained_model()
        model.config.use_cache = False
        if self._config.is_encoder_decoder:
            model = model.get_encoder()
        return model.to(self.device).eval()

    def _pretrained_model(self) -> Any:
        with _quiet_loading():
            model, report = self._load(
                "AutoModel", dtype=torch.float32, output_loading_info=True, **self._pinned
            )
        # Checkpoints often lack the pooler, which plays no part in the hidden states.
        if missing := sorted(
            k for k in report["missing_keys"] if not k.startswith(_UNUSED_WEIGHTS)
        ):
            raise InputError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}")
        return model

    def _random_model(self) -> Any:
        from transformers import AutoModel

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return AutoModel.from_config(self._config, dtype=torch.float32)

    @cached_property
    def _positions(self) -> int:
        limit = getattr(self._config, "max_position_embeddings", None) or -1
        if limit < 0:
            limit = _DEFAULT_POSITIONS
        # RoBERTa's positions start after its padding index.
        table = getattr(getattr(self._model, "embeddings", None), "position_embeddings", None)
        if (padding := getattr(table, "padding_idx", None)) is not None:
            limit -= padding + 1
        return int(min(limit, self._tokenizer.model_max_length))


def _is_a_path(name: str) -> bool:
    """A name on the hub has one slash at most, and starts with none of these."""
    return name.startswith((".", "/", "~")) or name.count("/") > 1


@contextmanager
def _quiet_loading() -> Iterator[None]:
    """Hide the table of unused task heads, which every pretrained checkpoint brings."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
