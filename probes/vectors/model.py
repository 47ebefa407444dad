"""A Hugging Face model: its name, its revision, and its parts, which load when they are needed."""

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
ENCODER_VERSION = 2
_Self = TypeVar("_Self", bound="Model")


class Model:
    """By folder, or by hub name, perhaps with a branch, tag or commit: `NAME@REVISION`."""

    encoding = Encoding()
    version = ENCODER_VERSION  # A stored run sets the one that it was trained with.

    def __init__(
        self,
        model: str | Path,
        device: str | torch.device = "cpu",
        revision: str | None = None,
        encoding: Encoding = encoding,
    ) -> None:
        """`revision` is that of an earlier model, whose very weights are wanted again."""
        self.is_local = Path(model).is_dir()
        self.name = str(Path(model).resolve()) if self.is_local else str(model)
        self.device, self.encoding = torch.device(device), encoding
        self._hub_revision = None if self.is_local else revision
        self._is_untrained = False
        if revision is None:
            self.check_layers([0])  # A wrong name fails now. A known one may never need loading.
        elif self.is_local and revision != self.revision:
            raise InputError(f"the files in {self.name} have changed since the probe was trained")

    def untrained(self: _Self) -> _Self:
        """The same model and tokenizer with random weights, which are the same each time.

        Other versions of transformers and torch may draw others, so the revision names both.
        """
        makers = " and ".join(f"{name} {version(name)}" for name in ("transformers", "torch"))
        control = copy.copy(self)
        control.release()
        control._is_untrained, control._pinned = True, self._pinned
        control.revision = f"{self.revision}, untrained by {makers}"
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
        """Of a folder's own code, if that may run. On the hub the commit covers it."""
        files = sorted(Path(self.name).glob("*.py")) if self.is_local else []
        return file_hash(files) if files and self.encoding.trust_remote_code else None

    @cached_property
    def dtype(self) -> str:
        if self.encoding.dtype != "auto":
            return self.encoding.dtype
        saved = str(self._config.dtype or self._text_config.dtype).removeprefix("torch.")
        return saved if saved in DTYPES else "float32"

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
        if not isinstance(size := getattr(self._text_config, name, None), int):
            raise InputError(f"{self.name} is not a text model with hidden layers")
        return size

    @property
    def _on_hub(self) -> tuple[str, str | None]:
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
        """That of the part that reads text: a model may have a decoder too, or see pictures."""
        config = self._config
        if hasattr(encoder := getattr(config, "encoder", None), "get_text_config"):
            config = encoder
        return getattr(config, "text_config", None) or config

    def _load(self, auto_class: str, **options: Any) -> Any:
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
        # Left unsaid, transformers would ask at the terminal.
        options["trust_remote_code"] = self.encoding.trust_remote_code
        try:
            return getattr(transformers, auto_class).from_pretrained(name, **options)
        except Exception as error:  # The hub, the tokenizers and safetensors each have their own.
            raise InputError(f"cannot load the model {self.name}: {_explained(error)}") from error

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
        model = _text_side(self._random_model() if self._is_untrained else self._pretrained_model())
        for module in model.modules():
            for name, value in ("use_cache", False), ("return_dict", True):
                if hasattr(getattr(module, "config", None), name):
                    setattr(module.config, name, value)
        return (model if self.encoding.device_map else model.to(self.device)).eval()

    @property
    def _input_device(self) -> torch.device:
        """A model that is spread over devices, or partly on disk, moves its input on itself."""
        device: torch.device = next(self._model.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    def _pretrained_model(self) -> Any:
        options = {"dtype": getattr(torch, self.dtype), "device_map": self.encoding.device_map}
        with quietly():
            model, report = self._load(
                "AutoModel", output_loading_info=True, **options, **self._pinned
            )
        if missing := _needed(model, report["missing_keys"]):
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


def _needed(model: Any, keys: Iterable[str]) -> list[str]:
    """Return the keys of the weights that the hidden states depend on.

    Checkpoints often lack the pooler, or the decoder of an encoder-decoder. A weight counts if the
    text side holds it under any name, since embeddings are shared.
    """
    weights = model.state_dict(keep_vars=True)
    own = _text_side(model).state_dict(keep_vars=True)
    used = {id(weight) for name, weight in own.items() if not name.startswith("pooler.")}
    return sorted(key for key in keys if key not in weights or id(weights[key]) in used)


def _is_unusable_adapter(folder: Path) -> bool:
    """Without peft, transformers would load the base model beside an adapter and ignore that."""
    is_whole = (folder / "config.json").exists() and find_spec("peft") is not None
    return (folder / _ADAPTER).exists() and not is_whole


def _is_a_path(name: str) -> bool:
    """A name on the hub has one slash at most, and starts with none of these."""
    return name.startswith((".", "/", "~")) or name.count("/") > 1


def _explained(error: Exception) -> str:
    cause = " ".join(str(error).split())
    if "trust_remote_code=True" in cause:
        trust = option("trust_remote_code", True)
        return f"it brings code of its own. If you trust that code to run here, pass {trust}"
    # Without that package, transformers takes such a tokenizer for one of tiktoken's.
    if "tiktoken" in cause and not find_spec("sentencepiece"):
        return (
            "its tokenizer seems to be only a SentencePiece file, which needs "
            "`pip install sentencepiece protobuf`"
        )
    return cause


def _placed(model: Any, device_map: str) -> Any:
    """What `from_pretrained` does with a device map, for a model that has no stored weights."""
    if device_map not in {"auto", "balanced", "balanced_low_0", "sequential"}:
        return model.to(device_map)
    from accelerate import dispatch_model, infer_auto_device_map

    whole = list(model._no_split_modules or ())
    return dispatch_model(model, infer_auto_device_map(model, no_split_module_classes=whole))


@contextmanager
def quietly() -> Iterator[None]:
    """Hide what is said of every checkpoint or batch, such as the table of unused task heads."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
