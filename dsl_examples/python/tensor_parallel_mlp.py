"""An MLP split over the ranks of torch.distributed. Kiln runs each rank's GEMMs, and NCCL adds the parts.

    torchrun --nproc-per-node 2 dsl_examples/python/tensor_parallel_mlp.py

With fewer GPUs than processes it runs on gloo, with the kernels in the simulator.
"""

import os
import sys

import torch
import torch.distributed as dist

import kiln


class ParallelMlp:
    """Each rank has some columns of the first weight, and the same rows of the second."""

    def __init__(self, up: torch.Tensor, down: torch.Tensor, device: torch.device) -> None:
        rank, ranks = dist.get_rank(), dist.get_world_size()
        self.up = up.tensor_split(ranks, dim=1)[rank].to(device)
        self.down = down.tensor_split(ranks, dim=0)[rank].to(device)
        self.expand = kiln.stock("gemm", act="gelu")
        self.contract = kiln.stock("gemm", out_dtype="fp32")

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        hidden = x.new_empty(x.shape[0], self.up.shape[1])
        y = x.new_empty(x.shape[0], self.down.shape[1], dtype=torch.float32)
        self.expand(x, self.up, hidden)
        self.contract(hidden, self.down, y)
        dist.all_reduce(y)  # It follows the kernels, because they ran on the current stream.
        return y


def main() -> int:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpus else torch.device("cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo")

    tokens, width = (2048, 1024) if on_gpus else (24, 64)
    torch.manual_seed(0)  # Every rank draws the same tensors.
    x = torch.randn(tokens, width).bfloat16()
    up = (torch.randn(width, 4 * width) / width**0.5).bfloat16()
    down = (torch.randn(4 * width, width) / (4 * width) ** 0.5).bfloat16()
    y = ParallelMlp(up, down, device)(x.to(device)).cpu()

    expected = torch.nn.functional.gelu(x.float() @ up.float()) @ down.float()
    error = float((y - expected).abs().max())
    print(f"rank {dist.get_rank()} on {device}: the largest error is {error:.4f}\n", end="")
    dist.destroy_process_group()
    return 0 if error < 0.03 else 1


if __name__ == "__main__":
    sys.exit(main())
