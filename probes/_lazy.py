"""Lets a package name its functions without importing their modules, some of which are slow."""

from collections.abc import Callable
from importlib import import_module


def load_on_first_use(
    package: str, names_by_module: dict[str, str]
) -> tuple[list[str], Callable[[str], object]]:
    """The package's `__all__` and `__getattr__`."""
    modules = {name: module for module, names in names_by_module.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return list(modules), load
