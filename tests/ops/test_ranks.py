import pytest
import torch

import hyperbolic
from hyperbolic import lorentz
from tests.ops.samples import points

GEOMETRIES = {"ball": hyperbolic, "lorentz": lorentz}
each_geometry = pytest.mark.parametrize("name", GEOMETRIES)


def random_pairs(rows, columns, count):
    return torch.stack([torch.randint(rows, (count,)), torch.randint(columns, (count,))])


def assert_ranks(ops, x, y, pairs, exclude=None, c=0.8):
    """Against a count over the reference's float64 distances."""
    found = ops.ranks(x, y, pairs, c=c, exclude=exclude)
    with hyperbolic.use_backend("reference"):
        d = ops.cdist(x.double(), y.double(), c=c)
    bars = d[..., pairs[0], pairs[1], None].nan_to_num(torch.inf)
    if exclude is not None:
        d[..., exclude[0], exclude[1]] = torch.inf
    is_other = torch.arange(d.shape[-1]) != pairs[1, :, None]
    is_ahead = is_other & (d[..., pairs[0], :] <= bars * (1 + 1e-11))
    assert found.dtype == torch.int64
    assert found.tolist() == (1 + is_ahead.sum(-1)).tolist()


def near_ties(count, width, dtype=torch.float32):
    """Points whose distances from the first differ in float32's last digits, and some copies."""
    x = points(1, width, radius=0.1, dtype=dtype)
    y = hyperbolic.mobius_add(x.double(), points(count, width, radius=0.7).double(), c=0.8).to(
        dtype
    )
    y[-3:] = y[0]
    return x, y


def test_known_ranks(backend):
    y = torch.tensor([[0.0], [0.1], [0.2], [0.2], [0.5], [-0.1]])
    pairs = torch.tensor([[0, 0, 0, 0, 0, 1], [4, 0, 3, 2, 5, 0]])
    assert hyperbolic.ranks(y[[0, 4]], y, pairs).tolist() == [6, 1, 5, 5, 3, 5]
    assert hyperbolic.ranks(y[[0, 4]], y, pairs, exclude=pairs).tolist() == [2, 1, 2, 2, 2, 5]


@each_geometry
@pytest.mark.parametrize(
    ("rows", "columns", "width"), [(1, 1, 1), (3, 300, 10), (67, 70, 2), (9, 40, 70)]
)
def test_random_pairs(backend, dtype, name, rows, columns, width):
    x, y = points(2, rows, width, dtype=dtype), points(columns, width, dtype=dtype)
    pairs, exclude = random_pairs(rows, columns, 30), random_pairs(rows, columns, 100)
    assert_ranks(GEOMETRIES[name], x, y, pairs, exclude)


@each_geometry
@pytest.mark.parametrize("c", [0.0, 0.8])
def test_near_ties_are_told_apart_and_copies_are_not(backend, dtype, name, c):
    x, y = near_ties(40, 12, dtype)
    if name == "lorentz":
        x, y = lorentz.from_ball(x, c=0.8), lorentz.from_ball(y, c=0.8)
    assert_ranks(GEOMETRIES[name], x, y, torch.cartesian_prod(*map(torch.arange, (1, 40))).T, c=c)


@each_geometry
@pytest.mark.parametrize("radius", [0.0, 0.9])
def test_a_collapsed_embedding_gets_the_worst_score(backend, dtype, name, radius):
    x = points(1, 3, dtype=dtype, radius=radius).repeat(100, 1)
    pairs, ranks = torch.tensor([[0, 1, 1, 2], [0, 70, 99, 5]]), GEOMETRIES[name].ranks
    assert ranks(x[:3], x, pairs).tolist() == [100] * 4
    assert ranks(x[:3], x, pairs, exclude=pairs).tolist() == [100, 99, 99, 100]
    assert ranks(x[:3], x, pairs, exclude=pairs[:, 1:2]).tolist() == [100, 100, 99, 100]
    assert ranks(-x[:3], x, pairs, exclude=pairs[:, :0]).tolist() == [100] * 4


@each_geometry
def test_a_pair_counts_once_at_any_radius(backend, dtype, name):
    """Without ties, the ranks of a whole row are the numbers from 1 to M."""
    gaps = torch.logspace(-1, -6 if dtype == torch.float32 else -13, 8, dtype=torch.float64)
    y = points(8, 40, dtype=dtype, radius=(1 - gaps if name == "ball" else 1 / gaps)[:, None])
    pairs = torch.cartesian_prod(torch.arange(8), torch.arange(8)).T
    found = GEOMETRIES[name].ranks(y, y, pairs).view(8, 8)
    assert found.sort().values.tolist() == [list(range(1, 9))] * 8


@each_geometry
def test_many_thresholds_in_a_row(kernel, dtype, name):
    """The first row ranks every column, some of which are copies. The second has few pairs."""
    x, y = points(2, 4, dtype=dtype), points(270, 4, dtype=dtype)
    y[100:140] = y[0]
    every = torch.cartesian_prod(torch.arange(1), torch.arange(270)).T
    pairs = torch.cat([every[:, 5:], every[:, 99:105], torch.tensor([[1, 1], [0, 7]])], 1)
    assert_ranks(GEOMETRIES[name], x, y, pairs, random_pairs(2, 270, 30))


def test_a_whole_long_row():
    """Each point has a thousand copies."""
    count = 10**5
    order = torch.randperm(count)
    x, y = torch.zeros(1, 1), (order // 1000 / 101)[:, None]
    pairs = torch.stack([torch.zeros_like(order), torch.arange(count)])
    assert torch.equal(hyperbolic.ranks(x, y, pairs), order // 1000 * 1000 + 1000)


@pytest.mark.parametrize("scale", [1e-30, 1.0])
def test_a_set_against_itself(backend, scale):
    x = scale * torch.cat([points(6, 5, radius=1 - 1e-6), points(5) + 1e-6 * points(6, 5)])
    itself = torch.arange(12).expand(2, -1)
    assert_ranks(hyperbolic, x, x, torch.cat([random_pairs(12, 12, 20), itself], 1), itself, c=1.0)


def test_far_out_on_the_hyperboloid(backend):
    x = points(8, 4, radius=1e8) * torch.rand(8, 1)
    x[4:] = x[:4] * 0.5
    assert_ranks(lorentz, x, x, random_pairs(8, 8, 20))


def test_nan_ranks_last(backend):
    x, y = points(2, 3), points(5, 3)
    x[1, 0], y[2] = torch.nan, 2
    assert hyperbolic.ranks(x, y, torch.tensor([[0, 1], [2, 0]])).tolist() == [5, 5]


@each_geometry
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_diverged_points_get_the_worst_score(name, value):
    x, lost, pairs = points(6, 3), torch.full((6, 3), value), random_pairs(6, 6, 9)
    for ends in (x, lost), (lost, x), (lost, lost):
        assert GEOMETRIES[name].ranks(*ends, pairs, exclude=pairs).tolist() == [6] * 9


@each_geometry
def test_threads_share_rows_or_columns(name, threads):
    threads(3)
    for rows, columns in (2, 9000), (1200, 1300):
        x, y, pairs = points(rows, 3), points(columns, 3), random_pairs(rows, columns, 500)
        assert_ranks(GEOMETRIES[name], x, y, pairs, pairs)


def test_shapes_and_dtypes():
    x, pairs = points(2, 3, 4, 5), random_pairs(4, 4, 6)
    assert hyperbolic.ranks(x, x, pairs[:, :0]).shape == (2, 3, 0)
    assert hyperbolic.ranks(x[:0], x[0], pairs).shape == (0, 3, 6)
    assert_ranks(hyperbolic, x.bfloat16(), x[0].bfloat16(), pairs.int())
    assert not hyperbolic.ranks(
        x.requires_grad_(), x, pairs, c=hyperbolic.nn.Curvature()
    ).requires_grad


@each_geometry
def test_torch_features(name):
    x, y, pairs = points(3, 4, 5), points(6, 5), random_pairs(4, 6, 7)

    def ranks(x):
        return GEOMETRIES[name].ranks(x, y, pairs, exclude=pairs)

    compiled = torch.compile(ranks, fullgraph=True, backend="aot_eager")
    for other in torch.vmap(ranks), compiled, torch.autocast("cpu")(ranks):
        assert torch.equal(other(x), ranks(x))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pairs": torch.tensor([[3], [0]])}, ValueError, "a row in pairs"),
        ({"pairs": torch.tensor([[0], [-1]])}, ValueError, "a column in pairs"),
        ({"exclude": torch.tensor([[0], [4]])}, ValueError, "a column in exclude"),
        ({"pairs": torch.zeros(3, 2, dtype=torch.int64)}, ValueError, r"shape \(2, K\)"),
        ({"pairs": torch.zeros(2, 2)}, TypeError, "pairs"),
        ({"pairs": [[0], [0]]}, TypeError, "pairs"),
        ({"y": points(0, 2)}, ValueError, "a column in pairs"),
    ],
)
def test_bad_arguments(options, error, message):
    arguments = {"x": points(3, 2), "y": points(4, 2), "pairs": torch.tensor([[0], [0]])}
    with pytest.raises(error, match=message):
        hyperbolic.ranks(**arguments | options)
