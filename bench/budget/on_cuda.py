"""Measures a work on the CUDA back end: nvcc's binaries, on the grids of the real launchers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bench.budget import cuda_builds, cuda_trips, host, hosting
from bench.budget.cuda_trips import HostLaunch
from bench.budget.measurement import Measurement, short_name
from bench.budget.sampling import Observed, Sampler, refined
from bench.budget.works import Work
from tests.native.emulated_cuda import EmulatedCudaBackend


class _Idle(hosting.OnTheHost, EmulatedCudaBackend):
    """The launchers run, and their launches do nothing."""

    def run(self, kernel: str, **arguments: Any) -> None:
        library = cuda_builds.idle_library(cuda_builds.unit_of(kernel, arguments))
        self.module = cuda_builds.module(library, "_cuda")
        super().run(kernel, **arguments)


class _Reporting(hosting.OnTheHost, EmulatedCudaBackend):
    """The launchers run, and report each launch and each memset."""

    def __init__(
        self, on_launch: Callable[[HostLaunch], None], on_fill: Callable[[], None] = lambda: None
    ) -> None:
        self._callbacks = on_launch, on_fill

    def run(self, kernel: str, **arguments: Any) -> None:
        unit = cuda_builds.unit_of(kernel, arguments)
        self.module = cuda_builds.module(cuda_builds.observed_library(unit), "_cuda")
        with cuda_trips.reporting(unit, *self._callbacks):
            super().run(kernel, **arguments)


def compiler() -> str:
    return f"nvcc {cuda_builds.nvcc_release()}"


def launches(work: Work) -> list[host.Launched]:
    """Return a call's launches in order. This needs GCC's build of the launchers, and no nvcc."""
    backend = _Reporting(
        lambda launch: host.note(short_name(launch.symbol.name)),
        partial(host.note, "memset", is_ours=False),
    )
    with hosting.without_results(backend):
        return host.launches(hosting.set_up(work))


def measure(work: Work) -> Measurement:
    launched = launches(work)
    observed = refined(partial(_observe, work, sum(one.is_ours for one in launched)), work.sample)
    with hosting.without_results(_Idle()):
        host_us = host.microseconds(hosting.set_up(work))
    return Measurement(work.pairs, observed, host.not_ours(launched), host_us)


def _observe(work: Work, count: int, size: int) -> list[Observed]:
    """Run a sample of each of a call's `count` launches. The set-up's results are the CPU's."""
    sampler, is_set_up = Sampler(work.coordinates, size), False

    def on_launch(launch: HostLaunch) -> None:
        if is_set_up:
            sampler.observe(*launch.compiled(), is_last=len(sampler.observed) == count - 1)

    with hosting.with_true_results(_Reporting(on_launch)):
        call, is_set_up = hosting.set_up(work), True
        call()
    return sampler.observed
