"""`make gpu-check`: builds in place, tests and times the GPU back ends, and installs nothing.

Every step runs even if an earlier one failed, and all output goes to `gpu-check.log`. With
`--rehearse` the same steps run on the CPU, at small sizes, under the interpreter and the emulation.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent.parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
SECONDS = 460  # in all, of which no step may take more than half


def execute(seconds, command, environment):
    """Whether it passed, and what it printed."""
    with tempfile.TemporaryFile("w+") as output:
        options = {"cwd": ROOT, "env": os.environ | environment, "stdout": output, "stderr": output}
        process = None
        try:
            process = subprocess.Popen(command, **options)
            passed, fault = not process.wait(seconds), ""
        except (OSError, subprocess.TimeoutExpired) as error:
            passed, fault = False, f"{error}\n"
            if process:  # Interrupted, pytest still prints its failures and writes its CSV.
                process.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                process.kill()
        output.seek(0)
        return passed, f"$ {' '.join(map(str, command))}\n{output.read()}{fault}"


def steps(out, rehearse):
    """Each step's commands run at the same time: most of a test's time is Triton's compiler."""
    arch = "9.0" if rehearse else "{}.{}".format(*torch.cuda.get_device_capability())
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    yield "build", [(build, {"TORCH_CUDA_ARCH_LIST": arch})]

    shards = min(len(os.sched_getaffinity(0)), 14)
    suite = [*PYTEST, "tests/ops", "-m", "gpu and not full" if rehearse else "gpu"]
    shared = {"CI": "1", "OMP_NUM_THREADS": "1"}  # With CI set, a missing back end is a failure.
    checks = [([sys.executable, "-m", "hyperbolic", "info", "--check"], {})]
    checks += [(suite, shared | {"HYPERBOLIC_TEST_SHARD": f"{i}/{shards}"}) for i in range(shards)]
    small = [*PYTEST, "tests/ops/test_kernels.py", "-m", "gpu", "-k", "sizes and 33-67 and float32"]
    for tool in ("memcheck", "racecheck"):
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        sanitizer += [f"--kernel-name=kns={name}_kernel" for name in ("pair", "row", "prepare")]
        sanitizer += [f"--kernel-name=kns={name}_kernel" for name in ("matvec", "sum", "copies")]
        exact_buffers = shared | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        checks.append((small if rehearse else sanitizer + small, exact_buffers))
    yield "op suite, graphs, training, compute-sanitizer", checks

    bench = [*PYTEST, "bench/test_ops.py", "--benchmark-quiet", "--benchmark-max-time=0.2"]
    suite_name = "rehearsal" if rehearse else "gpu"
    yield "benchmarks", [([*bench, f"--suite={suite_name}", f"--csv={out / suite_name}.csv"], {})]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    if args.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    elif not torch.cuda.is_available():
        sys.exit("gpu-check: torch sees no CUDA GPU; `make gpu-rehearsal` runs on the CPU")
    args.out.mkdir(parents=True, exist_ok=True)
    deadline, failures = time.monotonic() + SECONDS, 0
    with (args.out / "gpu-check.log").open("w", buffering=1) as log:
        for name, commands in steps(args.out.resolve(), args.rehearse):
            start = time.monotonic()
            seconds = None if args.rehearse else min(deadline - start, SECONDS / 2)
            with ThreadPoolExecutor(len(commands)) as pool:
                results = list(pool.map(partial(execute, seconds), *zip(*commands, strict=True)))
            failed = sum(not passed for passed, _ in results)
            verdict = f"FAILED in {failed} of {len(results)}" if failed else "passed"
            summary = f"{name}: {verdict}, {time.monotonic() - start:.0f} s"
            print(*(output for _, output in results), summary, sep="\n", file=log)
            print(*(output[-1500:] for ok, output in results if not ok), summary, flush=True)
            failures += failed
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
