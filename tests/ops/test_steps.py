"""The optimisers' kernels, on every back end. tests/dropin/test_optim.py compares with geoopt."""

import mpmath
import pytest
import torch

import hyperbolic
from hyperbolic import optim
from hyperbolic._parameters import updates
from hyperbolic._parameters.spaces import Space
from tests.ops.samples import VALUE_TOLERANCE, points

SPACES = {
    "ball": Space("ball", 0.8),
    "geodesics": Space("ball", 0.8, follows_geodesic=True),
    "lorentz": Space("lorentz", 0.8),
    "time first": Space("lorentz", 0.8, has_time=True),
    "flat ball": Space("ball", 0.0),
    "flat lorentz": Space("lorentz", 0.0),
    "euclidean": Space(),
}
GROUP = {"lr": 0.1, "weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 0.01}
GROUP |= {"momentum": 0.7, "dampening": 0.2, "nesterov": False}
# Each is a method, whether it follows geoopt, and its options.
METHODS = {
    "adam": (updates.Adam, False, {}),
    "wide adam": (updates.Adam, True, {}),
    "sgd": (updates.Sgd, False, {"momentum": 0}),
    "momentum": (updates.Sgd, False, {}),
    "nesterov": (updates.Sgd, True, {"nesterov": True, "dampening": 0}),
}
SHAPES = [(37, 5), (1, 1), (0, 4), (70,), (2, 3, 2, 16), (4, 0), (300, 2), (2, 130)]


def take_steps(tensors, space, method, states, **group):
    kind, as_geoopt, options = METHODS[method]
    with kind(GROUP | options | group, as_geoopt=as_geoopt) as steps:
        for x, state in zip(tensors, states, strict=True):
            if x.grad is not None:
                steps.step(x, x.grad, SPACES[space], state)


def assert_one_step_agrees(tensors, space, method, states, **group):
    """Step the tensors together, and compare each with the reference's step on it alone."""
    twins = [x.clone() for x in tensors]
    twin_states = [
        {k: v.clone() if torch.is_tensor(v) else v for k, v in s.items()} for s in states
    ]
    take_steps(tensors, space, method, states, **group)
    for x, state, twin, twin_state in zip(tensors, states, twins, twin_states, strict=True):
        twin.grad = x.grad
        with hyperbolic.use_backend("reference"):
            take_steps([twin], space, method, [twin_state], **group | {"capturable": False})
        assert state.get("step") == twin_state.pop("step", None)
        tolerance = VALUE_TOLERANCE[x.dtype] * (100 if x.dtype == torch.float64 else 1)
        for name, right in ({"x": twin} | twin_state).items():
            bound = tolerance * right.norm(dim=-1, keepdim=True)
            assert ((state.get(name, x) - right).abs() <= bound).all(), name


def assert_many_steps_agree(space, method, shapes, dtype=torch.float32):
    """Every third tensor misses the first step, so that the counts and SGD's starts differ."""
    tensors = [
        points(*shape, dtype=dtype) if shape else torch.rand((), dtype=dtype) for shape in shapes
    ]
    states, lr = [{} for _ in shapes], torch.tensor(0.125, dtype=dtype)
    for turn, group in enumerate([{}, {"capturable": True, "lr": lr}]):
        for index, x in enumerate(tensors):
            x.grad = None if (turn, index % 3) == (0, 1) else torch.randn_like(x) / 8
        assert_one_step_agrees(tensors, space, method, states, **group)


def assert_steps_agree(space, method, rows, width, dtype=torch.float32, sparse=False):
    """Compare two steps with the reference's. The rows include the origin and the clip radius."""
    x, state = points(rows, width, dtype=dtype), {}
    x[0], x[-1] = 0, points(width, radius=0.9959 / 0.8**0.5)
    for _ in range(2):
        grad = torch.randn_like(x) / max(width, 1) ** 0.5
        grad[-1] = -x[-1] * 3
        if sparse:
            grad = (grad * (torch.arange(rows) % 3 != 1)[:, None]).to_sparse(1)
        x.grad = grad
        assert_one_step_agrees([x], space, method, [state])


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("method", METHODS)
def test_each_method(kernel, dtype, space, method):
    assert_steps_agree(space, method, 5, 7, dtype)


@pytest.mark.parametrize("space", ["ball", "time first"])
@pytest.mark.parametrize(("rows", "width"), [(2, 2), (9, 16), (37, 70), (3, 1100), (300, 3)])
@pytest.mark.parametrize("sparse", [False, True])
def test_each_size(kernel, dtype, space, rows, width, sparse):
    assert_steps_agree(space, "wide adam", rows, width, dtype, sparse)


@pytest.mark.parametrize(
    ("space", "method"),
    [
        *(("ball", "adam"), ("time first", "wide adam"), ("lorentz", "momentum")),
        *(("euclidean", "adam"), ("euclidean", "nesterov")),
    ],
)
def test_tensors_of_many_shapes(kernel, dtype, space, method):
    assert_many_steps_agree(space, method, SHAPES, dtype)


def test_a_momentum_with_a_time_of_its_own(kernel):
    tensors = [points(5, 3), points(2, 8)]
    states = [{"momentum_buffer": x.flip(0), "momentum_time": x[:, :1] + 1} for x in tensors]
    for x in tensors:
        x.grad = torch.randn_like(x)
    assert_one_step_agrees(tensors, "lorentz", "momentum", states)


@pytest.mark.parametrize("count", [0, 1, 6, 1000, 2**24 - 1])
def test_the_bias_corrections_of_any_count(kernel, count):
    x = points(3, 4, dtype=torch.float64)
    x.grad, state = torch.randn_like(x), {"step": count, "exp_avg": x / 2, "exp_avg_sq": x * x}
    assert_one_step_agrees(
        [x], "euclidean", "adam", [state], betas=(0.999, 1 - 2**-24), capturable=True
    )


@pytest.mark.parametrize("name", ["Adam", "SGD"])
def test_a_plain_parameter_takes_torchs_steps(backend, dtype, name):
    """An infinite element, as a mask may have, stays so."""
    x, options = torch.randn(3, 2, 2, 7, dtype=dtype), {"momentum": 0.9} if name == "SGD" else {}
    x[0, 0, 0, 0] = -torch.inf
    y, theirs = x.clone(), getattr(torch.optim, name)([x], 0.1, **options)
    ours = getattr(optim, f"Riemannian{name}")([y], 0.1, **options)
    for _ in range(3):
        x.grad = y.grad = torch.randn_like(x)
        theirs.step()
        ours.step()
    tolerance = 10 * torch.finfo(dtype).eps
    torch.testing.assert_close(y, x, rtol=tolerance, atol=tolerance)


def exact_adam(x, gradients, lr):
    """Return where Adam takes x on the hyperboloid of c = 1, in mpmath and with the time."""

    def inner(u, v):
        return (u.T * v)[0] - 2 * u[0] * v[0]

    x = mpmath.matrix([0, *x])
    x[0] = mpmath.sqrt(1 + inner(x, x))
    momentum, variance = 0 * x, 0
    for step, grad in enumerate(gradients, 1):
        grad = mpmath.matrix([0, *grad])
        grad += inner(x, grad) * x
        momentum, variance = (momentum + grad) / 2, (variance + inner(grad, grad)) / 2
        u = momentum * (-lr / mpmath.sqrt(variance * (1 - mpmath.mpf(2) ** -step)))
        z = mpmath.sqrt(inner(u, u))
        y = mpmath.cosh(z) * x + mpmath.sinh(z) / z * u
        momentum, x = momentum + inner(y, momentum) / (1 - inner(x, y)) * (x + y), y
    return x


@pytest.mark.parametrize("radius", [1, 10, 20])
def test_adam_is_exact_far_out_on_the_hyperboloid(backend, radius):
    """The gradients are those of distances, whose radial parts are tiny as coordinates."""
    x = points(4, dtype=torch.float64, radius=float(mpmath.sinh(radius)))
    along, across = x / x.dot(x), torch.randn(3, 4, dtype=torch.float64)
    gradients = across - (across @ x)[:, None] * along + along
    with mpmath.workdps(150):
        right = exact_adam(x.tolist(), gradients.tolist(), 0.25)
    right = torch.tensor([float(value) for value in right[1:]], dtype=torch.float64)
    optimiser = optim.RiemannianAdam([{"params": [x], "space": "lorentz"}], 0.25, (0.5, 0.5), 0)
    for x.grad in gradients:
        optimiser.step()
    # Rounding alone moves a point sideways by its size times 1e-16.
    assert hyperbolic.lorentz.dist(x, right) < 1e-14 * (1 + right.norm())


@pytest.mark.parametrize("space", ["ball", "lorentz"])
def test_a_row_without_a_gradient_keeps_its_bits(backend, dtype, space):
    x = points(4, 5, dtype=dtype)
    before, x.grad = x.clone(), torch.zeros_like(x)
    x.grad[1] = torch.nan
    optim.RiemannianAdam([{"params": [x], "space": space}]).step()
    assert (x == before).all(1).tolist() == [True, False, True, True]


def assert_points_stop_on_the_hyperboloid(dtype=torch.float32, reach=1e6):
    """At c = 4. The rows take a long step, an overflowing one, one from beyond, and a short one."""
    x = torch.tensor([[0.3, 0.4], [0.3, 0.4], [1.2 * reach, 1.6 * reach], [0.3, 0.4]], dtype=dtype)
    x.grad = -x.new_tensor([[30.0], [1e4], [1 / reach], [0.01]]) * x.new_tensor([0.6, 0.8])
    optimiser = optim.RiemannianSGD([{"params": [x], "space": "lorentz", "c": 4.0}], 1.0, 0.9)
    optimiser.step()
    right = reach * x.new_tensor([[0.3, 0.4], [0.3, 0.4], [1.2, 1.6]])
    torch.testing.assert_close(x[:3], right, rtol=1e-4, atol=0)
    assert optimiser.state[x]["momentum_buffer"].any(1).tolist() == [False, False, False, True]


def test_points_stop_on_the_hyperboloid(backend, dtype):
    assert_points_stop_on_the_hyperboloid(dtype, 1e6 if dtype == torch.float32 else 1e12)


@pytest.mark.parametrize(
    ("dtype", "radius"),
    [(torch.float64, 28.3), (torch.float32, 14.5), (torch.float16, 5.5), (torch.bfloat16, 3.4)],
)
def test_adam_comes_back_from_where_it_stops(dtype, radius):
    x = points(20, 5, dtype=dtype).requires_grad_()
    optimiser = optim.RiemannianAdam([{"params": [x], "space": "lorentz"}], 0.3)
    for sign, count in (-1, 200), (1, 10):
        for _ in range(count):
            optimiser.zero_grad()
            (sign * hyperbolic.lorentz.dist0(x)).sum().backward()
            optimiser.step()
        radii = hyperbolic.lorentz.dist0(x).tolist()
        if sign < 0:
            assert radii == pytest.approx([radius] * 20, abs=0.1)
    assert max(radii) < radius - 0.8


@pytest.mark.parametrize(
    ("dtype", "eps"),
    [
        (torch.float64, 1e-5),
        (torch.float32, 1e-5),
        (torch.float16, 2**-10),
        (torch.bfloat16, 2**-8),
    ],
)
def test_points_stop_on_the_ball_where_project_stops_them(dtype, eps):
    x = points(200, 5, dtype=dtype)
    x.grad, outside = -x.clone(), 1e3 * x
    optim.RiemannianSGD([{"params": [x], "space": "ball"}], 1e6).step()
    for found in x, hyperbolic.project(outside):
        margins = 1 - found.double().norm(dim=1)
        assert margins.min() > 0
        assert margins.mean().item() == pytest.approx(eps, rel=0.1)


@pytest.mark.parametrize("space", ["ball", None])
def test_neither_threads_nor_other_tensors_change_a_step(threads, space):
    starts, found = [points(*shape) for shape in [(3000, 21), *SHAPES, (500, 33)]], []
    for count, is_alone in (1, True), (1, False), (3, False):
        threads(count)
        tensors = [start.clone() for start in starts]
        for x in tensors:
            x.grad = x.flip(0).cos()
        groups = [[x] for x in tensors] if is_alone else [tensors]
        optim.RiemannianAdam([{"params": group, "space": space} for group in groups]).step()
        found.append(torch.cat([x.flatten() for x in tensors]))
    assert torch.equal(found[0], found[1])
    assert torch.equal(found[0], found[2])
