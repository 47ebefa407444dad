import copy
import pickle
import sys
from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

import hyperbolic
from hyperbolic import lorentz, nn
from tests.ops import exact
from tests.ops.exact import mp
from tests.ops.placing import MODULES, NEAR, Place, as_function, lifted, of_every_size, rows
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, assert_near, both_passes, points

in_both = pytest.mark.parametrize("space", MODULES)
in_each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def distances_to_planes(space, x, weight, bias, c):
    """Ganea et al. (2018): in the ball, from the plane through a point with a given normal."""
    if space == "lorentz":
        x = exact.scaled(1 / (1 + lifted(x, c, space)[1]), x)
    result = []
    for row, of_origin in zip(rows(weight), bias, strict=True):
        normal = exact.scaled(1 / exact.norm(row), row)
        moved = exact.mobius_add(exact.expmap0(exact.scaled(of_origin / 2, normal), c), x, c)
        sinh = 2 * exact.dot(moved, normal) / (1 - c * exact.dot(moved, moved))
        result.append(mp.re(mp.asinh(mp.sqrt(c) * sinh) / mp.sqrt(c)) if c else sinh)
    return result


def affine_map(x, weight, bias, c):
    whole = [lifted(x, c, "lorentz")[1], *x]
    return [
        exact.dot(row, whole) + b for row, b in zip(rows(weight, len(whole)), bias, strict=True)
    ]


def check(place, layer, formula, tensors, terms_of_c=None):
    tensors = [*tensors, place.curvature()]
    grad = torch.tensor([1, -0.6], dtype=place.dtype)
    right, *right_gradients = exact.evaluate(formula, tensors, grad)
    with_fixed_c = both_passes(lambda *own: as_function(layer)(*own, tensors[3]), tensors[:3], grad)
    scales = [None, None, None, terms_of_c]
    for value, *gradients in both_passes(as_function(layer), tensors, grad), with_fixed_c:
        assert_near(value, right, place.slack * VALUE_TOLERANCE[place.dtype])
        for found, expected, scale in zip(gradients, right_gradients, scales, strict=False):
            assert_near(found, expected, place.slack * GRADIENT_TOLERANCE[place.dtype], scale)


@in_both
@in_each_dtype
@pytest.mark.parametrize(("c", "radius"), [*NEAR, (0.3, 12), (1, 20)])
@pytest.mark.parametrize("offset", [0, 0.3, 9])
def test_logits_are_signed_distances(space, dtype, c, radius, offset):
    place = Place(space, dtype, c, min(radius, 15) if space == "ball" else radius)
    x, weight = place.rounded(place.centre()), torch.randn(2, 3, dtype=dtype)
    bias = offset * place.unit * torch.tensor([1, -0.7], dtype=dtype)
    layer = nn.HyperplaneClassifier(3, 2, space=space)
    # Near the origin a logit is the bias at any c: the terms of sinh and its inverse cancel.
    terms_of_c = offset * min(offset, 1) ** 2 * place.unit**3 if radius < 1 else None
    check(place, layer, partial(distances_to_planes, space), [x, weight, bias], terms_of_c)


def test_times_twice_the_rows_lengths_the_logits_are_those_of_shimizu_et_al():
    c, x = 0.7, points(5, 3, dtype=torch.float64)
    head = nn.HyperplaneClassifier(3, 4, c=c).double()
    torch.nn.init.normal_(head.bias)
    z, r, root = head.weight, -head.bias / 2, c**0.5
    conformal, length = 2 / (1 - c * x.square().sum(-1, keepdim=True)), z.norm(dim=-1)
    along = conformal * root * (x @ z.T) / length
    sinh = along * (2 * root * r).cosh() - (conformal - 1) * (2 * root * r).sinh()
    assert_near(head(x) * 2 * head.weight.norm(dim=-1), 2 * length / root * sinh.asinh(), 1e-12)


@in_both
def test_a_float32_point_next_to_a_far_plane(space):
    place, weight = Place(space, torch.float32, 1, 8), torch.randn(1, 3).repeat(2, 1)
    x = place.rounded(lorentz.expmap0(8 * normalize(weight[0].double(), dim=0)))
    layer = nn.HyperplaneClassifier(3, 2, space=space)
    tensors = [x, weight, torch.tensor([-7.999, -8.002])]
    check(place, layer, partial(distances_to_planes, space), tensors)


@in_each_dtype
@pytest.mark.parametrize(("c", "radius"), [*NEAR, (1, 20)])
def test_the_linear_layer_maps_time_and_space(dtype, c, radius):
    place = Place("lorentz", dtype, c, radius)
    parameters = torch.randn(2, 4, dtype=dtype), torch.randn(2, dtype=dtype)
    check(place, nn.LorentzLinear(3, 2), affine_map, [place.rounded(place.centre()), *parameters])


@pytest.mark.parametrize("bias", [False, True])
def test_a_new_linear_layer_keeps_the_origin(bias):
    assert torch.equal(nn.LorentzLinear(3, 2, bias)(torch.zeros(4, 3)), torch.zeros(4, 2))


@in_each_dtype
def test_no_finite_point_gives_a_logit_of_nan(dtype):
    op = as_function(nn.HyperplaneClassifier(3, 3, space="lorentz"))
    tensors = [of_every_size(dtype), torch.randn(3, 3), torch.tensor([0, 5, -20]), torch.ones(())]
    *tensors, c = (t.to(dtype) for t in tensors)
    results = both_passes(op, [*tensors, c]) + both_passes(lambda *own: op(*own, c), tensors)
    assert all(v.isfinite().all() for v in results)


@in_both
def test_a_classifier_of_zeros_can_learn(space):
    head, x = nn.HyperplaneClassifier(3, 2, space=space), points(6, 3)
    torch.nn.init.zeros_(head.weight)
    cross_entropy(logits := head(x), torch.arange(6) % 2).backward()
    assert not logits.any()
    assert (head.weight.grad.abs() > 0).all()


def test_a_point_outside_the_ball_gives_nan():
    head, x = nn.HyperplaneClassifier(2, 1), torch.tensor([[0.1, 0.2], [0.75, 1.0]])
    assert head(x).isnan().tolist() == [[False], [True]]
    with hyperbolic.strict(), pytest.raises(ValueError, match=r"x\[1\] is not inside the ball"):
        head(x)


@pytest.mark.parametrize("layer", [nn.HyperplaneClassifier, nn.LorentzLinear])
@pytest.mark.parametrize("batch", [(), (0,), (2, 5)])
def test_any_batch_shape(layer, batch):
    assert layer(3, 4)(points(*batch, 3)).shape == (*batch, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.HyperplaneClassifier(2, 2, space="klein"), ValueError, "space must be one of"),
        (lambda: nn.LorentzLinear(2, 2, c=-1), ValueError, "must be finite and >= 0"),
        (lambda: nn.LorentzEmbedding(2, 2, c=torch.ones(())), TypeError, "c must be a number"),
        (lambda: nn.LorentzLinear(2, 2)(torch.zeros(3)), ValueError, r"shape \(..., 2\), got"),
        (lambda: nn.HyperplaneClassifier(2, 2)(torch.zeros(3)), ValueError, r"shape \(..., 2\)"),
        (lambda: nn.LorentzLinear(2, 2)(torch.zeros(2).double()), TypeError, "weight has dtype"),
        (lambda: nn.HyperplaneClassifier(2, 2)(torch.zeros(2).long()), TypeError, "x has dtype"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def network(sparse=False):
    c = nn.Curvature(0.5)
    layers = nn.LorentzEmbedding(12, 4, c=c, sparse=sparse), nn.LorentzLinear(4, 3, c=c)
    return torch.nn.Sequential(*layers, nn.HyperplaneClassifier(3, 4, c=c, space="lorentz"))


@pytest.mark.parametrize("sparse", [False, True])
def test_a_network_learns_its_labels_and_its_curvature_with_torch_optimisers(sparse):
    model, words = network(sparse), torch.arange(12)
    rest = [p for p in model.parameters() if p is not model[0].weight]
    table = torch.optim.SparseAdam if sparse else torch.optim.Adam
    optimisers = table([model[0].weight], lr=0.05), torch.optim.Adam(rest, lr=0.05)
    for _ in range(40):
        model.zero_grad()
        cross_entropy(model(words), words % 4).backward()
        for optimiser in optimisers:
            optimiser.step()
    assert torch.equal(model(words).argmax(-1), words % 4)
    assert torch.equal(model[0](words), model[0].weight)
    assert abs(model[0].c.item() - 0.5) > 0.05


def test_a_network_copies_converts_and_compiles():
    model, words = network(), torch.arange(12)
    with torch.device("meta"):
        assigned, emptied = network(), network()
        assert assigned(torch.arange(12)).shape == (12, 4)
    assigned.load_state_dict(model.state_dict(), assign=True)
    emptied.to_empty(device="cpu").load_state_dict(model.state_dict())
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model).double()]
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for other in assigned, emptied, *copies, compiled:
        assert_near(other(words), model(words), 1e-5)
    assert all(other[0].curvature is other[2].curvature for other in copies)


def test_the_layers_need_no_geoopt(monkeypatch):
    for name in "geoopt", "hyperbolic.geoopt":
        monkeypatch.setitem(sys.modules, name, None)  # Importing it now fails.
    assert network()(torch.tensor(1)).shape == (4,)
