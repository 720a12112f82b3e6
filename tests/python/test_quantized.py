"""Models that PyTorch has quantized, or runs under autocast, take the narrow cores with no precision."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # defines the ops of PT2E
from support import on_frit

quantized = torch.ops.quantized_decomposed


@pytest.fixture
def check(monkeypatch):
    """Compares a model with eager, and returns how each of its products ran."""
    from frit import _launch

    fusions, launcher = [], _launch.Launcher
    monkeypatch.setattr(_launch, "Launcher", lambda *args: fusions.append(args[0]) or launcher(*args))

    def check(model, x, bound, falling_back=(), precision="exact"):
        with torch.no_grad():
            with on_frit(falling_back):
                result = torch.compile(
                    model, backend="frit", options={"freeze": True, "precision": precision}
                )(x)
            expected = model(x)
        assert result.dtype == expected.dtype
        assert (result.double() - expected).norm() <= bound * expected.double().norm()
        return "\n".join(fusion.explain() for fusion in fusions)

    return check


class Static(torch.nn.Module):
    """One product, as `convert_pt2e` writes it."""

    def __init__(self, op, shape, *options, rectifies=False):
        super().__init__()
        self.op, self.options, self.rectifies = op, options, rectifies
        self.codes = torch.nn.Buffer(torch.randint(-128, 128, shape, dtype=torch.int8))
        self.scales = torch.nn.Buffer(torch.rand(shape[0]) / 100)
        self.zeros = torch.nn.Buffer(torch.randint(-9, 9, shape[:1]))
        self.bias = torch.nn.Buffer(torch.randn(shape[0]))

    def forward(self, x):
        how = (0.02, 131, 0, 255, torch.uint8)
        x = quantized.dequantize_per_tensor.default(quantized.quantize_per_tensor.default(x, *how), *how)
        weight = quantized.dequantize_per_channel.default(
            self.codes, self.scales, self.zeros, 0, -128, 127, torch.int8
        )
        if self.rectifies:
            torch.ops.aten.relu_.default(x)
        return self.op(x, weight, self.bias, *self.options)


def test_a_convolution_between_dequantizations_multiplies_integers(check):
    convolution = Static(torch.ops.aten.conv2d.default, (48, 32, 3, 3), [2, 1], [1, 1])
    assert "gemm, integers" in check(convolution, torch.randn(2, 32, 9, 9), 1e-6)


def test_a_linear_layer_between_dequantizations_multiplies_integers(check):
    assert "gemm, integers" in check(
        Static(torch.ops.aten.linear.default, (40, 300)), torch.randn(2, 3, 300), 1e-6
    )


def test_a_write_to_the_dequantized_floats_is_seen(check):
    check(Static(torch.ops.aten.linear.default, (40, 300), rectifies=True), torch.randn(3, 300), 1e-6)


def test_integer_products_are_exact_beyond_the_range_of_float32(check):
    model = torch.nn.Module()
    model.codes = torch.nn.Buffer(torch.randint(100, 128, (2500, 40), dtype=torch.int8))
    model.forward = lambda x: torch._int_mm(x, model.codes)
    assert "gemm, integers" in check(model, torch.randint(-128, -100, (20, 2500), dtype=torch.int8), 0)


def test_autocast_multiplies_bfloat16(check):
    layers = [torch.nn.Conv2d(64, 64, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(256, 64)]
    with torch.autocast("cpu"):
        text = check(torch.nn.Sequential(*layers), torch.randn(1, 64, 4, 4), 0.004)
    assert text.count("gemm, bf16") == 2


@pytest.mark.parametrize(
    ("config", "precision", "method", "bound"),
    [
        ("Int8WeightOnlyConfig", "exact", "1 kernel, 0 B of workspace", 1e-6),
        ("Int8WeightOnlyConfig", "bf16", "gemm, int8", 1e-4),
        ("Int8DynamicActivationInt8WeightConfig", "exact", "gemm, integers", 1e-6),
    ],
)
def test_weights_of_torchao_keep_their_integers(config, precision, method, bound, check):
    quantization = pytest.importorskip("torchao.quantization")
    model = torch.nn.Sequential(torch.nn.Linear(256, 128))
    quantization.quantize_(model, getattr(quantization, config)())
    assert method in check(model, torch.randn(4, 256), bound, precision=precision)


def test_what_pt2e_converts_multiplies_integers(check):
    flow = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e")
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    layers = [torch.nn.Conv2d(32, 32, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(2048, 64)]
    x, config = torch.randn(1, 32, 10, 10), x86.get_default_x86_inductor_quantization_config()
    module = torch.export.export(torch.nn.Sequential(*layers).eval(), (x,)).module()
    module = flow.prepare_pt2e(module, x86.X86InductorQuantizer().set_global(config))
    module(x)
    # A last bit can round an activation the other way.
    assert check(flow.convert_pt2e(module), x, 2e-3).count("gemm, integers") == 2
