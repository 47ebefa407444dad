"""Compiles, with no GPU, the very launches that the Triton back end makes, and reads the results.

Run as `python -m tests.gpu.triton_builds CAPABILITY [--all]`, in a process without the interpreter.
It prints one JSON object per distinct kernel.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import hyperbolic
from hyperbolic import _backends
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.backend import TritonBackend
from tests.ops.samples import OPS, PAIR_OPS, leaves, make_op


class Recorder(TritonBackend):
    """Keeps each launch under the key by which Triton would look up its binary."""

    def __init__(self, capability):
        self.target = GPUTarget("cuda", capability, 32)
        self.compiler = make_backend(self.target)
        self.launches, self.label = {}, None

    def accepts(self, device):
        return True

    def nearest(self, *arguments):
        """Nothing runs, so the indices are made up."""
        return torch.zeros_like(super().nearest(*arguments))

    def launch(self, kernel, programs, *arguments, **options):
        options["enable_fp_fusion"] = True
        bind = create_function_from_signature(kernel.signature, kernel.params, self.compiler)
        bound, specialisation, extra = bind(*arguments, **options)
        key = kernel.__name__, str(specialisation), str(extra)
        packed = kernel._pack_args(self.compiler, options, bound, specialisation, extra)
        self.launches.setdefault(key, (self.label, kernel, packed))

    def record(self, name, n, width, dtype=torch.float32, learns_c=False):
        self.label = {"op": name, "width": width, "dtype": str(dtype), "learns_c": learns_c}
        self.label["is_default"] = (width, dtype, learns_c) == (64, torch.float32, False)
        op, tensors = make_op(name, n, width, dtype)
        inputs = [*leaves(tensors), torch.tensor(1.0, requires_grad=learns_c)]
        with hyperbolic.use_backend("recorder"):
            op(*inputs).sum().backward()


def describe(label, kernel, packed, target):
    options, signature, constants, attributes = packed
    source = ASTSource(kernel, signature, constants, attributes)
    built = triton.compile(source, target=target, options=options.__dict__)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(built.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ptx, ir = built.asm["ptx"], built.asm["ttir"]
    return label | {
        "kernel": kernel.__name__,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": built.metadata.shared,
        "dots": len(re.findall(r"tt\.dot ", ir)),
        "tf32x3_dots": len(re.findall(r"tt\.dot .*inputPrecision = tf32x3", ir)),
        "tensor_cores": sorted(set(re.findall(r"\b(w?g?mma)\.\S*tf32", ptx))),
        "atomics": len(re.findall(r"\b(atom|red)\.", ptx)),
        # A float64 constant that fits a float32 has 29 zero bits, unless it is short anyway.
        "rounded_constants": sorted(
            set(re.findall(r"0d[0-9A-F]{6}(?!00)[0-9A-F]{2}[02468ACE]0{7}\b", ptx))
        ),
    }


def main(capability, everything):
    recorder = Recorder(capability)
    _backends.LOADERS["recorder"], launch.run = lambda: recorder, recorder.launch
    for name in OPS if everything else ["cdist", "tree_loss", "matvec", "knn"]:
        recorder.record(name, 40, 64)
    compiled_once = len(recorder.launches)
    for n in (2, 16, 17, 600):
        for name in PAIR_OPS if everything else ["cdist", "tree_loss"]:
            recorder.record(name, n, 64)
    assert len(recorder.launches) == compiled_once, "a new length needs a new binary"
    if everything:
        for name in OPS:
            recorder.record(name, 40, 1100, torch.bfloat16, learns_c=True)
            recorder.record(name, 40, 10, torch.float64, learns_c=True)
        for width, dtype in (1, torch.float16), (32, torch.float32), (100, torch.float32):
            for name in ("tree_loss", "matvec_tangent", "expmap", "knn"):
                recorder.record(name, 40, width, dtype)
    for recorded in recorder.launches.values():
        print(json.dumps(describe(*recorded, recorder.target)), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), "--all" in sys.argv)
