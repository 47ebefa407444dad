"""Makes each module of geoopt importable under `hyperbolic.geoopt`, with our replacements in it."""

import sys
from functools import partial
from types import ModuleType

from hyperbolic.geoopt import manifolds
from hyperbolic.geoopt.importing import MODULES
from hyperbolic.geoopt.patching import CLASS_MODULES
from hyperbolic.geoopt.replacing import FUNCTIONS, ORIGINALS


def mirror_modules() -> None:
    """Register a copy of each module that has a replacement, and each other module as it is."""
    mirrors = dict(MODULES)
    changed = [*CLASS_MODULES[1:], MODULES["geoopt.optim.sparse_radam"], *FUNCTIONS]
    mirrors["geoopt"], mirrors["geoopt.manifolds"] = sys.modules["hyperbolic.geoopt"], manifolds
    for source in changed[1:]:  # The first is geoopt.manifolds, which has its mirror already.
        mirror = ModuleType(f"hyperbolic.{source.__name__}", source.__doc__)
        mirrors[source.__name__] = mirror
        vars(mirror)["__getattr__"] = partial(getattr, source)  # This serves the private names.
    for source in changed:
        ours = {cls.__name__: cls for cls in ORIGINALS} | FUNCTIONS.get(source, {})
        public = {
            name: mirrors.get(f"{source.__name__}.{name}", ours.get(name, value))
            for name, value in vars(source).items()
            if not name.startswith("_")
        }
        exported = getattr(source, "__all__", list(public))
        vars(mirrors[source.__name__]).update(public, __all__=exported)
    vars(mirrors["geoopt"])["optim"] = mirrors["geoopt.optim"]
    sys.modules.update({f"hyperbolic.{name}": module for name, module in mirrors.items()})
