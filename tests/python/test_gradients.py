"""Layers that pool, resize, sample and gather train through torch.compile with nothing left to eager."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import on_frit
from torch import nn


def results_and_gradients(function, *tensors):
    tensors = [each.clone().requires_grad_(each.is_floating_point()) for each in tensors]
    result = function(*tensors)
    weights = torch.arange(result.numel()).view(result.shape) % 5 - 1.5
    return result, torch.autograd.grad(
        (result * weights).sum(), [each for each in tensors if each.requires_grad]
    )


def check(function, *tensors):
    expected = results_and_gradients(function, *tensors)
    with on_frit():
        actual = results_and_gradients(torch.compile(function, backend="frit", fullgraph=True), *tensors)
    torch.testing.assert_close(actual, expected)


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64)


def test_a_convolution_of_an_empty_batch_has_zero_gradients():
    check(F.conv2d, doubles(0, 3, 5, 5), doubles(4, 3, 3, 3), doubles(4))


def test_volumes():
    def function(x, down, up):
        x = F.avg_pool3d(F.max_pool3d(F.conv3d(x, down, padding=1), 2), 2, 1, 1)
        return F.adaptive_avg_pool3d(F.conv_transpose3d(x, up, stride=2), 3)

    check(function, doubles(2, 2, 4, 4, 6), doubles(3, 2, 3, 3, 3), doubles(3, 2, 2, 2, 2))


def test_channels_last_images():
    def function(x, weight, theta):
        x = F.avg_pool2d(F.max_pool2d(F.conv2d(F.pad(x, [1] * 4, "replicate"), weight), 2, 1), 2)
        x = F.interpolate(x, (3, 7), mode="bicubic", antialias=True)
        x = F.grid_sample(x, F.affine_grid(theta, [2, 1, 4, 5], align_corners=False), align_corners=False)
        return x * F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1)

    image = doubles(2, 3, 9, 9).contiguous(memory_format=torch.channels_last)
    check(function, image, doubles(4, 3, 3, 3), doubles(2, 2, 3))


def test_bags():
    def function(table, scales, indices, offsets):
        weighted = F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=scales)
        return weighted + sum(F.embedding_bag(indices, table, offsets, mode=mode) for mode in ("mean", "max"))

    check(function, torch.randn(9, 21), torch.randn(12), torch.randint(9, (12,)), torch.tensor([0, 5, 5, 6]))


@pytest.mark.models
@pytest.mark.parametrize("reach", [50, 300])
def test_regions_of_an_image_so_large_that_the_boxes_are_read(reach):
    from torchvision.ops import roi_align

    boxes = torch.rand(9, 5, dtype=torch.float64) * torch.tensor([0, 30, 30, reach, reach])
    check(lambda image: roi_align(image, boxes, (3, 4), 0.5), doubles(1, 3, 40, 50))


def test_batch_norm_keeps_float32_statistics_under_autocast():
    def step(model, call):
        with torch.autocast("cpu", torch.bfloat16):
            result = call(x)
        result.float().square().sum().backward()
        return result, model.running_mean, model.running_var, model.weight.grad

    x = (
        torch.randn(8, 3, 5, 5) + 20.3
    ).bfloat16()  # a mean in bfloat16 would be off by up to 6% of the spread
    eager = nn.BatchNorm2d(3)
    compiled = copy.deepcopy(eager)
    with on_frit():
        actual = step(compiled, torch.compile(compiled, backend="frit", fullgraph=True))
    expected = step(eager, eager)
    torch.testing.assert_close(actual[:3], expected[:3])
    torch.testing.assert_close(actual[3], expected[3], rtol=1e-3, atol=0)
