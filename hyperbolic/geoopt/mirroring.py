"""Makes each module of geoopt importable under `hyperbolic.`, with ours in their places."""

import sys
from functools import partial
from types import ModuleType

from hyperbolic.geoopt import manifolds
from hyperbolic.geoopt.importing import MODULES
from hyperbolic.geoopt.patching import HOMES
from hyperbolic.geoopt.replacing import FUNCTIONS, ORIGINALS


def mirror_modules() -> None:
    mirrors, changed = dict(MODULES), [*HOMES[1:], MODULES["geoopt.optim.sparse_radam"], *FUNCTIONS]
    mirrors["geoopt"], mirrors["geoopt.manifolds"] = sys.modules["hyperbolic.geoopt"], manifolds
    for home in changed[1:]:
        mirror = mirrors[home.__name__] = ModuleType(f"hyperbolic.{home.__name__}", home.__doc__)
        vars(mirror)["__getattr__"] = partial(getattr, home)  # for its private names
    for home in changed:
        ours = {cls.__name__: cls for cls in ORIGINALS} | FUNCTIONS.get(home, {})
        public = {
            name: mirrors.get(f"{home.__name__}.{name}", ours.get(name, value))
            for name, value in vars(home).items()
            if not name.startswith("_")
        }
        star = getattr(home, "__all__", list(public))
        vars(mirrors[home.__name__]).update(public, __all__=star)
    vars(mirrors["geoopt"])["optim"] = mirrors["geoopt.optim"]
    sys.modules.update({f"hyperbolic.{name}": module for name, module in mirrors.items()})
