"""What only large layers meet: bands between kernels, results in their operands' place, and shared tiles."""

import platform
import subprocess
from pathlib import Path

import frit
import numpy as np
import pytest
import torch
import torch.nn.functional as F


def small_integers(*shape):
    return torch.randint(-2, 3, shape).float()


def compiled(function, x, folder, precision="exact"):
    frit.export(function, [x], folder, dynamic_shapes=False)
    return frit.get_or_compile(frit.Graph.load(folder), [x], precision=precision)


@pytest.fixture(autouse=True)
def two_threads():
    torch.manual_seed(0)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("precision", ["exact", "bf16"])
@pytest.mark.parametrize(
    ("batch", "channels", "taps", "stride", "padding", "dilation"),
    [
        (1, 72, 3, 1, 1, 1),
        (3, 50, 3, 2, 0, 1),
        (1, 284, 5, 2, 7, 1),  # its band fits beside the smallest second-level cache
        (2, 64, 3, 1, 2, 2),
        (1, 96, 4, 3, 0, 1),
    ],
)
def test_a_product_feeds_a_depthwise_convolution_in_bands(
    batch, channels, taps, stride, padding, dilation, precision, tmp_path
):
    x, stem = small_integers(batch, 4, 83, 45), small_integers(32, 4, 1, 1)
    expand, project = small_integers(channels, 32, 1, 1), small_integers(16, channels, 1, 1)
    window = small_integers(channels, 1, taps, taps)

    def block(x):
        wide = F.relu6(F.conv2d(F.conv2d(x, stem), expand))
        return F.conv2d(F.relu6(F.conv2d(wide, window, None, stride, padding, dilation, channels)), project)

    fusion = compiled(block, x, tmp_path, precision)
    assert torch.equal(fusion.run([x])[0], block(x))
    assert "gemm, depthwise" in fusion.explain()


def test_a_band_is_not_used_for_an_image_that_is_read_again(tmp_path):
    x, expand, window = (
        small_integers(1, 16, 70, 70),
        small_integers(64, 16, 1, 1),
        small_integers(64, 1, 3, 3),
    )

    def block(x):
        wide = F.conv2d(x, expand).relu()
        return F.conv2d(F.conv2d(wide, window, padding=1, groups=64) + wide, expand.transpose(0, 1))

    assert torch.equal(compiled(block, x, tmp_path).run([x])[0], block(x))


@pytest.mark.parametrize(
    "shortcut", [lambda x: x, lambda x: x.flip(0), lambda x: x.T, lambda x: x + x.roll(1, 1)]
)
def test_a_result_overwrites_only_the_elements_that_it_has_read(shortcut, tmp_path):
    x, weight = small_integers(200, 200), small_integers(200, 200)

    def blocks(x):
        for _ in range(3):
            x = ((x @ weight).clamp(-2, 2) @ weight + shortcut(x)).clamp(-9, 9)
        return x @ weight

    assert torch.equal(compiled(blocks, x, tmp_path).run([x])[0], blocks(x))


@pytest.mark.parametrize("threads", [2, 5])
def test_each_tile_runs_once_while_threads_take_them_from_each_other(threads, tmp_path):
    """The sums go where their residual was, so a tile that ran twice would show."""
    torch.set_num_threads(threads)
    x, weight = small_integers(1500, 128), small_integers(128, 128)

    def blocks(x):
        x = x @ weight
        for _ in range(4):
            x = x + (x.clamp(-2, 2) @ weight).clamp(-2, 2) @ weight
        return x.clamp(-999, 999) @ weight

    fusion, expected = compiled(blocks, x, tmp_path), blocks(x)
    for _ in range(50):
        assert torch.equal(fusion.run([x])[0], expected)


@pytest.mark.parametrize(
    ("channels", "filters", "taps"), [(32, 1, 3), (50, 1, 1), (40, 3, 3), (20, 7, 9), (300, 2, 3)]
)
def test_a_last_layer_with_few_filters(channels, filters, taps, tmp_path):
    x, first = small_integers(2, 8, 13, 17), small_integers(channels, 8, 1, 1)
    last = small_integers(filters, channels, taps, taps)

    def network(x):
        return F.conv2d(F.conv2d(x, first).relu(), last, padding=taps // 2)

    fusion = compiled(network, x, tmp_path)
    assert torch.equal(fusion.run([x])[0], network(x))
    assert taps == 1 or "gemm" in fusion.explain().split("group 1")[1]


@pytest.mark.parametrize(("groups", "members"), [(8, 2), (3, 12), (1, 40)])
@pytest.mark.parametrize("mean", [0, 1000])
def test_group_norm_with_its_channels_last(groups, members, mean):
    channels = groups * members
    x = torch.randn(2, channels, 9, 11) + torch.randn(channels, 1, 1) * 3 + mean
    arguments = x.contiguous(memory_format=torch.channels_last), torch.randn(channels), torch.randn(channels)

    def norm(x, weight, bias):
        return torch.native_group_norm(x, weight, bias, 2, channels, 99, groups, 1e-5)

    expected = norm(x.double(), arguments[1].double(), arguments[2].double())
    for actual, exact in zip(frit.compile(norm)(*arguments), expected, strict=True):
        torch.testing.assert_close(actual, exact.float())


def test_few_rows_by_a_matrix_that_repeats_its_line():
    def product(x, line):
        return x @ line.expand(96, 256)

    arguments = small_integers(4, 96), small_integers(1, 256)
    assert torch.equal(frit.compile(product)(*arguments), product(*arguments))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds for an Intel processor")
def test_these_layers_can_be_planned_for_amx_on_any_processor(tmp_path):
    x, first, window = small_integers(1, 8, 64, 64), small_integers(64, 8, 1, 1), small_integers(64, 1, 3, 3)
    last = small_integers(1, 64, 3, 3).to(torch.int8)

    def network(x):
        image = F.conv2d(F.conv2d(x, first).relu(), window, padding=1, groups=64)
        return F.conv2d(image, last.float() * 0.5, padding=1)

    frit.export(network, [x], tmp_path / "model", dynamic_shapes=False)
    np.save(tmp_path / "x.npy", x.numpy())
    command = [Path(frit._core.__file__).parents[2] / "bin/frit", "build", "model", "x.npy", "-o", "."]
    subprocess.run([*command, "--name", "net", "--target", "sapphirerapids"], cwd=tmp_path, check=True)
    assert "dots" in compiled(network, x, tmp_path / "model").explain()


@pytest.mark.parametrize("precision", ["exact", "bf16"])
@pytest.mark.parametrize(("channels", "dilation"), [(33, 7), (300, 20)])
def test_taps_that_are_all_padding_are_stepped_over(channels, dilation, precision, tmp_path):
    x, first = small_integers(2, 8, 13, 17), small_integers(channels, 8, 1, 1)
    last = small_integers(70, channels, 3, 3)

    def network(x):
        return F.conv2d(F.conv2d(x, first).relu(), last, padding=dilation, dilation=dilation)

    assert torch.equal(compiled(network, x, tmp_path, precision).run([x])[0], network(x))
