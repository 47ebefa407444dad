"""One run of a command: its workers, its log, and the summary that ends it."""

import os
import platform
import threading
import time
import warnings
from collections import Counter
from functools import partial
from textwrap import shorten

import torch
import triton
from tqdm import tqdm

from hyperbolic._core import backends
from hyperbolic._core.settings import settings
from tests.gpu import interpreter
from tests.gpu.check.modules import Build
from tests.gpu.check.workers import FAILED, NOT_RUN, PASSED, SKIPPED, Workers
from tests.native.emulated_cuda import EmulatedCudaBackend

KERNELS = "triton", "cuda"
TORCH = "torch"  # the back end of a job that runs none of our kernels in its worker
_SHOWN_FAILURES, _COLUMNS = 5, 110
_PROGRESS = {PASSED: ".", SKIPPED: "s", FAILED: "F", NOT_RUN: "-"}


def use_backend_for_good(device, backend):
    """Prepare this process for the jobs of `backend`, and return what to call after each."""
    # A warning that "auto" has changed its back end must fail the job.
    warnings.filterwarnings("error", category=RuntimeWarning, module="hyperbolic")
    tqdm.set_lock(
        threading.RLock()
    )  # Its default is a semaphore, which a killed worker would leak.
    if device == "cpu":
        interpreter.install()
        backends.LOADERS["cuda"] = EmulatedCudaBackend
    settings.backend = "reference" if backend == TORCH else backend

    def settle():
        if device == "cuda":
            torch.cuda.synchronize()  # A kernel's error shows only once the device is waited for.
            torch.cuda.empty_cache()

    return settle


def with_default_device(device, check, *arguments):
    """Run a check of the op suite, which makes its random tensors on the default device."""
    torch.manual_seed(0)
    with torch.device(device):
        return check(*arguments)


class Session:
    def __init__(self, name, device, out, seconds):
        self.name, self.device, self.out = name, device, out
        self.card = torch.cuda.get_device_name() if device == "cuda" else "rehearsal on the CPU"
        self.lines = []  # what the command adds to the summary
        self._start, self._outcomes, self._log = time.monotonic(), [], out / f"{name}.log"
        out.mkdir(parents=True, exist_ok=True)
        self._log.write_text("")
        modules = ["_cpu", "_cuda"] if device == "cuda" else ["_cpu"]
        deadline = self._start + seconds
        self._build = Build(modules, self._log, deadline)
        set_up = partial(use_backend_for_good, device)
        self._workers = Workers(set_up, self._log, deadline, self._obstacle, self._record)

    def side_by_side(self, jobs):
        """Run jobs on all cores but two, which are left to the build. Return their outcomes."""
        jobs = sorted(jobs, key=lambda job: _needs_modules(job.backend))
        return self._workers.run(jobs, max(len(os.sched_getaffinity(0)) - 2, 1))

    def one_by_one(self, jobs):
        """Run jobs that need the GPU to themselves. Return their outcomes."""
        return self._workers.run(jobs, 1)

    def close(self):
        """Stop every process, print the summary, and return whether all went well."""
        self._build.stop()
        self._workers.close()
        bad = [outcome for outcome in self._outcomes if outcome.status == FAILED]
        unrun = Counter(outcome.value for outcome in self._outcomes if outcome.status == NOT_RUN)
        versions = f"torch {torch.__version__}, Triton {triton.__version__}"
        lines = [f"{self.name}: {self.card}; Python {platform.python_version()}, {versions}"]
        if self.device == "cpu":
            lines.append("Inputs are tiny whatever their names say, and no time tells of a GPU.")
        lines += [f"modules: {self._build.summary}", *self._counts(), "", *self.lines]
        lines += [shorten(_describe(outcome), _COLUMNS) for outcome in bad[:_SHOWN_FAILURES]]
        lines += [f"{NOT_RUN}: {count} jobs, since {reason}" for reason, count in unrun.items()]
        total = Counter(outcome.status for outcome in self._outcomes)
        counts = ", ".join(f"{count} {status}" for status, count in total.items())
        lines.append(f"{counts} in {time.monotonic() - self._start:.0f} s; the log is {self._log}")
        self._write("\n".join(["", *lines]))
        print("", *lines, sep="\n", flush=True)
        return not bad and not unrun

    def _obstacle(self, backend):
        return self._build.failure() if _needs_modules(backend) else None

    def _record(self, outcome):
        self._outcomes.append(outcome)
        self._write(f"{time.monotonic() - self._start:4.0f} s  {_describe(outcome)}")
        print(_PROGRESS[outcome.status], end="", flush=True)

    def _write(self, text):
        with self._log.open("a") as log:
            print(text, file=log)

    def _counts(self):
        """Yield a line for each group of jobs, with how many passed on each back end."""
        groups = {}
        for job, status, *_ in self._outcomes:
            groups.setdefault(job.group, {}).setdefault(job.backend, []).append(status)
        for group, by_backend in groups.items():
            cells = [
                f"{backend} skipped"
                if set(statuses) == {SKIPPED}
                else f"{backend} {statuses.count(PASSED)}/{len(statuses)}"
                for backend, statuses in sorted(by_backend.items())
            ]
            yield f"{group:<22}" + "".join(f"{cell:<17}" for cell in cells).rstrip()


def _needs_modules(backend):
    return backend in {"cuda", "auto"}


def _describe(outcome):
    job = outcome.job
    detail = f"{outcome.seconds:.1f} s" if outcome.status == PASSED else outcome.value
    return f"{outcome.status}: {job.group}, {job.name}, on {job.backend}: {detail}"
