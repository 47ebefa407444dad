"""What results record of the software and the machine that made them."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

import hyperbolic
from hyperbolic.info import instruction_set


def versions(*packages: str) -> dict[str, str]:
    """Of those that are installed."""
    found = {"hyperbolic": hyperbolic.__version__, "python": platform.python_version()}
    for package in ("torch", "transformers", *packages):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def machine(device: torch.device) -> dict[str, Any]:
    return {
        "device": str(device),
        "threads": torch.get_num_threads(),
        "instruction_set": instruction_set(),
        "versions": versions("tokenizers"),
    }
