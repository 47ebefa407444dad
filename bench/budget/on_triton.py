"""Measures a work on Triton. A process either compiles or interprets, so this takes two."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

import triton

from bench.budget import host, hosting, triton_launches, triton_trips
from bench.budget.measurement import Measurement
from bench.budget.sampling import Launch, Observed, refined
from bench.budget.works import Work
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.backend import TritonBackend


class _Hosted(hosting.OnTheHost, TritonBackend):
    pass


def compiler() -> str:
    return f"Triton {triton.__version__}"


def launches(work: Work) -> list[host.Launched]:
    """Return a call's launches in order. This compiles nothing."""

    def run(kernel: Any, *_: Any, **__: Any) -> None:
        host.note(kernel.fn.__name__)

    with (
        patch.object(type(launch.empty_kernel), "run", run),
        patch.dict(launch.binaries, clear=True),
        hosting.without_results(_Hosted()),
    ):
        return host.launches(hosting.set_up(work))


def measure(work: Work) -> Measurement:
    _prepare_to_compile()
    with hosting.without_results(_Hosted()):
        with triton_launches.recording() as earlier:
            call = hosting.set_up(work)
        with triton_launches.recording() as counted:
            call()
        others, host_us = host.not_ours(host.launches(call)), host.microseconds(call)
    observed = _interpreter().submit(_observe, work, earlier, counted).result()
    return Measurement(work.pairs, observed, others, host_us)


@cache
def _prepare_to_compile() -> None:
    triton_launches.driver()
    TritonBackend()  # This fixes the keys of Triton's cache.


@cache
def _interpreter() -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    with patch.dict(os.environ, TRITON_INTERPRET="1"):
        pool.submit(triton_trips.install).result()
    return pool


def _observe(work: Work, earlier: list[Launch], counted: list[Launch]) -> list[Observed]:
    """Interpret the set-up, which makes the `earlier` launches, and then the call."""
    observer = triton_trips.Observer(earlier + counted, work.coordinates, work.counted_on_zeros)

    def run() -> None:
        with hosting.with_true_results(_Hosted(), observer.mark_as_known):
            hosting.set_up(work)()

    observe = partial(observer.observe, run)
    return refined(lambda size: observe(size)[len(earlier) :], work.sample)
