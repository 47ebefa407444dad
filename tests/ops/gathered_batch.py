"""The recipe of docs/guides/contrastive.md for a batch across processes, against one process.

Run as `python -m tests.ops.gathered_batch FOLDER`.
"""

import copy
import os
import socket
import sys
import warnings

import torch
import torch.distributed as dist

from hyperbolic import lorentz, nn
from tests.support import from_the_docs

PROCESSES, EACH = 2, 5


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.images, self.texts = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)
        self.c, self.log_temperature = nn.Curvature(0.7), torch.nn.Parameter(-torch.ones(()))

    def forward(self, images, texts):
        c = self.c()
        x, y = lorentz.expmap0(self.images(images), c=c), lorentz.expmap0(self.texts(texts), c=c)
        return x, y, {"c": c, "temperature": self.log_temperature.exp()}


def compare(rank):
    torch.manual_seed(0)
    model, batch = Model().double(), torch.randn(2, PROCESSES * EACH, 4, dtype=torch.float64)
    alone = copy.deepcopy(model)
    x, y, options = alone(*batch)
    lorentz.cross_entropy(x, y, symmetric=True, **options).backward()

    spread = torch.nn.parallel.DistributedDataParallel(model)
    x, y, options = spread(*batch[:, rank * EACH : (rank + 1) * EACH])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        from_the_docs("guides/contrastive.md", "gathered_loss")(x, y, **options).backward()
    for found, right in zip(model.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(found.grad, right.grad, rtol=1e-10, atol=1e-12)


def work(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=PROCESSES)
    # The model must be freed before the group. As its last owner, it would wait for gloo's threads
    # while it holds the GIL that they need.
    compare(rank)
    os.write(1, b"agrees\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    names = [name for _, name in socket.if_nameindex()]
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for name in names if name.startswith("lo"))
    torch.multiprocessing.spawn(work, (sys.argv[1],), PROCESSES)
