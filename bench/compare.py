"""Times every workload of the CPU benchmarks in this checkout and in another, taking turns.

    python -m bench.compare OTHER_CHECKOUT [PART_OF_A_NAME ...]

Both must be built. It prints this checkout's least time over the other's, for each workload that
both have, so that a change which slows an op down shows. A ratio varies by about a tenth from run
to run, so time a doubtful workload again by its name.
"""

import subprocess
import sys
from pathlib import Path

ROUNDS, SECONDS_A_ROUND = 6, 0.08
# Each checkout runs this with its own package and workloads. For each name that it is sent, it
# answers with the least time of some calls.
WORKER = f"""
import functools, sys, time, torch
from bench.workloads import SUITES

workloads = {{f"{{suite}} {{w.name}}": w for suite, listed in SUITES.items() for w in listed()}}
print(*workloads, sep="|", flush=True)

@functools.lru_cache(1)
def prepare(workload):
    torch.manual_seed(0)
    inputs = workload.build(workload.count, "cpu")
    tensors = [tensor.requires_grad_(workload.has_backward) for tensor in inputs.tensors]
    if not workload.has_backward:
        return lambda: inputs.ours(*tensors)
    grad = torch.randn_like(inputs.ours(*tensors))
    return lambda: torch.autograd.grad(inputs.ours(*tensors), tensors, grad)

for line in sys.stdin:
    run, times = prepare(workloads[line.strip()]), []
    while sum(times) < {SECONDS_A_ROUND}:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(min(times), flush=True)
"""


class Worker:
    """A process that times the workloads of one checkout."""

    def __init__(self, checkout: Path) -> None:
        command, pipe = [sys.executable, "-c", WORKER], subprocess.PIPE
        self._process = subprocess.Popen(command, cwd=checkout, stdin=pipe, stdout=pipe, text=True)
        self.names = self._answer().split("|")

    def seconds(self, name: str) -> float:
        print(name, file=self._process.stdin, flush=True)
        return float(self._answer())

    def _answer(self) -> str:
        assert self._process.stdout is not None
        return self._process.stdout.readline().strip()


def main(other: Path, wanted: list[str]) -> None:
    workers = Worker(Path(__file__).parent.parent), Worker(other)
    shared = [name for name in workers[0].names if name in workers[1].names]
    for name in (name for name in shared if not wanted or any(part in name for part in wanted)):
        rounds = [[worker.seconds(name) for worker in workers]]
        if min(rounds[0]) < 1:  # A call that takes seconds varies little, and is timed once.
            rounds += ([worker.seconds(name) for worker in workers] for _ in range(ROUNDS - 1))
        ours, theirs = map(min, zip(*rounds, strict=True))
        print(f"{name:64} {1e3 * ours:10.3f} ms {ours / theirs:6.2f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
