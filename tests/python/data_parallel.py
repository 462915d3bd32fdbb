"""One of two ranks of DistributedDataParallel on the host. Usage: data_parallel.py STORE_FILE RANK"""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn

import kiln.torch


def main() -> None:
    rank = int(sys.argv[2])
    dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 2), rank=rank, world_size=2)
    torch.manual_seed(0)
    model, batches = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)), torch.randn(2, 8, 16)
    alone = copy.deepcopy(model)
    # With buckets this small, PyTorch cuts the graph between the layers.
    dist._DEFAULT_FIRST_BUCKET_BYTES = 512
    compiled = torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.0005), backend="kiln")
    for _ in range(2):
        compiled(batches[rank]).square().mean().backward()
        alone(batches).square().mean().backward()
    torch.testing.assert_close([p.grad for p in model.parameters()], [p.grad for p in alone.parameters()])
    assert not kiln.torch.fallbacks(), kiln.torch.report()

    def total(x: torch.Tensor) -> torch.Tensor:
        y = x + 1
        dist.all_reduce(y)
        return y + 1

    torch.testing.assert_close(torch.compile(total, backend="kiln")(batches[rank]), batches.sum(0) + 3)
    assert "all_reduce" in kiln.torch.report()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
