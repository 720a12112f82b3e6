"""Softmax magnifies the rounding of large scores, so Frit and eager are each held against float64."""

import frit
import pytest
import torch
import torch.nn.functional as F
from support import assert_as_exact_as_eager, on_frit

attend = F.scaled_dot_product_attention


def large(*sizes):
    return torch.randn(sizes) * 10


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (attend, [(3, 4, 5, 5, 7), (3, 4, 5, 9, 7), (3, 4, 5, 9, 7)]),
        (attend, [(9, 2, 12), (6, 9, 7, 12), (6, 9, 7, 12)]),
        (attend, [(6, 9, 4, 10), (6, 9, 7, 10), (6, 9, 7, 3)]),
        (lambda q, k, v: attend(q, k, v, scale=-0.3), [(1, 5, 7), (50, 9, 7), (50, 9, 7)]),
        (lambda q, k, v: attend(q, k.mT, v), [(6, 9, 4, 10), (6, 9, 10, 7), (6, 9, 7, 10)]),
        (attend, [(6, 9, 4, 10), (6, 9, 7, 10), (6, 9, 7, 10), (9, 4, 7)]),
    ],
    ids=["rank 5", "broadcast", "narrow values", "negative scale", "transposed keys", "mask of rank 3"],
)
def test_tiny_heads_that_eager_does_not_fuse(function, sizes):
    tensors = [large(*each) for each in sizes]
    with on_frit():
        assert_as_exact_as_eager(function, *tensors)


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_larger_heads(batch):
    tensors = [large(*batch, 40, 32) for _ in range(3)]
    composed = frit.compile(lambda q, k, v: (q @ k.mT * 32**-0.5).softmax(-1) @ v)
    torch.testing.assert_close(frit.compile(attend)(*tensors), composed(*tensors))
