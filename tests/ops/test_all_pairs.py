"""Checks the sample that `make test` takes of the op tests that were collected with this file."""

from itertools import combinations

import pytest

from tests.ops.all_pairs import backend_of, parameters
from tests.ops.conftest import CANDIDATES, KERNELS


def pairs_of_values(cases):
    pairs = set()
    for case in cases:
        values = [(axis, repr(value)) for axis, value in sorted(parameters(case).items())]
        pairs.update(combinations([(case.path.name, case.originalname), *values], 2))
    return pairs


def test_the_sample_covers_every_pair_and_all_of_the_widest_instruction_set(pytestconfig):
    cases = pytestconfig.stash[CANDIDATES]
    if not any(map(backend_of, cases)):
        pytest.skip("no test of the back ends was collected: select tests/ops, and use -k")
    chosen = {case for case in cases if not case.get_closest_marker("full")}
    assert pairs_of_values(chosen) == pairs_of_values(cases)
    assert chosen >= {case for case in cases if backend_of(case) in {KERNELS[0], None}}
