"""Chooses the GPU targets, and builds the CUDA module for setup.py.

If nvcc cannot build it, the install still succeeds, with a warning.
"""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

# A card runs the code of any earlier card of its generation, so 8.6 also serves 8.9.
EVERY_GPU = ("7.5", "8.0", "8.6", "9.0", "10.0", "12.0")
FLAGS = ("-std=c++17", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden")
TARGET = re.compile(r"(\d+)\.(\d)([af]?)(\+PTX)?")


units = runpy.run_path(str(Path(__file__).with_name("units.py")))


def find() -> str | None:
    """Return the path of nvcc, or None if there is none or the module is not wanted."""
    if os.environ.get("HYPERBOLIC_BUILD_CUDA") == "0":
        return None
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    folders = [str(toolkit), os.environ.get("PATH", "")]
    return shutil.which(
        "nvcc", path=os.pathsep.join(folders if "CUDA_HOME" in os.environ else folders[::-1])
    )


def output_of(*command: str) -> str:
    """Return what a program prints, or nothing if it is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def wanted_targets() -> list[str]:
    """Return the targets that the user names, or else those of this machine's cards, if any."""
    if named := re.findall(r"[^;,\s]+", os.environ.get("TORCH_CUDA_ARCH_LIST", "")):
        return named
    cards = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    return sorted(set(re.findall(r"\d+\.\d", cards)))


def choose_targets(nvcc: str) -> tuple[list[str], list[str]]:
    """Return the targets to build, and those that are wanted but that this nvcc lacks."""
    known = re.findall(r"sm_(\d+)", output_of(nvcc, "--list-gpu-code"))

    def is_known(target: str) -> bool:
        parts = TARGET.fullmatch(target)
        return parts is not None and parts[1] + parts[2] in known

    if wanted := wanted_targets():
        return list(filter(is_known, wanted)), [t for t in wanted if not is_known(t)]
    if not (targets := list(filter(is_known, EVERY_GPU))):
        return [], list(EVERY_GPU)
    return [*targets[:-1], f"{targets[-1]}+PTX"], []  # A later card compiles the PTX.


def target_flags(target: str) -> list[str]:
    number = target.removesuffix("+PTX").replace(".", "")
    kinds = ("sm", "compute") if target.endswith("+PTX") else ("sm",)
    return [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]


def build(
    nvcc: str, entry: tuple[list[Path], list[str]], folder: Path, output: Path, force: bool = False
) -> str | None:
    """Build the module from the unit `entry` and those of the ops, with the objects in `folder`.

    Returns a warning if the module, or one of its targets, is left out.
    """
    output.parent.mkdir(parents=True, exist_ok=True)
    output.unlink(missing_ok=True)
    targets, lacking = choose_targets(nvcc)
    release = re.search(r"release ([\d.]+)", output_of(nvcc, "--version"))
    name = f"nvcc {release[1]}" if release else "nvcc"
    gap = f"{name} has no target {', '.join(lacking)}"
    advice = "reinstall with another nvcc, or set TORCH_CUDA_ARCH_LIST to entries like 8.0;9.0+PTX"
    if not targets:
        return f"the CUDA kernels were not built, since {gap}: {advice}"

    command = [nvcc, *FLAGS, *(flag for target in targets for flag in target_flags(target))]
    try:
        all_units = [*units["cuda_units"](), entry]
        objects = units["compile_units"]([*command, "-c"], all_units, folder, force)
        shutil.copy(units["link"]([*command, "--shared"], objects), output)
    except subprocess.CalledProcessError as error:
        first = re.search(r".*(error|fatal).*", error.stdout)
        cause = " ".join(first[0].split()) if first else f"exit status {error.returncode}"
        return f"the CUDA kernels were not built, since {name} failed ({cause}): {advice}"
    return f"the CUDA kernels are only for {', '.join(targets)}, since {gap}" if lacking else None
