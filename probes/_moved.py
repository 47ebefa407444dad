"""The modules of earlier releases, which scripts import and pickles name."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PREFIX = "hyperbolic.probes."
# Each with the modules that now have its names. `structural` and `tense.labels` have become
# packages, whose `__init__.py` does the same.
MOVED = {
    "cache": "store.cache",
    "checkpoints": "structural.checkpoints",
    "demonstration": "structural.demonstration",
    "encoder": "vectors.encoder",
    "experiment": "structural.experiment structural.settings data.inspection",
    "features": "vectors.features vectors.entry",
    "metrics": "structural.scores",
    "own_features": "vectors.own_features",
    "parsing": "structural.parsing data.sentences data.words",
    "runs": "structural.runs",
    "synthetic": "data.synthetic",
    "tense.languages": "tense.labels.languages",
    "training": "structural.training",
    "treebank": "data.treebank data.sentences",
    "ud": "data.ud",
    "workers": "store.workers",
}


class _Moved(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_moved = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(name, self) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        for home in MOVED[module.__name__.removeprefix(_PREFIX)].split():
            names = vars(import_module(_PREFIX + home))
            vars(module).update({name: v for name, v in names.items() if not name.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Moved())
