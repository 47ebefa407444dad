"""Sends the ops down Triton's real launch path to a stand-in driver, and reads the binaries.

Run as `python -m tests.gpu.triton_builds CAPABILITY [--all]`, in a process without the interpreter.
It prints one JSON object per binary.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import triton

from tests.gpu import stand_in


def overwritten_operands(listing):
    """Writes to registers that a `wgmma` may still be reading, as ptxas 12.8 and 12.9 can emit."""
    in_use, found = set(), []
    for op, operands in re.findall(r"\*/\s+(?:@\S+\s+)?([A-Z]\S*) ([^;]*);", listing):
        if op.startswith("HGMMA") and (left := re.match(r"R\d+, R(\d+), gdesc", operands)):
            in_use |= set(range(int(left[1]), int(left[1]) + 4))
        elif op.startswith("WARPGROUP.DEPBAR") and operands.strip().endswith("0x0"):
            in_use.clear()
        elif result := re.match(r"(?:P[T\d], )?R(\d+)", operands):
            count = 4 if ".128" in op else 2 if re.search(r"64|WIDE|CS2R|^D", op) else 1
            if in_use.intersection(range(int(result[1]), int(result[1]) + count)):
                found.append(f"{op} {operands}")
    return found


def describe(built):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(built.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        listing = ""
        if re.search(r"wgmma\.mma_async[^;]*}, *{", built.asm["ptx"]):  # an operand in registers
            command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", cubin.name]
            listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ptx, ir = built.asm["ptx"], built.asm["ttir"]
    return {
        "triton": triton.__version__,
        "kernel": built.name,
        "target": int(re.search(r"\.target sm_(\d+)", ptx)[1]),
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": built.metadata.shared,
        "float32_dots": len(re.findall(r"tt\.dot .*xf32> \* ", ir)),
        "tf32x3_dots": len(re.findall(r"tt\.dot .*inputPrecision = tf32x3", ir)),
        "is_pipelined": "cp.async" in ptx,
        "tensor_cores": sorted(set(re.findall(r"\b(w?g?mma)\.\S*(?:tf32|f16)", ptx))),
        "overwritten_operands": overwritten_operands(listing),
        "atomics": sorted(set(re.findall(r"\b(?:atom|red)\.\S*?(\w+)\s", ptx))),
        # A float64 constant that fits a float32 has 29 zero bits, unless it is short anyway.
        "rounded_constants": sorted(
            set(re.findall(r"0d[0-9A-F]{6}(?!00)[0-9A-F]{2}[02468ACE]0{7}\b", ptx))
        ),
    }


def main(capability, everything):
    driver = stand_in.install(capability)
    from tests.gpu.launches import Recorder  # It imports torch, which comes after the driver.

    recorder = Recorder(driver)
    recorder.compare_keys(everything)
    recorder.record_ops(everything)
    for built, label in recorder.binaries.items():
        print(json.dumps(label | describe(built)))


if __name__ == "__main__":
    main(int(sys.argv[1]), "--all" in sys.argv)
