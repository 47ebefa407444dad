"""Measures a work on the CUDA back end: nvcc's binaries, on the grids of the real launchers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path

from bench.budget import cuda_builds, host, hosting
from bench.budget.cuda_trips import HostKernel, symbols
from bench.budget.measurement import Measurement
from bench.budget.sampling import Launch, Sampler
from bench.budget.works import Work
from hyperbolic.kernels.native import NativeBackend
from tests.native.emulated_cuda import EmulatedCudaBackend


class _Backend(EmulatedCudaBackend):
    def __init__(self, library: Path) -> None:
        NativeBackend.__init__(self, cuda_builds.module(library, "_cuda"))


def compiler() -> str:
    return cuda_builds.nvcc_release()


def measure(work: Work) -> Measurement:
    sampler = Sampler(work.coordinates, work.sample)
    with _backend(cuda_builds.observed_library()), hosting.zeroed_memory():
        with _observing(Sampler(work.coordinates, 1)):
            call = hosting.set_up(work)
        with _observing(sampler) as fills:
            call()
    with _backend(cuda_builds.idle_library()):
        call = hosting.set_up(work)
        others, host_us = host.torch_launches(call), host.microseconds(call)
    return Measurement(work.pairs, sampler.observed, others + fills, host_us)


def _backend(library: Path) -> AbstractContextManager[None]:
    return hosting.using(_Backend, library)


@contextmanager
def _observing(sampler: Sampler) -> Iterator[list[str]]:
    """In place of each launch, `sampler` runs what it wants. Yields the driver's fills."""
    library, fills = cuda_builds.observed_library(), []

    def on_launch(address: int, blocks: int, threads: int) -> None:
        symbol = symbols(library)[address]
        launch = Launch(cuda_builds.cubin(), symbol.name, blocks, threads, 0)
        sampler.observe(launch, _host_kernel(library, symbol, launch._replace(programs=0)).run)

    def on_fill() -> None:
        fills.append("memset")

    cuda_builds.module(library, "_observer").watch(on_launch, on_fill)
    yield fills


_host_kernel = cache(HostKernel)
