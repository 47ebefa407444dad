"""The named cases of tests/gpu/branches/ reach every line of the CUDA kernels and launchers."""

import json
from collections import Counter
from pathlib import Path

from tests.native.building import CSRC
from tests.support import need_program, run, run_python

# These files hold no kernel. They report errors, which test_arguments.py provokes and a GPU can.
HOST_ONLY = {"arguments.cpp", "python.h", "cuda/module.cu", "cuda/context.h"}
HOST_ONLY |= {"targets/target.h"}  # Its default steps are empty, and not every one has a caller.
# The last flag takes away forced inlining, which would compile each formula many times.
FLAGS = "-O0", "--coverage", "-Dalways_inline="
# A process of its own runs the cases, because the counts are written when it exits.
RUN_THE_CASES = """
import pathlib, torch, hyperbolic
from hyperbolic._core import backends
from tests.gpu.branches import CASES
from tests.native.emulated_cuda import EmulatedCudaBackend, emulated_module

module = emulated_module({flags!r}, pathlib.Path({folder!r}))
backends.LOADERS["counted"] = lambda: EmulatedCudaBackend(module)
with hyperbolic.use_backend("counted"):
    for case in CASES.values():
        torch.manual_seed(0)
        case()
"""


def test_the_named_cases_reach_every_line(tmp_path):
    gcov, counts = need_program("gcov"), Counter()
    run_python(RUN_THE_CASES.format(flags=FLAGS, folder=str(tmp_path)))
    for data in tmp_path.glob("*.gcda"):
        for file in json.loads(run(gcov, "--json-format", "--stdout", data).stdout)["files"]:
            if (path := Path(file["file"])).is_relative_to(CSRC):
                for line in file["lines"]:  # A template's line has an entry for each instance.
                    counts[str(path.relative_to(CSRC)), line["line_number"]] += line["count"]
    kernels = {str(path.relative_to(CSRC)) for path in CSRC.glob("cuda/**/*.h")} - HOST_ONLY
    assert kernels <= {file for file, _ in counts}
    missed = [place for place, count in counts.items() if not count and place[0] not in HOST_ONLY]
    assert sorted(missed) == []
