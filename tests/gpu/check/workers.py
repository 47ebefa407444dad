"""Runs jobs in worker processes, each of which serves one back end.

A CUDA error leaves a process unable to use the GPU, and a kernel that hangs cannot be interrupted.
So after either the worker is killed, and the next job gets a new one.
"""

import os
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from typing import NamedTuple

PASSED, SKIPPED, FAILED, NOT_RUN = "passed", "skipped", "FAILED", "NOT RUN"


class SkipError(Exception):
    """The job cannot run on this kind of machine."""


class Job(NamedTuple):
    group: str
    name: str
    backend: str
    run: Callable  # It is pickled, so it is a module's function or a partial of one.
    seconds: float = 120  # its time limit, which includes the start of a new worker


class Outcome(NamedTuple):
    job: Job
    status: str
    value: object  # what the job returned, or else why it did not pass
    seconds: float = 0


def _serve(connection, backend, set_up, log):
    """`set_up(backend)` returns a function that raises if a job has left the device unusable."""
    os.setsid()  # Compilers and sanitizers that a job starts are then killed with the worker.
    with open(log, "a") as file:  # noqa: PTH123
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    settle = None
    while True:
        try:
            job = connection.recv()
        except EOFError:
            return
        try:
            settle = settle or set_up(backend)
            try:
                reply = PASSED, job.run(), True
            finally:
                settle()
        except SkipError as reason:
            reply = SKIPPED, str(reason), True
        except BaseException as error:  # pytest's outcomes do not derive from `Exception`.
            print(f"{job.group}, {job.name}, on {backend}:\n{traceback.format_exc()}", flush=True)
            reply = FAILED, _in_one_line(error), isinstance(error, AssertionError)
        connection.send(reply)


def _in_one_line(error):
    text = " ".join(str(error).split()) or traceback.extract_tb(error.__traceback__)[-1].line
    return f"{type(error).__name__}: {text}"


class _Worker:
    def __init__(self, backend, set_up, log):
        context = get_context("spawn")
        self.backend, (self._connection, theirs) = backend, context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, backend, set_up, log))
        self._process.start()
        theirs.close()

    def run(self, job, seconds):
        """Return the job's status, its value, and whether this worker can take another."""
        try:
            self._connection.send(job)
            if self._connection.poll(seconds):
                return self._connection.recv()
        except (EOFError, OSError):
            self._process.join(5)
            return FAILED, f"its process ended with status {self._process.exitcode}", False
        return FAILED, f"stopped after {seconds:.0f} s", False

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()  # It may not have started its process group yet.
        self._process.join(5)


class Workers:
    """No job runs past `deadline`, which is a value of `time.monotonic`.

    `obstacle(backend)` waits until a worker of that back end may start. It returns None, or the
    reason why none can. `report` is given each outcome as soon as it is known.
    """

    def __init__(self, set_up, log, deadline, obstacle, report):
        self._set_up, self._log, self._deadline = set_up, log, deadline
        self._obstacle, self._report = obstacle, report
        self._idle, self._busy, self._lock = [], set(), threading.Lock()

    def run(self, jobs, at_once):
        """Start the jobs in their order, and return their outcomes in that order."""
        threads = ThreadPoolExecutor(at_once)
        try:
            return list(threads.map(self._run_and_report, jobs))
        finally:  # After Ctrl-C, `close` ends the jobs that are running.
            threads.shutdown(wait=False, cancel_futures=True)

    def close(self):
        with self._lock:
            self._deadline = 0
            for worker in [*self._idle, *self._busy]:
                worker.kill()
            self._idle.clear()

    def _run_and_report(self, job):
        outcome = self._run(job)
        with self._lock:
            self._report(outcome)
        return outcome

    def _run(self, job):
        if reason := self._obstacle(job.backend):
            return Outcome(job, NOT_RUN, reason)
        with self._lock:
            start = time.monotonic()
            seconds = min(job.seconds, self._deadline - start)
            if seconds <= 0:
                return Outcome(job, NOT_RUN, "the command ran out of time")
            worker = self._take(job.backend)
            self._busy.add(worker)
        status, value, is_usable = worker.run(job, seconds)
        if not is_usable:
            worker.kill()
        with self._lock:
            self._busy.remove(worker)
            if is_usable:
                self._idle.append(worker)
        return Outcome(job, status, value, time.monotonic() - start)

    def _take(self, backend):
        for worker in reversed(self._idle):
            if worker.backend == backend:
                self._idle.remove(worker)
                return worker
        # Each worker holds a CUDA context, so a new one replaces a spare one of another back end.
        counts = Counter(worker.backend for worker in self._idle)
        if spare := next((worker for worker in self._idle if counts[worker.backend] > 1), None):
            self._idle.remove(spare)
            spare.kill()
        return _Worker(backend, self._set_up, self._log)
