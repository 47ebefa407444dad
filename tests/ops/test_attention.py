"""What `lorentz.attention` computes: its definition, masks, batches, layouts and errors."""

from functools import cache, partial

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention

import hyperbolic
from bench.measure import peak_mib
from hyperbolic import lorentz
from hyperbolic._core import backends
from hyperbolic._ops.attention import arguments as attention_arguments
from hyperbolic._ops.attention import blocks
from tests.ops import exact, exact_hyperboloid
from tests.ops.attention_samples import (
    DOUBLE,
    arguments,
    assert_within_contract,
    cloud,
    each_score,
    fused,
    on_triton,
)
from tests.ops.conftest import GPU_KERNELS
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    VALUE_TOLERANCE,
    assert_near,
    both_passes,
    leaves,
    points,
)
from tests.ops.test_kernels import LAYOUTS

pytestmark = on_triton()


def assert_same_passes(op, expected, tensors):
    (value, *gradients), right = both_passes(op, tensors), both_passes(expected, tensors)
    assert_near(value, right[0], VALUE_TOLERANCE[value.dtype])
    for gradient, right_gradient in zip(gradients, right[1:], strict=True):
        assert_near(gradient, right_gradient, GRADIENT_TOLERANCE[value.dtype])


@cache
def case_in_150_digits(score, c, radius, spread, device):
    """Return the tensors of two queries and three keys, a gradient, and the exact results."""
    x = cloud(8, 2, radius=radius, spread=spread).float().double() / (c or 1) ** 0.5
    numbers = torch.tensor([0.7, c], dtype=DOUBLE)
    tensors = [*x.split([2, 3, 3]), torch.randn(2, 3, dtype=DOUBLE), *numbers]
    grad = torch.randn(2, 2, dtype=DOUBLE)

    def formula(q, k, v, bias, scale, c):
        sides = ([flat[at : at + 2] for at in range(0, len(flat), 2)] for flat in (q, k, v))
        first, second = exact_hyperboloid.attention(*sides, [bias[:3], bias[3:]], *scale, c, score)
        return [*first, *second]

    return tensors, grad, exact.evaluate(formula, tensors, grad)


@each_score
@pytest.mark.parametrize(
    ("c", "radius", "spread", "tolerance"),
    [(0, 2, None, 1e-13), (1e-9, 1e-4, None, 1e-13), (0.3, 2, None, 1e-12), (4, 6, 0.1, 1e-7)],
)
@on_triton(score="distance", c=0.3)
def test_against_150_digits(backend, score, c, radius, spread, tolerance):
    tensors, grad, expected = case_in_150_digits(score, c, radius, spread, torch.ones(1).device)
    found = both_passes(partial(fused, score=score), tensors, grad)
    for result, right in zip(found, expected, strict=True):
        assert_near(result, right, tolerance)


@each_score
@pytest.mark.parametrize(("rows", "keys"), [(5, 9), (70, 3), (66, 131)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_it_is_the_midpoint_under_a_softmax_of_distances(
    backend, dtype, score, rows, keys, is_causal
):
    q, k, v = (cloud(*shape, radius=2) for shape in ((4, rows, 5), (2, keys, 5), (2, keys, 7)))
    bias = torch.randn(4, rows, keys).masked_fill(torch.rand(rows, keys) < 0.2, -torch.inf)
    *tensors, scale, c = arguments(q, k, v, bias, dtype=dtype)
    tensors += [scale * torch.tensor([0, 0.5, 1, 3]), c * torch.tensor([1, 0, 0.3, 2])]
    assert_within_contract(tensors, score=score, is_causal=is_causal)


def euclidean(q, k, v, mask=None, is_causal=False):
    """At c = 0, the logit is 2 q·k - |k|² times the scale, but for a constant in each row."""
    scale = q.shape[-1] ** -0.5
    q = torch.cat([2 * q, -torch.ones_like(q[..., :1])], -1)
    k = torch.cat([k, k.square().sum(-1, keepdim=True)], -1)
    heads = max(t.shape[-3] if t.ndim > 2 else 1 for t in (q, k, v))
    k, v = (t.repeat_interleave(heads // t.shape[-3], -3) if t.ndim > 2 else t for t in (k, v))
    batch = torch.broadcast_shapes(*(t.shape[:-2] for t in (q, k, v)))
    q, k, v = (t.expand(*batch, -1, -1) for t in (q, k, v))
    mask = mask if mask is None else mask.expand(*q.shape[:-1], k.shape[-2])
    return scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, scale=scale)


def flat(q, *rest, **options):
    return lorentz.attention(q, *rest, c=0, enable_gqa=q.shape[-3:-2] > (1,), **options)


BATCHES = [
    ((), (), ()),
    ((4,), (), ()),
    ((), (3,), (1,)),
    ((2, 4), (2, 2), (2, 2)),
    ((2, 4), (2, 1), (2, 1)),
    ((2, 4), (4,), (4,)),
    ((2, 4), (2,), (2, 4)),
    ((6,), (2,), (3,)),
    ((1, 4), (2, 2), (1, 1)),
    ((2, 1), (1, 3), (2, 1)),
    ((2, 2, 2), (2, 1, 1), (2, 1, 1)),
    ((2, 2, 2), (2, 1, 2), (2, 1)),
]


@pytest.mark.parametrize("batches", BATCHES, ids=str)
def test_batches_and_heads_broadcast_as_in_torch(backend, batches):
    shapes = zip(batches, [(3, 5), (4, 5), (4, 2)], strict=True)
    assert_same_passes(flat, euclidean, [2 * points(*batch, *rest) for batch, rest in shapes])


MASKS = [(), (5,), (4, 1), (4, 5), (2, 1, 5), (3, 1, 4, 5), (3, 2, 4, 1), (2, 1, 1, 1, 5)]
MASKS += [(2, 1, 2, 4, 5), (2, 3, 1, 1, 1), (2, 3, 2, 4, 5)]


@pytest.mark.parametrize("shape", MASKS, ids=str)
@pytest.mark.parametrize("kind", ["boolean", "expanded", "bias", "expanded bias"])
def test_masks_broadcast_as_in_torch(backend, shape, kind):
    """Some of these masks hide whole rows, for which torch gives zeros too."""
    tensors = [2 * points(2, 3, 2, 4, 3), 2 * points(2, 3, 1, 5, 3), 2 * points(2, 3, 1, 5, 3)]
    mask = (torch.arange(torch.Size(shape).numel()) % 7 % 3 < 2).view(shape)
    if "bias" in kind:
        mask = torch.randn(shape).masked_fill(~mask, -torch.inf)
    # A bias that is the same for all keys has the gradient 0, and torch finds only rounding.
    is_learned = "bias" in kind and shape[-1:] == (5,)

    def run(op, q, k, v, mask=mask):
        return op(q, k, v, mask.expand(2, 3, 2, 4, 5) if "expanded" in kind else mask)

    assert_same_passes(partial(run, flat), partial(run, euclidean), tensors + [mask] * is_learned)


@pytest.mark.parametrize(("rows", "keys"), [(3, 70), (70, 3), (2, 2)])
@on_triton(rows=3)
def test_a_causal_mask_starts_at_the_first_key_as_in_torch(backend, rows, keys):
    tensors = [2 * points(1, length, 4) for length in (rows, keys, keys)]
    assert_same_passes(partial(flat, is_causal=True), partial(euclidean, is_causal=True), tensors)


@each_score
@pytest.mark.parametrize("hidden", [False, -torch.inf])
@pytest.mark.parametrize("radius", [1, 6])
@on_triton(score="lorentzian", hidden=-torch.inf, radius=6)
def test_a_row_that_sees_nothing_is_the_origin(backend, score, hidden, radius):
    """The first row's one key is hidden, and the fourth row's query is not even a number."""
    q, k, v = cloud(18, 3, radius=radius, spread=0.5).float().chunk(3)
    q[3] = torch.nan
    mask = torch.full((6, 6), True if hidden is False else 0.0)
    mask[0, 0] = mask[3] = hidden
    op = partial(lorentz.attention, attn_mask=mask, is_causal=True, score=score)
    grad = torch.randn(6, 3)
    out, *gradients = both_passes(op, [q, k, v], grad)
    assert out.any(1).tolist() == [False, True, True, False, True, True]
    assert not gradients[0][[0, 3]].any()
    grad[[0, 3]] = 0
    assert all(map(torch.equal, both_passes(op, [q, k, v], grad)[1:], gradients))


@pytest.mark.parametrize(
    "shapes", [((0, 3, 2), (0, 4, 2)), ((2, 3, 2), (2, 0, 2)), ((0, 3, 2), (4, 2))], ids=str
)
def test_no_items_or_no_keys(backend, shapes):
    q, k = (points(*shape) for shape in shapes)
    tensors = [q, k, k, torch.zeros(3, k.shape[-2]), torch.tensor(1.0), torch.tensor(1.0)]
    results = both_passes(fused, tensors)
    assert [t.shape for t in results] == [t.shape for t in (q, *tensors)]
    assert not any(t.any() for t in results)


def test_queries_of_width_0_weigh_all_values_alike(backend):
    v = points(4, 3)
    out = lorentz.attention(torch.zeros(2, 0), torch.zeros(4, 0), v)
    assert_near(out, lorentz.midpoint(v).expand(2, 3), 1e-6)


def heads_inside(t):
    """Return the layout in which a layer's projection leaves its heads."""
    return t.transpose(0, 1).contiguous().transpose(0, 1)


@pytest.mark.parametrize("layout", [*LAYOUTS, "heads inside"])
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16], ids=str)
def test_strided_inputs_give_the_bits_of_dense_ones(kernel, layout, stored):
    laid_out = LAYOUTS.get(layout, heads_inside)
    x = cloud(4, 2, 19, 5, radius=2)
    *tensors, scale, c = arguments(*x[:3], torch.randn(2, 19, 19), dtype=stored)
    *tensors, grad = map(laid_out, [*tensors, x[3].to(stored)])
    found = both_passes(fused, [*tensors, scale, c], grad)
    dense = both_passes(fused, [*(t.contiguous() for t in tensors), scale, c], grad.contiguous())
    assert all(map(torch.equal, found, dense))


def test_points_may_differ_in_precision(backend):
    q, k, v = cloud(3, 2, 9, 5, radius=2)
    mixed = [q.float(), k.half(), v.bfloat16(), torch.randn(9, 9).half()]
    out = lorentz.attention(*mixed)
    assert out.dtype == torch.bfloat16
    assert_near(out, lorentz.attention(*(t.float() for t in mixed)), 2**-8)


@each_score
@pytest.mark.parametrize("kernel", GPU_KERNELS[1:], indirect=True)
@pytest.mark.parametrize("is_causal", [False, True])
def test_blocks_of_rows_add_up_and_skip_later_keys(kernel, score, is_causal, monkeypatch):
    backend, keys = backends.load(kernel), []
    run = backend.run

    def noting_keys(name, **given):
        keys.append(given["y"].shape[1])
        run(name, **given)

    q, k, v = (cloud(heads, 70, 3, radius=2) for heads in (2, 1, 1))
    tensors = arguments(q, k, v, torch.randn(2, 70, 70))
    monkeypatch.setattr(blocks, "_BLOCK_PAIRS", 1)
    with monkeypatch.context() as patch:
        patch.setattr(backend, "run", noting_keys)
        fused(*tensors, score=score, is_causal=is_causal)
    assert keys == 2 * ([32, 64, 70] if is_causal else [70] * 3)
    assert_within_contract(tensors, score=score, is_causal=is_causal)


@each_score
@pytest.mark.parametrize("shape", [(1, 1, 300, 300), (4, 2, 70, 200), (2, 1, 1, 5000)], ids=str)
def test_any_number_of_threads_is_right_and_repeats_exactly(threads, score, shape):
    heads, groups, rows, keys = shape
    q, (k, v) = cloud(heads, rows, 9, radius=3), cloud(2, groups, keys, 9, radius=3)
    tensors, op = arguments(q, k, v), partial(fused, score=score, is_causal=rows > 100)
    threads(1)
    value, *gradients = both_passes(op, tensors)
    for count in 2, 3, 7:
        threads(count)
        first = both_passes(op, tensors)
        assert all(map(torch.equal, both_passes(op, tensors), first))
        assert torch.equal(first[0], value)
        for found, right in zip(first[1:], gradients, strict=True):
            assert_near(found, right, GRADIENT_TOLERANCE[torch.float32])


def test_no_matrix_is_held():
    """One matrix would take 256 MiB, and a mask for the keys is not repeated for the queries."""
    x, mask = points(8192, 4).requires_grad_(), torch.rand(8192) < 0.9
    assert not peak_mib(lambda: lorentz.attention(x, x, x, mask).sum().backward()) > 32


def grouped(q, k, bias, scale, c):
    return fused(q, k, k / 2, bias, scale, c, is_causal=True)


def small_call(rows=3):
    shapes = (2, 4, rows, 5), (2, 2, rows + 3, 5), (2, 1, rows, rows + 3)
    numbers = 0.5 + torch.rand(2, 4, dtype=DOUBLE)
    return [*(2 * points(*shape, dtype=DOUBLE) for shape in shapes), *numbers]


@pytest.mark.full
def test_one_compiled_graph_serves_every_length():
    torch.compiler.reset()
    compiled = torch.compile(grouped, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_passes(compiled, grouped, small_call())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_passes(compiled, grouped, small_call(70))


@pytest.mark.parametrize("mapped", [(0,), (1,), (2,), (3, 4), (0, 1), (0, 1, 2, 3, 4)], ids=str)
def test_vmap_keeps_the_groups_and_masks_of_each_item(mapped):
    def batched(*tensors):
        return torch.vmap(grouped, tuple(0 if i in mapped else None for i in range(5)))(*tensors)

    def looped(*tensors):
        items = ([t[n] if i in mapped else t for i, t in enumerate(tensors)] for n in range(3))
        return torch.stack([grouped(*item) for item in items])

    calls = enumerate(zip(*(small_call() for _ in range(3)), strict=True))
    assert_same_passes(batched, looped, [torch.stack(t) if i in mapped else t[0] for i, t in calls])


def test_second_derivatives_with_groups_and_a_causal_mask():
    inputs = leaves(small_call(2))
    assert torch.autograd.gradcheck(grouped, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(grouped, inputs, fast_mode=True)


Q, K = torch.zeros(4, 3, 2), torch.zeros(4, 5, 2)
MISTAKES = [
    (TypeError, "q must be a tensor", {"q": [[0.0]]}),
    (TypeError, "v has dtype torch.int64", {"v": K.long()}),
    (TypeError, "k has dtype torch.float64, but q has torch.float32", {"k": K.double()}),
    (ValueError, "v is on device meta, but q is on cpu", {"v": K.to("meta")}),
    (ValueError, r"q must have shape \(..., N, D\)", {"q": Q[0, 0]}),
    (ValueError, r"v must have shape \(..., M, E\)", {"v": K[0, 0]}),
    (ValueError, r"the same width, but q .* k has shape \(4, 5, 1\)", {"k": K[..., :1]}),
    (ValueError, r"the same length, but k .* v has shape \(4, 3, 2\)", {"v": Q}),
    (ValueError, r"k has shape \(2, 5, 2\): .* pass enable_gqa=True", {"k": K[:2]}),
    (ValueError, "the heads of v must divide those of q", {"v": K[:3], "enable_gqa": True}),
    (ValueError, r"do not broadcast: \(3,\) for the batch of k", {"k": K[:3]}),
    (ValueError, "score must be one of lorentzian, distance, got 'dot'", {"score": "dot"}),
    (TypeError, "attn_mask must be a tensor", {"attn_mask": True}),
    (TypeError, "attn_mask has dtype torch.int64", {"attn_mask": torch.ones(3, 5).long()}),
    (TypeError, "attn_mask has dtype torch.float64", {"attn_mask": torch.ones(3, 5).double()}),
    (ValueError, "attn_mask is on device meta", {"attn_mask": torch.ones(5, device="meta")}),
    (ValueError, r"\(4, 3, 5\) here, but has shape \(5, 3\)", {"attn_mask": torch.ones(5, 3)}),
    (ValueError, r"but has shape \(2, 4, 3, 5\)", {"attn_mask": torch.ones(2, 4, 3, 5)}),
    (TypeError, "scale must be a number, a tensor or None, got str", {"scale": "1"}),
    (ValueError, "scale must be finite and >= 0, got -1", {"scale": -1}),
    (ValueError, "scale must be finite and >= 0, got inf", {"scale": torch.inf}),
    (ValueError, "scale must be finite and >= 0, got -2", {"scale": torch.tensor(-2.0)}),
    (ValueError, "scale must be .* got nan", {"scale": torch.tensor([1, torch.nan, 1, 1])}),
    (ValueError, r"scale .* batch shape \(4,\), but has shape \(3,\)", {"scale": torch.ones(3)}),
    (ValueError, "scale is on device meta", {"scale": torch.ones(4, device="meta")}),
    (ValueError, "curvature, must be finite and >= 0, got -1", {"c": torch.tensor([1, -1, 1, 1])}),
    (ValueError, r"c must .* batch shape \(4,\), but has shape \(4, 1\)", {"c": torch.ones(4, 1)}),
]


@pytest.mark.parametrize(("error", "message", "changes"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_a_mistake_is_named(error, message, changes):
    with pytest.raises(error, match=message):
        hyperbolic.lorentz.attention(**{"q": Q, "k": K, "v": K} | changes)


@pytest.mark.parametrize("make", [causal_upper_left, causal_lower_right])
@pytest.mark.parametrize(("rows", "keys"), [(5, 5), (3, 7)])
def test_the_causal_biases_of_torch(make, rows, keys):
    q, (k, v) = torch.randn(2, rows, 4), torch.randn(2, 2, keys, 4)
    is_seen = torch.ones(rows, keys, dtype=torch.bool)
    is_seen = is_seen.tril(keys - rows if make is causal_lower_right else 0)
    found = lorentz.attention(q, k, v, make(rows, keys))
    assert torch.equal(found, lorentz.attention(q, k, v, is_seen))
    with pytest.raises(ValueError, match=f"for {rows} queries and {keys + 1} keys"):
        lorentz.attention(q, k, v, make(rows, keys + 1))


@pytest.mark.parametrize("is_expanded", [False, True])
def test_keys_that_a_batch_shares_are_not_copied(is_expanded, monkeypatch):
    def attend(q, k, v, bias, scale):
        return lorentz.attention(q, k, v, bias, scale=scale, c=1 + scale, enable_gqa=True)

    q, (k, v) = torch.randn(3, 5, 4, 6, 8), torch.randn(2, 1, 5, 2, 7, 8)
    others = torch.randn(3, 1, 4, 1, 7), torch.rand(4)
    copies = [t.repeat(3, 1, 1, 1, 1) for t in (k, v)]
    value, grad_q, grad_k, *_ = both_passes(attend, [q, *copies, *others])
    found = both_passes(attend, [q, k, v, *others])
    assert_near(found[1], grad_q, 1e-5)
    assert_near(found[2], grad_k.sum(0, keepdim=True), 1e-5)

    calls, run = [], attention_arguments.attention_op
    monkeypatch.setattr(attention_arguments, "attention_op", lambda c: calls.append(c) or run(c))
    shared = [t.expand(3 if is_expanded else 1, -1, -1, -1, -1) for t in (k, v)]
    assert torch.equal(attend(q, *shared, *others), value)
    assert (calls[0].k.data_ptr(), len(calls[0].k)) == (k.data_ptr(), 10)


@pytest.mark.parametrize(("key_heads", "value_heads"), [(2, 3), (6, 2), (1, 3)])
def test_shared_keys_and_values_in_groups_of_two_sizes(key_heads, value_heads):
    q, k, v = torch.randn(2, 6, 3, 4), torch.randn(key_heads, 5, 4), torch.randn(value_heads, 5, 4)
    whole = [t.repeat_interleave(6 // len(t), 0).repeat(2, 1, 1, 1) for t in (k, v)]
    assert torch.equal(lorentz.attention(q, k, v, enable_gqa=True), lorentz.attention(q, *whole))
