import pytest
import torch

import hyperbolic as h
from hyperbolic._core import backends
from tests.ops.samples import OPS, both_passes, make_op, points
from tests.support import run_python

X, BATCH, TARGET = torch.zeros(3, 2), torch.zeros(2, 3, 2), torch.zeros(2, 3, 3)
TREES = h.Trees([-1, 0, 0])

MISTAKES = [
    (TypeError, "x must be a tensor", lambda: h.cdist([[0.0]])),
    (TypeError, "x has dtype torch.int64", lambda: h.cdist(X.long())),
    (TypeError, "u has dtype torch.complex64", lambda: h.expmap0(X.cfloat())),
    (TypeError, "y has dtype torch.float64, but x", lambda: h.cdist(X, X.double())),
    (TypeError, "dense", lambda: h.dist0(X.to_sparse())),
    (ValueError, r"x must have shape \(..., N, D\)", lambda: h.cdist(X[0])),
    (ValueError, "last dimensions must match", lambda: h.cdist(X, X.T)),
    (ValueError, "last dimensions must match", lambda: h.mobius_matvec(X.T, X)),
    (ValueError, "last dimensions must match", lambda: h.expmap(X, X[:, :1])),
    (ValueError, "do not broadcast", lambda: h.cdist(BATCH, torch.zeros(3, 3, 2))),
    (ValueError, "do not broadcast", lambda: h.expmap(X, X[:2])),
    (ValueError, "m must have shape", lambda: h.mobius_matvec(BATCH, X)),
    (ValueError, "y is on device meta", lambda: h.cdist(X, X.to("meta"))),
    (IndexError, "dim must be from -2 to 1", lambda: h.dist0(X, dim=2)),
    (ValueError, "must be finite and >= 0, got -1", lambda: h.cdist(X, c=-1)),
    (ValueError, "must be finite and >= 0, got nan", lambda: h.expmap0(X, c=torch.nan)),
    (ValueError, "must be finite and >= 0, got -2", lambda: h.dist0(X, c=torch.tensor(-2.0))),
    (ValueError, "must be one number", lambda: h.cdist(X, c=torch.ones(3))),
    (TypeError, "a number, a tensor or a Curvature", lambda: h.cdist(X, c="1")),
    (ValueError, "eps must be", lambda: h.expmap0(X, eps=1)),
    (ValueError, "eps must be", lambda: h.expmap0(X, eps=-0.1)),
    (ValueError, "target must have shape", lambda: h.pairwise_loss(BATCH, TARGET[:, :2])),
    (TypeError, "target has dtype torch.bool", lambda: h.pairwise_loss(BATCH, TARGET.bool())),
    (ValueError, "no gradient", lambda: h.pairwise_loss(BATCH, TARGET.clone().requires_grad_())),
    (ValueError, "sentence 1 has 4", lambda: h.pairwise_loss(BATCH, TARGET, [3, 4])),
    (ValueError, "sentence 0 has -1", lambda: h.pairwise_loss(BATCH, TARGET, [-1, 3])),
    (ValueError, "lengths has 1 entries", lambda: h.pairwise_loss(BATCH, TARGET, [3])),
    (TypeError, "lengths has dtype", lambda: h.pairwise_loss(BATCH, TARGET, [1.0, 2.0])),
    (ValueError, "penalty must be one of", lambda: h.tree_loss(X, TREES, penalty="huber")),
    (ValueError, "reduction must be one of", lambda: h.tree_loss(X, TREES, reduction="max")),
    (ValueError, "x has 2 rows, but the trees have 3", lambda: h.tree_loss(X[:2], TREES)),
    (ValueError, "trees are on device cpu", lambda: h.tree_loss(X.to("meta"), TREES)),
    (TypeError, "must be a Trees", lambda: h.tree_loss(X, [-1, 0, 0])),
    (ValueError, "unknown back end 'fast'", lambda: h.use_backend("fast").__enter__()),
]


@pytest.mark.parametrize(("error", "message", "call"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_a_mistake_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", OPS)
def test_c_may_have_one_element_or_be_a_curvature(name):
    (op, tensors), curvature = make_op(name), h.nn.Curvature(0.8)
    c = curvature().detach()
    value, *_, grad_c = both_passes(op, [*tensors, c])
    shaped, *_, shaped_grad = both_passes(op, [*tensors, c[None]])
    assert torch.equal(shaped, value)
    assert torch.equal(shaped_grad, grad_c[None])
    assert torch.equal(op(*tensors, curvature), value)
    op(*tensors, curvature).sum().backward()
    assert curvature.isp_c.grad != 0


def test_the_compiled_module_checks_for_itself():
    c, ops = torch.ones((), dtype=torch.float64), torch.ops.hyperbolic
    order, depth, offsets = TREES.order, TREES.preorder_depths, TREES.offsets
    of_pairs, of_rows = (
        (c, "ball", False, False),
        (c, None, "expmap", False, "ball", False, 0.0, 0.0, 1.0),
    )
    of_loss = c, "ball", True, False, 0
    for call in (
        lambda: ops.cdist(BATCH, BATCH[:1], *of_pairs, "cpu", 0),
        lambda: ops.cdist(BATCH, BATCH.double(), *of_pairs, "cpu", 0),
        lambda: ops.cdist(BATCH, None, c.expand(9), *of_pairs[1:], "cpu", 0),
        lambda: ops.cdist_backward(TARGET[:, :1], BATCH, None, *of_pairs, "cpu", 1),
        lambda: ops.nearest(BATCH, BATCH[:1], c, "ball", 1, "cpu", 0),
        lambda: ops.rows(X, None, *of_rows, "cpu", 0),
        lambda: ops.rows(X, X[:1], *of_rows, "cpu", 0),
        lambda: ops.tree_loss(X, order + 9, depth, offsets, *of_loss, "cpu", 1),
        lambda: ops.tree_loss(X, order, depth, 2 * offsets, *of_loss, "cpu", 1),
        lambda: ops.tree_loss(X, order.int(), depth, offsets, *of_loss, "cpu", 1),
    ):
        with pytest.raises(ValueError, match=r"wrong|fit|tree"):
            call()


def test_a_named_back_end_refuses_another_device():
    with pytest.raises(h.BackendUnavailableError, match="cannot run on meta"):
        backends.choose("cpu", torch.device("meta"))


def test_backward_uses_the_back_end_of_forward(monkeypatch):
    x = points(4, 3).requires_grad_()
    with h.use_backend("reference"):
        out = h.cdist(x)
    monkeypatch.setattr(type(backends.load("cpu")), "run", None)
    out.sum().backward()
    assert x.grad.isfinite().all()


def test_without_the_compiled_module_auto_warns_once_and_cpu_raises():
    run_python("""
import sys, warnings, pytest, torch
sys.modules["hyperbolic._cpu"] = None
import hyperbolic as h
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert h.dist0(torch.zeros(2)) == 0 and h.cdist(torch.zeros(1, 2)) == 0
assert len(caught) == 1 and "compiled module is missing" in str(caught[0].message)
with pytest.raises(h.BackendUnavailableError, match="compiled module is missing"):
    h.use_backend("cpu").__enter__()
""")


def test_the_environment_sets_the_defaults_and_import_is_light():
    code = """
import sys, torch
before = set(sys.modules)
import hyperbolic as h
h.expmap0(torch.zeros(2))
new = {name.split(".")[0] for name in set(sys.modules) - before}
assert new - set(sys.stdlib_module_names) == {"hyperbolic"}, new
assert "hyperbolic._cpu" not in sys.modules
import pytest
with pytest.raises(ValueError, match="not inside"):
    h.dist0(torch.ones(2))
"""
    run_python(code, HYPERBOLIC_BACKEND="reference", HYPERBOLIC_STRICT="1")
