"""A torch that lacks a private name behind the eager bypass: calls take the dispatcher."""

import importlib.util
import multiprocessing
import sys
from operator import attrgetter

import pytest
import torch

from tests.support import ROOT, run

MODES = "hyperbolic._core.modes"
NAMES = [
    "autograd.forward_ad._current_level",
    "_C._are_functorch_transforms_active",
    "_C._len_torch_dispatch_stack",
    "_C._is_tracing",
    "_C._autograd._get_current_graph_task_keep_graph",
    "_C._dispatch_keys",
    "_C.DispatchKeySet",
    "_C.DispatchKeySet.raw_repr",
    "_C.DispatchKey",
    "_C.DispatchKey.ADInplaceOrView",
]


def import_without(name):
    """The name is gone only while `modes` looks for it, since this torch uses it itself."""
    spec = importlib.util.spec_from_file_location(MODES, ROOT / "hyperbolic/_core/modes.py")
    sys.modules[MODES] = importlib.util.module_from_spec(spec)
    path, _, last = name.rpartition(".")
    owner = attrgetter(path)(torch)
    value = vars(owner)[last]
    delattr(owner, last)
    with pytest.warns(RuntimeWarning, match=f"no torch.{name}.* takes the dispatcher"):
        spec.loader.exec_module(sys.modules[MODES])
    setattr(owner, last, value)
    return importlib.import_module("hyperbolic")


def run_without(name):
    def distances(x):
        return hyperbolic.dist0(hyperbolic.expmap0(x))

    hyperbolic = import_without(name)
    x = (torch.randn(4, 3) / 4).requires_grad_()
    slopes = 2 * x / x.norm(dim=-1, keepdim=True)  # The distance is 2 |x|.
    out = distances(x)
    torch.testing.assert_close(out, 2 * x.norm(dim=-1))
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], slopes)
    torch.testing.assert_close(torch.vmap(torch.func.grad(distances))(x), slopes)
    torch.testing.assert_close(torch.func.jvp(distances, (x,), (x,))[1], out)
    assert type(hyperbolic.cdist(x).grad_fn.next_functions[0][0]).__name__ == "ForwardBackward"


@pytest.mark.parametrize("names", [NAMES[:2], pytest.param(NAMES[2:], marks=pytest.mark.full)])
def test_each_private_name_may_go(names):
    run(sys.executable, "-m", __name__, *names, cwd=ROOT)


if __name__ == "__main__":  # Forks of a process that has torch, and not yet hyperbolic.
    torch.func.jvp(torch.sin, (torch.ones(()),), (torch.ones(()),))  # Its imports take seconds.
    for name in sys.argv[1:]:
        child = multiprocessing.get_context("fork").Process(target=run_without, args=(name,))
        child.start()
        child.join()
        assert child.exitcode == 0, name
