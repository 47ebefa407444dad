"""Measures a work on the CUDA back end: nvcc's binaries, on the grids of the real launchers."""

from pathlib import Path

from bench.budget import cuda_builds, cuda_trips, host, hosting
from bench.budget.measurement import Measurement
from bench.budget.sampling import Sampler
from bench.budget.sites import ROOT
from bench.budget.works import Work
from hyperbolic.kernels.native import NativeBackend
from tests.native.emulated_cuda import EmulatedCudaBackend

_SOURCES = ROOT / "csrc"


class _Backend(EmulatedCudaBackend):
    def __init__(self, library: Path) -> None:
        NativeBackend.__init__(self, cuda_builds.module(library, "_cuda"))


def compiler() -> str:
    return f"nvcc {cuda_builds.nvcc_release()}"


def measure(work: Work) -> Measurement:
    sampler = Sampler(work.coordinates, work.sample)
    with hosting.using(_Backend, cuda_builds.observed_library(_SOURCES)), hosting.zeroed_memory():
        with cuda_trips.observing(_SOURCES, Sampler(work.coordinates, 1)):
            call = hosting.set_up(work)
        with cuda_trips.observing(_SOURCES, sampler) as fills:
            call()
    with hosting.using(_Backend, cuda_builds.idle_library(_SOURCES)):
        call = hosting.set_up(work)
        others, host_us = host.torch_launches(call), host.microseconds(call)
    return Measurement(work.pairs, sampler.observed, others + fills, host_us)
