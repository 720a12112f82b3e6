"""Products and convolutions with narrow operands, on each instruction set that this processor has."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import frit
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import onnx

# For normal weights and values: somewhat more than the rounding of each precision comes to.
BOUNDS = {"bf16": 0.004, "int8": 0.015, "int4": 0.1}
# Rows, depth and columns: one row and two, edges of every tile, and more than one block of each.
SIZES = [(1, 320, 200), (2, 100, 136), (5, 64, 80), (33, 1100, 41), (300, 96, 530)]


def error_of(result, expected):
    result, expected = torch.as_tensor(result).double(), expected.double()
    return float((result - expected).norm() / expected.norm())


def linear(weight):
    graph = frit.Graph()
    graph.output(graph.call("aten::linear", graph.input("x"), graph.input("weight"), None))
    graph.bind("weight", weight)
    return graph


def run(graph, precision, *inputs):
    fusion = frit.get_or_compile(graph, inputs, precision=precision)
    return fusion.run(inputs)[0], fusion.explain()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("precision", BOUNDS)
def test_error_is_that_of_the_precision(precision):
    for rows, depth, columns in SIZES:
        x, weight = torch.randn(rows, depth), torch.randn(columns, depth)
        result, text = run(linear(weight), precision, x)
        error = error_of(result, x.double() @ weight.double().T)
        assert error < BOUNDS[precision], (rows, depth, columns)
        if precision != "bf16" or rows <= 5:  # where every processor has a narrow core
            assert f"gemm, {precision}" in text and error > BOUNDS[precision] / 4


def test_bf16_is_the_product_of_rounded_operands():
    for rows, depth, columns in SIZES:
        x, weight = torch.randn(rows, depth), torch.randn(columns, depth)
        result, text = run(linear(weight), "bf16", x)
        if "bf16" in text:
            assert error_of(result, x.bfloat16().double() @ weight.bfloat16().double().T) < 1e-6


@pytest.mark.parametrize("rows", [1, 40])
def test_int8_neither_saturates_nor_loses_a_row_to_its_outlier(rows):
    weight = torch.ones(64, 2048) * torch.tensor([1.0, -1.0]).repeat(32)[:, None]
    x = torch.ones(rows, 2048)
    assert error_of(run(linear(weight), "int8", x)[0], x @ weight.T) < 1e-6
    weight, x = torch.randn(64, 2048), torch.randn(rows, 2048)
    weight[:, 7], x[::3, 7] = 0, 1000
    assert error_of(run(linear(weight), "int8", x)[0], x @ weight.T) < BOUNDS["int8"]


@pytest.mark.parametrize("depth", [4096, 32768])
def test_int8_sums_of_deep_rows_with_an_outlier_do_not_overflow(depth):
    weight, x = torch.ones(32, depth), torch.ones(9, depth)
    x[:, 0] = 12.7  # just enough for a remainder
    assert error_of(run(linear(weight), "int8", x)[0], x @ weight.T) < BOUNDS["int8"]


@pytest.mark.parametrize("precision", BOUNDS)
def test_special_values_stay_in_their_rows_and_columns(precision):
    x, weight = torch.randn(20, 128), torch.randn(48, 128)
    x[3, 5], x[4, 9], x[6], weight[7, 1], weight[8] = torch.nan, torch.inf, 0, torch.nan, 0
    result, expected = run(linear(weight), precision, x)[0], x @ weight.T
    assert torch.equal(result.isfinite(), expected.isfinite())
    assert not result[6, 8:].any() and not result[7:, 8].any()


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_weights_that_agree_across_a_vocabulary_survive_a_huge_value(precision):
    x, weight = torch.randn(3, 100), torch.randn(4100, 100)
    x[:, 70], weight[:, 70] = 1000, 2 + weight[:, 70] / 1000
    result, expected = run(linear(weight), precision, x)[0], x @ weight.T
    assert error_of(result - 2000, expected - 2000) < BOUNDS[precision]


def onnx_model(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>' + text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in weights.items()
    )
    return model


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantized_files_keep_their_integers(rows, dtype, tmp_path):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    x = random.integers(0, 256, (rows, 1500), np.uint8)
    weight = random.integers(limits.min, limits.max + 1, (1500, 50), dtype)
    zero = random.integers(limits.min, limits.max + 1, 50, dtype)
    x[0], weight[:, 0], zero[0] = 255, limits.min, limits.max
    text = """g (uint8[M, 1500] x) => (float[M, 50] y) {
        sums = MatMulInteger(x, weight, x_zero, zero)
        y = Cast<to=1>(sums) }"""
    onnx.save(onnx_model(text, weight=weight, x_zero=np.uint8(3), zero=zero), tmp_path / "m.onnx")
    result, text = run(frit.Graph.load(tmp_path / "m.onnx"), "int4", x)
    assert "gemm, integers" in text
    assert np.array_equal(result, ((x.astype(int) - 3) @ (weight.astype(int) - zero)).astype(np.float32))


def test_a_convolution_between_dequantizations_multiplies_integers(tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (1, 32, 9, 9), np.uint8)
    weight, scale = random.integers(-128, 128, (48, 32, 3, 3), np.int8), random.random(48, np.float32)
    text = """g (uint8[1, 32, 9, 9] x) => (float[1, 48, 9, 9] y) {
        image = DequantizeLinear(x, x_scale, x_zero)
        filters = DequantizeLinear<axis=0>(weight, scale)
        y = Conv<pads=[1, 1, 1, 1]>(image, filters, scale) }"""
    model = onnx_model(text, weight=weight, scale=scale, x_scale=np.float32(0.5), x_zero=np.uint8(100))
    onnx.save(model, tmp_path / "m.onnx")
    result, text = run(frit.Graph.load(tmp_path / "m.onnx"), "exact", x)
    filters, bias = torch.tensor(weight).double(), torch.tensor(scale).double()
    expected = F.conv2d(
        (torch.tensor(x).double() - 100) / 2, filters * bias[:, None, None, None], bias, padding=1
    )
    assert error_of(result, expected) < 1e-7
    assert "gemm, integers" in text


@pytest.mark.parametrize("transposed", [0, 1])
def test_a_gemm_between_dequantizations_multiplies_integers(transposed, tmp_path):
    random = np.random.default_rng(0)
    x, weight = random.integers(0, 256, (3, 400), np.uint8), random.integers(-128, 128, (400, 48), np.int8)
    scale, bias = random.random(48, np.float32), random.random(48, np.float32) * 1000
    text = f"""g (uint8[M, K] x) => (float[N, 48] y) {{
        rows = DequantizeLinear(x, x_scale, x_zero)
        columns = DequantizeLinear<axis={1 - transposed}>(weight, scale)
        y = Gemm<alpha=2.0, beta=3.0, transA={transposed}, transB={transposed}>(rows, columns, bias) }}"""
    left, right = (x.T.copy(), weight.T) if transposed else (x, weight)
    constants = {"x_scale": np.float32(0.25), "x_zero": np.uint8(100)}
    onnx.save(onnx_model(text, weight=right, scale=scale, bias=bias, **constants), tmp_path / "m.onnx")
    result, text = run(frit.Graph.load(tmp_path / "m.onnx"), "exact", left)
    assert error_of(result, torch.tensor((x - 100.0) / 2 @ weight * scale + 3.0 * bias)) < 2e-7
    assert "gemm, integers" in text


def check_kept_weights(model, weight, method, folder):
    """Rows stay as accurate as the precision asks, and the weights lose nothing."""
    onnx.save(model, folder / "m.onnx")
    graph = frit.Graph.load(folder / "m.onnx")
    steps = len(weight) ** 0.5  # Each element is rounded to so many bits of the row's largest.
    for precision, bound in {"exact": steps / 2**24, "bf16": steps / 2**16, "int8": BOUNDS["int8"]}.items():
        for rows in (1, 2, 5, 70):
            x = torch.randn(rows, len(weight))
            x[::4, 3] = 100
            result, text = run(graph, precision, x)
            if precision == "exact" and method == "gemm, int8":
                assert method not in text
            elif rows <= 5 or precision == "int8":  # where every processor has a narrow core
                assert method in text
            if method in text or precision == "exact":
                assert error_of(result, x.double() @ torch.tensor(weight)) < bound, (precision, rows)


def pack_nibbles(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).astype(np.uint8)


@pytest.mark.parametrize(("depth", "block", "has_zeros"), [(160, 32, False), (512, 64, True)])
def test_blocks_of_nibbles_keep_their_integers(depth, block, has_zeros, tmp_path):
    random, shape = np.random.default_rng(0), (300, depth // block, 1)
    codes, scales = random.integers(0, 16, (*shape[:2], block)), random.standard_normal(shape, np.float32)
    zeros = random.integers(0, 16, shape) if has_zeros else np.full(shape, 8)
    codes[0], codes[1] = 0, 15
    tensors = {"codes": pack_nibbles(codes), "scales": scales.ravel()}
    if has_zeros:
        zeros[0], zeros[1] = 15, 0
        tensors["zeros"] = pack_nibbles(zeros.ravel())
    text = f"""g (float[M, {depth}] x) => (float[M, 300] y) {{
        y = com.microsoft.MatMulNBits<K={depth}, N=300, block_size={block}>(x, {", ".join(tensors)}) }}"""
    weight = ((codes - zeros) * scales).reshape(300, depth).T
    check_kept_weights(onnx_model(text, **tensors), weight, "gemm, int4 blocks", tmp_path)


def test_bytes_beside_floats_keep_their_integers(tmp_path):
    random = np.random.default_rng(0)
    codes, scales = random.integers(-128, 128, (200, 90), np.int8), random.random(90, np.float32)
    codes[:, 0] //= 50
    text = """g (float[M, 200] x) => (float[M, 90] y) {
        weight = DequantizeLinear(codes, scales)
        y = MatMul(x, weight) }"""
    model = onnx_model(text, codes=codes, scales=scales)
    check_kept_weights(model, codes * scales.astype(float), "gemm, int8", tmp_path)


@pytest.mark.parametrize(("bits", "block"), [(4, 16), (8, 32)])
def test_blocks_that_no_core_holds_multiply_floats(bits, block, tmp_path):
    random, shape = np.random.default_rng(0), (300, 128 // block)
    codes, scales = random.integers(0, 2**bits, (*shape, block)), random.random((*shape, 1), np.float32)
    text = f"""g (float[M, 128] x) => (float[M, 300] y) {{
        y = com.microsoft.MatMulNBits<K=128, N=300, bits={bits}, block_size={block}>(x, codes, scales) }}"""
    packed = pack_nibbles(codes) if bits == 4 else codes.astype(np.uint8)
    onnx.save(onnx_model(text, codes=packed, scales=scales.ravel()), tmp_path / "m.onnx")
    x, weight = torch.randn(3, 128), ((codes - 2 ** (bits - 1)) * scales).reshape(300, 128)
    result, text = run(frit.Graph.load(tmp_path / "m.onnx"), "exact", x)
    assert "gemm, int" not in text and error_of(result, x.double() @ torch.tensor(weight).T) < 4e-7


@pytest.mark.parametrize("seen", [1, 70, 256])
def test_one_query_of_grouped_heads_is_linked(seen):
    query, keys, values = torch.randn(1, 9, 1, 64), torch.randn(1, 3, 256, 64), torch.randn(1, 3, 256, 64)
    inputs, graph = [query, keys, values, torch.arange(256)[None] < seen], frit.Graph()
    operands = [graph.input(name) for name in ("query", "keys", "values", "mask")]
    graph.output(graph.call("aten::scaled_dot_product_attention", *operands, 0.0, False, None, True))
    result, text = run(graph, "int8", *inputs)
    assert "attention over 256 keys" in text
    torch.testing.assert_close(result, F.scaled_dot_product_attention(*inputs, enable_gqa=True))


def test_precision_is_part_of_the_cache_key_and_leaves_exact_alone():
    x, weight = torch.randn(4, 256), torch.randn(64, 256)
    before, graph = run(linear(weight), "exact", x)[0], linear(weight)
    results = [run(graph, precision, x)[0] for precision in [*BOUNDS, "exact"]]
    assert torch.equal(results[-1], before)
    assert len({result.numpy().tobytes() for result in results}) == 4


@pytest.mark.parametrize("precision", BOUNDS)
def test_threads_change_no_bit(precision):
    x, weight = torch.randn(150, 512), torch.randn(200, 512)
    x[::7, 3] = 100
    before, results = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(run(linear(weight), precision, x)[0])
    torch.set_num_threads(before)
    assert torch.equal(*results)


def test_convolutions_and_attention_take_no_less_than_bf16():
    first, second = torch.nn.Conv2d(24, 64, 3, padding=1), torch.nn.Conv2d(64, 64, 1)

    def model(image):
        tokens = second(first(image).relu()).flatten(2).transpose(1, 2)[:, None]
        return F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)

    image = torch.randn(2, 24, 13, 15)
    with torch.no_grad():
        assert error_of(frit.compile(model, freeze=True, precision="int4")(image), model(image)) < 0.006


def test_bfloat16_weights_need_no_option():
    x, weight = torch.randn(3, 256).bfloat16(), torch.randn(96, 256).bfloat16()
    result, text = run(linear(weight), "exact", x)
    assert "gemm, bf16" in text
    torch.testing.assert_close(result, (x.double() @ weight.double().T).bfloat16())


def test_the_option_of_torch_compile():
    model, x = torch.nn.Linear(256, 64), torch.randn(4, 256)
    with torch.no_grad():
        compiled = torch.compile(model, backend="frit", options={"precision": "int8", "freeze": True})
        assert BOUNDS["bf16"] < error_of(compiled(x), model(x)) < BOUNDS["int8"]


def test_an_unknown_precision_is_refused():
    with pytest.raises(frit.Error, match="'exact', 'bf16', 'int8' or 'int4', not 'fp8'"):
        frit.compile(torch.relu, precision="fp8")


@pytest.mark.models
@pytest.mark.parametrize(
    ("flags", "needs"),
    [
        ("-march=cooperlake", "avx512_bf16"),
        ("-march=skylake-avx512", "avx512bw"),
        ("-march=alderlake", "avx_vnni"),
        ("-march=haswell", "avx2"),
        ("-march=x86-64", "sse2"),
    ],
)
def test_other_instruction_sets(flags, needs):
    with open("/proc/cpuinfo") as features:
        if needs not in features.read().split():
            pytest.skip(f"this processor lacks {needs}")
    chosen = "keep_their_integers or error_is or rounded_operands or saturates or overflow or special_values"
    command = [sys.executable, "-m", "pytest", "-q", "-x", __file__, "-k", chosen]
    subprocess.run(command, env={**os.environ, "FRIT_CXXFLAGS": flags}, check=True)


@pytest.mark.models
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_example_decodes_what_pytorch_does(tmp_path):
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=300, num_hidden_layers=2, initializer_range=0.2, eos_token_id=None, **sizes
    )
    model, prompt = transformers.LlamaForCausalLM(config).eval(), list(range(3, 123))
    runpy.run_path(str(Path(__file__).parents[2] / "tools/examples/export_decoder.py"))["export"](
        model, tmp_path
    )
    program = Path(frit._core.__file__).parents[2] / "bin/generate"
    # The cache passes a step of 128 on the way.
    tokens = subprocess.check_output([program, tmp_path, "exact", "20", *map(str, prompt)], text=True).split()
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0, len(prompt) :]
    assert list(map(int, tokens)) == expected.tolist()
