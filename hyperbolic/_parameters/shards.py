"""Finds the part of a `DTensor` that this process holds, for steps under `fully_shard`."""

import sys
from typing import Any

from torch import Tensor

_MODULE = "torch.distributed.tensor"


def is_sharded(x: Tensor) -> bool:
    """Return whether x is a `DTensor`, without importing that class's module, which is slow."""
    return (module := sys.modules.get(_MODULE)) is not None and isinstance(x, module.DTensor)


def check_steppable(x: Any, *, has_points: bool) -> None:
    """Raise a `TypeError` unless each process can step its part of x without communication."""
    for placement in x.placements:
        if placement.is_partial():
            raise TypeError(f"a parameter is placed as {placement}, so no process has its values")
        if has_points and getattr(placement, "dim", None) in {-1, x.ndim - 1}:
            raise TypeError(
                f"a parameter of shape {tuple(x.shape)} is sharded along its last dimension, "
                "which cuts each point apart: shard it by rows"
            )


def local_gradient(x: Any) -> Tensor:
    """Return the gradient of this process's part of x, after any pending sum over processes."""
    grad = x.grad
    if is_sharded(grad) and grad.placements != x.placements:
        grad = grad.redistribute(x.device_mesh, x.placements)
    return local_part("the gradient", grad, x)


def local_part(name: str, array: Any, x: Any) -> Tensor:
    """Return a view of this process's part of an array, which must be sharded as x is."""
    is_on_mesh = is_sharded(array) and array.device_mesh == x.device_mesh
    if not is_on_mesh or array.placements != x.placements:
        raise TypeError(
            f"{name} is not sharded as its parameter is, which is {x.placements}: make the "
            "optimiser after sharding, and load its state with torch.distributed.checkpoint"
        )
    part: Tensor = array.to_local()
    return part


def distribute_like(whole: Tensor, x: Any) -> Tensor:
    """Shard a tensor as x is sharded, if it is. Every process must pass the same `whole`."""
    if not is_sharded(x):
        return whole
    distribute = sys.modules[_MODULE].distribute_tensor
    distributed: Tensor = distribute(whole, x.device_mesh, x.placements, src_data_rank=None)
    return distributed
