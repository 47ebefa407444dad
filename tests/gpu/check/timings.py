"""Jobs that compile and time the works of bench/gpu_works.py, and the CSV that they write."""

import csv

import torch
from torch._inductor import config as inductor

from bench.gpu_works import RIVALS
from bench.measure import graph_ms, loop_ms, peak_mib
from hyperbolic.kernels.triton import launch
from tests.gpu.miscompiles import find_miscompiles

FIELDS = "work", "implementation", "loop_ms", "graph_ms", "peak_mib", "error", "hardware"
# This is above the ops' own error, since rounding turns a pair's gradient round at the kink of an
# L1 loss. The rivals' errors are only recorded.
TOLERANCE = 1e-3
_scanned = set()


def start_csv(path):
    path.write_text(",".join(FIELDS) + "\n")
    return path


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def add_row(path, device, work, implementation, **figures):
    hardware = torch.cuda.get_device_name() if device == "cuda" else "rehearsal"
    row = {"work": work.name, "implementation": implementation, "hardware": hardware} | figures
    with path.open("a", newline="") as file:
        csv.DictWriter(file, FIELDS, lineterminator="\n").writerow(row)


def new_miscompiles():
    """Return the faults of the Triton binaries that were first launched since the last call."""
    new = set(launch.binaries.values()) - _scanned
    _scanned.update(new)
    return [
        f"{built.name} is miscompiled: {line}" for built in new for line in find_miscompiles(built)
    ]


def assert_binaries_are_sound():
    faults = new_miscompiles()
    assert not faults, faults[0]


def _prepare(device, work, implementation):
    rival = RIVALS.get(implementation)
    torch.set_float32_matmul_precision("high" if rival and rival.uses_tf32 else "highest")
    # Inductor would keep the block sizes that it chose while other workers shared the GPU.
    inductor.autotune_local_cache = False
    torch.manual_seed(0)
    return work.prepare(device, rival)


def compile_work(device, work, implementation):
    """Fill the compilers' caches on disk, which many workers can do at once."""
    _prepare(device, work, implementation).run()


def time_work(device, work, implementation, path):
    """Add a row to the CSV. Return the time in a graph, or without a graph the time in a loop."""
    prepared = _prepare(device, work, implementation)
    error = prepared.error()
    found = {"error": f"{error:.1e}", "loop_ms": f"{loop_ms(prepared.run, device):.4g}"}
    try:
        if device == "cuda" and prepared.can_be_captured:
            found["peak_mib"] = f"{peak_mib(prepared.run, on_gpu=True):.1f}"
            found["graph_ms"] = f"{graph_ms(prepared.run):.4g}"
    finally:  # A capture that fails does not cost the other time.
        add_row(path, device, work, implementation, **found)
    assert implementation in RIVALS or error < TOLERANCE, f"off by {error:.2g}"
    return float(found.get("graph_ms", found["loop_ms"]))
