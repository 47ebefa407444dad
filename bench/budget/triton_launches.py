"""Records the binaries and grids that Triton gives the driver, in a process that compiles."""

import ctypes
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from bench.budget.sampling import Launch
from bench.budget.sites import ROOT
from tests.gpu import stand_in

_OnLaunch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)


@cache
def driver() -> Any:
    # A cached binary names the files of the checkout that compiled it.
    os.environ["TRITON_CACHE_DIR"] = str(ROOT / "build/budget/triton")
    return stand_in.install(90)


@contextmanager
def recording() -> Iterator[list[Launch]]:
    launches = []

    @_OnLaunch
    def record(image: int, name: bytes) -> None:
        config = driver().last_launch
        sizes = math.prod(config.grid), math.prod(config.block), config.shared
        launches.append(Launch(_elf_at(image), name.decode(), *sizes))

    driver().on_launch.value = ctypes.cast(record, ctypes.c_void_p).value
    try:
        yield launches
    finally:
        driver().on_launch.value = None


def _elf_at(address: int) -> bytes:
    """Return the ELF file at this address. It ends with its table of segments or of sections."""
    segments_at, sections_at, segment_size, segments, section_size, sections = struct.unpack(
        "32xQQ6xHHHH", ctypes.string_at(address, 62)
    )
    ends = segments_at + segments * segment_size, sections_at + sections * section_size
    return ctypes.string_at(address, max(ends))
