"""The accuracy contract of `lorentz.attention`, on inputs that are hard for float32."""

import pytest
import torch

import hyperbolic
from hyperbolic import lorentz
from tests.ops.attention_samples import (
    arguments,
    assert_within_a_percent,
    assert_within_contract,
    cloud,
    composed,
    distances,
    each_score,
    fused,
    length_for,
    on_triton,
)
from tests.ops.samples import assert_near, both_passes, points

pytestmark = [pytest.mark.usefixtures("backend"), each_score, on_triton()]


@pytest.fixture
def sides(backend):
    """Give a function that returns q, k and v with two heads, which are parts of one cloud."""
    length = length_for(backend)
    return lambda width=9, **options: cloud(2, 3 * length, width, **options).chunk(3, 1)


@pytest.mark.parametrize("radius", [0.5, 2, 4, 6])
def test_spread_points(sides, score, radius):
    assert_within_contract(arguments(*sides(radius=radius)), score=score)


@pytest.mark.parametrize("radius", [1.5, 3, 6])
@pytest.mark.parametrize("spread", [1e-4, 1e-2, 1])
@pytest.mark.parametrize("clusters", [1, 5])
@on_triton(score="lorentzian", radius=6, spread=1e-2, clusters=1)
def test_clusters(sides, score, radius, spread, clusters):
    x = sides(radius=radius, spread=spread, clusters=clusters)
    assert_within_contract(arguments(*x), score=score, is_causal=clusters == 1)


@pytest.mark.parametrize("far", ["q and k", "v"])
def test_a_cluster_on_one_side_alone(sides, score, far):
    near, tight = sides(radius=1), sides(radius=6, spread=0.01)
    x = [*near[:2], tight[2]] if far == "v" else [*tight[:2], near[2]]
    assert_within_contract(arguments(*x), score=score)


@pytest.mark.parametrize("spread", [None, 1e-3, 1])
@pytest.mark.parametrize("copies", [1, 4])
def test_points_that_attend_to_themselves_and_their_duplicates(backend, score, spread, copies):
    x = cloud(2, length_for(backend) // copies, 9, radius=5, spread=spread).repeat(1, copies, 1)
    assert_within_contract(arguments(x, x, x), score=score, is_causal=True)


@pytest.mark.parametrize("c", [0, 1e-6, 0.1, 100])
@pytest.mark.parametrize("spread", [None, 0.1])
def test_curvatures(sides, score, c, spread):
    unit = (c or 1) ** (0.5 if score == "distance" else 1)  # The logits are those of c = 1.
    assert_within_contract(arguments(*sides(radius=4, spread=spread), c=c, scale=unit), score=score)


@pytest.mark.parametrize(("scale", "spread"), [(0, 1), (1e-4, None), (30, 1), (1e4, 0.01)])
@pytest.mark.parametrize("radius", [1.5, 6])
def test_scales(sides, score, scale, spread, radius):
    x = sides(radius=radius, spread=spread)
    assert_within_contract(arguments(*x, scale=scale), score=score)


@pytest.mark.parametrize(
    ("width", "value_width"), [(1, 1), (2, 37), (17, 3), (63, 65), (130, 1), (200, 199)]
)
@pytest.mark.parametrize("spread", [None, 0.1])
def test_widths(sides, backend, score, width, value_width, spread):
    q, k, _ = sides(width, radius=3, spread=spread)
    v = cloud(2, length_for(backend), value_width, radius=3, spread=spread)
    assert_within_contract(arguments(q, k, v), score=score)


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("radius", [1.5, 6])
def test_a_sink_among_very_many_tiny_weights(backend, score, rows, radius):
    """Added to the sink's weight one by one in float32, the others would all be rounded away."""
    keys = 30_000 if backend.startswith("c") else 1000
    q, k = (cloud(1, length, 3, radius=0.1) for length in (rows, keys))
    v, bias = cloud(1, keys, 3, radius=radius, spread=0.1), torch.zeros(1, 1, keys)
    v[0, 0], bias[..., 0] = -v[0, 0], 17
    assert_within_contract(arguments(q, k, v, bias), score=score)


@pytest.mark.parametrize("spread", [None, 0.01])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_few_queries_against_a_long_cache(backend, score, spread, rows):
    keys = 2100 if backend.startswith("c") else 140
    x = cloud(1, 4 * rows + 2 * keys, 19, radius=4, spread=spread)
    q, k, v = x.split([4 * rows, keys, keys], 1)
    bias = torch.zeros(4, 1, keys).masked_fill(torch.rand(4, 1, keys) < 0.1, -torch.inf)
    assert_within_contract(arguments(q.view(4, rows, 19), k, v, bias), score=score)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("spread", [None, 0.3])
@on_triton(score="distance", half=torch.bfloat16, spread=None)
def test_half_precision_of_norm_20(sides, score, half, spread):
    x = sides(width=32, radius=4, spread=spread)
    x = [20 * torch.nn.functional.normalize(t, dim=-1) for t in x]
    assert_within_a_percent(arguments(*x, dtype=half), score=score, is_causal=True)


@pytest.mark.parametrize("c", [0, 1])
@pytest.mark.parametrize("huge", ["q", "k", "v", "qkv"])
def test_finite_inputs_never_give_nan(score, c, huge):
    """Each head has another size, and the last has all sizes. Some queries equal their keys."""
    sizes = torch.tensor([1e-38, 1e-20, 1e4, 1e9, 1e11, 1e19, 1e30, 3e38])
    sizes = torch.cat([sizes[:, None].expand(8, 8), sizes[None]])[..., None]
    x = points(3, 9, 8, 4)
    x[0, :, :3] = x[1, :, :3]
    x = [t * sizes if name in huge else t for name, t in zip("qkv", x, strict=True)]
    tensors = arguments(*x, c=c)
    results = both_passes(lambda *given: fused(*given, score=score, is_causal=True), tensors)
    assert results[0].isfinite().all()
    assert [result.isnan().any().item() for result in results] == [False] * 7


def test_a_lone_value_comes_back_at_any_size(score):
    v = points(5, 1, 4) * torch.tensor([1e-30, 1, 1e3, 1e12, 1e38])[:, None, None]
    out = lorentz.attention(points(5, 2, 3), points(5, 1, 3), v, score=score)
    torch.testing.assert_close(out, v.expand(5, 2, 4), rtol=1e-5, atol=0)


@pytest.mark.parametrize(("radius", "spread"), [(2, 0.03), (6, 1e-4)])
def test_the_gradient_of_the_scale_when_only_the_keys_are_clustered(sides, score, radius, spread):
    """It is a sum of scores, whose rounding in such a cluster is large beside their differences."""
    q, k, _ = sides(64, radius=radius, spread=spread)
    assert_within_contract(arguments(q[:, :16], k, sides(radius=1)[2]), score=score)


@pytest.mark.parametrize("spread", [1e-4, 1e-3])
def test_a_scale_that_tells_apart_the_keys_of_a_far_cluster(sides, score, spread):
    q, k, _ = sides(64, radius=6, spread=spread)
    scale = 1 / spread if score == "distance" else 1 / spread**2
    assert_within_contract(arguments(q, k, sides(radius=3)[2], scale=scale), score=score)


@pytest.mark.parametrize("cause", ["no scale", "no queries", "one large weight"])
def test_the_gradient_of_the_bias_when_the_points_show_no_error(sides, score, cause):
    q, k, v = *sides(radius=1)[:2], sides(radius=1.9, spread=1e-4)[2]
    if cause == "one large weight":  # A point is at the distance 0 from itself, with the slope 0.
        q = k = lorentz.expmap0(points(*q.shape[:2], 64, dtype=q.dtype, radius=2.5))
        v, scale = sides(radius=1.5)[2], 3.3 if score == "distance" else 0.2
    else:
        q, k, scale = (q, k, 0) if cause == "no scale" else (0 * q, 0 * k, 1)
    tensors = arguments(q, k, v, scale=scale)
    grad = torch.randn(v.shape)
    found, right = (
        both_passes(lambda bias, t=t: fused(*t[:3], bias, *t[4:], score=score), t[3:4], grad)[1]
        for t in (tensors, [t.double() for t in tensors])
    )
    assert_near(found, right, 1e-3)


@pytest.mark.parametrize("width", [256, 1024])
def test_equal_coordinates_whose_rounding_errors_line_up(score, width):
    """The bias makes two distant values equally heavy, so the result shows any error of a logit."""
    lengths = (15.5 if score == "lorentzian" else 3) ** 0.5 * (1 - torch.rand(8, 34, 1) / 10)
    q, k = (lengths / width**0.5).expand(-1, -1, width).double().split([32, 2], 1)
    k, scale = (k, 16 / width**0.5) if score == "lorentzian" else (k / 2, 100 / width**0.5)
    d = lorentz.cdist(q, k)
    logits = scale * (d if score == "distance" else 2 * d.cosh())
    v, bias = torch.tensor([[30.0], [-30.0]]).expand(8, 2, 1), logits - logits.mean(-1, True)
    tensors = arguments(q, k, v, bias, scale)
    with hyperbolic.use_backend("auto"):
        right = composed(*(t.double() for t in tensors), score)
    assert distances(fused(*tensors, score=score), right, tensors[-1]).max() <= 1e-4


@pytest.mark.parametrize("value_radius", [1.6, 2.5])
def test_the_gradient_of_c_for_peaked_rows(sides, score, value_radius):
    """It is what is left of two terms, which must see the same rounding of the largest weight."""
    x, v = sides(64, radius=5.5)[0], sides(33, radius=value_radius)[0]
    assert_within_contract(arguments(x, x, v, scale=1), score=score, is_causal=True)


@pytest.mark.parametrize("spread", [1e-2, 1e-3])
def test_far_clusters_of_keys_and_of_values_seen_from_spread_queries(sides, score, spread):
    k, v = (sides(radius=6, spread=spread)[0] for _ in range(2))
    assert_within_contract(arguments(sides(radius=2)[0], k, v), score=score)
