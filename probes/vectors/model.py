"""Identifies a Hugging Face model, and loads its config, tokenizer and weights on first use.

`Encoder` in `encoder.py` extends this with the code that runs the model.
"""

import copy
import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import torch

from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store.hashes import content_hash, file_hash
from hyperbolic.probes.vectors.encoding import DTYPES, Encoding

_DEFAULT_POSITIONS = 512
_POSITIONS = "max_encoder_position_embeddings", "max_position_embeddings", "max_seq_len"
_MODEL_FILES = {".json", ".txt", ".model", ".safetensors", ".bin"}
_ADAPTER = "adapter_config.json"
_NO_LIMIT = 10**8  # A tokenizer that has no limit states one far above this.
# Runs and cache keys record this. Raise it with any change that moves some model's vectors.
# A stored run is evaluated with the version that it was trained with:
#   0 numbers the layers as the model lists its hidden states, even if that list
#     lacks the embeddings.
#   1 always counts the embeddings as layer 0.
#   2 also takes the model's output for the last layer, and asks the tokenizer for the longest input
#     if the model states none.
#   3 also gives BERT windows of 256 pieces by default, in place of its longest.
ENCODER_VERSION = 3
_Self = TypeVar("_Self", bound="Model")


class Model:
    """A model that is given by its folder, or by its hub name with an optional `@REVISION`."""

    encoding = Encoding()
    version = ENCODER_VERSION  # A stored run sets the version that it was trained with.

    def __init__(
        self,
        model: str | Path,
        device: str | torch.device = "cpu",
        revision: str | None = None,
        encoding: Encoding = encoding,
    ) -> None:
        """Identify the model without loading its weights. `Encoder` describes the arguments."""
        self.is_local = Path(model).is_dir()
        self.name = str(Path(model).resolve()) if self.is_local else str(model)
        self.device, self.encoding = torch.device(device), encoding
        self._hub_revision = None if self.is_local else revision
        self._is_untrained = False
        if revision is None:
            # This loads the config, so that a wrong name fails at once. With a known revision, the
            # cache may make loading unnecessary.
            self.check_layers([0])
        elif self.is_local and revision != self.revision:
            raise InputError(f"the files in {self.name} have changed since the probe was trained")

    def untrained(self: _Self) -> _Self:
        """Make a control with the same architecture and tokenizer, but seeded random weights.

        Other versions of transformers and torch may draw other weights, so the control's `revision`
        names both versions.

        Returns:
            An untrained copy. This model is unchanged.
        """
        libraries = " and ".join(f"{name} {version(name)}" for name in ("transformers", "torch"))
        control = copy.copy(self)
        control.release()
        control._is_untrained, control._pinned = True, self._pinned
        control.revision = f"{self.revision}, untrained by {libraries}"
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

        name, wanted = self._on_hub
        file = cached_file(name, "config.json", revision=wanted, local_files_only=True)
        return Path(str(file)).parent.name

    @cached_property
    def code_hash(self) -> str | None:
        """The hash of the Python files in a model's folder if they may run, and otherwise None.

        A model on the hub needs no such hash, since its commit covers its code.
        """
        files = sorted(Path(self.name).glob("*.py")) if self.is_local else []
        return file_hash(files) if files and self.encoding.trust_remote_code else None

    @cached_property
    def dtype(self) -> str:
        """The name of the dtype in which the model runs, with "auto" resolved."""
        if self.encoding.dtype != "auto":
            return self.encoding.dtype
        saved = str(self._config.dtype or self._text_config.dtype).removeprefix("torch.")
        return saved if saved in DTYPES else "float32"

    @property
    def last_layer(self) -> int:
        """The number of the last layer, which equals the number of blocks."""
        return self._size("num_hidden_layers")

    @property
    def width(self) -> int:
        """The size of a hidden state."""
        return self._size("hidden_size")

    def check_layers(self, layers: Sequence[int]) -> None:
        """Check that the model has these layers.

        Args:
            layers: The numbers of the layers, where 0 is the embeddings.

        Raises:
            InputError: If a layer is not between 0 and `last_layer`.
        """
        for layer in layers:
            if not 0 <= layer <= self.last_layer:
                raise InputError(
                    f"{self.name} has no layer {layer}: "
                    f"valid layers are 0 to {self.last_layer}, where 0 is the embeddings"
                )

    def _size(self, name: str) -> int:
        if not isinstance(size := getattr(self._text_config, name, None), int):
            raise InputError(f"{self.name} is not a text model with hidden layers")
        return size

    @property
    def _on_hub(self) -> tuple[str, str | None]:
        """The model's name, and the revision that follows its `@`, if there is one."""
        name, mark, wanted = self.name.partition("@")
        if self.is_local or not mark:
            return self.name, None
        if Path(name).is_dir() or not wanted:
            fault = "a folder has no revisions" if wanted else "no revision follows the @"
            raise InputError(f"cannot load the model {self.name}: {fault}")
        return name, wanted

    @cached_property
    def _config(self) -> Any:
        return self._load("AutoConfig", revision=self._hub_revision or self._on_hub[1])

    @cached_property
    def _text_config(self) -> Any:
        """The text encoder's config, since a model may also have a decoder or a vision tower."""
        config = self._config
        if hasattr(encoder := getattr(config, "encoder", None), "get_text_config"):
            config = encoder
        return getattr(config, "text_config", None) or config

    def _load(self, auto_class: str, **options: Any) -> Any:
        """Call `from_pretrained` on one of transformers' Auto classes, and explain any failure."""
        import transformers

        name = self._on_hub[0]
        if not self.is_local and _is_a_path(name):
            fault = "give its folder, not a file" if Path(name).exists() else "no such folder"
            raise InputError(f"cannot load the model {self.name}: {fault}")
        if self.is_local and _is_unusable_adapter(Path(name)):
            raise InputError(
                f"cannot load the model {self.name}: it is a PEFT adapter, such as LoRA. Merge it "
                "into its base model with `merge_and_unload()`, and give the folder of that"
            )
        # Without this option, transformers would prompt at the terminal.
        options["trust_remote_code"] = self.encoding.trust_remote_code
        try:
            return getattr(transformers, auto_class).from_pretrained(name, **options)
        except Exception as error:  # The hub, tokenizers and safetensors raise different types.
            raise InputError(f"cannot load the model {self.name}: {_explained(error)}") from error

    @cached_property
    def _pinned(self) -> dict[str, str]:
        """The options that make the tokenizer and the weights load from the config's commit."""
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
        model = _text_side(self._random_model() if self._is_untrained else self._pretrained_model())
        for module in model.modules():
            for name, value in ("use_cache", False), ("return_dict", True):
                if hasattr(getattr(module, "config", None), name):
                    setattr(module.config, name, value)
        return (model if self.encoding.device_map else model.to(self.device)).eval()

    @cached_property
    def _takes_mask(self) -> bool:
        """Whether the model accepts an attention mask. One without attention, as FNet, may not."""
        parameters = inspect.signature(self._model.forward).parameters.values()
        return any(p.name == "attention_mask" or p.kind is p.VAR_KEYWORD for p in parameters)

    @property
    def _input_device(self) -> torch.device:
        """The device for the inputs. A model that is sharded or offloaded moves them on itself."""
        device: torch.device = next(self._model.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    def _pretrained_model(self) -> Any:
        options = {"dtype": getattr(torch, self.dtype), "device_map": self.encoding.device_map}
        with quietly():
            model, report = self._load(
                "AutoModel", output_loading_info=True, **options, **self._pinned
            )
        if missing := _needed_keys(model, report["missing_keys"]):
            fault = f"{self.name} lacks {len(missing)} weights, such as {missing[0]}"
            alike = (key for key in sorted(report["unexpected_keys"]) if key.endswith(missing[0]))
            if other := next(alike, None):
                fault += f". It has {other}, so save it again without that prefix"
            raise InputError(fault)
        return model

    def _random_model(self) -> Any:
        from transformers import AutoModel

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = AutoModel.from_config(
                copy.deepcopy(self._config),
                dtype=getattr(torch, self.dtype),
                trust_remote_code=self.encoding.trust_remote_code,
            )
        return _placed(model, self.encoding.device_map) if self.encoding.device_map else model

    @cached_property
    def _positions(self) -> int:
        """The largest number of pieces in one input, including the special tokens."""
        limits = (getattr(self._text_config, name, None) or 0 for name in _POSITIONS)
        stated = self._tokenizer.model_max_length
        otherwise = stated if stated < _NO_LIMIT and self.version > 1 else _DEFAULT_POSITIONS
        limit = next((limit for limit in limits if limit > 0), otherwise)
        # RoBERTa's positions start after its padding index.
        table = getattr(getattr(self._model, "embeddings", None), "position_embeddings", None)
        if (padding := getattr(table, "padding_idx", None)) is not None:
            limit -= padding + 1
        return int(min(limit, stated))


def _text_side(model: Any) -> Any:
    """Return the part that reads text: an encoder-decoder's encoder, or CLIP's text tower."""
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        return model.get_encoder()
    return getattr(model, "text_model", model)


def _needed_keys(model: Any, keys: Iterable[str]) -> list[str]:
    """Return the keys of the weights that the hidden states depend on.

    Checkpoints often lack the pooler, or the decoder of an encoder-decoder. A weight counts if the
    text side holds it under any name, since embeddings are shared.
    """
    weights = model.state_dict(keep_vars=True)
    text_side = _text_side(model).state_dict(keep_vars=True)
    used = {id(weight) for name, weight in text_side.items() if not name.startswith("pooler.")}
    return sorted(key for key in keys if key not in weights or id(weights[key]) in used)


def _is_unusable_adapter(folder: Path) -> bool:
    """Return whether the folder holds a PEFT adapter that transformers cannot apply.

    Without peft, transformers would load a base model in the same folder and ignore the adapter.
    """
    can_load = (folder / "config.json").exists() and find_spec("peft") is not None
    return (folder / _ADAPTER).exists() and not can_load


def _is_a_path(name: str) -> bool:
    """Return whether a name must be a path, because no model on the hub could have it."""
    return name.startswith((".", "/", "~")) or name.count("/") > 1


def _explained(error: Exception) -> str:
    """Return an error's message on one line, or advice if the cause is a known one."""
    cause = " ".join(str(error).split())
    if "trust_remote_code=True" in cause:
        trust = option("trust_remote_code", True)
        return f"it brings code of its own. If you trust that code to run here, pass {trust}"
    # Without sentencepiece, transformers mistakes a SentencePiece file for a tiktoken file, or asks
    # only for protobuf.
    if ("tiktoken" in cause or "protobuf library" in cause) and not find_spec("sentencepiece"):
        return (
            "its tokenizer seems to be only a SentencePiece file, which needs "
            "`pip install sentencepiece protobuf`"
        )
    return cause


def _placed(model: Any, device_map: str) -> Any:
    """Apply a device map as `from_pretrained` does, to a model that has no stored weights."""
    if device_map not in {"auto", "balanced", "balanced_low_0", "sequential"}:
        return model.to(device_map)
    from accelerate import dispatch_model, infer_auto_device_map

    unsplit = list(model._no_split_modules or ())
    return dispatch_model(model, infer_auto_device_map(model, no_split_module_classes=unsplit))


@contextmanager
def quietly() -> Iterator[None]:
    """Hide transformers' routine warnings, such as its table of a checkpoint's unused weights."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
