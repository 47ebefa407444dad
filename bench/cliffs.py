"""Times the work that is unlike the other benchmarks': clusters, shared tables and small calls.

    python -m bench.cliffs [--device cuda] [--csv FILE] [PART_OF_A_NAME ...]

Each work takes turns with its yardstick, call by call, as the parts of a training step do. So
neither finds the caches or the allocator as it left them. The yardstick is a rival, or else our own
op on an easier input. Nothing is timed until it is right.
"""

from functools import partial

import torch

from bench.cliff_works import CLIFFS, Cliff
from bench.measure import ms_in_turns, peak_mib, run_command, shown_ms


def measure(cliff: Cliff, device: str) -> dict[str, str]:
    """Return the work's cells of the CSV file."""
    torch.manual_seed(0)
    torch.compiler.reset()
    usual = torch.get_num_threads()
    torch.set_num_threads(cliff.threads or usual)
    calls = cliff.build(device)
    ours, theirs = ms_in_turns([*calls], device)
    torch.set_num_threads(usual)
    return {
        "ms": shown_ms(ours),
        "MiB": f"{peak_mib(calls[0], on_gpu=device == 'cuda'):.0f}",
        "yardstick": cliff.yardstick,
        "time over the yardstick's": f"{ours / theirs:.2f}",
    }


if __name__ == "__main__":
    run_command(__doc__, {cliff.name: partial(measure, cliff) for cliff in CLIFFS})
