"""Structural probes, which ask whether a simple map of word vectors recovers the syntax tree.

Each folder imports only from those after it: `runs`, then `training` and `scoring`, then `probes`,
then `tasks`. The modules beside those folders hold the code that all of them use.
"""

import sys

from hyperbolic.probes.structural.probes import base, classic, head, lorentz
from hyperbolic.probes.structural.probes.classic import StructuralProbe

# A pickled probe names the modules of its class and of its hooks. Probes that users have stored
# name this module for `StructuralProbe`, or one of the following.
_PICKLED_MODULES = {"probe": base, "classic": classic, "head_probe": head, "lorentz": lorentz}
sys.modules.update({f"{__name__}.{name}": module for name, module in _PICKLED_MODULES.items()})
