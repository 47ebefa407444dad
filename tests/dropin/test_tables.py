"""A table keeps its space when another library replaces its weight."""

import copy
import pickle
import sys

import geoopt
import pytest
import torch

import hyperbolic
from hyperbolic import nn, optim
from tests.dropin.sharded_tables import AFTER_ONE_STEP, at_start, one_step
from tests.support import ROOT, run


def test_tables_train_sharded_as_in_one_process(tmp_path):
    module = "tests.dropin.sharded_tables"
    found = run(sys.executable, "-m", module, tmp_path, cwd=ROOT, timeout=180)
    assert found.stdout.split() == ["agrees"] * 2


@pytest.mark.parametrize("layer", AFTER_ONE_STEP)
@pytest.mark.parametrize("starts_empty", [False, True])
def test_a_table_that_accelerate_loads_keeps_its_space(layer, starts_empty, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    torch.save(at_start(layer).state_dict(), tmp_path / "weights.bin")
    with accelerate.init_empty_weights() if starts_empty else torch.device("cpu"):
        table = layer(2, 2)
    accelerate.load_checkpoint_in_model(table, str(tmp_path / "weights.bin"), {"": "cpu"})
    if layer is nn.BallEmbedding:  # geoopt's own optimisers go by this alone.
        assert isinstance(table.weight.manifold, geoopt.PoincareBall)
    one_step(table)
    assert table.weight[0, 0].item() == pytest.approx(AFTER_ONE_STEP[layer], abs=1e-6)


@pytest.mark.parametrize("layer", AFTER_ONE_STEP)
def test_a_weight_that_is_put_in_past_every_hook_gets_the_space(layer):
    table = copy.deepcopy(layer(2, 2))
    table._parameters["weight"] = torch.nn.Parameter(at_start(layer).weight.detach())
    one_step(table)
    assert table.weight[0, 0].item() == pytest.approx(AFTER_ONE_STEP[layer], abs=1e-6)


def test_steps_follow_a_new_curvature():
    table, right = at_start(nn.LorentzEmbedding), at_start(nn.LorentzEmbedding, c=4.0)
    optimiser = optim.RiemannianSGD(table.parameters(), 0.2)
    table.curvature = 4.0
    one_step(table, optimiser)
    one_step(right)
    assert torch.equal(table.weight, right.weight)


def test_a_table_beyond_geoopts_clip_copies_and_pickles():
    table = at_start(nn.BallEmbedding)
    one_step(table, optim.RiemannianSGD(table.parameters(), 100))
    assert table.weight[0, 0].item() == pytest.approx(1 - 1e-5, abs=1e-7)
    for other in copy.deepcopy(table), pickle.loads(pickle.dumps(table)):
        assert torch.equal(other.weight, table.weight)
        assert isinstance(other.weight.manifold, geoopt.PoincareBall)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("c", [1.0, 0.7])
def test_a_trained_table_stays_inside_in_half_precision(dtype, c):
    table = nn.BallEmbedding(200, 5, c=c)
    table.load_state_dict({"weight": hyperbolic.project(9 * torch.randn(200, 5))})
    radii = hyperbolic.dist0(table.to(dtype)(torch.arange(200)), c=c)
    radii.sum().backward()
    assert radii.isfinite().all()
    assert ((table.weight.grad * table.weight).sum(1) > 0).all()


def test_a_curvature_resets_to_its_first_value():
    with torch.device("meta"):
        c = nn.Curvature(0.7)
    c.to_empty(device="cpu").reset_parameters()
    assert c().item() == pytest.approx(0.7)
