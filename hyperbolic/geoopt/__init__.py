"""geoopt, with its ball on our kernels: `import hyperbolic.geoopt as geoopt`.

Every other name is geoopt's own.
"""

from typing import Any

try:
    import geoopt as _geoopt
except ModuleNotFoundError as error:
    if error.name != "geoopt":
        raise
    raise ModuleNotFoundError(
        "this needs geoopt, the extra of that name: pip install geoopt==0.5.1", name="geoopt"
    ) from None

from hyperbolic.geoopt.manifolds import (
    PoincareBall,
    PoincareBallExact,
    Stereographic,
    StereographicExact,
)
from hyperbolic.geoopt.patching import patch, unpatch

__all__ = [
    "PoincareBall",
    "PoincareBallExact",
    "Stereographic",
    "StereographicExact",
    "patch",
    "unpatch",
]


def __getattr__(name: str) -> Any:
    return getattr(_geoopt, name)
