"""Tiny kernels whose float64 instructions and memory traffic can be counted by hand.

The first is in each language. Its trips come from memory, some programs are idle, a helper with a
loop is inlined twice, the compiler unrolls that loop, one of its copies is in a branch that is
seldom taken, and its store is masked.

The other two are a chain in Triton. The programs of one differ, and write the numbers from which
the next takes its trips. Each program of that one reads what several programs have written.
"""

import ctypes

import torch
import triton
import triton.language as tl

from bench.budget import cuda_builds, cuda_trips, on_triton
from bench.budget.measurement import Measurement
from bench.budget.sampling import Sampler
from bench.budget.sites import ROOT
from bench.budget.works import Work

ROUNDS, LONG_RUN, SHORT_RUN, STORED = [16, 16, 0] * 100, 512, 256, 100
# In the chain, each group of writers has one reader. The odd writers make three times the trips.
READERS, GROUP, WRITER_TRIPS, TRIPS_PER_WRITER = 256, 4, 128, 64


@triton.jit
def advance(x, trips):
    for _ in range(trips):
        x = x * x + 0.25
    return x


@triton.jit
def known_kernel(values_ptr, rounds_ptr, long_run, short_run, stored):
    lane = tl.arange(0, 128)
    x = tl.load(values_ptr + lane)
    for round in range(tl.load(rounds_ptr + tl.program_id(0))):
        x = advance(x, long_run)
        if round % 8 == 7:
            x = advance(x, short_run)
    tl.store(values_ptr + lane, x, lane < stored)


@triton.jit
def writer_kernel(values_ptr, trips_ptr, own_trips, given_trips):
    values = values_ptr + tl.arange(0, 128)
    tl.store(values, advance(tl.load(values), own_trips * (1 + tl.program_id(0) % 2 * 2)))
    tl.store(trips_ptr + tl.program_id(0), given_trips)


@triton.jit
def reader_kernel(values_ptr, trips_ptr, GROUP: tl.constexpr):
    values = values_ptr + tl.arange(0, 128)
    trips = tl.sum(tl.load(trips_ptr + tl.program_id(0) * GROUP + tl.arange(0, GROUP)))
    tl.store(values, advance(tl.load(values), trips))


def _inputs():
    return torch.zeros(128, dtype=torch.float64), torch.tensor(ROUNDS, dtype=torch.int32)


def set_up():
    launch, tensors = known_kernel[(len(ROUNDS),)], _inputs()
    return lambda: launch(*tensors, LONG_RUN, SHORT_RUN, STORED, enable_fp_fusion=True)


def set_up_chain():
    values, trips = _inputs()[0], torch.zeros(READERS * GROUP, dtype=torch.int32)

    def call():
        write, read = writer_kernel[(READERS * GROUP,)], reader_kernel[(READERS,)]
        write(values, trips, WRITER_TRIPS, TRIPS_PER_WRITER, enable_fp_fusion=True)
        read(values, trips, GROUP, enable_fp_fusion=True)

    return call


CHAIN = Work(set_up_chain, pairs=1, coordinates=128, sample=2)


def measure(backend):
    if backend == "triton":
        return on_triton.measure(Work(set_up, pairs=1, coordinates=128, sample=2))
    unit, sampler = (ROOT / "tests/gpu/known_counts/kernel.cu",), Sampler(coordinates=128, size=2)
    launch, tensors = ctypes.CDLL(cuda_builds.observed_library(unit)).launch_known_kernel, _inputs()
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
    with cuda_trips.reporting(unit, lambda one: sampler.observe(*one.compiled()), lambda: None):
        launch(len(ROUNDS), *pointers, LONG_RUN, SHORT_RUN, STORED)
    return Measurement(1, sampler.observed, [], host_us=0)
