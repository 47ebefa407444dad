"""Chooses the programs of a launch that are run on the CPU, and scales their counts to all."""

from collections.abc import Callable, Iterator, Set
from itertools import count as counting_up
from itertools import islice
from typing import NamedTuple

from bench.budget.counting import WARP, Part, Profile, count, issued, main_loops
from bench.budget.machine_code import CannotCountError, Kernel, read_kernel
from bench.budget.sites import Site, follows

# Runs one program. It gives up, with None, as soon as the program gets to one of the sites.
RunProgram = Callable[[int, Set[Site]], Profile | None]

# Instructions per input coordinate. A pass over points takes fewer, and one over pairs thousands.
_PASS_OVER_POINTS = 500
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

    @property
    def parts(self) -> list[Part]:
        return count(self.launch.kernel, self.profile)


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
        programs = _Programs(run)
        if (weights := self._samples.get(launch.programs)) is None:
            everyone = set(range(launch.programs))
            weights = dict.fromkeys(sorted(everyone), 1.0)
            pilot = count(launch.kernel, programs.total(self._sample(launch, everyone)))
            if issued(pilot) > self._affordable:
                if self._samples and issued(pilot) > max(issued(o.parts) for o in self.observed):
                    raise CannotCountError(f"{launch.name} may read what a sample left unwritten")
                work = _sites_of_work(pilot)
                idle = {program for program in weights if not programs.has_work(program, work)}
                weights = dict.fromkeys(sorted(idle), 1.0) | self._sample(launch, everyone - idle)
                self._samples[launch.programs] = weights
        profile = programs.total(weights)
        work = _sites_of_work(count(launch.kernel, profile))
        at_work = sum(weight for p, weight in weights.items() if programs.has_work(p, work))
        self.observed.append(Observed(launch, profile, len(weights), round(at_work)))

    def _sample(self, launch: Launch, among: Set[int]) -> dict[int, float]:
        spread = (program for program in _spread(launch.programs) if program in among)
        chosen = list(islice(spread, min(self._size, len(among))))
        return {program: len(among) / len(chosen) for program in chosen}


class _Programs:
    """Those of one launch. None runs to its end twice, since it may add to what it wrote."""

    def __init__(self, run: RunProgram) -> None:
        self._run = run
        self._profiles: dict[int, Profile] = {}

    def total(self, weights: dict[int, float]) -> Profile:
        total = Profile()
        for program, weight in weights.items():
            profile = self._profile(program, stop=set())
            assert profile is not None
            total.add(profile, weight)
        return total

    def has_work(self, program: int, work: Set[Site]) -> bool:
        """It runs just far enough to tell. In a kernel that has no main loop, all have work."""
        profile = self._profile(program, stop=work) if work else None
        return profile is None or any(profile.visits[site] for site in work)

    def _profile(self, program: int, stop: Set[Site]) -> Profile | None:
        if program not in self._profiles and (profile := self._run(program, stop)):
            self._profiles[program] = profile
        return self._profiles.get(program)


def _spread(programs: int) -> Iterator[int]:
    """Each program once. Any first few are spread over the grid, and in step with no tiling."""
    seen: set[int] = set()
    for step in counting_up():
        if (program := int((0.5 + step * _GOLDEN) % 1 * programs)) not in seen:
            seen.add(program)
            yield program


def _sites_of_work(parts: list[Part]) -> set[Site]:
    """The statements in the main loops, less those that the compiler moved in from before them."""
    return {
        instruction.site
        for nest in main_loops(parts)
        for part in nest
        for instruction in part.code
        if follows(instruction.site, nest[0].site)
    }
