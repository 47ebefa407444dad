"""`make gpu-check`: builds in place, tests and times the GPU back ends, and installs nothing.

Each step is a command of its own, which ends within `SECONDS` and leaves `STEP.log`. A part runs
even if an earlier one failed. With `--rehearse` the steps run on the CPU, at small sizes, under the
interpreter and the emulation.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
SECONDS = 450
STEPS = "quick", "branches", "pairs", "rows", "hard", "rest", "torch", "sanitize", "bench", "rivals"
PACKAGES = "pybind11 setuptools pytest xdist pytest_benchmark hypothesis mpmath filelock tqdm"
PACKAGES += " lazy_loader"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]


def step_of(test):
    """Most of a step's time is Triton's compiler, so these have about as many binaries each."""
    from tests.ops.samples import PAIR_OPS

    own = {"test_quick": "quick", "test_branches": "branches", "test_devices": "torch"}
    if test.path.stem in own:
        return own[test.path.stem]
    if test.path.stem != "test_kernels":
        return "rest"
    if test.originalname != "test_sizes":
        return "hard"
    return "pairs" if test.callspec.params["name"] in PAIR_OPS else "rows"


def kernel_names():
    """From the source, so that the sanitizer skips torch's kernels and none of ours."""
    sources = [*(ROOT / "csrc/cuda").glob("*.h"), *(ROOT / "kernels/triton").rglob("*.py")]
    text = "".join(path.read_text("utf-8") for path in sources)
    return sorted(set(re.findall(r"\b([a-z_]+_kernel)\(", text)))


def is_built():
    module = [*ROOT.glob("hyperbolic/_cuda.*.so")]
    sources = [path.stat().st_mtime for path in (ROOT / "csrc").rglob("*.*")]
    return bool(module) and max(sources) <= module[0].stat().st_mtime


def parts(step, out, rehearse):
    """Each part's name, command and environment."""
    if not rehearse and (step == "quick" or not is_built()):
        yield "build", [sys.executable, "setup.py", "-q", "build_ext", "--inplace"], {}
    strict = {"CI": "1", "OMP_NUM_THREADS": "1"}  # With CI set, a missing back end is a failure.
    suite = [*PYTEST, "tests/ops", "-m", "gpu and not full" if rehearse else "gpu"]
    if step == "sanitize":
        small = [*PYTEST, "tests/ops/test_quick.py"]
        for tool in "memcheck", "racecheck":
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            sanitizer += [f"--kernel-name=kns={name}" for name in kernel_names()]
            exact_buffers = strict | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
            yield tool, small if rehearse else sanitizer + small, exact_buffers
    elif step not in {"bench", "rivals"}:
        workers = "-n", min(len(os.sched_getaffinity(0)), 14), "--dist", "worksteal"
        yield "tests", [*suite, *workers], strict | {"HYPERBOLIC_TEST_STEP": step}
    if step in {"quick", "bench", "rivals"}:
        bench = [*PYTEST, "bench/test_ops.py", "--benchmark-quiet", "--benchmark-max-time=0.2"]
        bench += [f"--suite={'rehearsal' if rehearse else 'gpu'}-{step}", f"--csv={out / step}.csv"]
        yield "timings", bench, {}


def execute(command, environment, seconds, log):
    """Whether it passed in time."""
    print("$", *command, file=log, flush=True)
    options = {"cwd": ROOT, "env": os.environ | environment, "stdout": log, "stderr": log}
    try:
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    except OSError as error:
        print(error, file=log, flush=True)
        return False
    try:
        return process.wait(seconds) == 0
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then prints its failures and writes its CSV.
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        print("Out of time. What was compiled is cached: run it again.", file=log, flush=True)
        return False
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # and its workers


def run_step(step, out, rehearse):
    deadline, passed, path = time.monotonic() + SECONDS, True, out / f"{step}.log"
    path.write_text("")
    with path.open("a") as log:
        for name, command, environment in parts(step, out, rehearse):
            start = time.monotonic()
            is_fine = execute(command, environment, max(deadline - start, 1), log)
            verdict = "passed" if is_fine else f"FAILED (see {path})"
            tail = path.read_text().strip()[-3000:]
            print(tail if not is_fine else tail.splitlines()[-1])
            print(f"{step}, {name}: {verdict}, {time.monotonic() - start:.0f} s", flush=True)
            passed &= is_fine
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("step", nargs="?", choices=STEPS, help="default: quick; all, to rehearse")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    if missing := [name for name in ("torch", "triton", *PACKAGES.split()) if not find_spec(name)]:
        sys.exit(f"gpu-check: these packages are missing: {', '.join(missing)}")
    import torch

    if args.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    elif not torch.cuda.is_available():
        sys.exit("gpu-check: torch sees no CUDA GPU; `make gpu-rehearsal` runs on the CPU")
    args.out.mkdir(parents=True, exist_ok=True)
    steps = [args.step] if args.step else STEPS if args.rehearse else STEPS[:1]
    passed = [run_step(step, args.out.resolve(), args.rehearse) for step in steps]
    if later := STEPS[STEPS.index(steps[-1]) + 1 :]:
        print(f"Next: make gpu-check-{later[0]}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
