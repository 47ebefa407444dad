"""Makes each module of geoopt importable under `hyperbolic.`, with our classes in their places."""

import sys
from types import ModuleType

from hyperbolic.geoopt import manifolds
from hyperbolic.geoopt.importing import MODULES
from hyperbolic.geoopt.patching import HOMES
from hyperbolic.geoopt.replacing import ORIGINALS


def mirror_modules() -> None:
    mirrors = dict(MODULES)
    mirrors["geoopt"], mirrors["geoopt.manifolds"] = sys.modules["hyperbolic.geoopt"], manifolds
    for home in HOMES[2:]:
        mirrors[home.__name__] = ModuleType(f"hyperbolic.{home.__name__}", home.__doc__)
    ours = {cls.__name__: cls for cls in ORIGINALS}
    for home in HOMES[1:]:
        public = {
            name: mirrors.get(f"{home.__name__}.{name}", ours.get(name, value))
            for name, value in vars(home).items()
            if not name.startswith("_")
        }
        star = getattr(home, "__all__", list(public))
        vars(mirrors[home.__name__]).update(public, __all__=star)
    sys.modules.update({f"hyperbolic.{name}": module for name, module in mirrors.items()})
