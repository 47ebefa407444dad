"""Describes the software and the machine, for the record that is stored with each result."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

import hyperbolic
from hyperbolic.info import instruction_set


def versions(*packages: str) -> dict[str, str]:
    """Return the installed versions of hyperbolic, Python, torch, transformers and `packages`."""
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
