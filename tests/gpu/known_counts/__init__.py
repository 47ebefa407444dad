"""A tiny kernel in each language, whose float64 instructions can be counted by hand.

Its trips come from memory, some programs are idle, a helper with a loop is inlined twice, the
compiler unrolls that loop, and one of its copies is in a branch that is seldom taken.
"""

import torch
import triton
import triton.language as tl

from bench.budget import cuda_builds, cuda_trips, on_triton
from bench.budget.measurement import Measurement
from bench.budget.sampling import Sampler
from bench.budget.sites import ROOT
from bench.budget.works import Work

ROUNDS, LONG_RUN, SHORT_RUN = [16, 16, 0] * 100, 512, 256


@triton.jit
def advance(x, trips):
    for _ in range(trips):
        x = x * x + 0.25
    return x


@triton.jit
def known_kernel(values_ptr, rounds_ptr, long_run, short_run):
    x = tl.load(values_ptr + tl.arange(0, 128))
    for round in range(tl.load(rounds_ptr + tl.program_id(0))):
        x = advance(x, long_run)
        if round % 8 == 7:
            x = advance(x, short_run)
    tl.store(values_ptr + tl.arange(0, 128), x)


def set_up():
    values, rounds = torch.zeros(128, dtype=torch.float64), torch.tensor(ROUNDS, dtype=torch.int32)
    launch = known_kernel[(len(ROUNDS),)]
    return lambda: launch(values, rounds, LONG_RUN, SHORT_RUN, enable_fp_fusion=True)


def measure(backend):
    if backend == "triton":
        return on_triton.measure(Work(set_up, pairs=1, coordinates=128, sample=2))
    source, sampler = ROOT / "tests/gpu/known_counts/kernel.cu", Sampler(coordinates=128, size=2)
    module = cuda_builds.module(cuda_builds.observed_library(source), "_cuda")
    with cuda_trips.observing(source, sampler) as fills:
        module.launch(ROUNDS, LONG_RUN, SHORT_RUN)
    return Measurement(1, sampler.observed, fills, host_us=0)
