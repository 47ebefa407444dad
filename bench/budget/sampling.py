"""Chooses the programs of a launch that are run on the CPU, and scales their counts to all."""

from collections.abc import Callable, Iterator, Sequence, Set
from itertools import count as counting_up
from itertools import islice
from typing import NamedTuple

from bench.budget.counting import WARP, Part, Profile, count
from bench.budget.machine_code import Kernel, read_kernel
from bench.budget.sites import Site, follows

# Runs one program. It gives up, with None, as soon as the program gets to one of the sites.
RunProgram = Callable[[int, Set[Site]], Profile | None]

# Instructions per input coordinate. A pass over points takes tens, and one over pairs thousands.
_PASS_OVER_POINTS = 150
_FEW_INSTRUCTIONS = 2 * 10**7  # A launch of these runs in about a second.
_GOLDEN = (5**0.5 - 1) / 2


class Launch(NamedTuple):
    cubin: bytes
    name: str
    programs: int
    threads: int
    dynamic_shared_bytes: int

    @property
    def warps(self) -> int:
        return -(-self.threads // WARP)

    @property
    def kernel(self) -> Kernel:
        return read_kernel(self.cubin, self.name)

    @property
    def shared_bytes(self) -> int:
        """With the KiB that the driver keeps, which a binary that uses any has counted already."""
        return max(self.kernel.static_shared_bytes, 1024) + self.dynamic_shared_bytes

    @property
    def resident_warps(self) -> int:
        """How many a multiprocessor of sm_90 holds, by its registers and its shared memory."""
        registers = -(-self.kernel.registers // 8) * 8 * WARP  # A warp's come in 256s,
        warps = min(4 * (16384 // registers), 64)  # from one of four files.
        blocks = min(warps // self.warps, 228 * 1024 // self.shared_bytes, 32)
        return blocks * self.warps


class Observed(NamedTuple):
    launch: Launch
    profile: Profile  # of all its programs
    sample: int  # how many of them ran to their end
    at_work: int


class Sampler:
    """Observes the launches of one call, in order.

    A pass over points runs whole, since the next launches read all that it writes. A pass over
    pairs is sampled, and so is any later launch on the same grid, at the same programs: each reads
    what its namesake left for it.
    """

    def __init__(self, coordinates: int, size: int) -> None:
        self.observed: list[Observed] = []
        self._affordable, self._size = max(_PASS_OVER_POINTS * coordinates, _FEW_INSTRUCTIONS), size
        self._samples: dict[int, dict[int, float]] = {}  # by grid: how many each program stands for

    def observe(self, launch: Launch, run: RunProgram) -> None:
        profiles: dict[int, Profile] = {}

        def total(weights: dict[int, float]) -> Profile:
            profile = Profile()
            for program, weight in weights.items():
                if program not in profiles:
                    profiles[program] = run(program, set()) or Profile()
                profile.add(profiles[program], weight)
            return profile

        if (weights := self._samples.get(launch.programs)) is None:
            everyone = range(launch.programs)
            pilot = count(launch.kernel, total(self._sample(everyone)))
            weights = dict.fromkeys(everyone, 1.0)
            if sum(part.instructions for part in pilot) > self._affordable:
                # Every other program runs just far enough to show whether it has work.
                work = _sites_of_work(pilot)
                for program in everyone if work else ():
                    if program not in profiles and (idle := run(program, work)):
                        profiles[program] = idle
                busy = [p for p in everyone if p not in profiles or _reached(profiles[p], work)]
                weights = dict.fromkeys(profiles.keys() - set(busy), 1.0)
                weights |= self._sample(everyone, among=set(busy))
                self._samples[launch.programs] = weights
        profile = total(weights)
        work = _sites_of_work(count(launch.kernel, profile))
        at_work = sum(weight for p, weight in weights.items() if _reached(profiles[p], work))
        self.observed.append(Observed(launch, profile, len(weights), round(at_work)))

    def _sample(self, programs: Sequence[int], among: Set[int] | None = None) -> dict[int, float]:
        among = set(programs) if among is None else among
        spread = (program for program in _spread(len(programs)) if program in among)
        chosen = list(islice(spread, min(self._size, len(among))))
        return {program: len(among) / len(chosen) for program in chosen}


def _spread(programs: int) -> Iterator[int]:
    """Each program once. Any first few are spread over the grid, and in step with no tiling."""
    seen: set[int] = set()
    for step in counting_up():
        if (program := int((0.5 + step * _GOLDEN) % 1 * programs)) not in seen:
            seen.add(program)
            yield program


def _sites_of_work(parts: list[Part]) -> set[Site]:
    """The statements in the outermost loops that have a tenth or more of the instructions."""
    sites, whole = set(), sum(part.instructions for part in parts)
    for outer in parts:
        if outer.loop and not outer.loop.parent:
            nest = [part for part in parts if part.loop and part.loop.header in outer.loop.blocks]
            if sum(part.instructions for part in nest) >= whole / 10:
                sites |= {i.site for part in nest for i in part.code if follows(i.site, outer.site)}
    return sites


def _reached(profile: Profile, work: Set[Site]) -> bool:
    """In a kernel without such loops, every program is at work."""
    return not work or any(profile.visits[site] for site in work)
