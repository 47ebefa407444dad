"""On a GPU, training holds its first batch to the reference."""

import pytest
import torch

import hyperbolic
from hyperbolic import probes
from hyperbolic.kernels.cpu import CpuBackend
from hyperbolic.probes.structural.probes.classic import CLASSIC_PROBES
from tests.ops.samples import random_parents


class OnAGpu:
    """Examples that claim a GPU, and serve their batches from the CPU."""

    device = torch.device("cuda")

    def __init__(self, vectors):
        self.real = probes.Examples(vectors, [random_parents(6) for _ in range(10)])

    def __getattr__(self, name):
        return getattr(self.real, name)

    def __len__(self):
        return len(self.real)


def fitted(examples, kind="poincare", loss=None):
    generator = torch.Generator().manual_seed(0)
    probe = probes.StructuralProbe(9, 4, kind, loss=loss, generator=generator)
    probes.fit(probe, examples, examples, epochs=2, generator=torch.Generator().manual_seed(0))
    return probe.projection


@pytest.mark.parametrize("kind", CLASSIC_PROBES)
def test_the_check_changes_nothing(kind):
    examples = OnAGpu(torch.randn(60, 9))
    assert torch.equal(fitted(examples, kind), fitted(examples.real, kind))


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ((1.01, 1), "the loss is off by 0.01"),
        ((1, -1), "the gradient of projection is off by 2"),
        ((1, 1.01), "the gradient of projection is off by 0.01"),
        ((1, torch.nan), "off by nan"),
    ],
)
def test_training_stops_at_a_wrong_kernel(monkeypatch, factors, message):
    right = CpuBackend.run

    def wrong(backend, kernel, **arguments):
        right(backend, kernel, **arguments)
        if kernel == "tree_loss":
            arguments["loss"].mul_(factors[0])
            if arguments["grad_x"] is not None:
                arguments["grad_x"].mul_(factors[1])

    monkeypatch.setattr(CpuBackend, "run", wrong)
    with pytest.raises(hyperbolic.BackendUnavailableError, match=message):
        fitted(OnAGpu(torch.randn(60, 9)), loss="l1")


def test_vectors_with_nan_are_not_blamed_on_the_kernels():
    with pytest.raises(probes.InputError, match="the word vectors hold NaN"):
        fitted(OnAGpu(torch.full((60, 9), torch.nan)))
