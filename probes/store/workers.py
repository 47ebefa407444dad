"""Runs jobs in this process, in several on this machine, or on a Dask cluster."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from hyperbolic.probes.errors import InputError, check_count

_CONNECT_SECONDS, _MOST_CORES = 10, 4096
_Shared = TypeVar("_Shared")
_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Workers:
    """A Dask `scheduler`'s workers, or else `processes` on this machine.

    A job has `threads` threads wherever it runs, so its result does not depend on the place.
    """

    scheduler: str | None = None
    processes: int = 1
    threads: int = 1

    def __post_init__(self) -> None:
        check_count("workers", self.processes, _MOST_CORES)
        check_count("threads", self.threads, _MOST_CORES)
        if self.scheduler is not None:
            with _client(self.scheduler) as client:  # A wrong address fails before any long work.
                if not client.nthreads():
                    print(f"{self.scheduler} has no workers yet: jobs will wait", file=sys.stderr)

    def run(
        self, function: Callable[[_Shared, _Job], _Result], shared: _Shared, jobs: Sequence[_Job]
    ) -> Iterator[tuple[int, _Result | Exception]]:
        """Each job's number with its result or its error, as they finish."""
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

        pool = ProcessPoolExecutor(min(self.processes, len(jobs)), initializer=_end_with_parent)
        numbers: dict[Any, int] = {}
        try:
            numbers |= {
                pool.submit(_call, function, shared, job, self.threads): number
                for number, job in enumerate(jobs)
            }
            for future in as_completed(numbers):
                yield numbers.pop(future), future.exception() or future.result()
        finally:
            pool.shutdown(kill_workers=bool(numbers))

    def _on_cluster(
        self, address: str, function: Callable[..., Any], shared: object, jobs: Sequence[object]
    ) -> Iterator[tuple[int, Any]]:
        with _client(address) as client:
            import distributed

            # As a task's result it is sent once, and made again if the worker that has it dies.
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
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return function(shared, job)
    finally:
        torch.set_num_threads(before)


def _end_with_parent() -> None:
    """A sweep that is killed must not leave its workers computing."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _client(address: str) -> Iterator[Any]:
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
