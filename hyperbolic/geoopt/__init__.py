"""geoopt, with its ball and hyperboloid on our kernels: `import hyperbolic.geoopt as geoopt`.

Every other name, and every module that holds nothing of ours, is geoopt's own.
"""

from typing import Any

from hyperbolic.geoopt.importing import geoopt as _geoopt

# isort: split
from hyperbolic.geoopt import ball_math, lorentz_math, optimisers  # noqa: F401
from hyperbolic.geoopt.lorentz import Lorentz
from hyperbolic.geoopt.manifolds import (
    PoincareBall,
    PoincareBallExact,
    Stereographic,
    StereographicExact,
)
from hyperbolic.geoopt.mirroring import mirror_modules as _mirror_modules
from hyperbolic.geoopt.patching import patch, unpatch

__all__ = [
    "Lorentz",
    "PoincareBall",
    "PoincareBallExact",
    "Stereographic",
    "StereographicExact",
    "patch",
    "unpatch",
]
__all__ += [name for name in vars(_geoopt) if not name.startswith("_") and name not in __all__]

_mirror_modules()


def __getattr__(name: str) -> Any:
    return getattr(_geoopt, name)
