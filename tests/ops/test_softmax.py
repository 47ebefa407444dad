"""`logsumexp` and `cross_entropy`, against torch's own on a float64 matrix of distances."""

import math
import sys
from functools import partial
from unittest import mock

import pytest
import torch
from torch.nn import functional

import hyperbolic
from hyperbolic import lorentz
from hyperbolic._ops.cross_entropy import CrossEntropyOp
from hyperbolic._ops.logsumexp import LogsumexpOp
from hyperbolic.kernels.cpu import CpuBackend
from tests.ops import exact, exact_hyperboloid
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    VALUE_TOLERANCE,
    assert_near,
    both_passes,
    leaves,
    points,
)
from tests.support import ROOT, run

DOUBLE, ONE = torch.float64, torch.ones(())


@pytest.fixture(params=[hyperbolic, lorentz], ids=["ball", "lorentz"])
def ops(request):
    return request.param


def logits_of(ops, x, y, temperature, c, squared=False, exclude=None):
    with hyperbolic.use_backend("reference"):
        logits = ops.cdist(x.double(), y.double(), c=c, squared=squared) / -temperature
    if exclude is None:
        return logits
    is_excluded = torch.zeros(logits.shape[-2:], dtype=torch.bool)
    is_excluded[exclude[0], exclude[1]] = True
    return logits.masked_fill(is_excluded, -math.inf)


def assert_same(ours, theirs, x, y, temperature=0.3):
    """Both take x, y, the temperature and c. A loss is judged against its largest term."""
    inputs = [x, y, *torch.tensor([temperature, 0.8], dtype=DOUBLE)]
    value, *gradients = both_passes(ours, inputs)
    right, *right_gradients = both_passes(lambda *given: theirs(*given).to(x.dtype), inputs)
    assert (value.dtype, value.shape) == (x.dtype, right.shape)
    assert ((value - right).abs() <= VALUE_TOLERANCE[x.dtype] * (1 + right.abs())).all()
    for found, expected in zip(gradients, right_gradients, strict=True):
        assert_near(found, expected, GRADIENT_TOLERANCE[x.dtype])


def random_pairs(rows, columns, count):
    """With repeats, and none on the diagonal."""
    pairs = torch.stack([torch.randint(rows, (count,)), torch.randint(columns, (count,))])
    return pairs[:, pairs[0] != pairs[1]]


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 300, 8), (70, 130, 33), (300, 5, 2)], ids=str)
@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.slow_on_triton(where=lambda shape, **_: max(shape[:2]) >= 300)
def test_logsumexp(backend, ops, dtype, shape, squared):
    (rows, columns, width), options = shape, {"squared": squared}
    x, y = points(2, rows, width, dtype=dtype), points(columns, width, dtype=dtype)
    y[-1] = x[0, 0] * (1 - 1e-4)
    options["exclude"] = random_pairs(rows, columns - 1 or 1, rows * columns // 3)
    assert_same(
        lambda x, y, t, c: ops.logsumexp(x, y, c=c, temperature=t, **options),
        lambda *inputs: logits_of(ops, *inputs, **options).logsumexp(-1),
        x,
        y,
    )


@pytest.mark.parametrize("size", [5, 140])
@pytest.mark.parametrize("target", ["none", "permuted", "repeated and ignored"])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_cross_entropy(backend, ops, dtype, size, target, symmetric, reduction):
    x, y = points(size, 12, dtype=dtype), points(size + 3, 12, dtype=dtype)
    y[:2] = x[:2] * 0.999
    given = {"none": None, "permuted": torch.randperm(size)}.get(target, torch.arange(size) // 2)
    if target == "repeated and ignored":
        given[1::4] = -100
    answers = torch.arange(size) if given is None else given
    exclude = random_pairs(size, size + 3, size)
    exclude = exclude[:, answers[exclude[0]] != exclude[1]]

    def theirs(*inputs):
        logits = logits_of(ops, *inputs, exclude=exclude)
        losses = functional.cross_entropy(logits, answers, reduction=reduction)
        if not symmetric:
            return losses
        rows = torch.arange(size).masked_fill(answers < 0, -100)
        columns = logits.T[answers.clamp(min=0)]
        return (losses + functional.cross_entropy(columns, rows, reduction=reduction)) / 2

    def ours(x, y, t, c):
        options = {"symmetric": symmetric, "exclude": exclude, "reduction": reduction}
        return ops.cross_entropy(x, y, given, c=c, temperature=t, **options)

    assert_same(ours, theirs, x, y)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_batch_reduces_over_all_rows_that_count(backend, ops, reduction):
    target = torch.tensor([[0, -100, 3], [2, 2, 1]])

    def theirs(*inputs):
        return functional.cross_entropy(logits_of(ops, *inputs).mT, target, reduction=reduction)

    def ours(x, y, t, c):
        return ops.cross_entropy(x, y, target, c=c, temperature=t, reduction=reduction)

    assert_same(ours, theirs, points(2, 3, 4), points(5, 4))


@pytest.mark.parametrize("radius", [1e-3, 3, 20])
def test_the_symmetric_loss_in_150_digits(backend, dtype, radius):
    x = points(3, 4, dtype=dtype, radius=math.sinh(radius))
    y = x * torch.tensor([[0.5], [1.25], [-1]], dtype=dtype)
    temperature = torch.tensor(radius, dtype=DOUBLE)

    def formula(x, y, t, c):
        rows, columns = ([v[at : at + 4] for at in (0, 4, 8)] for v in (x, y))
        terms = [
            [exact.mp.exp(-exact_hyperboloid.dist(u, v, c)[0] / t[0]) for v in columns]
            for u in rows
        ]
        both = terms, list(zip(*terms, strict=True))
        return [sum(exact.mp.log(sum(of[i]) / of[i][i]) for of in both for i in range(3)) / 6]

    def ours(x, y, t, c):
        return lorentz.cross_entropy(x, y, c=c, temperature=t, symmetric=True)

    inputs, grad = [x, y, temperature, torch.ones((), dtype=DOUBLE)], torch.ones((), dtype=dtype)
    slack = max(1, math.cosh(radius) / 1000) if dtype == DOUBLE else 1
    tolerances = [VALUE_TOLERANCE[dtype]] + [GRADIENT_TOLERANCE[dtype]] * 4
    results = both_passes(ours, inputs, grad), exact.evaluate(formula, inputs, grad)
    for found, right, tolerance in zip(*results, tolerances, strict=True):
        assert_near(found, right, slack * tolerance)


def test_a_tiny_loss_keeps_its_digits(backend, ops):
    x = (0.8 if ops is hyperbolic else 4.4) * torch.eye(4)
    found = both_passes(lambda x, y: ops.cross_entropy(x, y, temperature=0.15), [x, 0.99 * x])
    logits = logits_of(ops, x, 0.99 * x, 0.15, 1.0)
    right = 3 * (logits[0, 1] - logits[0, 0]).exp()
    assert right < 1e-8
    assert_near(found[0], right, 1e-4)
    assert 0 < found[1].norm() < 100 * right


def test_a_tiny_loss_of_one_member_keeps_its_gradient(backend, ops):
    """Rows 0 and 1 share a column, which row 0 all but fills. Only its loss has a gradient."""
    y = (0.8 if ops is hyperbolic else 4.4) * torch.eye(3)
    x, target, grad = 0.99 * y, torch.tensor([0, 0, 2]), torch.tensor([1.0, 0, 0])

    def theirs(x, y):
        logits = logits_of(ops, x, y, 0.15, 1.0)
        odds = (torch.stack([logits[0, 1:], logits[1:, 0]]) - logits[0, 0]).exp().sum(1)
        return odds.log1p().mean().expand(3)

    options = {"temperature": 0.15, "symmetric": True, "reduction": "none"}
    found = both_passes(lambda x, y: ops.cross_entropy(x, y, target, **options), [x, y], grad)
    right = both_passes(theirs, [x, y], grad.double())
    assert right[0][0] < 1e-8
    assert_near(found[0][0], right[0][0], 1e-4)
    for ours, expected in zip(found[1:], right[1:], strict=True):
        assert_near(ours, expected, 1e-4)


@pytest.mark.parametrize("temperature", [1e-300, 1e-30, 1e-6, 1e30, 1e300])
def test_any_temperature(backend, ops, dtype, temperature):
    x, y = points(3, 5, dtype=dtype), points(70, 5, dtype=dtype)
    found = ops.logsumexp(x, y, temperature=temperature)
    right = logits_of(ops, x, y, temperature, 1.0).logsumexp(-1).to(dtype)
    torch.testing.assert_close(found, right, rtol=VALUE_TOLERANCE[dtype], atol=0)


def test_a_cold_softmax_has_the_gradient_of_the_nearest(backend, ops):
    x, y = points(3, 5), points(70, 5)
    found = both_passes(lambda x, y: -1e-12 * ops.logsumexp(x, y, temperature=1e-12), [x, y])
    right = both_passes(lambda x, y: ops.cdist(x, y).amin(-1), [x, y])
    for ours, theirs in zip(found, right, strict=True):
        assert_near(ours, theirs, 1e-5)


def test_a_row_with_nothing_left(backend, ops):
    x, y, temperature = leaves([points(2, 4), points(3, 4), torch.tensor(0.5)])
    exclude = torch.tensor([[1, 1, 1], [2, 0, 1]], dtype=torch.int32)
    found = ops.logsumexp(x, y, temperature=temperature, exclude=exclude)
    gradients = torch.autograd.grad(found, [x, y, temperature], torch.ones(2))
    assert found[1] == -math.inf
    assert not gradients[0][1].any()
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert ops.logsumexp(x, y[:0]).tolist() == [-math.inf] * 2
    assert ops.logsumexp(x[:0], y).shape == (0,)
    assert both_passes(ops.cross_entropy, [x[:1], y[:1]])[0] == 0


def test_an_excluded_pair_is_never_added(backend, ops):
    """Neither one that would outweigh the rest, nor one that is NaN."""
    x, y = points(2, 4), points(5, 4)
    y[0], y[1] = x[0], math.nan
    exclude = torch.tensor([[0, 1, 0, 1], [0, 0, 1, 1]])
    found = both_passes(lambda x, y: ops.logsumexp(x, y, temperature=0.01, exclude=exclude), [x, y])
    right = both_passes(lambda x, y: ops.logsumexp(x, y[2:], temperature=0.01), [x, y])
    for ours, theirs in zip(found, right, strict=True):
        assert_near(ours, theirs, 1e-4)
    assert ops.logsumexp(x, y).isnan().all()


def test_exclude_spares_the_target(ops):
    x, y, diagonal = points(4, 3), points(4, 3), torch.arange(4).expand(2, 4)
    assert ops.cross_entropy(x, y, exclude=diagonal) == ops.cross_entropy(x, y)


def test_an_ignored_row_may_hold_anything(backend, ops):
    x, y = points(3, 4), points(5, 4)
    x[1] = math.nan
    found = both_passes(lambda x, y: ops.cross_entropy(x, y, [4, -100, 0]), [x, y])
    right = both_passes(lambda x, y: ops.cross_entropy(x[::2], y, [4, 0]), [x, y])
    for ours, theirs in zip(found, right, strict=True):
        assert_near(ours, theirs, 1e-5)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_mean_over_no_rows_is_nan_without_a_gradient(backend, symmetric):
    def loss(x, y, t):
        target = torch.full(x.shape[:1], -100)
        return lorentz.cross_entropy(x, y, target, temperature=t, symmetric=symmetric)

    for rows in 0, 3:
        value, *gradients = both_passes(loss, [points(rows, 4), points(5, 4), torch.tensor(0.5)])
        assert value.isnan()
        assert not any(gradient.any() for gradient in gradients)


def test_the_gradient_of_an_ignored_row_may_be_nan(backend):
    tensors, target = [points(3, 4), points(5, 4), torch.tensor(0.5)], torch.tensor([4, -100, 4])

    def loss(x, y, t):
        return lorentz.cross_entropy(x, y, target, temperature=t, symmetric=True, reduction="none")

    found, right = (both_passes(loss, tensors, torch.tensor([1, g, 2])) for g in (math.nan, 0.0))
    assert all(map(torch.equal, found, right))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_rounds_each_gradient_once(backend, ops, half):
    x, y, target = points(6, 8, dtype=half), points(4, 8, dtype=half), torch.arange(6) % 4

    def loss(x, y):
        return ops.cross_entropy(x, y, target, temperature=0.3, symmetric=True)

    found, right = both_passes(loss, [x, y]), both_passes(loss, [x.float(), y.float()])
    assert [result.dtype for result in found] == [torch.float32, half, half]
    for ours, theirs in zip(found, right, strict=True):
        assert_near(ours, theirs, torch.finfo(ours.dtype).eps / 2 + 1e-5)


def test_a_loss_is_one_node_of_autograd():
    x, y, temperature = leaves([points(2, 3, 4), points(2, 3, 4), torch.tensor(0.5, dtype=DOUBLE)])
    loss = lorentz.cross_entropy(x, y, temperature=temperature, symmetric=True)
    inputs = [node.variable for node, _ in loss.grad_fn.next_functions if node is not None]
    assert [*map(id, inputs)] == [id(x), id(y), id(temperature)]


def test_vmap_takes_a_mean_for_each_item_in_one_call():
    x, y, target = points(4, 3, 2), points(4, 5, 2), torch.tensor([0, -100, 0]).repeat(4, 1)
    loss = partial(lorentz.cross_entropy, symmetric=True)
    with mock.patch.object(CpuBackend, "run", autospec=True, side_effect=CpuBackend.run) as kernel:
        found = torch.vmap(torch.func.grad_and_value(loss))(x, y, target)
    assert kernel.call_count == 3
    for item in range(4):
        value, grad = both_passes(partial(loss, y=y[item], target=target[item]), [x[item]], ONE)
        assert_near(found[0][item], grad, 1e-5)
        assert_near(found[1][item], value, 1e-6)


@pytest.mark.parametrize("shape", [(3, 3000), (3000, 3000), (3000, 3)], ids=str)
def test_threads_share_the_tallies(threads, shape):
    x, y, target = points(shape[0], 8), points(shape[1], 8), torch.arange(shape[0]) % shape[1]
    results = []
    for count in 1, 5, 5:
        threads(count)
        results.append(
            both_passes(lambda x, y: lorentz.cross_entropy(x, y, target, symmetric=True), [x, y])
        )
    for alone, first, second in zip(*results, strict=True):
        assert_near(first, alone, 1e-5)
        assert torch.equal(first, second)


def test_second_derivatives_of_a_squared_loss_at_its_target(ops):
    x = points(3, 2, dtype=DOUBLE)
    inputs = leaves([x, x.clone(), torch.tensor(0.7, dtype=DOUBLE)])
    assert torch.autograd.gradgradcheck(
        lambda x, y, t: ops.cross_entropy(x, y, temperature=t, squared=True, symmetric=True), inputs
    )


def test_a_changing_temperature_compiles_no_more_than_twice():
    x, y, graphs = points(4, 3), points(4, 3), []
    torch.compiler.reset()
    compiled = torch.compile(
        lorentz.cross_entropy, fullgraph=True, backend=lambda graph, _: graphs.append(0) or graph
    )
    for temperature in 0.5, 0.4, 0.3, 0.2:
        expected = lorentz.cross_entropy(x, y, temperature=temperature)
        assert compiled(x, y, temperature=temperature) == expected
    assert len(graphs) <= 2


BAD = [
    ({"temperature": 0}, ValueError, "temperature must be finite and > 0, got 0"),
    ({"temperature": math.nan}, ValueError, "temperature must be finite"),
    ({"temperature": torch.tensor(-1.0)}, ValueError, "temperature must be finite"),
    ({"temperature": torch.ones(3)}, ValueError, "temperature must be one number"),
    ({"temperature": "0.1"}, TypeError, "temperature must be a number or a tensor"),
    ({"exclude": [[0], [1]]}, TypeError, "exclude must be a tensor"),
    ({"exclude": torch.zeros(2, 1)}, TypeError, "exclude has dtype torch.float32"),
    ({"exclude": torch.zeros(3, 2).long()}, ValueError, r"exclude must have shape \(2, K\)"),
    ({"exclude": torch.tensor([[3], [0]])}, ValueError, "a row in exclude must be from 0 to 2"),
    ({"exclude": torch.tensor([[0], [-1]])}, ValueError, "a column in exclude .* got -1"),
    ({"target": [0, 1, 4]}, ValueError, "target.* must be from 0 to 3, got 4"),
    ({"target": [0, -1, 2]}, ValueError, "target.* got -1"),
    ({"target": [0, 1]}, ValueError, r"target must have shape \(3,\)"),
    ({"target": torch.zeros(2, 3).long()}, ValueError, r"target must have shape \(3,\)"),
    ({"target": torch.zeros(3)}, TypeError, "target has dtype torch.float32"),
    ({"y": torch.zeros(2, 2)}, ValueError, "x has 3 points and y 2"),
    ({"y": torch.zeros(0, 2), "target": [0] * 3}, ValueError, "y has no points"),
    ({"y": None}, TypeError, "y must be a tensor"),
    ({"reduction": "avg"}, ValueError, "reduction must be one of"),
]


@pytest.mark.parametrize(("arguments", "kind", "message"), BAD)
def test_bad_arguments(ops, arguments, kind, message):
    with pytest.raises(kind, match=message):
        ops.cross_entropy(**{"x": points(3, 2), "y": points(4, 2)} | arguments)


def test_bad_values_give_nan_in_forward_mode():
    x, y = points(3, 2), points(4, 2)
    for bad in {"temperature": torch.tensor(-1.0)}, {"exclude": torch.tensor([[0], [-1]])}:
        found = torch.func.jvp(lambda x, bad=bad: lorentz.logsumexp(x, y, **bad), (x,), (x,))
        assert found[0].isnan().all()


@pytest.fixture
def unchecked(monkeypatch):
    """Skip the checks of values, as the tensors on a GPU do."""
    for op in LogsumexpOp, CrossEntropyOp:
        monkeypatch.setattr(op, "check_values", lambda *_: None)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_target_out_of_range_gives_nan_on_a_gpu(backend, unchecked, symmetric):
    target = torch.tensor([1, -1, 4, -100, 2**32 + 1, -(2**40), 1])
    loss = partial(lorentz.cross_entropy, points(7, 2), points(4, 2), target, symmetric=symmetric)
    assert loss(reduction="none").isnan().tolist() == [False, True, True, False, True, True, False]
    assert loss().isnan()


@pytest.mark.parametrize("op", [lorentz.logsumexp, lorentz.cross_entropy])
def test_a_bad_temperature_gives_nan_on_a_gpu(backend, unchecked, op):
    for bad in -1.0, 0.0, math.inf, math.nan:
        tensors = [points(3, 2), points(4, 2), torch.tensor(bad)]
        results = both_passes(lambda x, y, t: op(x, y, temperature=t), tensors)
        assert all(result.isnan().all() for result in results)


def test_a_batch_gathered_across_processes(tmp_path):
    found = run(sys.executable, "-m", "tests.ops.gathered_batch", tmp_path, cwd=ROOT, timeout=180)
    assert found.stdout.split() == ["agrees"] * 2
