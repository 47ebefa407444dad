"""Runs the Triton back end on CPU tensors over the stand-in driver, and checks each launch."""

import math
import threading
from collections import defaultdict
from itertools import product
from unittest.mock import patch

import torch

import hyperbolic
from hyperbolic._core import backends, guard
from hyperbolic._core.settings import settings
from hyperbolic.kernels.cpu import CpuBackend
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.backend import TritonBackend
from hyperbolic.kernels.triton.ops import KERNELS
from tests.gpu.stand_in import STREAM
from tests.gpu.triton_cases import through_guard
from tests.ops.samples import OPS, PAIR_OPS, both_passes, leaves, make_op, points, random_trees
from tests.ops.test_kernels import LAYOUTS
from tests.ops.test_steps import METHODS, SPACES, take_steps

NUMBERS = "c", "eps", "temperature"
# These ops take a c for each item of `make_op`'s batch.
PER_ITEM = {"knn": [1.0, 0.5], "tree_loss": [1.0, 0.5, 0.0], "lorentz_cdist": [1.0, 0.5]}


def holds_a_one(argument):
    if isinstance(argument, tuple):
        return any(map(holds_a_one, argument))
    return type(argument) is int and argument == 1


def would_lose_a_one(argument):
    """Return whether Triton 3.6 would read a 1 as None. See kernels/triton/scalars.py."""
    if not isinstance(argument, tuple):
        return False
    for at, member in enumerate(argument):
        if isinstance(member, tuple) and holds_a_one(member):
            others = *argument[:at], *(later for later in argument[at:] if later is not None)
            if would_lose_a_one(member) or not all(isinstance(other, tuple) for other in others):
                return True
    return False


def off_alignment(tensor):
    """Return a contiguous copy whose address is no multiple of 16."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


class Recorder(TritonBackend):
    """Becomes the back end of every op. `binaries` maps each binary to its first call."""

    def __init__(self, driver):
        super().__init__()
        self.binaries, self._label, self._by_address = {}, None, ()
        self.check(torch.device("cpu"))
        assert driver.launches.value == 1
        backends.LOADERS["recorder"] = lambda: self
        settings.backend, run = "recorder", launch.run

        def checked_run(kernel, programs, device, *arguments, warps, kind=None):
            before, seen = driver.launches.value, driver.last_launch
            run(kernel, programs, device, *arguments, kind=kind, warps=warps)
            assert driver.launches.value == before + (programs > 0)
            if programs:
                built = kernel.warmup(*arguments, grid=(programs,), **launch.options(warps))
                key = launch.key_of(kernel, device, arguments, kind, warps)
                assert launch.binaries[key] is built
                assert (list(seen.grid), seen.stream) == ([programs, 1, 1], STREAM)
                assert seen.block[0] == 32 * warps
                assert seen.shared == built.metadata.shared
                self.binaries.setdefault(built, self._label)

        launch.run = checked_run

    def accepts(self, device):
        return True

    def run(self, kernel, **arguments):
        for name in arguments.keys() & self._by_address:
            arguments[name] = torch.as_tensor(arguments[name], dtype=torch.float64)
        super().run(kernel, **arguments)

    def _describe(self, name, width, dtype, learns_c=False, by_address=()):
        self._label = {"op": name, "width": width, "dtype": str(dtype), "learns_c": learns_c}
        self._label["is_default"] = (width, dtype, learns_c) == (64, torch.float32, False)
        self._by_address = by_address

    def record(self, name, n, width, dtype=torch.float32, learns_c=False, c=1.0, by_address=()):
        """`by_address` names the numbers that reach the kernels in tensors, as a GPU's may."""
        self._describe(name, width, dtype, learns_c, by_address)
        op, tensors = make_op(name, n, width, dtype)
        op(*leaves(tensors), torch.tensor(c, requires_grad=learns_c)).sum().backward()

    def record_tree_softmax(self, temperature, sharpness):
        self._describe("tree_cross_entropy", 64, torch.float32)
        options = {"temperature": temperature, "sharpness": sharpness}
        x = points(40, 64).requires_grad_()
        hyperbolic.tree_cross_entropy(x, random_trees([40]), **options).backward()

    def record_members(self):
        """Finish a symmetric loss with a target. The pairs are left out, as they compile slowly."""
        self._describe("cross_entropy", 64, torch.float32)
        x = points(40, 64)
        with patch.dict(KERNELS, logsumexp=lambda **_: None):
            hyperbolic.lorentz.cross_entropy(x, x, torch.arange(40) // 2, symmetric=True)

    def record_ranks(self, ops, width, dtype=torch.float32):
        self._describe("ranks", width, dtype)
        x, pairs = points(40, width, dtype=dtype), torch.randint(40, (2, 50))
        ops.ranks(x, x, pairs, exclude=pairs)

    def record_step(
        self, space, method, width, dtype=torch.float32, sparse=False, count=1, **group
    ):
        self._describe("step", width, dtype)
        tensors = [points(40, width, dtype=dtype) for _ in range(count)]
        for x in tensors:
            x.grad = x.to_sparse(1) if sparse else x.clone()
        take_steps(tensors, space, method, [{} for _ in tensors], **group)

    def compare_keys(self, everything):
        """Check that `launch.key_of` never gives one key to calls that Triton tells apart.

        Nothing is compiled, so this can try many more calls. It must come before any is.
        """
        tritons_keys, asked = {}, []
        launched = defaultdict(set)  # Each thread's launches are listed by Triton's keys.
        no_builds = patch("triton.JITFunction._do_compile", lambda *given: asked.append(given[1]))

        def compare(kernel, programs, device, *arguments, warps, kind=None):
            kernel.warmup(*arguments, grid=(programs,), **launch.options(warps))
            assert kernel.constexprs == [*range(kernel.constexprs[0], len(arguments))]
            assert not any(map(would_lose_a_one, arguments[: kernel.constexprs[0]])), self._label
            ours, theirs = launch.key_of(kernel, device, arguments, kind, warps), asked.pop()
            assert tritons_keys.setdefault(ours, theirs) == theirs, self._label
            launched[threading.current_thread()].add((kernel.__name__, theirs))

        widths = 1, 2, 3, 10, 16, 24, 32, 48, 64, 100, 128, 256, 768, 1100
        calls = [*product(OPS, (16, 17), widths)]
        if everything:
            dtypes = torch.bfloat16, torch.float32, torch.float64
            calls += product(OPS, [2], widths, dtypes, (False, True))
            calls += product(OPS, [300], (16, 64, 100))
        with patch.object(launch, "run", compare), no_builds:
            for call in calls:
                self.record(*call)
            for name, c in [*product(OPS, [1.0]), *PER_ITEM.items()]:
                self.record(name, 16, 16, learns_c=True, c=c, by_address=NUMBERS)
            for ops, width in product((hyperbolic, hyperbolic.lorentz), widths):
                self.record_ranks(ops, width)
            for space, method, width, sparse in product(SPACES, METHODS, (1, 2, 16), (False, True)):
                self.record_step(space, method, width, sparse=sparse)
            self._compare_small_calls(launched, everything)

    def _compare_small_calls(self, launched, everything):
        """Check that the guard of "auto" tries every binary that has a matrix product.

        The guard launches from a separate thread. Nothing runs, so every result is taken to be
        right.
        """
        guarded = guard.GuardedTriton(self, CpuBackend, lambda: None)
        layouts = [torch.clone, off_alignment, *(LAYOUTS.values() if everything else ())]
        launched.clear()
        all_right = patch.object(guard, "_excess_error", return_value=None)
        with all_right, through_guard(guarded):
            for name, layout in product([*PAIR_OPS, "matvec"], layouts):
                op, tensors = make_op(name, 40, 32)
                tensors = [*map(layout, tensors), torch.tensor(0.8)]
                out = op(*leaves(tensors[:-1]), 0.8)
                out.sum().backward()
                both_passes(op, tensors, layout(out.detach()) if out.ndim > 1 else None)
            for name, c in PER_ITEM.items():
                op, tensors = make_op(name, 40, 32)
                both_passes(op, [*tensors, torch.tensor(c)])
            x, pairs = points(40, 32), torch.randint(40, (2, 50))
            for exclude in None, pairs, pairs[:, :0]:
                hyperbolic.ranks(x, x, pairs, exclude=exclude)
        real = launched.pop(threading.current_thread())
        untried = {name for name, _ in real.difference(*launched.values())}
        assert untried == {"row_kernel", "listed_pair_kernel", "listed_sums_kernel"}, untried

    def record_ops(self, everything):
        """Compile and launch some kinds of call, or with `everything` a great many."""
        some = "cdist", "tree_loss", "matvec", "knn", "lorentz_logsumexp", "tree_cross_entropy"
        for name in OPS if everything else [*some, "lorentz_attention"]:
            self.record(name, 40, 64)
        self.record_step("ball", "adam", 64)
        self.record_step("euclidean", "adam", 64, capturable=True, lr=torch.tensor(0.1))
        self.record_members()
        self.record_tree_softmax(0.5, 2.0)  # Its mean has other binaries than `make_op`'s losses.
        if everything:  # At this c some points are outside the ball, and go through `cone_energy`.
            self.record("cone_angles", 40, 64, c=2.0)
        compiled_once = len(self.binaries)
        for n, c in (2, 2.0), (16, 0.0), (17, 0.3), (600, 1e-3):
            for name in PAIR_OPS if everything else ["cdist", "tree_loss"]:
                self.record(name, n, 64, c=c)
        assert len(self.binaries) == compiled_once, "a new length or c needs a new binary"
        for temperature, sharpness in (1.0, 0.0), (2.0, math.log(2)), (1e-3, math.inf):
            self.record_tree_softmax(temperature, sharpness)
        assert len(self.binaries) == compiled_once, "a new temperature or decay needs a new binary"
        self.record("tree_loss", 40, 100)  # Wide points take other branches.
        for name, c in [("matvec", 1.0), *PER_ITEM.items()][: None if everything else 3]:
            self.record(name, 40, 64, learns_c=True, c=c, by_address=NUMBERS)
        if everything:
            self.record_ranks(hyperbolic, 64)
            self.record_ranks(hyperbolic.lorentz, 64)
            self.record_ranks(hyperbolic.lorentz, 10, torch.float64)
            self.record_step("time first", "wide adam", 64, sparse=True)
            self.record_step("ball", "adam", 1, sparse=True)
            self.record("logsumexp", 40, 1)
            self.record_step("geodesics", "sgd", 1100, count=3)
            self.record_step(
                "lorentz", "adam", 64, count=100, capturable=True, lr=torch.tensor(0.1)
            )
            self.record_step("euclidean", "momentum", 3, torch.float64)
            self.record_step("lorentz", "momentum", 2, torch.float64)
            for name in OPS:
                self.record(name, 40, 1100, torch.bfloat16, learns_c=True)
                self.record(name, 40, 10, torch.float64, learns_c=True)
            for width, dtype in (1, torch.float16), (32, torch.float32), (100, torch.float32):
                for name in ("tree_loss", "matvec_tangent", "expmap", "knn"):
                    self.record(name, 40, width, dtype)
            # At this width, a gradient's product has the shape that ptxas is known to miscompile.
            for name in "cdist", "pairwise_loss", "cross_entropy", "lorentz_tree_loss":
                self.record(name, 40, 32)
            self.record("tree_cross_entropy", 40, 32)
            self.record("lorentz_attention", 40, 32)
