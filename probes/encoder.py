"""Word vectors from the hidden states of a Hugging Face model."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.pieces import pool, special_pieces, split_words, windows
from hyperbolic.probes.storage import content_hash, file_hash

_BATCH_PIECES = 2048
_DEFAULT_POSITIONS = 512
_MODEL_FILES = {".json", ".txt", ".model", ".safetensors", ".bin"}

_UNUSED_WEIGHTS = ("pooler.", "decoder.")

_Item = TypeVar("_Item")


class _EnoughLayersError(Exception):
    """Ends a forward pass once the last wanted layer is known."""


class Encoder:
    """A model by hub name or folder. Its weights are loaded only when something is encoded."""

    def __init__(
        self, model: str | Path, device: str | torch.device = "cpu", revision: str | None = None
    ) -> None:
        """`revision` is that of an earlier `Encoder`, whose very weights are wanted again."""
        self.is_local = Path(model).is_dir()
        self.name = str(Path(model).resolve()) if self.is_local else str(model)
        self.device = torch.device(device)
        self._hub_revision = None if self.is_local else revision
        self._is_untrained = False
        if revision is None:
            self.check_layers([0])  # A wrong name fails now. A known one may never need loading.
        elif self.is_local and revision != self.revision:
            raise InputError(f"the files in {self.name} have changed since the probe was trained")

    def untrained(self) -> "Encoder":
        """The same model and tokenizer with random weights, which are the same each time."""
        control = copy.copy(self)
        control.release()
        control._is_untrained, control._pinned = True, self._pinned
        control.revision = f"{self.revision}, untrained"
        return control

    def release(self) -> None:
        """Free the weights until they are needed again."""
        for name in ("_model", "_blocks"):
            vars(self).pop(name, None)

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

    @torch.no_grad()
    def encode(self, sentences: Sequence[Sequence[str]], layers: Sequence[int]) -> list[Tensor]:
        """For each sentence, the mean of each word's pieces: (layers, words, width) on the CPU."""
        self.check_layers(layers)
        if not all(sentences):
            raise InputError("a sentence has no words")
        before, after = special_pieces(self._tokenizer)
        size = self._positions - len(before) - len(after)
        split = [split_words(self._tokenizer, words) for words in sentences]

        inputs: list[list[int]] = []
        kept: list[tuple[int, slice]] = []
        for sentence, words in enumerate(split):
            ids = [piece for word in words for piece in word]
            for seen, keep in windows(len(ids), size):
                inputs.append(before + ids[seen.start : seen.stop] + after)
                shift = len(before) - seen.start
                kept.append((sentence, slice(keep.start + shift, keep.stop + shift)))

        states: dict[int, Tensor] = {}
        by_length = sorted(range(len(inputs)), key=lambda i: -len(inputs[i]))
        for batch in _batches(by_length, lambda i: len(inputs[i])):
            hidden = self._hidden_states([inputs[i] for i in batch], layers)
            states.update(zip(batch, hidden.unbind(1), strict=True))

        parts: list[list[Tensor]] = [[] for _ in sentences]
        for i, (sentence, span) in enumerate(kept):
            parts[sentence].append(states[i][:, span])
        counts = ([len(pieces) for pieces in words] for words in split)
        return [pool(torch.cat(part, 1), n) for part, n in zip(parts, counts, strict=True)]

    def vectors_of(
        self, text: Sequence[Sequence[str]], numbers: Sequence[int], layers: Sequence[int]
    ) -> list[Tensor]:
        return self.encode([text[number] for number in numbers], layers)

    def piece_counts(self, words: Sequence[str], is_running_text: bool) -> list[int]:
        """Per word. Hewitt and Manning's words are not running text: no mark is split off first."""
        if is_running_text:
            return list(map(len, split_words(self._tokenizer, words)))
        split = self._tokenizer.backend_tokenizer.model.tokenize
        return [sum(len(split(part)) for part in word.split()) for word in words]

    def _size(self, name: str) -> int:
        if not isinstance(size := getattr(self._config, name, None), int):
            raise InputError(f"{self.name} is not a text model with hidden layers")
        return size

    @cached_property
    def _config(self) -> Any:
        return self._load("AutoConfig", revision=self._hub_revision)

    def _load(self, auto_class: str, **options: Any) -> Any:
        import transformers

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

    @cached_property
    def _blocks(self) -> Sequence[nn.Module]:
        """The blocks whose inputs are the hidden states; none if the model is built otherwise."""
        ids = torch.arange(3, device=self.device)[None]
        expected = self._model(input_ids=ids, output_hidden_states=True).hidden_states[:-1]
        for module in self._model.modules():
            if isinstance(module, nn.ModuleList) and len(module) == self.last_layer:
                found = _block_inputs(partial(self._model, input_ids=ids), list(module))
                if len(found) == len(expected) and all(map(torch.equal, found, expected)):
                    return list(module)
        return []

    def _hidden_states(self, inputs: list[list[int]], layers: Sequence[int]) -> Tensor:
        """(layers, inputs, pieces, width). Padding goes on the right, where it moves nothing."""
        pad = partial(nn.utils.rnn.pad_sequence, batch_first=True)
        rows = [torch.tensor(ids) for ids in inputs]
        run = partial(
            self._model,
            input_ids=pad(rows, padding_value=self._tokenizer.pad_token_id or 0).to(self.device),
            attention_mask=pad([torch.ones_like(row) for row in rows]).to(self.device),
        )
        if max(layers) < len(self._blocks):
            states = _block_inputs(run, self._blocks[: max(layers) + 1])
        else:
            states = run(output_hidden_states=True).hidden_states
        return torch.stack([states[layer] for layer in layers]).cpu()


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


def _block_inputs(run: Callable[[], object], blocks: Sequence[nn.Module]) -> list[Tensor]:
    """Run a model only as far as the input of the last of `blocks`."""
    inputs: list[Tensor] = []

    def record(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs.extend(v for v in [*args[:1], kwargs.get("hidden_states")] if torch.is_tensor(v))
        if block is blocks[-1]:
            raise _EnoughLayersError

    with ExitStack() as hooks, suppress(_EnoughLayersError):
        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(record, with_kwargs=True))
        run()
    return inputs


def _batches(longest_first: list[_Item], length: Callable[[_Item], int]) -> Iterator[list[_Item]]:
    start = 0
    while start < len(longest_first):
        count = max(_BATCH_PIECES // length(longest_first[start]), 1)
        yield longest_first[start : start + count]
        start += count
