"""Builds the compiled modules. They hold no torch, so one binary serves every version of it."""

import os
import runpy
import sys
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = ["-std=c++17", "-O3", "-fno-math-errno", "-fvisibility=hidden", "-g0"]
# Python's own flags include -fwrapv, which gets in the way of loop optimisation.
FLAGS += ["-fno-wrapv", "-ffp-contract=fast"]
CUDA_MODULE = "hyperbolic._cuda"
CUDA_WARNING = "_cuda_warning.txt"  # kernels/cuda.py reads this file.
# The objects outlive pip's temporary folder, so that a later build can reuse them.
OBJECTS = Path("build/objects").resolve()

# These are run by their paths, since a build does not have the project's folder on `sys.path`.
nvcc, stamps, units = (runpy.run_path(f"csrc/{name}.py") for name in ("nvcc", "stamps", "units"))


class BuildKernels(build_ext):
    cuda_warning: str | None = None

    def run(self) -> None:
        sources = stamps["digest"](Path())
        super().run()
        module = Path(self.get_ext_fullpath(CUDA_MODULE))
        if self.inplace and self.cuda_warning and not self.built_cuda_module.exists():
            module.unlink(missing_ok=True)  # An earlier build's would not match the sources.
        module.with_name(CUDA_WARNING).unlink(missing_ok=True)
        if self.cuda_warning:
            print(f"warning: {self.cuda_warning}", file=sys.stderr)
            module.with_name(CUDA_WARNING).write_text(self.cuda_warning + "\n", "utf-8")
        for extension in self.extensions:
            built = Path(self.get_ext_fullpath(extension.name))
            if self.inplace and built.exists():  # The GPU checks reuse a module by its stamp.
                stamps["stamp_of"](built).write_text(sources, "utf-8")

    def build_extension(self, ext: Extension) -> None:
        output = Path(self.get_ext_fullpath(ext.name))
        output.unlink(missing_ok=True)  # Only the objects are reused.
        includes = [f"-I{folder}" for folder in (*ext.include_dirs, *self.include_dirs)]
        module = [Path(source).resolve() for source in ext.sources], includes
        if ext.name == CUDA_MODULE:
            self.built_cuda_module = output
            self.cuda_warning = nvcc["build"](NVCC, module, OBJECTS, output, self.force)
            return
        compiler = getattr(self.compiler, "compiler_so_cxx", None) or self.compiler.compiler_so
        command = [*compiler, *ext.extra_compile_args, "-c"]
        all_units = [*units["cpu_units"](units["INSTRUCTION_SETS"]), module]
        objects = units["compile_units"](command, all_units, OBJECTS, self.force)
        self.compiler.link_shared_object(
            list(map(str, objects)),
            str(output),
            library_dirs=ext.library_dirs,
            extra_postargs=ext.extra_link_args,
            target_lang="c++",
        )


NVCC = nvcc["find"]()
OPTIONS = {"extra_compile_args": FLAGS, "extra_link_args": ["-pthread"]}
MODULES = [Pybind11Extension("hyperbolic._cpu", ["csrc/cpu/module.cpp"], **OPTIONS)]
if NVCC:
    MODULES.append(Pybind11Extension(CUDA_MODULE, ["csrc/cuda/module.cu"], optional=True))
# The Makefile's editable install leaves the modules out, since it builds them at the same time.
if os.environ.get("HYPERBOLIC_BUILD_MODULES") == "0":
    MODULES = []

# pyproject.toml has no way to state a licence that setuptools accepts both before and after 77.
setup(cmdclass={"build_ext": BuildKernels}, ext_modules=MODULES, license="MIT")
