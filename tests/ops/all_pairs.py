"""Chooses the fixed sample of the op suite that `make test` runs, by all-pairs testing.

A case is one test with one value for each of its parameters, the back end among them. The axes
of a case are its test and those parameters. Any two values that meet in some case of a file also
meet in the file's sample. So each back end runs every test, every op, every dtype and every size.

A file's sample depends on that file's cases alone. It is the same on every commit, in every
worker, and when the file is run by itself. conftest.py marks the other cases `full`.
"""

from itertools import combinations
from math import prod
from zlib import crc32


def parameters(case):
    """Return the parameters of a collected case, by name."""
    return case.callspec.params if hasattr(case, "callspec") else {}


def backend_of(case):
    """Return the name of the back end that a case runs on, or None if it takes no back end."""
    return parameters(case).get("backend") or parameters(case).get("kernel")


def combinations_of(case):
    """Return the combinations of values that a case covers.

    These are all pairs of its values. Every back end but Triton, whose interpreter is slow, can
    afford more: there each test must take every value of each of its parameters.
    """
    test, backend = case.originalname, backend_of(case)
    values = sorted(f"{axis}={value!r}" for axis, value in parameters(case).items())
    pairs = set(combinations([test, *values], 2))
    return pairs if backend == "triton" else pairs | {(backend, test, value) for value in values}


def cost(case):
    """Estimate how many tiles a case has, by taking each integer parameter for a size."""
    return prod(1 + abs(size) // 32 for size in parameters(case).values() if isinstance(size, int))


def choose(cases, covered):
    """Choose cases greedily until they leave no combination uncovered.

    Args:
        cases: The candidates. Of those that add the most combinations, the cheapest is taken.
        covered: The combinations that other cases cover. The chosen cases' are added to it.

    Returns:
        The set of chosen cases.
    """
    # The checksum breaks ties, or each test would get its first values, which are often trivial.
    ordered = sorted(cases, key=lambda case: (cost(case), crc32(case.name.encode())))
    gains, chosen = [(case, combinations_of(case) - covered) for case in ordered], set()
    while gains := [(case, gain) for case, gain in gains if gain]:
        best, added = max(gains, key=lambda candidate: len(candidate[1]))
        chosen.add(best)
        covered |= added
        gains = [(case, gain - added) for case, gain in gains]
    return chosen
