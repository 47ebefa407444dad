"""Sends the ops down Triton's real launch path to a stand-in driver, and reads the binaries.

Run as `python -m tests.gpu.triton_builds CAPABILITY [--all]`, in a process without the interpreter.
It prints one JSON object per binary.
"""

import json
import re
import sys

import triton

from tests.gpu import stand_in
from tests.gpu.miscompiles import find_miscompiles, inspect_binary

WARPS_DOWN = r"nvidia_mma<.*warpsPerCTA = \[(\d+)"  # how many warps divide the rows of a product


def describe(built):
    usage = inspect_binary(built, triton.knobs.nvidia.cuobjdump, "--dump-resource-usage")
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
        "float64_dots": len(re.findall(r"tt\.dot .*xf64> \* ", ir)),
        "is_pipelined": "cp.async" in ptx,
        "tensor_cores": sorted(set(re.findall(r"\b(w?g?mma)\.\S*(?:tf32|f16)", ptx))),
        "warps_down": max(map(int, re.findall(WARPS_DOWN, built.asm["ttgir"])), default=0),
        "miscompiles": find_miscompiles(built),
        "atomics": sorted(set(re.findall(r"\b(?:atom|red)\.\S*?(\w+)\s", ptx))),
        # A float64 constant that was rounded to float32 is long, but ends in 29 zero bits.
        "rounded_constants": re.findall(r"0d[0-9A-F]{6}(?!00)[0-9A-F]{2}[02468ACE]0{7}\b", ptx),
    }


def record_windows(recorder):
    """Compile the kernels for two sets of wide points, and check that no size needs another."""
    import torch

    from hyperbolic import lorentz

    recorder._describe("lorentz_cross_entropy", 128, torch.float32)
    counts = []
    for points in 40, 1, 4200:
        x, y = (torch.zeros(points, 128, requires_grad=True) for _ in "xy")
        lorentz.cross_entropy(x, y, symmetric=True).backward()
        counts.append(len(recorder.binaries))
    assert len(set(counts)) == 1, "a new length needs a new binary"


def main(capability, everything):
    driver = stand_in.install(capability)
    # These import torch, which comes after the driver.
    from hyperbolic.kernels import tuning
    from tests.gpu.launches import Recorder

    recorder = Recorder(driver)
    with tuning.override(tuning.estimate(divmod(capability, 10), multiprocessors=132)):
        recorder.compare_keys(everything)
        recorder.record_ops(everything)
        record_windows(recorder)
    for built, label in recorder.binaries.items():
        print(json.dumps(label | describe(built)))


if __name__ == "__main__":
    main(int(sys.argv[1]), "--all" in sys.argv)
