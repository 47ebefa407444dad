"""One work on one back end: its row of the table, and the loops behind it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bench.budget.counting import Part, issued
from bench.budget.cuda_builds import demangled
from bench.budget.sampling import Observed, standard_error
from bench.budget.sites import describe


class Measurement(NamedTuple):
    pairs: int
    observed: list[Observed]  # the launches of our kernels
    others: list[str]  # the launches of torch's kernels, cuBLAS's and the driver's fills
    host_us: float

    @property
    def main(self) -> Observed:
        return max(self.observed, key=lambda one: issued(one.parts))

    @property
    def bytes_moved(self) -> float:
        return sum(one.profile.bytes_moved for one in self.observed)

    def row(self) -> dict[str, str]:
        parts = [part for one in self.observed for part in one.parts]
        return {
            "instructions_per_pair": f"{issued(parts) / self.pairs:.1f}",
            "float64_per_pair": f"{sum(p.float64 for p in parts) / self.pairs:.2f}",
            "bytes_per_pair": f"{self.bytes_moved / self.pairs:.1f}",
            "programs": str(self.main.at_work),
            "launches": str(len(self.observed) + len(self.others)),
            "host_us": f"{self.host_us:.0f}",
        }

    def loops(self) -> Iterator[str]:
        """A line for each launch, and under it one for each of its loops."""
        whole = sum(issued(one.parts) for one in self.observed)
        yield f"{'in the code':^23}{'':16}{'issued per pair':^26}"
        yield "   all  float64  spills  unrolled  trips      all  float64  spills  share"
        for one in self.observed:
            launch, kernel = one.launch, one.launch.kernel
            yield (
                f"{short_name(launch.name)}: {issued(one.parts) / self.pairs:.1f} instructions "
                f"and {one.profile.bytes_moved / self.pairs:.1f} bytes per pair"
            )
            yield (
                f"  {launch.programs} programs ({one.at_work} at work, {one.sample} "
                f"run) of {launch.warps} warps, {kernel.registers} registers, "
                f"{launch.shared_bytes / 1024:.0f} KiB shared, {launch.resident_warps} warps an SM"
            )
            for part in one.parts:
                code = part.code
                yield (
                    f"{len(code):6}{sum(i.is_float64 for i in code):9}"
                    f"{sum(i.is_spill for i in code):8}{part.unrolled:10}"
                    f"{part.trips / one.profile.warps:7.1f} "
                    f"{part.instructions / self.pairs:8.2f} {part.float64 / self.pairs:8.2f}"
                    f"{part.spills / self.pairs:8.2f}{part.instructions / whole:7.1%}"
                    f"  {_indented(part)}"
                )
        yield (
            f"In all, {self.bytes_moved / 1e9:.3f} GB are loaded and stored. Sampling leaves the "
            f"instructions a standard error of {standard_error(self.observed):.1%}."
        )
        if self.others:
            yield f"Launches whose instructions are not counted: {', '.join(self.others)}"


def _indented(part: Part) -> str:
    depth, loop = 0, part.loop
    while loop:
        depth, loop = depth + 1, loop.parent
    return "  " * depth + (describe(part.site) if part.loop else "outside the loops")


def short_name(symbol: str) -> str:
    """Return a kernel's name without its namespaces."""
    return re.sub(r"\w+::", "", demangled(symbol))
