"""The named cases reach every statement of every Triton function, under the interpreter."""

import ast
import inspect
import sys
from types import SimpleNamespace

import pytest
import torch

import hyperbolic
from tests.gpu import branches, interpreter, triton_cases
from tests.support import ROOT, run

launch = pytest.importorskip("hyperbolic.kernels.triton.launch")


def statements():
    """Yield the file and the first line of each statement in a Triton function of the back end."""
    for module in launch.import_modules():
        jitted = {f.fn for f in launch.jitted_in(module) if f is not launch.empty_kernel}
        starts = {f.__code__.co_firstlineno for f in jitted if f.__module__ == module.__name__}
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if any(decorator.lineno in starts for decorator in getattr(node, "decorator_list", ())):
                inside = (part for part in ast.walk(node) if isinstance(part, ast.stmt))
                yield from ((module.__file__, part.lineno) for part in inside)


@pytest.mark.skipif(not launch.IS_INTERPRETED, reason="a GPU reports no statements")
def test_the_named_cases_reach_every_statement():
    """The cases run in a new process, since reporting changes the interpreter for good."""
    run(sys.executable, "-m", __name__, cwd=ROOT)


if __name__ == "__main__":
    missed = set(statements())

    def visit():
        caller = sys._getframe(1)
        missed.discard((caller.f_code.co_filename, caller.f_lineno))

    interpreter.install()
    interpreter.report_statements(SimpleNamespace(visit=visit, trip=visit))
    torch.use_deterministic_algorithms(True, warn_only=True)  # Fresh memory then holds NaN.
    with hyperbolic.use_backend("triton"):
        for case in (branches.CASES | triton_cases.CASES).values():
            torch.manual_seed(0)
            case()
    assert not missed, f"no named case reaches {sorted(missed)}"
