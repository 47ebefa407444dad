"""Runs blocks on the emulation, and turns the places that they pass into statements and trips."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Set
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench.budget import cuda_builds
from bench.budget.counting import Profile
from bench.budget.sampling import Launch
from bench.budget.sites import Site, is_inside, is_loop, site_of


class Symbol(NamedTuple):
    name: str  # It is mangled as on the device.
    address: int
    size: int


@cache
def symbols(library: Path) -> dict[int, Symbol]:
    table = subprocess.check_output(["nm", "--print-size", library], text=True)
    found = re.findall(r"^(\w+) (\w+) [tTwW] (\S+)$", table, re.MULTILINE)
    return {int(at, 16): Symbol(name, int(at, 16), int(size, 16)) for at, size, name in found}


class HostKernel:
    """A kernel as the host's compiler built it. Its places are explained in observer.cpp."""

    def __init__(self, library: Path, symbol: Symbol, launch: Launch) -> None:
        self._size, self._warps = symbol.size, launch.warps
        self._run_block = cuda_builds.module(library, "_observer").run_block
        self._own: dict[Site, set[int]] = defaultdict(set)  # the places with a statement's code
        self._all: dict[Site, set[int]] = defaultdict(set)  # and with that of what it calls
        for place, site in _code(library, symbol):
            self._own[site].add(place)
            for depth in range(len(site) + 1):
                self._all[site[:depth]].add(place)
        self._sites = {i.site for block in launch.kernel.blocks for i in block.instructions}

    def run(self, block: int, stop: Set[Site]) -> Profile | None:
        stops = {place for site in stop for place in self._all.get(site, ())}
        if (found := self._run_block(block, self._size, list(stops))) is None:
            return None
        passes, order = dict(found), {place: at for at, (place, _) in enumerate(found)}

        def in_order(places: Set[int]) -> list[int]:
            return [
                passes[place] for place in sorted(places & passes.keys(), key=order.__getitem__)
            ]

        def visits(site: Site) -> int:
            while site not in self._all:  # The host needs no code for it, so ask its caller.
                site = site[:-1]
            return next(iter(in_order(self._all[site])), 0)

        def trips(loop: Site) -> int:
            if body := self._first_in_body(loop):
                return visits(body)
            # It is one statement: perhaps a start, a test that is passed most often, and the rest.
            counts = in_order(self._own[loop])
            return max((count for count in counts[1:] if count < max(counts)), default=0)

        profile = Profile(self._warps)
        profile.visits.update({site: visits(site) for site in self._sites})
        profile.trips.update({site: trips(site) for site in filter(is_loop, self._sites)})
        return profile

    def _first_in_body(self, loop: Site) -> Site | None:
        later = [
            s for s in self._all if s[:-1] == loop[:-1] and s > loop and s[-1][0] == loop[-1][0]
        ]
        return min(later) if later and is_inside(min(later)[-1], loop[-1]) else None


def _code(library: Path, symbol: Symbol) -> Iterator[tuple[int, Site]]:
    """Each instruction's site, with the place that the code passes just before it."""
    span = f"--start-address={symbol.address}", f"--stop-address={symbol.address + symbol.size}"
    listing = subprocess.check_output(["objdump", "-d", "-w", *span, library], text=True)
    places, place, is_after_call = {}, None, False
    for address, text in re.findall(r"^ *(\w+):\t.*\t(.*)$", listing, re.MULTILINE):
        if is_after_call:
            place = int(address, 16) - symbol.address
        is_after_call = "__sanitizer_cov_trace_pc" in text
        if place is not None and not is_after_call:
            places[address] = place
    command = "addr2line", "--addresses", "--inlines", "-e", library
    lines = subprocess.check_output(command, input="\n".join(places), text=True)
    for place, frames in zip(places.values(), re.split(r"(?m)^0x\w+$", lines)[1:], strict=True):
        found = re.findall(r"(?m)^(.+):(\d+)", frames)
        yield place, site_of((path, int(line)) for path, line in reversed(found))
