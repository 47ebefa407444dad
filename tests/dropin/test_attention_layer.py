"""Compares `LorentzAttention` with its definition, and decoding through a cache with one pass."""

import copy
import math
import pickle
from functools import partial
from itertools import pairwise

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

from hyperbolic import lorentz, nn
from tests.ops.samples import assert_near

OPTIONS = {
    "plain": {},
    "grouped": {"kv_heads": 2, "rotary_base": 100, "head_curvatures": True, "c": 0.5},
    "distance": {"kv_heads": 1, "score": "distance", "bias": False},
}
with_each_option = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
randn = partial(torch.randn, dtype=torch.float64)


def trained(**options):
    """Return a layer in float64, none of whose parameters is at its initial value."""
    layer = nn.LorentzAttention(16, 4, **options).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return layer


def by_definition(layer, query, key, value, bias):
    """Take one head at a time, with its matrix of weights. `bias` is (batch, heads, N, M)."""

    def projected(projection, x):
        height = (1 + layer.c * x.square().sum(-1, keepdim=True)).sqrt()
        return linear(torch.cat([height, x], -1), projection.weight, projection.bias)

    def turned(x):
        if layer.rotary_base is None:
            return x
        angles = torch.arange(x.shape[-2]).double()[:, None] / torch.tensor([1, 10])
        z = torch.complex(x[..., :2], x[..., 2:]) * (1j * angles).exp()
        return torch.cat([z.real, z.imag], -1)

    inputs = (layer.query, query), (layer.key, key), (layer.value, value)
    q, k, v = (projected(*pair).split(4, -1) for pair in inputs)
    heads = []
    for head in range(4):
        group = head * len(k) // 4
        c = layer.c * (1 if layer.log_curvature is None else layer.log_curvature[group].exp())
        score = lorentz.cdist(turned(q[head]), turned(k[group]), c=c)
        if layer.score == "lorentzian":
            score = 2 * ((c**0.5 * score).cosh() - 1) / c
        logits = bias[:, head] - layer.log_scale[head].exp() / 2 * score
        heads.append(lorentz.midpoint(v[group], logits.softmax(-1), c=c))
    return projected(layer.output, torch.cat(heads, -1))


def assert_same_passes(found, right, leaves):
    assert_near(found, right, 1e-10)
    grad = torch.randn_like(right)
    gradients = (torch.autograd.grad(out, leaves, grad) for out in (found, right))
    for gradient, expected in zip(*gradients, strict=True):
        assert_near(gradient, expected, 1e-9)


def hiding(is_seen):
    return torch.where(is_seen, 0.0, -math.inf).double()


def decoded(layer, x, ends, cache, attn_mask=None, key_mask=None):
    """Pass x through the cache in chunks, from its length on."""
    return torch.cat([
        layer(
            x[:, start:end], is_causal=True, cache=cache,
            attn_mask=None if attn_mask is None else attn_mask[..., start:end, :end],
            key_mask=None if key_mask is None else key_mask[:, :end],
        )
        for start, end in pairwise([cache.length, *ends])
    ], 1)  # fmt: skip


@with_each_option
def test_causal_self_attention(options):
    layer, x = trained(**options), randn(2, 6, 16, requires_grad=True)
    right = by_definition(layer, x, x, x, hiding(torch.ones(2, 4, 6, 6).tril().bool()))
    assert_same_passes(layer(x, is_causal=True), right, [x, *layer.parameters()])


@with_each_option
@pytest.mark.parametrize("is_additive", [False, True])
def test_cross_attention_with_masks_and_a_learned_curvature(options, is_additive):
    layer = trained(**options | {"c": nn.Curvature(), "key_features": 3, "value_features": 5})
    inputs = [randn(2, *shape, requires_grad=True) for shape in ((6, 16), (7, 3), (7, 5))]
    is_token = torch.arange(7) < torch.tensor([[7], [4]])
    mask = randn(1, 4, 6, 7) if is_additive else torch.ones(6, 7).tril(2).bool()
    bias = (mask if is_additive else hiding(mask)) + hiding(is_token)[:, None, None]
    right = by_definition(layer, *inputs, bias.expand(2, 4, 6, 7))
    found = layer(*inputs, attn_mask=mask, key_mask=is_token.long())
    assert_same_passes(found, right, [*inputs, *layer.parameters()])


@pytest.mark.parametrize("shape", [(5,), (0,), (0, 5), (2, 3, 5)])
def test_any_batch_shape(shape):
    layer, x = trained(**OPTIONS["grouped"]), randn(*shape, 16)
    torch.testing.assert_close(layer(x), layer(x[None])[0])
    assert layer(x, randn(7, 16)).shape == x.shape


@with_each_option
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("mask", ["none", "padding", "boolean", "additive"])
def test_decoding_gives_the_full_pass(options, mode, mask):
    layer, x = trained(**options), randn(2, 12, 16, requires_grad=True)
    masks = {
        "none": {},
        "padding": {"key_mask": torch.arange(12) >= torch.tensor([[0], [4]])},
        "boolean": {"attn_mask": torch.ones(12, 12).triu(-3).bool()},
        "additive": {"attn_mask": randn(1, 4, 12, 12), "key_mask": torch.arange(12)[None] != 2},
    }[mask]
    with mode():
        found = decoded(layer, x, [2, 3, 3, 4, 6, 11, 12], nn.KeyValueCache(), **masks)
    right = layer(x, is_causal=True, **masks)
    assert_near(found, right, 1e-10)
    if mode is torch.enable_grad:
        assert_same_passes(found, right, [x, *layer.parameters()])


@torch.no_grad()
def test_the_op_reads_the_cache_in_place_and_it_seldom_moves(monkeypatch):
    layer, cache, keys = nn.LorentzAttention(4, 2), nn.KeyValueCache(), []
    monkeypatch.setattr(lorentz, "attention", lambda q, k, *_, **__: keys.append(k) or q)
    decoded(layer, torch.randn(2, 100, 4), range(1, 101), cache)
    assert [k.shape[-2] for k in keys] == [*range(1, 101)]
    assert len({k.data_ptr() for k in keys}) <= math.log2(100)


@pytest.mark.parametrize("frozen", [False, True])
def test_later_appends_leave_an_earlier_gradient_right(frozen):
    layer, x, cache = trained(), randn(2, 6, 16), nn.KeyValueCache()
    for projection in layer.key, layer.value:
        projection.requires_grad_(not frozen)
    found = decoded(layer, x, [2, 6], cache)
    cache.truncate(3)
    with torch.no_grad():
        decoded(layer, randn(2, 6, 16), [4, 6], cache)
    leaves = [p for p in layer.parameters() if p.requires_grad]
    assert_same_passes(found, layer(x, is_causal=True), leaves)


def test_a_cache_moves_between_the_modes_of_autograd():
    layer, x, cache = trained(), randn(2, 7, 16), nn.KeyValueCache()
    right = layer(x, is_causal=True)
    modes = torch.inference_mode, torch.no_grad, torch.enable_grad, torch.inference_mode
    for at, mode in enumerate([*modes, torch.enable_grad, torch.no_grad, torch.inference_mode]):
        with mode():
            found = decoded(layer, x, [at + 1], cache)
        assert_near(found, right[:, at : at + 1], 1e-10)


@torch.no_grad()
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))]
)
def test_a_cache_branches_and_goes_back(duplicate):
    layer, x, cache = trained(**OPTIONS["grouped"]), randn(2, 6, 16), nn.KeyValueCache()
    right = layer(x, is_causal=True)
    decoded(layer, x, [4], cache)
    other = duplicate(cache)
    cache.truncate(2)
    decoded(layer, randn(2, 6, 16), [5], cache)
    assert_near(decoded(copy.deepcopy(layer), x, [6], other), right[:, 4:], 1e-10)
    cache.truncate(2)
    cache.select(beams := torch.tensor([1, 1, 0]))
    assert_near(decoded(layer, x[beams], [3, 6], cache), right[beams, 2:], 1e-10)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_static_cache_projects_its_keys_once(mode):
    layer, x, memory = trained(), randn(2, 4, 16), randn(2, 7, 16, requires_grad=True)
    right, cache, calls = layer(x, memory), nn.KeyValueCache(static=True), []
    layer.key.register_forward_hook(lambda *_: calls.append(1))
    with mode():
        found = torch.cat([layer(token, memory, cache=cache) for token in x.split(1, 1)], 1)
    assert (len(calls), cache.length) == (1, 7)
    assert_near(found, right, 1e-10)
    if mode is torch.enable_grad:
        assert_same_passes(found, right, [memory, *layer.parameters()])
    with pytest.raises(ValueError, match=r"holds 7 keys .* has shape \(2, 4, 16\)"):
        layer(x, cache=cache)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_failed_call_leaves_the_cache_as_it_was(mode):
    layer, x, cache = trained(), randn(2, 6, 16), nn.KeyValueCache()
    call = partial(layer, cache=cache)
    with mode():
        with pytest.raises(ValueError, match="attn_mask must have shape"):
            call(randn(5, 1, 16), attn_mask=randn(9, 9))
        decoded(layer, x, [3], cache)
        with pytest.raises(ValueError, match=r"key_mask must have shape \(2, 4\), with an entry"):
            call(randn(2, 1, 16), key_mask=torch.ones(2, 1).bool())
        with pytest.raises(ValueError, match=r"cache has the batch \(2,\) .* has the batch \(1,\)"):
            call(randn(1, 1, 16))
        with pytest.raises(ValueError, match="give each layer a cache of its own"):
            trained()(randn(2, 1, 16), cache=cache)
        with layer.output.register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
            call(randn(2, 9, 16))
        with pytest.raises(ValueError, match="indices must be from 0 to 1, got 2"):
            cache.select(torch.tensor([2]))
        assert_near(decoded(layer, x, [6], cache), layer(x, is_causal=True)[:, 3:], 1e-10)


def test_autocast_gives_half_precision_and_float32_gradients():
    layer, x = nn.LorentzAttention(16, 4, **OPTIONS["grouped"]), torch.randn(2, 6, 16)
    with torch.autocast("cpu", torch.bfloat16):
        found = decoded(layer, x, [2, 5, 6], cache := nn.KeyValueCache())
    right = layer(x, is_causal=True)
    assert found.dtype == torch.bfloat16
    assert_near(found.float(), right, 2e-2)
    gradients = [torch.autograd.grad(out.sum(), layer.key.weight)[0] for out in (found, right)]
    assert_near(*gradients, 5e-2)
    with pytest.raises(ValueError, match=r"bfloat16 on cpu, but this call has .*float32"):
        layer(x, cache=cache)
    assert layer.bfloat16()(x.bfloat16()).dtype == torch.bfloat16


def test_it_copies_and_starts_again():
    layer, x = trained(**OPTIONS["grouped"] | {"c": nn.Curvature()}), randn(2, 6, 16)
    restored = pickle.loads(pickle.dumps(layer))
    assert torch.equal(restored(x), layer(x))
    assert restored.key.curvature is restored.curvature
    with torch.device("meta"):
        new = nn.LorentzAttention(16, 4, **OPTIONS["grouped"])
        assert new(torch.randn(2, 6, 16)).shape == (2, 6, 16)
    for parameter in new.to_empty(device="cpu").parameters():
        torch.nn.init.constant_(parameter, math.nan)
    new.reset_parameters()
    assert new.scale.tolist() == new.head_c.tolist() == [0.5] * 4
    assert new(x.float()).isfinite().all()


def test_it_compiles():
    layer, x = trained(**OPTIONS["grouped"]), randn(2, 6, 16, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    options = {"is_causal": True, "key_mask": torch.arange(6) < torch.tensor([[6], [4]])}
    assert_same_passes(compiled(x, **options), layer(x, **options), [x, *layer.parameters()])


@pytest.mark.full
@torch.no_grad()
def test_compiled_decoding_does_not_compile_for_each_length():
    layer, x = trained(**OPTIONS["grouped"]), randn(2, 20, 16)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    found = decoded(compiled, x, [3, 5, *range(6, 21)], nn.KeyValueCache())
    assert_near(found, layer(x, is_causal=True), 1e-10)


def applied(*shapes, **options):
    inputs = [torch.zeros(shape) for shape in shapes or [(2, 3, 4)]]
    return nn.LorentzAttention(4, 2)(*inputs, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.LorentzAttention(10, 4), ValueError, "heads must divide features"),
        (lambda: nn.LorentzAttention(8, 0), ValueError, "heads must be an integer and > 0"),
        (lambda: nn.LorentzAttention(8, 4, kv_heads=3), ValueError, "kv_heads must divide heads"),
        (lambda: nn.LorentzAttention(8, 4, score="dot"), ValueError, "score must be one of"),
        (lambda: nn.LorentzAttention(8, 4, c=0, head_curvatures=True), ValueError, "c must be > 0"),
        (lambda: nn.LorentzAttention(6, 2, rotary_base=100), ValueError, "even width, got 3"),
        (lambda: nn.LorentzAttention(8, 2, rotary_base=True), ValueError, "finite and > 1"),
        (lambda: applied((4,)), ValueError, r"query must have shape \(..., length, 4\)"),
        (lambda: applied((3, 4), (3, 5)), ValueError, r"key must have shape \(..., length, 4\)"),
        (lambda: applied((3, 4), (3, 4), (2, 4)), ValueError, "the same batch and length"),
        (lambda: applied((2, 3, 4), (3, 3, 4)), ValueError, "for the batch of key"),
        (lambda: applied(attn_mask=torch.ones(2, 3, 3)), ValueError, r"\(3, 3\) or \(2, 2, 3, 3\)"),
        (lambda: applied(attn_mask=torch.ones(3, 3).long()), TypeError, "attn_mask has dtype"),
        (lambda: applied(key_mask=torch.ones(2, 3)), TypeError, "key_mask has dtype"),
        (lambda: applied(key_mask=torch.ones(3, 3).bool()), ValueError, r"shape \(2, 3\)"),
        (lambda: applied(cache=[]), TypeError, "cache must be a KeyValueCache"),
        (
            lambda: applied(cache=nn.KeyValueCache(static=True), is_causal=True),
            ValueError,
            "static",
        ),
        (lambda: nn.KeyValueCache().truncate(1), ValueError, "from 0 to 0, got 1"),
        (lambda: nn.KeyValueCache().select(torch.tensor([0])), ValueError, "holds no batch"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_causal_bias_of_torch_counts_the_cached_keys():
    layer, x = nn.LorentzAttention(8, 2), torch.randn(7, 8)
    found = layer(x[4:], x, attn_mask=causal_lower_right(3, 7))
    assert_near(found, layer(x, is_causal=True)[4:], 1e-5)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_with_a_cache_is_refused(use_reentrant):
    layer, cache = nn.LorentzAttention(8, 2), nn.KeyValueCache()
    x = torch.randn(5, 8, requires_grad=True)
    out = checkpoint(partial(layer, cache=cache), x, use_reentrant=use_reentrant)
    with pytest.raises(RuntimeError, match="checkpoint only calls that have no cache"):
        out.sum().backward()
    assert cache.length == 5


def test_a_static_cache_keeps_its_batch_and_leaves_inference_mode():
    layer, cache = nn.LorentzAttention(8, 2), nn.KeyValueCache(static=True)
    x, memory = torch.randn(2, 2, 5, 8)
    with torch.inference_mode():
        expected = layer(x, memory, cache=cache)
    assert torch.equal(layer(x, memory, cache=cache), expected)
    with pytest.raises(ValueError, match=r"for the batch \(2,\)"):
        layer(x[:1], memory[:1], cache=cache)


@torch.no_grad()
def test_a_pickled_cache_holds_only_its_tokens():
    layer, cache = nn.LorentzAttention(8, 2), nn.KeyValueCache()
    layer(torch.randn(500, 8), cache=cache)
    cache.truncate(torch.tensor(3))
    assert len(pickle.dumps(cache)) < 2000
