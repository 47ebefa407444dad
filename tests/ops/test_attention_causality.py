"""A token's result never depends on the keys that it does not see, even in its rounding."""

from functools import partial

import pytest
import torch

from hyperbolic import lorentz
from tests.ops.attention_samples import cloud, each_score, length_for, on_triton
from tests.ops.conftest import CPU_LOADERS

pytestmark = on_triton()

# The first rows stay in float32, the second need float64, and the third are of both kinds.
EARLIER = {
    "near": {"radius": 1},
    "clustered": {"radius": 6, "spread": 0.01},
    "mixed": {"radius": 4},
}
LATER = {
    "huge": lambda x: 1e30 * x,
    "clustered": lambda x: cloud(*x.shape, radius=6, spread=1e-3),
    "copies": lambda x: x[:, :1],
    "infinite": lambda x: torch.inf * x,
    "nan": lambda x: torch.nan,
}


def hiding(way, length, dtype):
    """Return the options that hide each token's later ones."""
    is_seen = torch.ones(length, length, dtype=torch.bool).tril()
    if way == "is_causal":
        return {"is_causal": True}
    if way == "boolean":
        return {"attn_mask": is_seen}
    hidden = -torch.inf if way == "-inf" else torch.finfo(dtype).min
    return {"attn_mask": torch.zeros(is_seen.shape, dtype=dtype).masked_fill(~is_seen, hidden)}


@each_score
@pytest.mark.parametrize("way", ["is_causal", "boolean", "-inf", "least"])
@pytest.mark.parametrize("earlier", EARLIER)
@on_triton(dtype=torch.float32, score="lorentzian", way="least", earlier="mixed")
def test_later_tokens_change_no_bit(backend, dtype, score, way, earlier):
    """Each head but the first has other later tokens. A finite bias cannot hide inf or NaN."""
    length = length_for(backend)
    cut = length // 2 - 1  # This lies inside a tile and inside a vector.
    changes = [*LATER.values()][: 3 if way == "least" else None]
    x = cloud(3 * length, 5, **EARLIER[earlier]).view(3, length, 5)
    heads = x[:, None].repeat(1, 1 + len(changes), 1, 1)
    for head, change in enumerate(changes, 1):
        heads[:, head, cut:] = change(x[:, cut:]) / (1e15 if way == "least" and head == 1 else 1)
    op = partial(lorentz.attention, score=score, **hiding(way, length, dtype))
    found, before = op(*heads.to(dtype)), op(*x.to(dtype)[:, None].expand_as(heads))
    assert before.isfinite().all()
    assert torch.equal(found[:, :cut], before[:, :cut])
    assert found[:4].isfinite().all()
    assert found[4:, cut:].isnan().all()


@each_score
@pytest.mark.parametrize("side", [0, 1, 2], ids=["q", "k", "v"])
@on_triton(score="distance", side=2)
def test_one_bad_point_spoils_just_the_rows_that_see_it(backend, score, side):
    x, mask = cloud(3, 20, 5, radius=2).float(), torch.rand(20, 20) < 0.5
    op = partial(lorentz.attention, attn_mask=mask, score=score)
    before = op(*x)
    x[side, 7, 2] = torch.inf
    found, is_spoilt = op(*x), mask[:, 7] if side else torch.arange(20) == 7
    assert found[is_spoilt].isnan().all()
    assert torch.equal(found[~is_spoilt], before[~is_spoilt])


@each_score
@pytest.mark.parametrize("padding", [1e30, torch.nan])
@pytest.mark.parametrize("radius", [1, 6])
def test_hidden_padding_spoils_no_gradient(backend, score, padding, radius):
    x, mask = cloud(60, 5, radius=radius, spread=0.5).float().view(3, 20, 5), torch.arange(20) < 13
    gradients = []
    for value in 0, padding:
        x[1:, 13:] = value
        leaf, c = x.clone().requires_grad_(), torch.ones((), requires_grad=True)
        out = lorentz.attention(*leaf, mask, c=c, scale=c / 2, score=score)
        gradients.append(torch.autograd.grad(out[:, 0].sum(), [leaf, c]))
    assert not gradients[1][0][1:, 13:].any()
    torch.testing.assert_close(*gradients)


@each_score
@pytest.mark.parametrize("earlier", EARLIER)
@pytest.mark.parametrize("kernel", CPU_LOADERS, indirect=True)
def test_a_prefix_gives_the_bits_of_the_whole_sequence(kernel, dtype, score, earlier, threads):
    x = cloud(2, 3 * 300, 21, **EARLIER[earlier]).to(dtype).chunk(3, 1)
    op = partial(lorentz.attention, is_causal=True, score=score)
    whole = op(*x)
    for count, length in (1, 1), (1, 2), (3, 5), (1, 37), (2, 64), (1, 65), (5, 257):
        threads(count)
        assert torch.equal(op(*(t[:, :length] for t in x)), whole[:, :length]), length
