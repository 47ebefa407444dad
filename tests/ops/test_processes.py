"""Every op in forked DataLoader workers, and under DistributedDataParallel."""

import os

import pytest
import torch
from torch import distributed, nn

from tests.ops.samples import OPS, assert_near, make_op


class Results(torch.utils.data.Dataset):
    def __len__(self):
        return len(OPS)

    def __getitem__(self, index):
        torch.manual_seed(index)
        op, tensors = make_op(OPS[index], 200, 40)
        return op(*tensors, 0.8)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_after_the_threads_have_run(threads):
    threads(2)
    expected = [Results()[index] for index in range(len(OPS))]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = torch.utils.data.DataLoader(Results(), batch_size=None, **options)
    for found, right in zip(loader, expected, strict=True):
        assert_near(found, right, 1e-6)


class EveryOp(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.ops, inputs = zip(*(make_op(name, dtype=torch.float64) for name in OPS), strict=True)
        self.inputs = nn.ModuleList(map(nn.ParameterList, inputs))
        self.c = nn.Parameter(torch.tensor(0.8, dtype=torch.float64))

    def forward(self, scale):
        pairs = zip(self.ops, self.inputs, strict=True)
        return sum(op(*(scale * t for t in inputs), self.c).square().sum() for op, inputs in pairs)


SCALES = 0.5, 0.9


def train_one_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/meeting", world_size=2, rank=rank)
    model = nn.parallel.DistributedDataParallel(EveryOp())
    for _ in range(2):  # The second step fails if the first left a gradient out.
        model.zero_grad()
        model(SCALES[rank]).backward()
    torch.save([p.grad for p in model.parameters()], folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_ranks_average_their_gradients(tmp_path):
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    model = EveryOp()
    (sum(map(model, SCALES)) / 2).backward()
    for rank in range(2):
        for found, p in zip(torch.load(tmp_path / f"{rank}.pt"), model.parameters(), strict=True):
            assert_near(found, p.grad, 1e-11)
