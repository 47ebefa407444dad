"""An optimiser's step. It works in place and has no gradient, so it never meets the dispatcher."""

from torch import Tensor

from hyperbolic._core import backends
from hyperbolic._core.guard import GuardedTriton
from hyperbolic._core.op import REFERENCE
from hyperbolic._core.settings import settings
from hyperbolic.kernels.reference import steps as reference
from hyperbolic.kernels.steps import Step


def take_step(call: Step) -> None:
    """Run the kernel, which takes the fields of the step and of its rule, each by its name."""
    backend = backends.choose(settings.backend, call.x.device)
    if isinstance(backend, GuardedTriton):
        backend = backend.current
    if backend is REFERENCE:
        reference.step(call)
    else:
        arguments = call._asdict() | call.rule._asdict()
        del arguments["rule"]
        backend.run("step", is_count_in_memory=isinstance(call.counts[0], Tensor), **arguments)
