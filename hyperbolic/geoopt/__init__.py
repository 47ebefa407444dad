"""A drop-in replacement for geoopt, whose ball, hyperboloid and optimisers run on our kernels.

Write `import hyperbolic.geoopt as geoopt` in place of `import geoopt`. The classes here are
subclasses of geoopt's, with its signatures, clip radii and `state_dict` keys. A call that no kernel
can serve runs geoopt's code. Every other name is geoopt's, and each of its modules can be imported
from here, as in `from hyperbolic.geoopt.optim import RiemannianAdam`.

Example:
    >>> import torch
    >>> import hyperbolic.geoopt as geoopt
    >>> geoopt.PoincareBall().dist0(torch.tensor([0.5, 0.0]))
    tensor(1.0986)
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
