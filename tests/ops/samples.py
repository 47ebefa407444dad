"""Inputs for the ops, and comparisons under the accuracy contract."""

from functools import partial

import torch
from torch.nn.functional import normalize, pad

import hyperbolic
from hyperbolic._core.settings import settings
from hyperbolic._ops.batch_norm import batch_norm
from hyperbolic._ops.poincare_output import poincare_output
from hyperbolic._ops.squared_norms import squared_norms
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import as_tensor
from hyperbolic.kernels.interface import working_dtype

VALUE_TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12}
GRADIENT_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-10}


def points(*shape, dtype=torch.float32, radius=None):
    directions = normalize(torch.randn(shape, dtype=torch.float64), dim=-1)
    if radius is None:
        radius = 0.1 + 0.8 * torch.rand(*shape[:-1], 1, dtype=torch.float64)
    return (directions * radius).to(dtype)


def random_parents(n):
    """A tree whose words are in no particular order."""
    name = torch.randperm(n).tolist()
    parents = [-1] * n
    for word, share in enumerate(torch.rand(n).tolist()):
        if word:
            parents[name[word]] = name[int(share**0.3 * word)]
    return parents


def random_trees(lengths):
    parents = [parent for n in lengths for parent in random_parents(n)]
    return hyperbolic.Trees(torch.tensor(parents, dtype=torch.int64), lengths)


def _warmed(c):
    """A temperature whose gradient shows in that of c."""
    return 1 + (c() if isinstance(c, hyperbolic.nn.Curvature) else c)


def _first_of_each(y):
    """The first coordinate of each point, or 0 if there is none, as the base of some weights."""
    return y[..., :1].to(working_dtype(y)).sum(-1)


def _batch_norm(x, y, c, geometry):
    """The first point of y is the bias, and also sets the weight. No points have no statistics."""
    bias = y.flatten(0, -2)[:1].to(working_dtype(y)).sum(0)
    weight = 1 + bias[:1].sum(0, keepdim=True) / 4
    given = None if x.numel() else x.new_ones(x.shape[-1] + 1, dtype=torch.float64)
    return batch_norm(x, weight, bias, as_tensor(c, x), given, 0.01, -1, geometry)[0]


def _last_step(x, y, c, dim, tangent):
    """A Poincaré layer without its product, which x stands for. y gives its other inputs."""
    y = y.to(working_dtype(y))
    if settings.strict:
        c = after_checking(as_tensor(c, y), "ball", x=y)
    weight = y.movedim(dim, 0).flatten(1)[:, :3] + 0.4
    zz, bias = squared_norms(y, c, dim), weight.sum(1) / 4
    return poincare_output(x, zz, weight, bias, c, dim=dim, tangent=tangent, dtype=x.dtype)


def _causal_attention(q, k, v, c, mask):
    """The origin comes first, since a query that saw one key alone would have the gradient 0."""
    q, k, v = (pad(t, (0, 0, 1, 0)) for t in (q, k, v))
    out = hyperbolic.lorentz.attention(q, k, v, mask, is_causal=True, scale=0.2, c=c)
    return out[..., 1:, :]


def _biased_attention(q, k, v, c):
    """The heads share their keys and narrower values. q and k also give the bias and the scales."""
    bias = _first_of_each(q)[..., None] * _first_of_each(k)[..., None, :] / 4
    scale = 0.5 + _first_of_each(q)[..., :1].square().sum(-1) / 8
    options = {"scale": scale, "c": c, "score": "distance", "enable_gqa": True}
    return hyperbolic.lorentz.attention(q, k, v[..., v.shape[-1] // 3 :], bias, **options)


def make_op(name, n=5, width=3, dtype=torch.float32):
    """A function of some tensors and then c, and those tensors."""
    x, y = points(2, n, width, dtype=dtype), points(2, n, width, dtype=dtype)
    m = torch.randn(width + 1, width, dtype=dtype) / max(width, 1) ** 0.5
    h, clip = hyperbolic, {"eps": 0.1}
    if name.startswith("lorentz_"):
        h, clip, name, x, y = hyperbolic.lorentz, {}, name.removeprefix("lorentz_"), 3 * x, 3 * y
    diagonal = torch.arange(n - 1).expand(2, -1) if n else None
    # The last point of x has no edge, and others have several.
    edges = torch.stack(
        [torch.arange(2 * n) ** 2 % max(n - 1, 1), torch.arange(2 * n).flip(0) // 2]
    )
    if name.startswith("pairwise_loss"):
        target, lengths = torch.randint(-1, 5, (2, n, n)) + 0.5, torch.tensor([n, n // 2])
        options = {"penalty": "l2", "squared": False} if name.endswith("l2") else {}
        options["reduction"] = "none"
        return lambda x, c: h.pairwise_loss(x, target, lengths, c=c, **options), [x]
    if name.startswith("tree_loss"):
        trees = random_trees([n + n // 2, 0, n - n // 2])
        options = (
            {"penalty": "l2", "squared": False} if name.endswith("l2") else {"reduction": "none"}
        )
        return lambda x, c: h.tree_loss(x, trees, c=c, **options), [x.flatten(0, 1)]
    if name == "tree_cross_entropy":
        trees = random_trees([n + n // 2, 0, 1, n - n // 2 - 1][: 4 if n else 0])
        op = partial(h.tree_cross_entropy, trees=trees, reduction="none")
        # If the temperature rose with c as the distances do, c's gradient could cancel to near 0.
        return lambda x, c: op(x, c=c, temperature=3 / _warmed(c)), [x.flatten(0, 1)]
    if name == "attention":
        mask = torch.rand(n + 1, n + 1) < 0.8
        mask[:, :2] = True
        return partial(_causal_attention, mask=mask), [x, y, 3 * points(*x.shape, dtype=dtype)]
    if name == "attention_distance":
        return _biased_attention, [x, *(3 * points(1, n + 2, width, dtype=dtype) for _ in "kv")]
    return {
        "cdist": (lambda x, y, c: h.cdist(x, y, c=c), [x, y[:, : (n + 1) // 2].clone()]),
        "cdist_self": (lambda x, c: h.cdist(x, c=c, squared=True), [x]),
        "matvec": (lambda m, x, c: h.mobius_matvec(m, x, c=c, eps=0.3), [m, x]),
        "matvec_tangent": (
            lambda m, x, c: h.mobius_matvec(m, x, c=c, eps=0.1, tangent=True),
            [m, 3 * x],
        ),
        "expmap0": (lambda u, c: h.expmap0(u, c=c, **clip), [3 * x if clip else x]),
        "expmap": (lambda x, u, c: h.expmap(x, u, c=c, **{"eps": 0.2} if clip else {}), [x, y]),
        "cone_angles": (
            lambda x, y, c: h.cone_angles(x, y, c=c),
            [x, y[:, : (n + 1) // 2].clone()],
        ),
        "cone_energy": (lambda x, y, c: h.cone_energy(x, y, c=c, aperture_scale=0.7), [x, y]),
        "gyroadd": (lambda x, y, c: h.gyroadd(x, y, c=c), [x, y]),
        "residual": (lambda x, y, c: h.residual(x, y, _first_of_each(y).square(), c=c), [x, y]),
        "batch_norm": (partial(_batch_norm, geometry="ball" if clip else "lorentz"), [x, y]),
        "dist0": (lambda x, c: h.dist0(x, c=c), [x]),
        "logmap0": (lambda x, c: h.logmap0(x, c=c), [x]),
        "project": (lambda x, c: h.project(x, c=c, eps=0.1), [2 * x]),
        "logmap": (lambda x, y, c: h.logmap(x, y, c=c), [x, y]),
        "mobius_add": (lambda x, y, c: h.mobius_add(x, y, c=c, eps=0.2), [x, y]),
        "dist": (lambda x, y, c: h.dist(x, y, c=c), [x, y]),
        "indexed_dist": (lambda x, y, c: h.indexed_dist(x, y, edges, c=c), [x, y]),
        "indexed_dist_self": (lambda x, c: h.indexed_dist(x, x, edges, c=c), [x]),
        "poincare_linear": (partial(_last_step, dim=-1, tangent=False), [x, y]),
        "poincare_conv": (partial(_last_step, dim=-2, tangent=True), [x, y]),
        "knn": (lambda x, y, c: h.knn(x, y, min(n, 3), c=c)[0], [x, y]),
        "logsumexp": (
            lambda x, y, c: h.logsumexp(x, y, c=c, temperature=_warmed(c), exclude=diagonal),
            [x, y],
        ),
        "cross_entropy": (
            lambda x, y, c: h.cross_entropy(
                x, y, c=c, temperature=_warmed(c), symmetric=True, reduction="none"
            ),
            [x, y],
        ),
    }[name]


PAIR_OPS = ["cdist", "cdist_self", "pairwise_loss", "pairwise_loss_l2", "tree_loss", "tree_loss_l2"]
ROW_OPS = ["matvec", "matvec_tangent", "expmap0", "expmap", "dist0"]
ROW_OPS += ["logmap0", "project", "logmap", "mobius_add", "dist"]
ROW_OPS += ["cone_energy", "lorentz_cone_energy", "lorentz_expmap", "lorentz_logmap"]
ROW_OPS += ["lorentz_expmap0", "lorentz_logmap0", "lorentz_dist0", "lorentz_dist"]
ROW_OPS += ["lorentz_gyroadd", "lorentz_residual"]
PAIR_OPS += ["indexed_dist", "knn", "logsumexp", "cross_entropy", "tree_cross_entropy"]
PAIR_OPS += ["cone_angles"]
PAIR_OPS += [f"lorentz_{name}" for name in PAIR_OPS if not name.endswith("l2")]
PAIR_OPS += ["indexed_dist_self", "lorentz_attention", "lorentz_attention_distance"]
OPS = [*PAIR_OPS, *ROW_OPS, "batch_norm", "poincare_linear", "poincare_conv"]


def leaves(tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


def both_passes(op, tensors, grad=None):
    tensors = leaves(tensors)
    out = op(*tensors)
    if grad is None:
        generator = torch.Generator(out.device).manual_seed(1)
        grad = torch.rand(out.shape, generator=generator, device=out.device).to(out) + 0.5
    return [out.detach(), *torch.autograd.grad(out, tensors, grad)]


def assert_near(found, expected, tolerance, scale=None):
    """Within `tolerance` of the norm of `expected`, or of `scale` where the contract says so."""
    assert found.shape == expected.shape
    unit = expected.double().abs().sum().clamp(min=1e-300)  # keeps the squares in range
    error = ((found.double() - expected.double()) / unit).norm() * unit
    size = (expected.double() / unit).norm() * unit
    assert error <= tolerance * max(size, scale or 0), f"error {error:.3g} beside {size:.3g}"


def assert_matches_reference(op, tensors, c=0.8):
    dtype = tensors[0].dtype
    tensors = [*tensors, torch.tensor(c, dtype=dtype)]
    value, *gradients = both_passes(op, tensors)
    with hyperbolic.use_backend("reference"):
        right_value, *right_gradients = both_passes(op, tensors)
    assert value.dtype == right_value.dtype
    assert_near(value, right_value, VALUE_TOLERANCE[dtype])
    for found, right in zip(gradients, right_gradients, strict=True):
        assert_near(found, right, GRADIENT_TOLERANCE[dtype])
