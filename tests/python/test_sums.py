"""Variances, norms and scattered sums keep their digits and their range."""

import frit
import pytest
import torch
import torch.nn.functional as F
from support import count

# BERT's, which is too small to hide an error in the mean.
EPSILON = 1e-12


def statistics(x):
    return (
        F.layer_norm(x, x.shape[-1:], eps=EPSILON),
        F.group_norm(x[None], 2, eps=EPSILON),
        F.instance_norm(x[None], eps=EPSILON),
        F.batch_norm(x.T, None, None, training=True, eps=EPSILON),
        x.std(-1),
        x.var(-1),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_constant_row_has_no_spread(dtype):
    x = torch.tensor([3.3, 3.3, 12345.678, 12345.678], dtype=dtype)[:, None].repeat(1, 768)
    assert [result.count_nonzero().item() for result in frit.compile(statistics)(x)] == [0] * 6


def test_a_spread_of_a_few_ulps_is_measured_from_the_true_mean():
    x = 1000 + torch.randint(4, (4, 768)) / 2**14
    expected = [result.float() for result in statistics(x.double())]
    actual = frit.compile(statistics)(x)
    torch.testing.assert_close(list(actual[:4]), expected[:4])
    torch.testing.assert_close(list(actual[4:]), expected[4:], rtol=1e-5, atol=0)  # atol would pass anything


def test_a_norm_is_one_kernel():
    x = torch.randn(8, 768)
    for function in (lambda x: F.layer_norm(x, [768]), lambda x: x.std(-1)):
        launched = count("kernels_launched")
        frit.compile(function)(x)
        assert count("kernels_launched") == launched + 1


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1.3e-6), (torch.bfloat16, 2**-7)])
@pytest.mark.parametrize("length", [3, 1000])
def test_std_and_var_are_right_wherever_the_result_fits(dtype, rtol, length):
    def spreads(x):
        return (*torch.std_mean(x, -1), x.var(-1), x.T.std(0), x[-1].std())

    sizes = torch.tensor([1e-34, 1e-25, 1e-15, 1e-8, 1, 1e15, 1e19, 1e20, 1e38])
    x = (sizes[:, None] * torch.linspace(-1, 3, length)).to(dtype)
    expected = tuple(result.to(dtype) for result in spreads(x.double()))
    torch.testing.assert_close(frit.compile(spreads)(x), expected, rtol=rtol, atol=0)


@pytest.mark.parametrize(("dtype", "writes"), [(torch.bfloat16, 600), (torch.float16, 3000)])
@pytest.mark.parametrize("rows", [2, 10_000])
def test_scattered_sums_of_half_types_round_once(dtype, writes, rows):
    def sums(table, index, values):
        spread = index[:, None].expand_as(values)
        in_place = table.clone()
        in_place[:, 1:].index_add_(0, index, values[:, 1:])
        return (
            table.index_add(0, index, values),
            table.index_put((index,), values, accumulate=True),
            table.scatter_add(0, spread, values),
            table.scatter_reduce(0, spread, values, "sum"),
            table.index_reduce(0, index, values, "mean"),
            in_place,
        )

    table, values = torch.randint(9, (rows, 5)).to(dtype), torch.ones(writes, 5, dtype=dtype)
    index = torch.ones(writes, dtype=torch.int64)
    expected = tuple(result.to(dtype) for result in sums(table.float(), index, values.float()))
    torch.testing.assert_close(frit.compile(sums)(table, index, values), expected, rtol=0, atol=0)
