"""Builds the compiled modules. They hold no torch, so one binary serves every version of it."""

import os
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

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


def find_nvcc() -> str | None:
    if os.environ.get("HYPERBOLIC_BUILD_CUDA") == "0":
        return None
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    folders = [str(toolkit), os.environ.get("PATH", "")]
    return shutil.which(
        "nvcc", path=os.pathsep.join(folders if "CUDA_HOME" in os.environ else folders[::-1])
    )


def cuda_targets() -> list[str]:
    flags = []
    for entry in re.split(
        r"[;,\s]+", os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip() or "8.0;9.0+PTX"
    ):
        parsed = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if parsed is None:
            raise ValueError(
                f"TORCH_CUDA_ARCH_LIST has {entry!r}; write entries like 8.0 or 9.0+PTX"
            )
        number = parsed[1] + parsed[2]
        flags.append(f"-gencode=arch=compute_{number},code=sm_{number}")
        if parsed[3]:
            flags.append(f"-gencode=arch=compute_{number},code=compute_{number}")
    return flags


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or True

    def build_extension(self, ext: Extension) -> None:
        if ext.name.endswith("_cuda"):
            self.build_with_nvcc(ext, Path(self.get_ext_fullpath(ext.name)))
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

    def build_with_nvcc(self, ext: Extension, output: Path) -> None:
        output.parent.mkdir(parents=True, exist_ok=True)
        includes = [f"-I{folder}" for folder in (*ext.include_dirs, *self.include_dirs)]
        host_flags = "-Xcompiler=-fPIC,-fvisibility=hidden"
        command = [
            NVCC,
            "-std=c++17",
            "-O3",
            "--shared",
            "--threads=0",
            host_flags,
            *cuda_targets(),
        ]
        if subprocess.run([*command, *includes, *ext.sources, "-o", output]).returncode != 0:
            raise CompileError("nvcc failed; HYPERBOLIC_BUILD_CUDA=0 installs without its kernels")


NVCC = find_nvcc()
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
    MODULES.append(
        Pybind11Extension("hyperbolic._cuda", ["csrc/cuda/module.cu"], include_dirs=["csrc"])
    )

setup(cmdclass={"build_ext": BuildKernels}, ext_modules=MODULES)
