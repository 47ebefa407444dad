"""Extensions for Griffe, the library that reads the docstrings for the manual's reference."""

import re

import griffe


class LoadKernels(griffe.Extension):
    """Loads `hyperbolic.kernels`, which Griffe would skip because it has no `__init__.py`."""

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        kernels = griffe.load(
            "kernels",
            search_paths=[pkg.filepath.parent],
            allow_inspection=False,
            try_relative_path=False,
        )
        pkg.set_member("kernels", kernels)


class ExamplesAsCode(griffe.Extension):
    """Renames `Example:` to `Examples:`, the only section whose `>>>` lines are shown as code."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
