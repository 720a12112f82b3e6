"""Each op on the interpreter: ONNX's own cases, and ONNX Runtime's answers where those are silent."""

import importlib
import warnings

import frit.onnx.backend
import numpy
import pytest
from onnx.backend.test.case import node as node_cases
from onnx_support import assert_as_onnxruntime, integers, one_node, parse, reals, session_of

import onnx

# The modules of cases for the ops that are more than a row of the table.
FAMILIES = """
affinegrid argmax attention averagepool batch_normalization bitshift cast center_crop_pad clip col2im
compress constantofshape conv convinteger convtranspose cumsum deformconv depthtospace dequantizelinear dft
div dynamicquantizelinear expand eyelike flatten gather gatherelements gathernd gemm gridsample
groupnormalization gru hardmax hannwindow if_ layernormalization linear_attention logsoftmax loop
lpnormalization lrn lstm matmulinteger melweightmatrix mod negativeloglikelihoodloss nonmaxsuppression
nonzero onehot pad pow qlinearconv qlinearmatmul quantizelinear rangeop reducel2 reducemax reducemean
reshape resize reversesequence rmsnormalization rnn rotaryembedding scan scatterelements scatternd shape
slice softmax spacetodepth split squeeze stft tensorscatter tile topk trilu unique unsqueeze
""".split()

# docs/onnx.md gives the cause of each. The last is in opset 8.
KNOWN_DIFFERENCES = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_dft_inverse",
    "test_dft_inverse_opset19",
    "test_scan_sum",
}


@pytest.fixture(autouse=True)
def interpreter(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("FRIT_CACHE_DIR", str(tmp_path))  # a warm cache needs no compiler


def cases_of(family):
    before = len(node_cases._NodeTestCases)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(f"{node_cases.__name__}.{family}")
    for case in node_cases._NodeTestCases[before:]:
        inputs, outputs = (
            [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
            for values in case.data_sets[0]
        )
        arrays = [v for v in inputs + outputs if isinstance(v, (numpy.ndarray, numpy.generic))]
        if all(v.dtype.kind in "biuf" and v.dtype.isbuiltin == 1 for v in arrays):
            yield case, inputs, outputs


@pytest.mark.parametrize("family", FAMILIES)
def test_the_standard_cases(family):
    cases = [entry for entry in cases_of(family) if entry[0].name not in KNOWN_DIFFERENCES]
    assert cases
    for case, inputs, expected in cases:
        actual = frit.onnx.backend.run_model(case.model, inputs)
        assert len(actual) == len(expected), case.name
        for ours, theirs in zip(actual, expected, strict=True):
            pairs = zip(ours, theirs, strict=True) if isinstance(theirs, list) else [(ours, theirs)]
            for got, wanted in pairs:
                rtol = max(case.rtol, 4e-3 * (got.dtype == "float16"))
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
                numpy.testing.assert_allclose(got, wanted, rtol, case.atol, err_msg=case.name)


def bytes_of(*shape, dtype="uint8"):
    return integers(dtype, numpy.iinfo(dtype).min, numpy.iinfo(dtype).max + 1, *shape)


def quantized(*shape):
    """A tensor, its scale and its zero point."""
    return [bytes_of(*shape), numpy.float32(0.0213), numpy.uint8(121)]


def case(op, *inputs, **options):
    return pytest.param(op, inputs, options, id=op.rpartition(".")[2])


def microsoft(op, *inputs, **options):
    return case(f"com.microsoft.{op}", *inputs, **options)


def recurrent(op, gates, *rest, **options):
    weights = [reals(2, gates * 4, 3), reals(2, gates * 4, 4), reals(2, 2 * gates * 4)]
    inputs = [reals(6, 3, 3), *weights, numpy.int32([6, 2, 0]), reals(2, 3, 4), *rest]
    return case(op, *inputs, direction="bidirectional", hidden_size=4, **options)


def grouped(count, past, lengths, *rest, **options):
    caches = [reals(2, 2, past, 16), reals(2, 2, past, 16)]
    inputs = [reals(2, count, 64), reals(2, count, 32), reals(2, count, 32), *caches]
    sizes = [numpy.int32(lengths) - 1, numpy.int32(max(lengths))]
    return microsoft(
        "GroupQueryAttention", *inputs, *sizes, *rest, num_heads=4, kv_num_heads=2, results=3, **options
    )


X, ROW, IMAGE = reals(2, 5, 8), reals(8), reals(2, 4, 7, 6)
MASK = numpy.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
OUT = [numpy.float32(0.0377), numpy.uint8(130)]
ANGLES = [numpy.cos(reals(12, 8)), numpy.sin(reals(12, 8))]
BOXES = numpy.tile(reals(2, 40, 2), 2) + numpy.float32([0, 0, 2, 2])

CASES = [
    # Older versions of ops
    case("Softmax", IMAGE, version=11),
    case("Hardmax", IMAGE, version=11, axis=2),
    case("Clip", X, version=9, min=-0.5),
    case("Pad", IMAGE, version=9, pads=[0, 0, 1, -2, 0, 1, 0, 2], value=1.5),
    case("Slice", IMAGE, version=9, starts=[1, -3], ends=[100, -1], axes=[1, 3]),
    case("Split", X, version=11, axis=-1, split=[3, 5], results=2),
    case("Unsqueeze", X, version=11, axes=[-1, 0]),
    case("ReduceSum", X, version=11, axes=[0, -1], keepdims=0),
    case("TopK", X, version=9, k=3, results=2),
    case("Upsample", IMAGE, numpy.float32([1, 1, 2, 1.5]), version=9),
    case("Upsample", IMAGE, numpy.float32([1, 1, 2, 1.5]), version=9, mode="linear"),
    case("Resize", IMAGE, numpy.float32([1, 1, 0.6, 1.7]), version=10),
    # What the standard cases leave out
    case(
        "Resize",
        IMAGE,
        None,
        numpy.float32([1, 1, 1.5, 0.7]),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    case(
        "Resize",
        IMAGE,
        None,
        None,
        [2, 4, 17, 13],
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    ),
    case("Conv", IMAGE, reals(6, 2, 3, 2), reals(6), group=2, pads=[0, 2, 1, 0], strides=[2, 1]),
    case("Conv", IMAGE, reals(3, 4, 2, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
    case("ConvTranspose", IMAGE, reals(4, 3, 3, 3), reals(3), pads=[0, 2, 1, 0], strides=[2, 3]),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], pads=[0, 1, 2, 0], strides=[2, 2], ceil_mode=1, results=2),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, results=2),
    case("Pad", IMAGE, [0, 1, 2, 0, 1, 0, 3, 0], mode="edge"),
    case("Div", integers("int32", -50, 50, 9), numpy.int32(-7)),
    case("Slice", X, [-1], [-(2**63)], [1], [-2]),
    case("NonMaxSuppression", BOXES, reals(2, 3, 40), [4], numpy.float32([0.3]), numpy.float32([0.1])),
    recurrent("LSTM", 4, reals(2, 3, 4), reals(2, 12), results=3, clip=2.0),
    recurrent("GRU", 3, results=2),
    recurrent("GRU", 3, results=2, linear_before_reset=1),
    recurrent(
        "RNN",
        1,
        results=2,
        activations=["LeakyRelu", "HardSigmoid"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
    # Integer products are exact at any depth
    *[
        case("MatMulInteger", bytes_of(3, k) | 224, bytes_of(k, 5) | 224, numpy.uint8(3), bytes_of(5) % 9)
        for k in (200, 700, 5000)
    ],
    case(
        "ConvInteger",
        bytes_of(1, 40, 4, 4) | 224,
        bytes_of(3, 40, 3, 3) | 224,
        numpy.uint8(2),
        pads=[1, 1, 1, 1],
    ),
    # ONNX Runtime's own ops
    microsoft("Gelu", X),
    microsoft("BiasGelu", X, ROW),
    microsoft("FastGelu", X, ROW),
    microsoft("QuickGelu", X),
    case("SimplifiedLayerNormalization", X, ROW, epsilon=1e-3),
    microsoft("SkipLayerNormalization", X, reals(2, 5, 8), ROW, reals(8), reals(8)),
    microsoft("SkipSimplifiedLayerNormalization", X, reals(2, 5, 8), ROW),
    microsoft(
        "EmbedLayerNormalization",
        integers("int32", 0, 9, 2, 5),
        MASK,
        reals(9, 8),
        reals(7, 8),
        reals(2, 8),
        ROW,
        reals(8),
        MASK,
        results=2,
    ),
    microsoft(
        "FusedConv", IMAGE, reals(3, 4, 3, 3), reals(3), activation="Clip", activation_params=[0.0, 6.0]
    ),
    microsoft("FusedGemm", reals(3, 8), reals(8, 8), ROW, activation="LeakyRelu", activation_alpha=0.2),
    microsoft("FusedMatMul", X, reals(2, 3, 8), transB=1, alpha=0.5),
    microsoft("Attention", X, reals(8, 24), reals(24), MASK, num_heads=2),
    microsoft(
        "Attention", X, reals(8, 24), reals(24), numpy.int32([3, 5]), None, reals(1, 2, 5, 5), num_heads=2
    ),
    microsoft(
        "Attention",
        X,
        reals(8, 24),
        reals(24),
        None,
        reals(2, 2, 2, 3, 4),
        num_heads=2,
        unidirectional=1,
        results=2,
    ),
    microsoft(
        "MultiHeadAttention", X, reals(2, 5, 8), reals(2, 5, 6), reals(22), MASK, num_heads=2, scale=0.3
    ),
    microsoft(
        "MultiHeadAttention",
        X,
        X,
        X,
        None,
        None,
        None,
        reals(2, 2, 3, 4),
        reals(2, 2, 3, 4),
        num_heads=2,
        unidirectional=1,
        results=3,
    ),
    grouped(5, 0, [5, 5]),
    grouped(1, 6, [7, 7], *ANGLES, do_rotary=1),
    grouped(1, 6, [7, 4], *ANGLES, do_rotary=1, rotary_interleaved=1, local_window_size=3, softcap=2.0),
    microsoft("RotaryEmbedding", reals(2, 5, 32), integers("int64", 0, 12, 2, 5), *ANGLES),
    microsoft(
        "RotaryEmbedding",
        reals(2, 3, 5, 20),
        [4],
        *ANGLES,
        interleaved=1,
        num_heads=3,
        rotary_embedding_dim=16,
    ),
    microsoft(
        "MatMulNBits",
        reals(3, 40),
        bytes_of(5, 3, 8),
        reals(15),
        K=40,
        N=5,
        block_size=16,
        bits=4,
        constants=[1, 2],
    ),
    microsoft(
        "MatMulNBits",
        reals(3, 48),
        bytes_of(5, 3, 8),
        reals(15),
        bytes_of(10),
        None,
        reals(5),
        K=48,
        N=5,
        block_size=16,
        bits=4,
        constants=[1, 2, 3],
    ),
    microsoft("GatherBlockQuantized", bytes_of(6, 16), [[1, 5], [0, 1]], reals(6, 2), block_size=16),
    microsoft("DynamicQuantizeMatMul", X, bytes_of(8, 3), abs(reals(3)) / 99, bytes_of(3), reals(3)),
    microsoft(
        "MatMulIntegerToFloat",
        bytes_of(2, 8),
        bytes_of(8, 3),
        OUT[0],
        abs(reals(3)),
        OUT[1],
        bytes_of(3),
        reals(3),
    ),
    microsoft(
        "QAttention",
        bytes_of(2, 5, 8),
        bytes_of(8, 24),
        reals(24),
        numpy.float32(0.01),
        numpy.float32(0.003),
        MASK,
        OUT[1],
        OUT[1],
        num_heads=2,
    ),
    microsoft("QGemm", *quantized(3, 4), *quantized(5, 4), integers("int32", -99, 99, 5), *OUT, transB=1),
    microsoft(
        "QEmbedLayerNormalization",
        MASK,
        None,
        bytes_of(9, 8),
        bytes_of(7, 8),
        None,
        bytes_of(8),
        bytes_of(8),
        MASK,
        *[part for factor in OUT for part in (factor, factor, None, factor, factor)],
        results=2,
    ),
    microsoft("QLinearAdd", *quantized(3, 4), *quantized(4), *OUT),
    microsoft("QLinearMul", *quantized(3, 4), *quantized(4), *OUT),
    microsoft("QLinearSigmoid", *quantized(9), *OUT),
    microsoft(
        "QLinearSoftmax", *quantized(2, 3, 4), numpy.float32(1 / 256), numpy.uint8(0), axis=1, opset=13
    ),
    microsoft("QLinearWhere", MASK > 0, *quantized(2, 5), *quantized(5), *OUT),
    microsoft("QLinearLeakyRelu", *quantized(9), *OUT, alpha=0.2),
    microsoft("QLinearConcat", *OUT, *quantized(2, 3), *quantized(2, 1), axis=1),
    microsoft("QLinearAveragePool", *quantized(1, 5, 5, 2), *OUT, kernel_shape=[3, 3], channels_last=1),
    microsoft("QLinearGlobalAveragePool", *quantized(2, 3, 5, 5), *OUT),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES)
def test_an_op_gives_what_onnxruntime_gives(op, inputs, options):
    model, feed = one_node(op, inputs, **options)
    assert_as_onnxruntime(model, feed, tolerance=0 if op.endswith("Integer") else 2e-5)


def test_weights_of_four_bits_and_activations_of_sixteen():
    model = parse(
        """g (float[3, 5] x) => (float[3, 5] y, float[3, 5] w)
           <uint16 zero = {40000}> {
             w = DequantizeLinear <axis = 1, block_size = 2> (codes, scales)
             q = QuantizeLinear(x, step, zero)
             y = DequantizeLinear(q, step, zero)
           }""",
        21,
        scales=reals(3, 3),
        step=numpy.float32(3e-5),
    )
    model.graph.initializer.append(
        onnx.helper.make_tensor("codes", onnx.TensorProto.INT4, [3, 5], range(-8, 7))
    )
    assert_as_onnxruntime(model, {"x": reals(3, 5)})


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_unsigned_arithmetic_wraps_before_it_is_compared(dtype):
    model = parse(f"g ({dtype}[2] a, {dtype}[2] b) => (bool[2] y) {{ d = Sub(a, b)  y = Greater(d, b) }}")
    (result,) = session_of(model).run(
        None, {"a": numpy.array([1, 3], dtype), "b": numpy.array([2, 2], dtype)}
    )
    assert result.tolist() == [True, False]


def test_the_top_half_of_uint64_is_right_or_refused():
    feed = {"a": numpy.uint64([2**64 - 1, 2**63]), "b": numpy.uint64([1, 63])}
    graph = "g (uint64[2] a, uint64[2] b) => (uint64[2] y) {{ y = {}(a, b) }}"
    shifted = session_of(parse(graph.format('BitShift <direction = "RIGHT">'))).run(None, feed)
    assert shifted[0].tolist() == [2**63 - 1, 1]
    with pytest.raises(frit.Error, match="2\\^63 or more"):
        session_of(parse(graph.format("Max"))).run(None, feed)


def test_random_ops_draw_anew_with_their_distributions():
    model = parse(
        """g (float[4000] x) => (float[4000] a, float[4000] b, float[4000] c, float[4000] d) {
             a = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
             b = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
             c = RandomUniform <low = 1.0, high = 2.0, shape = [4000]> ()
             d = Bernoulli(x)
           }"""
    )
    session, feed = session_of(model), {"x": numpy.full(4000, 0.25, "float32")}
    a, b, c, d = session.run(None, feed)
    numpy.testing.assert_allclose(
        [a.mean(), a.std(), c.min(), c.max(), d.mean() * 4], [3, 2, 1, 2, 1], atol=0.2
    )
    assert (a != b).mean() > 0.99
    assert (a != session.run(None, feed)[0]).mean() > 0.99


def test_the_weak_bins_of_a_steady_signal_have_a_phase():
    window = (0.5 - 0.5 * numpy.cos(numpy.arange(20) * numpy.pi / 10)).astype("float32")
    signal = numpy.linspace(0.01, 0.9, 50, dtype="float32").repeat(20).reshape(50, 20, 1)
    model, feed = one_node("STFT", [signal, 5, window])
    (actual,) = session_of(model).run(None, feed)
    exact = numpy.fft.rfft((signal[..., 0] * window).astype("float64"))
    numpy.testing.assert_allclose(actual[:, 0, :, 0], exact.real, rtol=1e-6, atol=1e-14)
