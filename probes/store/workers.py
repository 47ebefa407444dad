"""Runs jobs in this process, in several on this machine, or on a Dask cluster."""

import logging
import os
import resource
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import torch

from hyperbolic.probes.errors import InputError, check_count, option

logger = logging.getLogger(__name__)

_CONNECT_SECONDS, _MAX_CORES = 10, 4096
_FILES_PER_POOL, _OTHER_FILES = 10, 1000
_Shared = TypeVar("_Shared")
_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Workers:
    """Where the jobs of a sweep or a tense study run: on this machine, or on a Dask cluster.

    Attributes:
        scheduler: The address of a Dask scheduler, or None to run on this machine.
        processes: The number of jobs that run at once on this machine. With 1, they run in the
            calling process. It has no effect if there is a scheduler.
        threads: The number of torch threads for each job. It is the same wherever the job runs, so
            that the result does not depend on the place.

    Raises:
        InputError: If a count is out of range, or the scheduler cannot be reached.

    Example:
        >>> from hyperbolic import probes
        >>> list(probes.Workers().run(pow, 2, [3, 4]))
        [(0, 8), (1, 16)]
    """

    scheduler: str | None = None
    processes: int = 1
    threads: int = 1

    def __post_init__(self) -> None:
        check_count("workers", self.processes, _MAX_CORES)
        check_count("threads", self.threads, _MAX_CORES)
        if self.scheduler is not None:
            with _client(self.scheduler) as client:  # A wrong address fails before any long work.
                if not client.nthreads():
                    logger.warning(f"{self.scheduler} has no workers yet: jobs will wait")

    def run(
        self, function: Callable[[_Shared, _Job], _Result], shared: _Shared, jobs: Sequence[_Job]
    ) -> Iterator[tuple[int, _Result | Exception]]:
        """Call `function(shared, job)` for each job. A job that fails does not stop the others.

        Args:
            function: The function to call. Other processes must be able to unpickle it.
            shared: The first argument, which is the same for all jobs.
            jobs: The second argument of each call.

        Yields:
            Each job's index with its result or its exception, in the order in which they finish.
        """
        if self.scheduler is not None:
            yield from self._on_cluster(self.scheduler, function, shared, jobs)
        elif min(self.processes, len(jobs)) > 1:
            yield from self._in_processes(function, shared, jobs)
        else:
            for number, job in enumerate(jobs):
                try:
                    outcome = _call(function, shared, job, self.threads)
                except Exception as error:
                    outcome = error
                yield number, outcome

    def _in_processes(
        self, function: Callable[..., Any], shared: object, jobs: Sequence[object]
    ) -> Iterator[tuple[int, Any]]:
        # Unlike multiprocessing's, these processes do not run the user's script again.
        from joblib.externals.loky import ProcessPoolExecutor
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        # A pool fails all its jobs when one of its processes dies, so each pool has one process.
        _allow_open_files(_FILES_PER_POOL * self.processes + _OTHER_FILES)
        running: dict[Future[Any], tuple[int, Any]] = {}
        idle: list[Any] = []
        waiting = enumerate(jobs)
        new_pool = partial(ProcessPoolExecutor, 1, initializer=_exit_with_parent)

        def start_jobs() -> None:
            for number, job in islice(waiting, self.processes - len(running)):
                future = None
                while future is None:
                    pool = idle.pop() if idle else new_pool()
                    with suppress(TerminatedWorkerError):  # An idle process may have died.
                        future = pool.submit(_call, function, shared, job, self.threads)
                running[future] = number, pool

        try:
            start_jobs()
            while running:
                future = wait(running, return_when=FIRST_COMPLETED).done.pop()
                (number, pool), outcome = running.pop(future), future.exception() or future.result()
                if isinstance(outcome, TerminatedWorkerError):
                    pool.shutdown()
                    outcome = InputError(
                        "its process died. If that was for lack of memory, "
                        f"take fewer {option('workers')}"
                    )
                else:
                    idle.append(pool)
                start_jobs()
                yield number, outcome
        finally:
            for pool in idle:
                pool.shutdown(wait=False)
            for _, pool in running.values():
                pool.shutdown(kill_workers=True)

    def _on_cluster(
        self, address: str, function: Callable[..., Any], shared: object, jobs: Sequence[object]
    ) -> Iterator[tuple[int, Any]]:
        with _client(address) as client:
            import distributed

            # The shared value is submitted as a task, so that Dask sends it only once, and
            # recomputes it if the worker that holds it dies.
            held = client.submit(lambda: shared, pure=False)
            numbers = {
                client.submit(_call, function, held, job, self.threads, pure=False): number
                for number, job in enumerate(jobs)
            }
            for future in distributed.as_completed(list(numbers), loop=client.loop):
                try:
                    outcome = future.result()
                except Exception as error:
                    outcome = error
                yield numbers.pop(future), outcome


def _call(function: Callable[..., Any], shared: object, job: object, threads: int) -> Any:
    """Run one job with the given number of torch threads, and then restore that setting."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return function(shared, job)
    finally:
        torch.set_num_threads(before)


def _allow_open_files(count: int) -> None:
    """Raise the limit on open files, since the usual 1,024 is too few for many workers' pipes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:  # A negative limit means unlimited.
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def _exit_with_parent() -> None:
    """Make this worker exit when its parent dies, so that a killed sweep leaves nothing running."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _client(address: str) -> Iterator[Any]:
    """Connect to a Dask scheduler for the duration of a `with` block."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: install this package's [dask] extra") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client
