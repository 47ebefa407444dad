"""Finds a model's layers by trial, and runs it only as far as the last that is wanted.

Layer 0 is what goes into the first block, layer k what comes out of k blocks, and the last layer
the model's output.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_TABLES = frozenset({dict, OrderedDict})

Call = Callable[..., Any]  # the model, on some input


class _EnoughLayersError(BaseException):
    """Ends a forward pass, past all that handles a model's errors."""


class Layers(NamedTuple):
    """The inputs of `blocks` are the layers. There are none if the model is built otherwise.

    If it `is_shifted`, the model's own list of hidden states lacks the embeddings.
    """

    blocks: Sequence[nn.Module] = ()
    is_shifted: bool = False
    # Some models, such as CLIP, list their last state before the final norm. The output has it.
    ends_with_output: bool = False

    def states(self, call: Call, layers: Sequence[int]) -> list[Tensor]:
        if max(layers) < len(self.blocks):
            states = _block_inputs(call, self.blocks[: max(layers) + 1])
        else:
            with _recording(self.blocks[: self.is_shifted]) as embeddings:
                output = call(output_hidden_states=True)
            *inner, last = output.hidden_states
            last = output.last_hidden_state if self.ends_with_output else last
            states = [*(embeddings + inner)[: len(inner)], last]
        return [states[layer] for layer in layers]


def find_layers(model: nn.Module, call: Call, count: int) -> Layers:
    output = call(output_hidden_states=True)
    listed = output.hidden_states
    has_output = getattr(output, "last_hidden_state", None) is not None
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == count == len(listed) - 1:
            found = _block_inputs(call, blocks := list(module))
            for shift in range(2) if len(found) == count else ():
                if all(map(torch.equal, found[shift:], listed)):
                    return Layers(blocks, bool(shift), has_output)
    return Layers(ends_with_output=has_output and len(listed) == count + 1)


@contextmanager
def left_unchanged(model: nn.Module) -> Iterator[None]:
    """Some models adapt themselves to an input for good, as BigBird does to a short one."""
    tables = [vars(module) for module in model.modules()]
    tables += [value for table in tables for value in table.values() if type(value) in _TABLES]
    # Most tables are empty. Copies of them all would keep the garbage collector busy.
    filled = list(filter(None, tables))
    copies = list(map(dict, filled))
    try:
        yield
    finally:
        for table in filter(None, tables):
            table.clear()
        for table, before in zip(filled, copies, strict=True):
            table.update(before)


def _block_inputs(call: Call, blocks: Sequence[nn.Module]) -> list[Tensor]:
    with _recording(blocks, stops=True) as inputs, suppress(_EnoughLayersError):
        call()
    return inputs


@contextmanager
def _recording(blocks: Sequence[nn.Module], stops: bool = False) -> Iterator[list[Tensor]]:
    inputs: list[Tensor] = []

    def record(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs.extend(v for v in [*args[:1], kwargs.get("hidden_states")] if torch.is_tensor(v))
        if stops and block is blocks[-1]:
            raise _EnoughLayersError

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(record, with_kwargs=True))
        yield inputs
