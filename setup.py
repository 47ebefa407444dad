"""Builds the compiled modules. They hold no torch, so one binary serves every version of it."""

import os
import platform
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = ["-std=c++17", "-O3", "-fno-math-errno", "-fvisibility=hidden", "-g0"]
# Python's own flags include -fwrapv, which gets in the way of loop optimisation.
KERNEL_FLAGS = [*FLAGS, "-fno-wrapv", "-ffp-contract=fast"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw"]
HEADERS = sorted(str(path) for path in Path("csrc").rglob("*.h"))
CUDA_MODULE = "hyperbolic._cuda"
CUDA_WARNING = "_cuda_warning.txt"  # which kernels/cuda.py reads

# A build has no project folder on its path.
nvcc, stamps = runpy.run_path("csrc/nvcc.py"), runpy.run_path("csrc/stamps.py")


def instruction_sets() -> dict[str, list[str]]:
    machine = platform.machine().lower()
    if machine in {"x86_64", "amd64"}:
        return {"avx512": AVX512, "avx2": AVX2, "baseline": []}
    return {"neon": []} if machine in {"aarch64", "arm64"} else {"baseline": []}


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or True
        self.cuda_warning: str | None = None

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
        if ext.name == CUDA_MODULE:
            self.built_cuda_module = Path(self.get_ext_fullpath(ext.name))
            folders = [*ext.include_dirs, *self.include_dirs]
            self.cuda_warning = nvcc["build"](NVCC, ext.sources, folders, self.built_cuda_module)
        else:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                ext.extra_objects = list(pool.map(self.compile_cpu_kernels, instruction_sets()))
            super().build_extension(ext)

    def compile_cpu_kernels(self, name: str) -> str:
        (unit,) = self.compiler.compile(
            ["csrc/cpu/kernels.cpp"],
            output_dir=str(Path(self.build_temp, name)),
            macros=[("HYPERBOLIC_KERNELS", name)],
            include_dirs=["csrc"],
            extra_postargs=KERNEL_FLAGS + instruction_sets()[name],
        )
        return unit


NVCC = nvcc["find"]()
MODULES = [
    Pybind11Extension(
        "hyperbolic._cpu",
        ["csrc/cpu/module.cpp"],
        depends=[*HEADERS, "csrc/cpu/kernels.cpp"],
        include_dirs=["csrc"],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
    )
]
if NVCC:
    sources = ["csrc/cuda/module.cu"]
    MODULES.append(Pybind11Extension(CUDA_MODULE, sources, include_dirs=["csrc"], optional=True))

# pyproject.toml has no way to state a licence that setuptools accepts both before and after 77.
setup(cmdclass={"build_ext": BuildKernels}, ext_modules=MODULES, license="MIT")
