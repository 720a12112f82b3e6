"""Temporaries that are stored narrow for the products that read them, and larger Winograd tiles."""

import frit
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from test_precision import error_of, onnx_model

import onnx

with open("/proc/cpuinfo") as info:
    FEATURES = set(info.read().split())


def compile_bf16(function, x, folder):
    frit.export(function, [x], folder, dynamic_shapes=False)
    fusion = frit.get_or_compile(frit.Graph.load(folder), [x], precision="bf16")
    return fusion.run([x])[0], fusion


def small_integers(*shape):
    return torch.randint(-2, 3, shape).float()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("rows", "depth"), [(7, 64), (50, 33), (201, 2301)])
def test_only_the_product_sees_a_rounded_temporary(rows, depth, tmp_path):
    x, weight = torch.randn(rows, depth), torch.randn(depth, depth).bfloat16().float() / 64

    def block(x):
        hidden = x.exp().cumsum(0) / x.exp().sum(1, keepdim=True)
        return (hidden @ weight) / 1024 + hidden

    result, _ = compile_bf16(block, x, tmp_path)
    assert error_of(result, block(x)) < 1e-5  # Rounding the residual would give 2e-3.


@pytest.mark.parametrize(
    ("channels", "taps", "stride"), [(3, 7, 2), (5, 5, 1), (40, 3, 2), (33, 1, 1), (65, 3, 1)]
)
def test_runs_of_any_length_meet_their_weights(channels, taps, stride, tmp_path):
    x, weight = small_integers(2, channels, 19, 22), small_integers(70, channels, taps, taps)
    first = small_integers(channels, channels, 1, 1)

    def network(x):
        image = F.conv2d(x, first).clamp(-3, 3)
        return F.conv2d(image, weight, stride=stride, padding=taps // 2)

    result, fusion = compile_bf16(network, x, tmp_path)
    assert error_of(result, network(x)) < (1e-5 if "4x4" in fusion.explain() else 1e-30)


def test_a_nan_stays_in_its_row_when_the_depth_is_odd(tmp_path):
    x, weight = torch.randn(40, 35), torch.randn(35, 48)
    x[1::2, 0] = torch.nan
    result, _ = compile_bf16(lambda x: x.exp().sin() @ weight, x, tmp_path)
    assert torch.equal(result.isnan(), x[:, :1].isnan().expand(40, 48))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_between_products(causal, tmp_path):
    x, inner, outer = torch.randn(2, 197, 96), torch.randn(96, 288) / 10, torch.randn(96, 40)

    def layer(x):
        query, key, value = (F.layer_norm(x, [96]) @ inner).view(2, 197, 3, 3, 32).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=causal)
        return heads.transpose(1, 2).flatten(2) @ outer

    assert error_of(compile_bf16(layer, x, tmp_path)[0], layer(x)) < 0.008


@pytest.mark.parametrize("size", [(25, 30), (1, 133), (135, 2)])
def test_large_winograd_tiles_beat_bf16(size, tmp_path):
    x, weight = torch.randn(1, 24, *size), torch.randn(80, 24, 3, 3)
    x[0, 0, 0, 0] = torch.inf
    result, fusion = compile_bf16(lambda x: F.conv2d(x, weight, padding=1), x, tmp_path)
    expected = F.conv2d(x.double(), weight.double(), padding=1)
    finite = expected.isfinite()
    assert torch.equal(result[~finite].double(), expected[~finite])
    assert error_of(result[finite], expected[finite]) < (1e-5 if "winograd" in fusion.explain() else 0.004)
    if size == (25, 30) and not {"avx512_bf16", "amx_bf16"} & FEATURES:
        assert "winograd, 4x4" in fusion.explain()


@pytest.mark.parametrize(("zero", "weight_zero"), [(0, 0), (0, 5), (9, 0)])
def test_a_chain_of_quantized_convolutions_keeps_their_integers(zero, weight_zero, tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(0, 300, (1, 288, 9, 11)).astype(np.float32)
    weight = random.integers(-128, 128, (288, 288, 3, 3), np.int8)
    weight[0] = 127
    text = """g (float[1, 288, 9, 11] x) => (float[1, 288, 9, 11] y) {
        first = Conv(x, identity)
        bytes = QuantizeLinear(first, one, zero)
        image = DequantizeLinear(bytes, one, zero)
        filters = DequantizeLinear<axis=0>(weight, ones, zeros)
        sums = Conv<pads=[1, 1, 1, 1]>(image, filters)
        y = Add(sums, image) }"""
    model = onnx_model(
        text,
        identity=np.eye(288, dtype="f")[..., None, None],
        weight=weight,
        one=np.float32(1),
        ones=np.ones(288, "f"),
        zero=np.uint8(zero),
        zeros=np.full(288, weight_zero, np.int8),
    )
    onnx.save(model, tmp_path / "m.onnx")
    result = frit.get_or_compile(frit.Graph.load(tmp_path / "m.onnx"), [x]).run([x])[0]
    image = torch.tensor(x).clamp(max=255 - zero)
    sums = F.conv2d(image.double(), torch.tensor(weight).double() - weight_zero, padding=1)
    assert np.array_equal(result, sums.float() + image)


def test_an_infinite_weight_stays_infinite_when_runs_are_odd(tmp_path):
    x, first, weight = torch.rand(1, 8, 12, 12), torch.rand(17, 8, 1, 1), torch.randn(32, 17, 3, 3)
    weight[0, 0, 1, 2] = weight[1, 16, 1, 0] = torch.inf

    def network(x):
        return F.conv2d(F.conv2d(x, first).exp(), weight, stride=2, padding=1)

    assert compile_bf16(network, x, tmp_path)[0][0, :2, 1:, 1:].isposinf().all()


@pytest.mark.parametrize("queries", [lambda q: q * 0.125, lambda q: q.mT])
def test_attention_whose_queries_are_not_read_in_place(queries):
    def attend(q, k, v):
        return (queries(q) @ k.mT / 8).softmax(-1) @ v

    arguments = torch.randn(3, 2, 64, 64).unbind()
    assert error_of(frit.compile(attend, precision="bf16")(*arguments), attend(*arguments)) < 0.008


def test_attention_whose_queries_and_keys_hold_bytes():
    def attend(x, weight, k, v):
        q = (x @ weight).abs().clamp(0, 3).to(torch.uint8).float()
        return (q @ k.float().mT / 16).softmax(-1) @ v

    keys = small_integers(2, 96, 64).to(torch.int8)
    arguments = small_integers(2, 96, 64), small_integers(64, 64), keys, torch.randn(2, 96, 64)
    torch.testing.assert_close(frit.compile(attend)(*arguments), attend(*arguments))
