"""How often each block of machine code is issued, from how often its source was seen to run."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from statistics import median_high
from typing import NamedTuple

from bench.budget.machine_code import Block, CannotCountError, Instruction, Kernel, Loop
from bench.budget.sites import Site, describe, is_kept_rolled, is_loop

WARP = 32
# The compiler's routines for a quotient or a root of a subnormal, huge or infinite number.
_SLOW_PATH = re.compile(r"slowpath|mediumpath|f64_full")
# Unrolling repeats the first. It may merge loads, and it always merges the arithmetic of indices.
_ARITHMETIC = re.compile(r"[FD](ADD|MUL|FMA|SETP|MNMX)|MUFU|F2F|HG?MMA|SHFL|BAR")
_TRAFFIC = re.compile(r"(LD|ST)[GS]")


@dataclass(eq=False)
class Profile:
    """What some warps were seen to do, summed over them."""

    warps: float = 0
    bytes_moved: float = 0  # from and to global memory
    visits: Counter[Site] = field(default_factory=Counter)  # of a loop: how often it was reached
    trips: Counter[Site] = field(default_factory=Counter)

    def add(self, other: "Profile", times: float) -> None:
        self.warps += times * other.warps
        self.bytes_moved += times * other.bytes_moved
        self.visits.update({site: times * n for site, n in other.visits.items()})
        self.trips.update({site: times * n for site, n in other.trips.items()})


class Part(NamedTuple):
    """One loop of the machine code without the loops inside it, or the code outside all loops."""

    loop: Loop | None
    site: Site
    code: list[Instruction]
    unrolled: int  # trips of the source's loop in one of these
    trips: float  # summed over warps
    instructions: float  # issued, summed over threads
    float64: float
    spills: float


def count(kernel: Kernel, profile: Profile) -> list[Part]:
    """The code outside all loops comes first, and each loop after those around it."""
    parts = [_part(kernel, profile, loop) for loop in (None, *kernel.loops)]

    # A loop of the source may have several in the binary, and one of them takes all of its trips:
    # the most unrolled that they can fill, or of a copy for each side of a branch, the dearest.
    def claim(part: Part) -> tuple[int, float]:
        is_filled = part.trips >= profile.visits[part.site]
        return part.unrolled if is_filled else -part.unrolled, part.instructions

    chosen = {part.site: part for part in sorted(parts, key=claim)}
    unused = {"trips": 0, "instructions": 0, "float64": 0, "spills": 0}
    return [part if chosen[part.site] is part else part._replace(**unused) for part in parts]


def main_loops(parts: list[Part]) -> list[list[Part]]:
    """Each outermost loop that issues a tenth of the kernel's instructions, and those inside it."""
    outermost = [part.loop for part in parts if part.loop and not part.loop.parent]
    nests = [[p for p in parts if p.loop and p.loop.header in outer.blocks] for outer in outermost]
    return [nest for nest in nests if issued(nest) >= issued(parts) / 10]


def issued(parts: list[Part]) -> float:
    return sum(part.instructions for part in parts)


def _code_of(kernel: Kernel, loop: Loop | None) -> list[Instruction]:
    return [i for block in kernel.blocks if block.loop is loop for i in block.instructions]


def _part(kernel: Kernel, profile: Profile, loop: Loop | None) -> Part:
    blocks, code = [b for b in kernel.blocks if b.loop is loop], _code_of(kernel, loop)
    site, unrolled, trips = (), 1, profile.warps
    if loop:
        site, trips = _source_loop(loop, code, profile)
        unrolled = 1 if is_kept_rolled(site) else _unrolling(kernel, loop, profile, trips)
        trips /= unrolled
    issues = [
        (instruction, WARP * trips * chance)
        for block, chance in _chances(blocks, profile).items()
        if trips * chance
        for instruction in block.instructions + _called_by(block, kernel)
    ]
    float64 = sum(times for instruction, times in issues if instruction.is_float64)
    spills = sum(times for instruction, times in issues if instruction.is_spill)
    return Part(loop, site, code, unrolled, trips, sum(t for _, t in issues), float64, spills)


def _source_loop(loop: Loop, code: list[Instruction], profile: Profile) -> tuple[Site, float]:
    """Its site and its trips. The branch that closes a loop is usually from the loop's own line."""
    closing = [latch.instructions[-1].site for latch in loop.latches]
    if loops := list(filter(is_loop, closing)):
        site = max(loops, key=profile.trips.__getitem__)
        return site, profile.trips[site]
    # It ends on a `break` or a `continue`, so it has as many trips as its statements have visits.
    is_waiting = any(instruction.name == "SYNCS" for instruction in code)
    if not closing[0] or (len({instruction.site for instruction in code}) == 1 and not is_waiting):
        raise CannotCountError(f"no loop of the source is at [{describe(closing[0])}]")
    visits = _typical_visits(loop.header, profile), *(profile.visits[site] for site in closing)
    return closing[0], max(visits)


def _unrolling(kernel: Kernel, loop: Loop, profile: Profile, trips: float) -> int:
    """How many copies of its source's body a loop holds: the fewest that any statement shows."""
    inner = {i.site for block in loop.blocks if block.loop is not loop for i in block.instructions}
    code = [
        i for i in _code_of(kernel, loop) if i.site not in inner
    ]  # less those loops' remainders
    repeated = _ARITHMETIC if _tally(code, _ARITHMETIC) else _TRAFFIC
    by_loop = [_tally(_code_of(kernel, other), repeated) for other in (None, *kernel.loops)]

    def in_one_copy(site: Site, name: str) -> int:
        if site[0][0].endswith(".py"):
            # A statement on a tile is many instructions. The loop's remainder shows how many.
            return math.gcd(*(tally[site, name] for tally in by_loop))
        # A statement on scalars is one, each time that it runs.
        return max(round((profile.trips if is_loop(site) else profile.visits)[site] / trips), 1)

    copies = (n // in_one_copy(*kind) for kind, n in _tally(code, repeated).items() if trips)
    return max(min(copies, default=1), 1)


def _tally(code: list[Instruction], names: re.Pattern[str]) -> Counter[tuple[Site, str]]:
    return Counter((i.site, i.name) for i in code if i.site and names.fullmatch(i.name))


def _chances(blocks: list[Block], profile: Profile) -> dict[Block, float]:
    """The share of a loop's trips that run each of its blocks."""
    chances = {blocks[0]: 1.0}
    for block in blocks[1:]:
        before = next(earlier for earlier in reversed(chances) if earlier in block.dominators)
        chances[block] = chances[before]
        if not _can_be_skipped(block, before):
            continue
        if any(map(_SLOW_PATH.search, block.instructions[-1].targets)):
            chances[block] = 0
        elif decisions := profile.visits[before.instructions[-1].site]:
            chances[block] *= min(_typical_visits(block, profile) / decisions, 1)
        elif not _typical_visits(block, profile):
            chances[block] = 0
    return chances


def _can_be_skipped(block: Block, start: Block) -> bool:
    """Whether a path from `start` gets to the next trip, or to the kernel's end, without it."""
    loop, seen, waiting = block.loop, {block, start}, [start]
    while waiting:
        at = waiting.pop()
        if at in loop.latches if loop else at.instructions[-1].name == "EXIT":
            return True
        fresh = {s for s in at.successors if s not in seen and (not loop or s in loop.blocks)}
        seen |= fresh
        waiting += fresh
    return False


def _typical_visits(block: Block, profile: Profile) -> float:
    """The median, since the compiler moves a few instructions far from their statements."""
    return median_high(profile.visits[instruction.site] for instruction in block.instructions)


def _called_by(block: Block, kernel: Kernel) -> list[Instruction]:
    labels = [label for label in block.instructions[-1].targets if not _SLOW_PATH.search(label)]
    if own := [label for label in labels if label in kernel.subroutines and "__cuda" not in label]:
        raise CannotCountError(f"{own[0]} is not inlined, so its callers cannot be told apart")
    return [instruction for label in labels for instruction in kernel.subroutines.get(label, ())]
