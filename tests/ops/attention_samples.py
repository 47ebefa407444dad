"""Inputs for `lorentz.attention`, and comparisons under its accuracy contract."""

from functools import partial

import pytest
import torch

import hyperbolic
from hyperbolic import lorentz
from hyperbolic._ops.attention.call import SCORES
from hyperbolic.kernels.reference.attention import softmax_where
from tests.ops.samples import assert_near, both_passes, points

DOUBLE = torch.float64
# For each dtype, these bound the distance of a result, times sqrt(c), and a gradient's error.
CONTRACT = {torch.float32: (1e-4, 1e-3), DOUBLE: (1e-9, 1e-6)}
NAMES = "q", "k", "v", "bias", "scale", "c"
each_score = pytest.mark.parametrize("score", SCORES)


def on_triton(**values):
    """Mark a test so that `make test` gives Triton's slow interpreter only cases with these values.

    With no values it gets none.
    """
    return pytest.mark.slow_on_triton(
        where=lambda **case: not (values and values.items() <= case.items())
    )


def length_for(backend):
    """Return a length of more than one tile, unless the back end would take seconds for that."""
    return {"emulated-cuda": 12, "reference": 24, "triton": 36}.get(backend, 76)


def cloud(*shape, radius, spread=None, clusters=1):
    """Return points in float64 that reach out to about `radius`, for c = 1.

    With no `spread` they lie in all directions. Otherwise each item has some clusters, whose points
    take turns, and are up to `spread` from their centre.
    """
    with hyperbolic.use_backend("auto"):
        if spread is None:
            return lorentz.expmap0(points(*shape, dtype=DOUBLE) * (radius / 0.9))
        centres = points(*shape[:-2], clusters, shape[-1], dtype=DOUBLE, radius=radius - spread)
        centres = lorentz.expmap0(centres)[..., torch.arange(shape[-2]) % clusters, :]
        return lorentz.gyroadd(centres, lorentz.expmap0(spread * points(*shape, dtype=DOUBLE)))


def fused(q, k, v, bias, scale, c, **options):
    return lorentz.attention(q, k, v, bias, scale=scale, c=c, enable_gqa=True, **options)


def composed(q, k, v, bias, scale, c, score="lorentzian", is_causal=False):
    """The definition, from `cdist` and `midpoint`. It is far quicker than the reference."""
    results, bias = [], bias.expand(len(q), q.shape[1], k.shape[1])
    for head, (scale_of_head, c_of_head) in enumerate(zip(scale, c, strict=True)):
        group = head * len(k) // len(q)
        scores = lorentz.cdist(q[head], k[group], c=c_of_head)
        if score == "lorentzian":
            zz = c_of_head * scores.square() / 4
            z = zz.clamp(min=1e-5).sqrt()
            scores = (scores * torch.where(zz < 1e-4, 1 + zz / 6 + zz**2 / 120, z.sinh() / z)) ** 2
        is_seen = bias[head] > -torch.inf
        logits = bias[head] - scale_of_head * scores
        weights = softmax_where(is_seen.tril() if is_causal else is_seen, logits)
        results.append(lorentz.midpoint(v[group], weights, c=c_of_head))
    return torch.stack(results)


def arguments(q, k, v, bias=None, scale=None, c=1.0, dtype=torch.float32):
    """Return the tensors of `fused`. The points are for c = 1, and keep their radius times sqrt(c).

    Without a `bias`, there is one of zeros for the keys of each head, which shows their gradient.
    """
    q, k, v = ((t / (c or 1) ** 0.5).to(dtype) for t in (q, k, v))
    bias = torch.zeros(len(q), 1, k.shape[1], dtype=dtype) if bias is None else bias.to(dtype)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return [q, k, v, bias, *(torch.full([len(q)], value, dtype=DOUBLE) for value in (scale, c))]


def both_ways(tensors, **options):
    """Return the result and the gradients, as the back end finds them and as they are."""
    grad = torch.randn(*tensors[0].shape[:2], tensors[2].shape[2]).to(tensors[2].dtype)
    found = both_passes(partial(fused, **options), tensors, grad)
    with hyperbolic.use_backend("auto"):
        exact = [t.double() for t in tensors]
        return found, both_passes(partial(composed, **options), exact, grad.double())


def distances(found, right, c):
    """Return each result's distance from the right one, times sqrt(c) unless that is 0."""
    unit = torch.where(c > 0, c, 1).sqrt()[:, None, None]
    with hyperbolic.use_backend("auto"):
        if not c.any():
            return (found.double() - right).norm(dim=-1)
        return lorentz.dist(found.double() * unit, right * unit)


def assert_within_contract(tensors, **options):
    (value, *gradients), (right, *right_gradients) = both_ways(tensors, **options)
    farthest, tolerance = CONTRACT[value.dtype]
    assert distances(value, right, tensors[-1]).max() <= farthest
    # In a cluster, the gradient of c is a difference of terms of the size |o|³ for each result o.
    # Float64 rounds those, in `composed` too, which shows at the radius 6 and the spread 1e-4.
    floors = {"c": 2**-49 * right.norm(dim=-1).pow(3).norm() / tolerance}
    for name, found, expected in zip(NAMES, gradients, right_gradients, strict=True):
        try:
            assert_near(found, expected, tolerance, floors.get(name))
        except AssertionError as error:
            raise AssertionError(f"the gradient of {name}: {error}") from None


def assert_within_a_percent(tensors, **options):
    """This is the contract in half precision, where a result's own rounding is what matters."""
    (value, *gradients), (right, *right_gradients) = both_ways(tensors, **options)
    assert value.dtype == tensors[2].dtype
    assert ((value - right).norm(dim=-1) <= 0.01 * right.norm(dim=-1)).all()
    for found, expected in zip(gradients, right_gradients, strict=True):
        assert_near(found, expected, 0.01)


def check_each_path(score):
    """Take the CPU's kernels along each of their paths, at sizes that end inside a tile."""
    for (heads, groups, rows, keys), kind, dtype, is_causal in [
        ((1, 1, 330, 270), {"radius": 1}, torch.float32, True),  # The threads share one head.
        ((4, 2, 67, 131), {"radius": 4}, torch.float32, False),  # Some rows need float64.
        ((1, 1, 70, 65), {"radius": 1, "spread": 1e-4}, torch.float32, False),  # The gradients do.
        ((2, 1, 3, 133), {"radius": 3, "spread": 1e-3}, DOUBLE, False),  # These two are scanned.
        ((2, 2, 1, 69), {"radius": 3}, torch.float16, False),
        ((2, 1, 65, 70), {"radius": 3}, torch.bfloat16, True),
    ]:
        x = cloud(heads * rows + groups * keys, 5, **kind).split([heads * rows, groups * keys])
        q, k, v = x[0].view(heads, rows, 5), x[1].view(groups, keys, 5), cloud(1, keys, 19, **kind)
        bias = torch.randn(keys, rows).masked_fill(torch.rand(keys, rows) < 0.1, -torch.inf).T
        bias[rows // 2 + 1 :, :64] = -torch.inf  # These rows skip a tile, or see nothing.
        tensors = arguments(q, k, v.expand(groups, -1, -1), bias, dtype=dtype)
        check = assert_within_contract if dtype in CONTRACT else assert_within_a_percent
        check(tensors, score=score, is_causal=is_causal)
