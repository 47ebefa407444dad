"""Measures a work on the CUDA back end: nvcc's binaries, on the grids of the real launchers."""

from bench.budget import cuda_builds, cuda_trips, host, hosting
from bench.budget.measurement import Measurement
from bench.budget.sampling import Sampler
from bench.budget.works import Work
from tests.native.building import CSRC
from tests.native.emulated_cuda import EmulatedCudaBackend


def compiler() -> str:
    return f"nvcc {cuda_builds.nvcc_release()}"


def measure(work: Work) -> Measurement:
    sampler = Sampler(work.coordinates, work.sample)
    observed = cuda_builds.module(cuda_builds.observed_library(CSRC), "_cuda")
    with hosting.using(EmulatedCudaBackend, observed), hosting.zeroed_memory():
        with cuda_trips.observing(CSRC, Sampler(work.coordinates, 1)):
            call = hosting.set_up(work)
        with cuda_trips.observing(CSRC, sampler) as fills:
            call()
    idle = cuda_builds.module(cuda_builds.idle_library(CSRC), "_cuda")
    with hosting.using(EmulatedCudaBackend, idle):
        call = hosting.set_up(work)
        others, host_us = host.torch_launches(call), host.microseconds(call)
    return Measurement(work.pairs, sampler.observed, others + fills, host_us)
