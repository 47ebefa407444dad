"""Finds a model's blocks by running it, and stops each forward pass at the last layer needed.

Layer 0 is the input of the first block, layer k is the output of k blocks, and the last layer is
the model's output.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_DICT_TYPES = frozenset({dict, OrderedDict})

Call = Callable[..., Any]  # A `Call` runs the model on a fixed input, with the given options.


class _EnoughLayersError(BaseException):
    """Ends a forward pass early. It is no `Exception`, so no handler of model errors catches it."""


class Layers(NamedTuple):
    """How to read the layers of one model.

    Attributes:
        blocks: The model's blocks, where the input of block k is layer k. This is empty if no such
            list was found, and the layers then come from the model's `hidden_states`.
        is_shifted: Whether the model's `hidden_states` lack the embeddings.
        ends_with_output: Whether to take the model's output as the last layer. Some models, such as
            CLIP, list their last hidden state before the final norm.
    """

    blocks: Sequence[nn.Module] = ()
    is_shifted: bool = False
    ends_with_output: bool = False

    def states(self, call: Call, layers: Sequence[int]) -> list[Tensor]:
        """Run the model as far as necessary, and return the hidden states of these layers."""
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
    """Find the list of `count` blocks whose inputs equal the hidden states that the model lists."""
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
    """Restore the attributes of all the model's modules when the `with` block ends.

    Some models reconfigure themselves permanently for an input, as BigBird does for a short one.
    """
    dicts = [vars(module) for module in model.modules()]
    dicts += [value for d in dicts for value in d.values() if type(value) in _DICT_TYPES]
    # Most of the dicts are empty. Copying them all would keep the garbage collector busy.
    filled = list(filter(None, dicts))
    copies = list(map(dict, filled))
    try:
        yield
    finally:
        for d in filter(None, dicts):
            d.clear()
        for d, before in zip(filled, copies, strict=True):
            d.update(before)


def _block_inputs(call: Call, blocks: Sequence[nn.Module]) -> list[Tensor]:
    """Run the model up to the start of the last of these blocks, and return each one's input."""
    with _recording(blocks, stops=True) as inputs, suppress(_EnoughLayersError):
        call()
    return inputs


@contextmanager
def _recording(blocks: Sequence[nn.Module], stops: bool = False) -> Iterator[list[Tensor]]:
    """Collect the blocks' inputs with hooks. With `stops`, abort the pass at the last block."""
    inputs: list[Tensor] = []

    def record(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs.extend(v for v in [*args[:1], kwargs.get("hidden_states")] if torch.is_tensor(v))
        if stops and block is blocks[-1]:
            raise _EnoughLayersError

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(record, with_kwargs=True))
        yield inputs
