"""Compares tables under `fully_shard` over two processes with the same tables in one.

Run as `python -m tests.dropin.sharded_tables FOLDER`.
"""

import copy
import os
import socket
import sys
from functools import partial
from itertools import product

import pytest
import torch
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict as checkpoints
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

from hyperbolic import geoopt, nn, optim
from tests.support import from_the_docs

PROCESSES = 2
# Where SGD at 0.2 takes the point [0.9, 0] on the loss -x[0]. A Euclidean step would give 1.1.
AFTER_ONE_STEP = {nn.BallEmbedding: 0.901805, nn.LorentzEmbedding: 1.299161}
OPTIMISERS = (
    partial(optim.RiemannianAdam, lr=0.1),
    partial(optim.RiemannianSGD, lr=0.1, momentum=0.9),
)


def at_start(layer, **options):
    table = layer(2, 2, **options)
    table.load_state_dict({"weight": torch.tensor([[0.9, 0], [0, 0]])})
    return table


def one_step(table, optimiser=None):
    optimiser = optimiser or optim.RiemannianSGD(table.parameters(), 0.2)
    (-table(torch.tensor([0]))[0, 0]).backward()
    optimiser.step()


def train(model, optimiser, batches):
    for batch in batches:
        optimiser.zero_grad()
        (model(batch) - 0.5).square().mean().backward()
        optimiser.step()


def compare(mesh, layer, make, rows):
    """The rows do not divide evenly. Halfway, a new optimiser takes over from a whole state."""
    torch.manual_seed(0)
    c, batches = nn.Curvature(0.7), torch.randint(rows, (4, PROCESSES, 3))
    model = torch.nn.Sequential(layer(rows, 3, c=c), nn.LorentzLinear(3, 2, c=c)).double()
    single, local_batches = copy.deepcopy(model), batches[:, dist.get_rank()]
    train(single, make(single.parameters()), batches)

    from_the_docs("guides/embeddings.md", "shard")(model, mesh)
    train(model, first := make(model.parameters()), local_batches[:2])
    second, whole = make(model.parameters()), checkpoints.StateDictOptions(full_state_dict=True)
    state = checkpoints.get_optimizer_state_dict(model, first, options=whole)
    model.zero_grad()
    checkpoints.set_optimizer_state_dict(model, second, state, options=whole)
    train(model, second, local_batches[2:])
    found = checkpoints.get_model_state_dict(model, options=whole)
    torch.testing.assert_close(found, dict(single.state_dict()), rtol=1e-10, atol=1e-12)


def check_known_values(mesh):
    for layer, right in AFTER_ONE_STEP.items():
        one_step(table := fully_shard(at_start(layer), mesh=mesh))
        assert table.weight.full_tensor()[0, 0].item() == pytest.approx(right, abs=1e-6)

    x = distribute_tensor(torch.zeros(2), mesh, [Replicate()])
    x.grad = type(x).from_local(torch.full((2,), dist.get_rank() + 1.0), mesh, [Partial()])
    optim.RiemannianSGD([x], 1.0).step()
    assert x.to_local().tolist() == [-3, -3]

    table = fully_shard(nn.LorentzEmbedding(4, 2, padding_idx=3, device="meta"), mesh=mesh)
    table.to_empty(device="cpu").reset_parameters()
    assert table.weight.full_tensor().any(1).tolist() == [True, True, True, False]


def check_refusals(mesh):
    by_columns = fully_shard(
        nn.BallEmbedding(2, 2), mesh=mesh, shard_placement_fn=lambda _: Shard(1)
    )
    with pytest.raises(TypeError, match="cuts each point apart"):
        one_step(by_columns)

    table, whole = fully_shard(nn.BallEmbedding(2, 2), mesh=mesh), nn.BallEmbedding(2, 2)
    with pytest.raises(TypeError, match=r"DTensor.* use hyperbolic\.optim"):
        one_step(table, geoopt.optim.RiemannianAdam(table.parameters()))
    one_step(whole, unsharded := optim.RiemannianAdam(whole.parameters()))
    (optimiser := optim.RiemannianAdam(table.parameters())).load_state_dict(unsharded.state_dict())
    with pytest.raises(TypeError, match="exp_avg is not sharded as its parameter is"):
        optimiser.step()

    for keeps_parameters in False, True:
        options = {"device_id": torch.device("cpu"), "use_orig_params": keeps_parameters}
        flattened = FullyShardedDataParallel(nn.BallEmbedding(2, 2), **options)
        with pytest.raises(TypeError, match="use fully_shard"):
            optim.RiemannianAdam(flattened.parameters())


def work(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=PROCESSES)
    mesh = dist.device_mesh.init_device_mesh("cpu", (PROCESSES,))
    for layer, make in product(AFTER_ONE_STEP, OPTIMISERS):
        compare(mesh, layer, make, rows=5)
    compare(mesh, nn.BallEmbedding, OPTIMISERS[0], rows=1)  # The second process has no row.
    check_known_values(mesh)
    check_refusals(mesh)
    os.write(1, b"agrees\n")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    names = [name for _, name in socket.if_nameindex()]
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for name in names if name.startswith("lo"))
    torch.multiprocessing.start_processes(work, (sys.argv[1],), PROCESSES, start_method="fork")
