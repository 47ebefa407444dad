"""A kernel that Triton 3.6's ptxas miscompiles for sm_90 at a width of 32, but not of 64.

Like the gradient of a pair kernel, it weighs some points by the tile of an earlier product. Run as
a module, this prints what `find_miscompiles` finds at each width.
"""

import json

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tests.gpu.miscompiles import find_miscompiles


@triton.jit
def weigh_points(left, right, points, out, WIDTH: tl.constexpr):
    row = tl.arange(0, 64)[:, None]
    factor = row * 128 + tl.arange(0, 128)[None, :]
    weights = tl.dot(tl.load(left + factor), tl.trans(tl.load(right + factor))).to(tl.float16)
    point = row * WIDTH + tl.arange(0, WIDTH)[None, :]
    tl.store(out + point, tl.dot(weights, tl.load(points + point)))


def compile_for_hopper(width):
    signature = dict.fromkeys(["left", "right", "points"], "*fp16")
    signature |= {"out": "*fp32", "WIDTH": "constexpr"}
    aligned = {(pointer,): [["tt.divisibility", 16]] for pointer in range(4)}
    source = ASTSource(weigh_points, signature, {"WIDTH": width}, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))


if __name__ == "__main__":
    print(json.dumps({width: find_miscompiles(compile_for_hopper(width)) for width in (32, 64)}))
