"""Workloads that sort, select or gather, and 3-D convolutions. None should be slower than eager."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .workloads import workload


def warp(count: int, side: int) -> Tensor:
    """A grid that moves each pixel a little, as optical flow does."""
    identity = F.affine_grid(torch.eye(2, 3).expand(count, 2, 3), [count, 1, side, side], align_corners=False)
    return identity + 0.05 * torch.randn_like(identity)


def bags(count: int, rows: int, mean_length: int) -> list[Tensor]:
    lengths = torch.randint(2 * mean_length + 1, (count,))
    return [torch.randint(rows, (int(lengths.sum()),)), lengths.cumsum(0) - lengths]


@workload("gather", lambda n: [(n, 32_003)], 1, 129, 2049)
def topk(logits: Tensor) -> tuple[Tensor, Tensor]:
    values, indices = logits.topk(50)
    return values, indices


@workload("gather", lambda n: [(n, 4099)], 2, 257, 8193)
def sort(x: Tensor) -> tuple[Tensor, Tensor]:
    values, indices = x.sort(stable=True)
    return values, indices


@workload("gather", lambda n: [(n, 1001)], 31, 4099, 65_537)
def nonzero(x: Tensor) -> Tensor:
    return (x > 1).nonzero()


@workload("gather", lambda n: [(n, 32, 97, 97), warp(n, 97)], 1, 16, 256)
def grid_sample(image: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(image, grid, align_corners=False)


@workload("gather", lambda n: [(n, 32, 8, 28, 28), torch.randn(64, 32, 3, 3, 3) / 29, (64,)], 1, 4, 64)
def conv3d(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv3d(x, weight, bias, padding=1)


@workload("gather", lambda n: [(25 * n, 64), *bags(n, 25 * n, 20)], 129, 8193, 131_073)
def embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    return F.embedding_bag(indices, table, offsets, mode="sum")
