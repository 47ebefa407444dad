"""Runs blocks on the emulation, and turns the places that they pass into statements and trips."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench.budget import cuda_builds
from bench.budget.counting import Profile
from bench.budget.cuda_builds import Unit
from bench.budget.machine_code import CannotCountError, read_kernel
from bench.budget.sampling import Launch, RunProgram
from bench.budget.sites import Site, describe, is_inside, is_loop, site_of


class _Symbol(NamedTuple):
    name: str  # It is mangled as on the device.
    address: int
    size: int


class HostLaunch(NamedTuple):
    """A launch that the emulation is about to make. Only the blocks that are asked for run."""

    unit: Unit
    symbol: _Symbol
    blocks: int
    threads: int

    def compiled(self) -> tuple[Launch, RunProgram]:
        """Return the launch with nvcc's binary, and the function that runs one of its blocks."""
        cubin = cuda_builds.cubin(self.unit, self.symbol.name)
        launch = Launch(cubin, self.symbol.name, self.blocks, self.threads, 0)
        return launch, _host_kernel(self.unit, self.symbol, launch.warps).run


@contextmanager
def reporting(
    unit: Unit, on_launch: Callable[[HostLaunch], None], on_fill: Callable[[], None]
) -> Iterator[None]:
    """Call these in place of each of the unit's launches, and at each of its memsets."""
    library = cuda_builds.observed_library(unit)
    observer, symbols = cuda_builds.module(library, "_observer"), _symbols(library)
    observer.on_launch = lambda at, *sizes: on_launch(HostLaunch(unit, symbols[at], *sizes))
    observer.on_fill = on_fill
    try:
        yield
    finally:
        del observer.on_launch, observer.on_fill


@cache
def _symbols(library: Path) -> dict[int, _Symbol]:
    table = subprocess.check_output(["nm", "--print-size", library], text=True)
    found = re.findall(r"(?m)^(\w+) (\w+) [tTwW] (\S+)$", table)
    return {int(at, 16): _Symbol(name, int(at, 16), int(size, 16)) for at, size, name in found}


class _HostKernel:
    """A kernel as GCC built it. observer.cpp says what its places are."""

    def __init__(self, unit: Unit, symbol: _Symbol, warps: int) -> None:
        library = cuda_builds.observed_library(unit)
        self._size, self._warps = symbol.size, warps
        self._run_block = cuda_builds.module(library, "_observer").run_block
        self._direct: dict[Site, set[int]] = defaultdict(set)  # the places with a statement's code
        self._all: dict[Site, set[int]] = defaultdict(set)  # and with that of what it calls
        for place, site in _code(library, symbol):
            self._direct[site].add(place)
            for depth in range(len(site) + 1):
                self._all[site[:depth]].add(place)
        blocks = read_kernel(cuda_builds.cubin(unit, symbol.name), symbol.name).blocks
        sites = {instruction.site for block in blocks for instruction in block.instructions}
        self._matches = {site: self._matching(site) for site in sites}
        self._bodies = {loop: self._first_in_body(loop) for loop in filter(is_loop, self._all)}
        self._stops: dict[frozenset[Site], list[int]] = {}
        self._profiles: dict[object, Profile] = {}  # Blocks that are alike share one.

    def run(self, block: int, stop: Set[Site]) -> Profile | None:
        if (stop := frozenset(stop)) not in self._stops:
            self._stops[stop] = [*{place for site in stop for place in self._all.get(site, ())}]
        if (ran := self._run_block(block, self._size, self._stops[stop])) is None:
            return None
        if (key := (tuple(ran[0]), ran[1])) not in self._profiles:
            self._profiles[key] = self._profile(*ran)
        return self._profiles[key]

    def _profile(self, found: list[tuple[int, int]], bytes_moved: int) -> Profile:
        """`found` has each place and its passes, in the order of their first passes."""
        passes, turn = dict(found), {place: turn for turn, (place, _) in enumerate(found)}

        def in_order(places: Set[int]) -> list[int]:
            return sorted(places & passes.keys(), key=turn.__getitem__)

        def visits(site: Site) -> int:
            if not (places := in_order(self._all[site])):
                return 0
            # If its first code is the test of a loop, that was also passed after each trip.
            loop = tests.get(places[0], ())
            again = trips(loop) if loop and loop[: len(site)] == site else 0
            return int(passes[places[0]] - again or again)

        def trips(loop: Site) -> int:
            if loop not in self._bodies and visits(loop):
                raise CannotCountError(f"the host has no code for a loop in {describe(loop)}")
            if body := self._bodies.get(loop):
                return visits(body)
            # It is one statement: perhaps a start, then the test, and the rest.
            counts = [passes[place] for place in in_order(self._direct[loop])]
            return max((count for count in counts[1:] if count < max(counts)), default=0)

        passed = {loop: in_order(self._direct[loop]) for loop in self._bodies}
        tests = {
            max(direct, key=passes.__getitem__): loop for loop, direct in passed.items() if direct
        }
        profile = Profile(self._warps, bytes_moved)
        for site, matches in self._matches.items():
            profile.visits[site] = max(map(visits, matches))
            if is_loop(site):
                profile.trips[site] = max(map(trips, matches))
        return profile

    def _matching(self, site: Site) -> list[Site]:
        """Return the host's sites for a device's. nvcc forgets the callers of merged code."""
        if site in self._all:
            return [site]
        longer = [s for s in self._all if s[-1:] == site[-1:] and set(site) <= set(s)]
        return longer or self._matching(site[:-1])  # If the host needs no code for it, its caller.

    def _first_in_body(self, loop: Site) -> Site | None:
        following = min((s for s in self._all if s[:-1] == loop[:-1] and s > loop), default=None)
        return following if following and is_inside(following[-1], loop[-1]) else None


_host_kernel = cache(_HostKernel)


def _code(library: Path, symbol: _Symbol) -> Iterator[tuple[int, Site]]:
    """Yield each instruction's site, with the place that the code passes just before it."""
    span = f"--start-address={symbol.address}", f"--stop-address={symbol.address + symbol.size}"
    listing = subprocess.check_output(["objdump", "-d", "-w", *span, library], text=True)
    code = re.findall(r"(?m)^ *(\w+):\t.*\t(.*)$", listing)
    command = "addr2line", "--addresses", "--inlines", "-e", library
    lines = subprocess.check_output(command, input="\n".join(at for at, _ in code), text=True)
    place, is_after_call, has_jumped = None, False, False
    for (address, text), frames in zip(code, re.split(r"(?m)^0x\w+$", lines)[1:], strict=True):
        if is_after_call:
            place, has_jumped = int(address, 16) - symbol.address, False
        is_after_call = "__sanitizer_cov_trace_pc" in text
        found = re.findall(r"(?m)^(.+):(\d+)", frames)
        site = site_of((path, int(line)) for path, line in reversed(found))
        # GCC starts a loop's counter on the way out of the place before, which may go elsewhere.
        if place is not None and not is_after_call and not (has_jumped and is_loop(site)):
            yield place, site
        has_jumped |= text.startswith("j")
