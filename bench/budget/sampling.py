"""Chooses the programs of a launch that are run on the CPU, and scales their counts to all."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from itertools import count as counting_up
from itertools import islice
from statistics import variance
from typing import NamedTuple

from bench.budget.counting import WARP, Part, Profile, count, issued, main_loops
from bench.budget.machine_code import Kernel, read_kernel
from bench.budget.sites import Site, follows

# Runs one program. It gives up, with None, as soon as the program gets to one of the sites.
RunProgram = Callable[[int, Set[Site]], Profile | None]

# Runs as many of these programs as it can at once, and returns their profiles.
RunTogether = Callable[[list[int]], dict[int, Profile]]
# For each program that is counted, this says how many programs it stands for.
Weights = dict[int, float]

# A pass over points takes fewer instructions and bytes than these for each input coordinate.
_POINT_INSTRUCTIONS, _POINT_BYTES = 500, 64
_FEW_INSTRUCTIONS = 2 * 10**7  # A launch of these runs in about a second.
_PROBES = 64  # If this many programs all have work, the launch is taken to have no idle ones.
_LARGE_SAMPLE, _MOST_ERROR = 16, 0.03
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
    parts: list[Part]
    sample: int  # how many programs ran to their end
    at_work: int
    variance: float  # of the estimate of its instructions


def standard_error(observed: list[Observed]) -> float:
    """Return the standard error of these launches' instructions, as a share of them."""
    whole = sum(issued(one.parts) for one in observed)
    return float(sum(one.variance for one in observed) ** 0.5 / whole)


def refined(observe: Callable[[int], list[Observed]], size: int) -> list[Observed]:
    """Observe a call with samples of this size, and with larger ones if its programs differ."""
    observed = observe(size)
    is_uncertain = size < _LARGE_SAMPLE and standard_error(observed) > _MOST_ERROR
    return observe(_LARGE_SAMPLE) if is_uncertain else observed


class Sampler:
    """Observes the launches of one call, in order.

    A pass over points runs whole, since the next launches read all that it writes. A pass over
    pairs is sampled. A launch that reads its output is sampled at the same places of its own grid,
    where its programs are likeliest to find their input written.

    Args:
        coordinates: How many numbers the call's points have.
        size: How many programs with work a sample has.
        windows: For a kernel of this name, each sampled program runs with the rest of an aligned
            group of this many. Those are not counted, but later launches need their output.
    """

    def __init__(
        self, coordinates: int, size: int, windows: Mapping[str, int] | None = None
    ) -> None:
        self.observed: list[Observed] = []
        self._coordinates, self._size, self._windows = coordinates, size, windows or {}
        self._latest: tuple[int, Weights] = 0, {}  # the grid and the sample that others follow

    def observe(
        self, launch: Launch, run: RunProgram, *, run_together: RunTogether | None = None,
        follows_sample: bool = False, is_last: bool = False,
    ) -> None:  # fmt: skip
        """With `follows_sample`, the launch may read what a sampled one wrote."""
        programs, window = _Programs(launch.kernel, run), self._windows.get(launch.name, 1)
        weights = dict.fromkeys(range(launch.programs), 1.0)
        if launch.programs > 2 * self._size * window:
            if follows_sample:
                weights = _at_same_places(*self._latest, launch.programs)
            else:
                weights = self._draw(launch, programs, is_last) or weights
        if run_together and len(weights) == launch.programs and not follows_sample:
            programs.run_the_rest(run_together, launch.programs)
        for first in {program - program % window for program in weights}:
            for program in range(first, min(first + window, launch.programs)):
                programs.run_to_the_end(program)
        profile = programs.total(weights)
        parts = count(launch.kernel, profile)
        at_work = round(programs.at_work(weights, _sites_of_work(parts)))
        spread = programs.variance(weights)
        self.observed.append(Observed(launch, profile, parts, programs.ended, at_work, spread))

    def _draw(self, launch: Launch, programs: "_Programs", is_last: bool) -> Weights | None:
        """Return a new sample, or None if the launch is to run whole."""
        everyone = set(range(launch.programs))
        pilot = programs.total(self._sample(launch, everyone))
        parts = count(launch.kernel, pilot)
        is_over_points = (
            issued(parts) <= _POINT_INSTRUCTIONS * self._coordinates
            and pilot.bytes_moved <= _POINT_BYTES * self._coordinates
        )
        if issued(parts) <= _FEW_INSTRUCTIONS or (is_over_points and not is_last):
            return None
        work, idle = _sites_of_work(parts), set()
        probes = islice(_spread(launch.programs), min(_PROBES, launch.programs))
        if not all(programs.has_work(program, work) for program in probes):
            idle = {program for program in everyone if not programs.has_work(program, work)}
        weights = dict.fromkeys(sorted(idle), 1.0) | self._sample(launch, everyone - idle)
        self._latest = launch.programs, weights
        return weights

    def _sample(self, launch: Launch, among: Set[int]) -> Weights:
        spread = (program for program in _spread(launch.programs) if program in among)
        chosen = list(islice(spread, min(self._size, len(among))))
        return {program: len(among) / len(chosen) for program in chosen}


class _Programs:
    """Those of one launch. None runs to its end twice, since it may add to what it wrote."""

    def __init__(self, kernel: Kernel, run: RunProgram) -> None:
        self._kernel, self._run = kernel, run
        self._profiles: dict[int, Profile] = {}

    @property
    def ended(self) -> int:
        return len(self._profiles)

    def run_to_the_end(self, program: int) -> Profile:
        profile = self._profile(program, stop=frozenset())
        assert profile is not None
        return profile

    def run_the_rest(self, run_together: RunTogether, programs: int) -> None:
        self._profiles |= run_together([p for p in range(programs) if p not in self._profiles])

    def total(self, weights: Weights) -> Profile:
        total = Profile()
        for profile, weight in self._by_profile(weights).items():
            total.add(profile, weight)
        return total

    def at_work(self, weights: Weights, work: Set[Site]) -> float:
        return sum(n for one, n in self._by_profile(weights).items() if _has_work(one, work))

    def variance(self, weights: Weights) -> float:
        """Estimate it from the programs that stand for others, as if they were drawn at random."""
        drawn = {self.run_to_the_end(p): 0.0 for p, weight in weights.items() if weight > 1}
        if len(drawn) < 2:
            return 0.0
        drawn = {profile: issued(count(self._kernel, profile)) for profile in drawn}
        totals = [n * drawn[self._profiles[p]] for p, n in weights.items() if n > 1]
        return len(totals) * variance(totals)

    def has_work(self, program: int, work: Set[Site]) -> bool:
        """Run a program just far enough to tell."""
        profile = self._profile(program, stop=work) if work else None
        return profile is None or _has_work(profile, work)

    def _by_profile(self, weights: Weights) -> dict[Profile, float]:
        """Add up the weights of programs that are alike, which share one profile."""
        sums: dict[Profile, float] = defaultdict(float)
        for program, weight in weights.items():
            sums[self.run_to_the_end(program)] += weight
        return sums

    def _profile(self, program: int, stop: Set[Site]) -> Profile | None:
        if program not in self._profiles and (profile := self._run(program, stop)):
            self._profiles[program] = profile
        return self._profiles.get(program)


def _has_work(profile: Profile, work: Set[Site]) -> bool:
    """In a kernel that has no main loop, all programs have work."""
    return not work or any(profile.visits[site] for site in work)


def _spread(programs: int) -> Iterator[int]:
    """Yield each program once. Any first few are spread over the grid, in step with no tiling.

    Each four also have all the remainders modulo 4, in case kinds of program alternate.
    """
    seen: set[int] = set()
    for step in counting_up():
        near = int((0.5 + step * _GOLDEN) % 1 * programs)
        program = min(near - near % 4 + (0, 1, 3, 2)[step % 4], programs - 1)
        if program not in seen:
            seen.add(program)
            yield program


def _at_same_places(earlier_programs: int, earlier: Weights, programs: int) -> Weights:
    """Stretch a sample to another grid. On a grid of the same size, it stays as it is."""
    weights: Weights = defaultdict(float)
    for program, weight in earlier.items():
        place = (program + (0.5 + program * _GOLDEN) % 1) / earlier_programs
        weights[int(place * programs)] += weight * programs / earlier_programs
    return weights


def _sites_of_work(parts: list[Part]) -> set[Site]:
    """The statements in the main loops, less those that the compiler moved in from before them."""
    return {
        instruction.site
        for nest in main_loops(parts)
        for part in nest
        for instruction in part.code
        if follows(instruction.site, nest[0].site)
    }
