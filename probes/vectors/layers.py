"""Runs a model only as far as the last layer that is wanted."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class _EnoughLayersError(Exception):
    """Ends a forward pass."""


def find_blocks(model: Any, layers: int, device: torch.device) -> Sequence[nn.Module]:
    """The blocks whose inputs are the hidden states; none if the model is built otherwise."""
    run = partial(model, input_ids=torch.arange(3, device=device)[None])
    expected = run(output_hidden_states=True).hidden_states[:-1]
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == layers:
            found = _block_inputs(run, list(module))
            if len(found) == len(expected) and all(map(torch.equal, found, expected)):
                return list(module)
    return []


def hidden_states(
    run: Callable[..., Any], blocks: Sequence[nn.Module], layers: Sequence[int]
) -> Tensor:
    """Those layers of the model's call `run`, stacked."""
    if max(layers) < len(blocks):
        states = _block_inputs(run, blocks[: max(layers) + 1])
    else:
        states = run(output_hidden_states=True).hidden_states
    return torch.stack([states[layer] for layer in layers])


def _block_inputs(run: Callable[[], object], blocks: Sequence[nn.Module]) -> list[Tensor]:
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
