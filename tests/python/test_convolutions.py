"""Convolutions against eager. The transposed ones are also the backward pass of the others."""

import math

import frit
import pytest
import torch
import torch.nn.functional as F
from support import assert_as_exact_as_eager, count, on_frit


def integers(*shape):
    return torch.randint(-3, 4, shape).float()


@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "padding", "extra"),
    [
        ((3, 3), (2, 2), (1, 1), (1, 1), (1, 1)),  # phases with unequal taps
        ((1, 2), (2, 3), (1, 1), (0, 1), (1, 0)),  # results that meet no tap
        ((3, 4), (1, 5), (3, 3), (4, 7), (2, 4)),  # phases out of order
        ((3, 5), (2, 6), (2, 4), (1, 3), (0, 5)),  # a factor common to stride and dilation
    ],
)
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_each_result_meets_its_own_taps(taps, stride, dilation, padding, extra, groups):
    image, weight, bias = integers(2, 6, 5, 6), integers(6, 6 // groups, *taps), integers(6)
    arguments = (image, weight, bias, stride, padding, extra, groups, dilation)
    with on_frit():
        assert torch.equal(frit.compile(F.conv_transpose2d)(*arguments), F.conv_transpose2d(*arguments))


@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), (1, 2), (2, 3)])
def test_an_infinity_reaches_only_the_results_that_its_taps_do(stride, dilation):
    image, weight = torch.ones(1, 6, 5, 5), torch.ones(6, 4, 3, 3)
    image[0, 0, 2, 2] = math.inf
    result = frit.compile(F.conv_transpose2d)(image, weight, stride=stride, dilation=dilation)
    assert result.isinf().sum() == 4 * 9
    assert not result.isnan().any()


def test_a_tiny_convolution_is_as_exact_as_eagers():
    assert_as_exact_as_eager(F.conv2d, torch.randn(1, 5, 6, 4), torch.randn(2, 5, 3, 3))


@pytest.mark.parametrize(
    ("image", "taps", "padding"),
    [
        ((1, 40, 70, 150), (5, 5), (2, 2)),  # several tiles each way
        ((2, 9, 20, 20), (17, 17), (8, 8)),  # more than one run of taps
        ((2, 9, 6, 90), (1, 40), (0, 1)),  # taps one at a time
        ((2, 9, 30, 12), (11, 1), (5, 0)),
        ((2, 9, 30, 1), (11, 1), (5, 0)),
        ((1, 9, 1, 2500), (1, 15), (0, 7)),
        ((2, 9, 3, 4), (5, 5), (30, 90)),  # tiles of nothing but padding
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_depthwise_convolutions_with_many_taps(image, taps, padding, layout):
    def function(x, weight):
        return F.conv2d(x, weight.expand(x.shape[1], -1, -1, -1), None, 1, padding, 1, x.shape[1]).relu()

    x = integers(*image).contiguous(memory_format=layout)
    for weight in (integers(image[1], 1, *taps), integers(1, 1, *taps)):
        before = count("cpu::depthwise")
        assert torch.equal(frit.compile(function)(x, weight), function(x, weight))
        assert count("cpu::depthwise") == before + 1
