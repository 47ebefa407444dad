"""Finds a probe's class by the name that flags and run folders give it."""

import inspect
from collections.abc import Callable
from functools import partial

from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.probes.classic import CLASSIC_PROBES, EUCLIDEAN, StructuralProbe
from hyperbolic.probes.structural.probes.lorentz import LORENTZ, LorentzProbe
from hyperbolic.probes.structural.user_classes import load_user_class

BUILTIN_PROBES = (*CLASSIC_PROBES, LORENTZ)


def probe_class(name: str) -> Callable[..., Probe]:
    """Return the constructor of a probe, which takes the width of the vectors and the rank.

    Args:
        name: The name of a built-in probe, or `package.module:Class` for a user's.

    Raises:
        InputError: If there is no such probe, or the user's class is incomplete.
    """
    if name in CLASSIC_PROBES:
        return partial(StructuralProbe, kind=name)
    return LorentzProbe if name == LORENTZ else load_user_class(name, Probe, BUILTIN_PROBES)


def accepts_keyword(name: str, keyword: str) -> bool:
    """Return whether the constructor of the probe `name` has the parameter `keyword`."""
    return keyword in inspect.signature(probe_class(name)).parameters


def has_curvature(name: str) -> bool:
    """Return whether the curvature option has any effect on the probe `name`."""
    return name != EUCLIDEAN and accepts_keyword(name, "curvature")
