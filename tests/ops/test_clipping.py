"""Maps and layers clip only when they are given an `eps`."""

import copy
import math
import pickle

import pytest
import torch

import hyperbolic
from hyperbolic import nn
from hyperbolic.kernels.interface import CEILINGS
from tests.ops.samples import both_passes, points

GEOOPT_RADIUS = 2 * math.atanh(1 - 4e-3)


def _halfway(u):
    return hyperbolic.expmap0(u / 2)


def _doubling(u):
    return 2 * torch.eye(u.shape[-1], dtype=u.dtype)


# Each of these takes the vector u to the point that lies 2 |u| from the origin.
MAPS = {
    "expmap0": hyperbolic.expmap0,
    "expmap": lambda u, **clip: hyperbolic.expmap(torch.zeros_like(u), u, **clip),
    "mobius_add": lambda u, **clip: hyperbolic.mobius_add(_halfway(u), _halfway(u), **clip),
    "matvec": lambda u, **clip: hyperbolic.mobius_matvec(_doubling(u), _halfway(u), **clip),
    "matvec_tangent": lambda u, **clip: hyperbolic.mobius_matvec(
        _doubling(u) / 4, 2 * u, tangent=True, **clip
    ),
}


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize(
    ("length", "dtype"), [(4, torch.float32), (6, torch.float32), (10, torch.float64)]
)
def test_a_map_goes_all_the_way(backend, name, length, dtype):
    u = torch.tensor([length, 0], dtype=dtype)
    radius, grad = both_passes(lambda u: hyperbolic.dist0(MAPS[name](u)), [u], u.new_ones(()))
    spacing = torch.finfo(dtype).eps * math.sinh(2 * length)  # of the points at that radius
    assert radius.item() == pytest.approx(2 * length, abs=spacing)
    assert grad.tolist() == pytest.approx([2, 0], abs=2 * spacing)


@pytest.mark.parametrize("name", ["expmap0", "expmap", "mobius_add", "matvec"])
def test_a_map_stops_at_the_eps_that_it_is_given(name):
    point = MAPS[name](torch.tensor([4.0, 0]), eps=4e-3)
    assert hyperbolic.dist0(point).item() == pytest.approx(GEOOPT_RADIUS, 1e-5)


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_step_too_long_for_the_dtype_ends_inside_the_ball(backend, name, dtype):
    u = points(4, 5, radius=torch.tensor([[9.0], [20], [300], [1e4]])).to(dtype)
    point, grad = both_passes(MAPS[name], [u])
    assert point.dtype == dtype
    norms = point.double().norm(dim=-1)
    assert norms.max() < 1
    assert norms.min() > min(CEILINGS[dtype] - 2 * torch.finfo(dtype).eps, math.tanh(8.9))
    assert grad.isfinite().all()


LAYERS = [nn.MobiusLinear, nn.PrototypeClassifier]


def far_layer(kind, **clip):
    """Return a layer whose point, unless it is clipped, lies 14 from the origin."""
    layer = kind(1, 1, **clip, **({"tangent": True} if kind is nn.MobiusLinear else {}))
    torch.nn.init.constant_(layer.weight, 7)
    return layer


def radius_of(layer):
    one = layer.weight.new_ones(1)
    if isinstance(layer, nn.MobiusLinear):
        return hyperbolic.dist0(layer(one)).item()
    return -layer(0 * one).item()


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_and_its_copies_clip_only_if_given_an_eps(kind):
    for clip, radius in ({}, 14), ({"eps": 4e-3}, GEOOPT_RADIUS):
        layer = far_layer(kind, **clip)
        for same in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
            assert radius_of(same) == pytest.approx(radius, 3e-3)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(("dtype", "eps"), [(torch.float32, 4e-3), (torch.float64, 1e-5)])
def test_a_pickle_of_an_earlier_release_keeps_its_clip(kind, dtype, eps):
    earlier = far_layer(kind, c=nn.Curvature()).to(dtype)
    del earlier._clips_by_default
    if kind is nn.PrototypeClassifier:
        del earlier.eps
    loaded = pickle.loads(pickle.dumps(earlier))
    assert radius_of(loaded) == pytest.approx(2 * math.atanh(1 - eps), 1e-5)
    loaded.eps = None
    assert radius_of(copy.deepcopy(loaded)) == pytest.approx(14, 3e-3)
