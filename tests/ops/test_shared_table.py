"""Items of a batch that meet the same y run as one call, and get what their own copies would."""

import pytest
import torch

import hyperbolic
from hyperbolic import lorentz
from hyperbolic.kernels.cpu import CpuBackend
from tests.ops.samples import assert_near, both_passes, points

PAIRS, EXCLUDE = torch.tensor([[2, 0, 1, 2], [6, 3, 0, 1]]), torch.tensor([[0, 2], [1, 5]])
TARGET = torch.tensor([[4, -100, 4], [0, 6, 2], [-100, 1, 1]])
OPS = {
    "cdist": lorentz.cdist,
    "cone_angles": lorentz.cone_angles,
    "knn": lambda x, y, c: sum(lorentz.knn(x, y, 4, c=c)),
    "indexed_dist": lambda x, y, c: lorentz.indexed_dist(x, y, PAIRS, c=c),
    "ranks": lambda x, y, c: lorentz.ranks(x, y, PAIRS, c=c, exclude=EXCLUDE),
    "logsumexp": lambda x, y, c: lorentz.logsumexp(x, y, c=c, exclude=EXCLUDE),
    "loss": lambda x, y, c: lorentz.cross_entropy(x, y, c=c, exclude=EXCLUDE, reduction="none"),
    "targets": lambda x, y, c: lorentz.cross_entropy(x, y, TARGET, c=c, temperature=0.3),
    "both ways": lambda x, y, c: lorentz.cross_entropy(x, y, TARGET, c=c, symmetric=True),
    "rows both ways": lambda x, y, c: lorentz.cross_entropy(
        x, y, TARGET, c=c, symmetric=True, squared=True, reduction="none"
    ),
}


def results(name, tensors, spread=lambda y: y):
    def op(x, y, c):
        return OPS[name](x, spread(y), c=c)

    return [op(*tensors)] if name == "ranks" else both_passes(op, tensors)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    ("y_batch", "c_shape"), [((), ()), ((3,), ()), ((2, 1), (1,)), ((), (3,)), ((1, 1), (2, 1))]
)
def test_results_and_gradients(name, y_batch, c_shape):
    x, y = points(2, 3, 3, 5, dtype=torch.float64), points(*y_batch, 7, 5, dtype=torch.float64)
    tensors = [x, y, 0.5 + torch.rand(c_shape, dtype=torch.float64)]
    found, right = results(name, tensors), results(name, tensors, lambda y: y.expand(2, 3, 7, 5))
    assert found[0].is_contiguous()
    for result, expected in zip(found, right, strict=True):
        assert_near(result, expected, 1e-12)


@pytest.mark.parametrize("name", [*OPS, "midpoint"])
def test_no_kernel_gets_a_copy_of_the_table_for_each_item(monkeypatch, name):
    sizes, run = [], CpuBackend.run

    def recorded(self, kernel, **arguments):
        sizes.extend(value.numel() for value in arguments.values() if torch.is_tensor(value))
        run(self, kernel, **arguments)

    monkeypatch.setattr(CpuBackend, "run", recorded)
    x, y = points(4, 3, 3, 50), points(100, 50)
    with hyperbolic.use_backend("cpu"):
        if name == "midpoint":
            for table in y, y.double():
                both_passes(lorentz.midpoint, [table, torch.rand(4, 3, 3, 100, dtype=table.dtype)])
        else:
            results(name, [x, y, torch.tensor(1.0)])
    assert y.numel() <= max(sizes) < 2 * y.numel()


def test_errors_speak_of_the_callers_shapes():
    x, y = points(2, 3, 5), points(7, 5)
    with pytest.raises(ValueError, match=r"from 0 to 2\b"):
        lorentz.ranks(x, y, torch.tensor([[3], [0]]))
    with pytest.raises(ValueError, match=r"target must have shape \(2, 3\)"):
        lorentz.cross_entropy(x, y, torch.zeros(6, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"batch shape \(2,\)"):
        lorentz.cdist(x, y, c=torch.ones(3))
    x[1, 2] = 1
    with hyperbolic.strict(), pytest.raises(ValueError, match=r"x\[1, 2\] is not inside"):
        hyperbolic.knn(x, y, 1)
