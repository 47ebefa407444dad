"""Builds the compiled modules. They hold no torch, so one binary serves every version of it."""

import os
import platform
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


def instruction_sets() -> dict[str, list[str]]:
    machine = platform.machine().lower()
    if machine in {"x86_64", "amd64"}:
        return {"avx512": AVX512, "avx2": AVX2, "baseline": []}
    return {"neon": []} if machine in {"aarch64", "arm64"} else {"baseline": []}


class BuildKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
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


setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=[
        Pybind11Extension(
            "hyperbolic._cpu",
            ["csrc/cpu/module.cpp"],
            depends=[*HEADERS, "csrc/cpu/kernels.cpp"],
            include_dirs=["csrc"],
            extra_compile_args=FLAGS,
            extra_link_args=["-pthread"],
        )
    ],
)
