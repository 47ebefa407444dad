"""Says which units the compiled modules are made of, and compiles those side by side.

The units are found by their folders, so a new op needs no entry here. The compiler lists the files
that each unit reads (`-MMD`), and a unit is compiled again only when one of those has changed. The
tests and the instruction counts build the same units with other flags.
"""

import hashlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CSRC = Path(__file__).resolve().parent
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw"]
# These are the flags of each instruction set, numbered as csrc/cpu/module.cpp expects.
INSTRUCTION_SETS = [[], AVX2, AVX512] if platform.machine().lower() in {"x86_64", "amd64"} else [[]]

# A unit is some files, which are compiled one after another as one source, and its extra flags.
Unit = tuple[list[Path], list[str]]


def cpu_units(sets: Sequence[list[str]]) -> list[Unit]:
    """Return three units for each instruction set, and one for the named arguments.

    The pairwise ops share a unit, because each would otherwise compile the matrix products again.
    """
    rows = [CSRC / "cpu/ops/rows.cpp", *sorted(CSRC.glob("row_ops/*.h"))]
    attention = [CSRC / "cpu/ops/attention.cpp"]
    others = sorted(set(CSRC.glob("cpu/ops/*.cpp")) - {*rows, *attention})
    units = [
        (files, [*flags, f"-DHYPERBOLIC_SET={number}", f"-DHYPERBOLIC_SETS={len(sets)}"])
        for files in (rows, others, attention)
        for number, flags in enumerate(sets)
    ]
    return [*units, ([CSRC / "arguments.cpp"], [])]


def cuda_units() -> list[Unit]:
    """Return a unit for each op, for each file of row ops, and for the named arguments."""
    rows = CSRC / "cuda/ops/rows.cu"
    groups = [[op] for op in sorted(CSRC.glob("cuda/ops/*.cu")) if op != rows]
    groups += [[rows, header] for header in sorted(CSRC.glob("row_ops/*.h"))]
    return [(files, []) for files in (*groups, [CSRC / "arguments.cpp"])]


def _name(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _make(command: list[str], output: Path, inputs: Sequence[Path]) -> Path:
    """Run the command, unless there are inputs and the output is newer than all of them."""
    made = output.stat().st_mtime_ns if output.exists() else -1
    if not inputs or any(not path.exists() or path.stat().st_mtime_ns > made for path in inputs):
        partial = output.with_name(f"partial-{output.name}")

        command = [*command, "-o", str(partial)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        print(done.stdout, end="", file=sys.stderr)
        done.check_returncode()
        partial.replace(output)
    return output


def compile_units(
    command: Sequence[str], units: Sequence[Unit], folder: Path, force: bool = False
) -> list[Path]:
    """Compile the units into `folder`, on all cores or on MAX_JOBS of them, and return the results.

    `command` is the compiler with its flags, including `-c` or the like. A failure raises
    `subprocess.CalledProcessError`. With `force`, no earlier result is reused.
    """
    folder.mkdir(parents=True, exist_ok=True)
    version = subprocess.run([command[0], "--version"], capture_output=True, check=False).stdout

    def compile_unit(unit: Unit) -> Path:
        files, flags = unit
        stem = folder / f"{files[-1].stem}-{_name(version, command, unit)}"
        source, listing = stem.with_suffix(files[0].suffix), stem.with_suffix(".d")
        if not source.exists():
            source.write_text("".join(f'#include "{file}"\n' for file in files), "utf-8")
        # The list is a rule for make: the target, a colon, and the paths with escaped spaces.
        rule = listing.read_text("utf-8") if listing.exists() and not force else ""
        words = re.findall(r"(?:\\.|[^\s\\])+", rule.partition(": ")[2])
        inputs = [Path(re.sub(r"\\(.)", r"\1", word)) for word in words]
        arguments = *flags, f"-I{CSRC}", "-MMD", "-MF", str(listing), str(source)
        return _make([*command, *arguments], stem.with_suffix(".o"), inputs)

    with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS") or os.cpu_count() or 1)) as pool:
        return list(pool.map(compile_unit, units))


def link(command: Sequence[str], objects: Sequence[Path]) -> Path:
    """Link the objects into a file beside them, unless that is up to date, and return its path."""
    output = objects[0].with_name(f"linked-{_name(command, objects)}")
    return _make([command[0], *map(str, objects), *command[1:]], output, objects)
