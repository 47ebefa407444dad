"""Measures a work on Triton. A process either compiles or interprets, so this takes two."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from unittest.mock import patch

import triton

from bench.budget import host, hosting, triton_launches, triton_trips
from bench.budget.measurement import Measurement
from bench.budget.sampling import Launch, Observed, Sampler
from bench.budget.works import Work
from hyperbolic.kernels.triton.backend import TritonBackend


def compiler() -> str:
    return f"Triton {triton.__version__}"


def measure(work: Work) -> Measurement:
    triton_launches.driver()
    with hosting.using(TritonBackend):
        with triton_launches.recording() as earlier:
            call = hosting.set_up(work)
        with triton_launches.recording() as launches:
            call()
        others, host_us = host.torch_launches(call), host.microseconds(call)
    observed = _interpreter().submit(_observe, work, earlier, launches).result()
    return Measurement(work.pairs, observed, others, host_us)


@cache
def _interpreter() -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    with patch.dict(os.environ, TRITON_INTERPRET="1"):
        pool.submit(triton_trips.install).result()
    return pool


def _observe(work: Work, earlier: list[Launch], launches: list[Launch]) -> list[Observed]:
    sampler = Sampler(work.coordinates, work.sample)
    with hosting.using(TritonBackend), hosting.zeroed_memory():
        with triton_trips.observing(earlier, Sampler(work.coordinates, 1)):
            call = hosting.set_up(work)
        with triton_trips.observing(launches, sampler):
            call()
    return sampler.observed
