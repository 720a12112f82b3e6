"""Small ONNX models, and ONNX Runtime as their oracle."""

import frit.onnx
import numpy
import onnxruntime

import onnx
from onnx import helper, numpy_helper

RANDOM = numpy.random.default_rng(0)


def reals(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def integers(dtype, low, high, *shape):
    return RANDOM.integers(low, high, shape).astype(dtype)


def parse(graph, opset=17, **initializers):
    """A model from ONNX's text format."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]> {graph}'
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(numpy.asarray(v), k) for k, v in initializers.items()
    )
    return model


def one_node(op, inputs, results=1, version=21, constants=(), **attributes):
    """A model and its feed. An input may be None, and those at the positions `constants` are initializers."""
    domain, _, op = op.rpartition(".")
    names = ["" if value is None else f"x{k}" for k, value in enumerate(inputs)]
    arrays = {name: numpy.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    bound = [numpy_helper.from_array(arrays.pop(f"x{k}"), f"x{k}") for k in constants]
    outputs = [f"y{k}" for k in range(results)]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for k, v in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        bound,
    )
    opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), arrays


def session_of(model, engine=frit.onnx):
    options = engine.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = engine.GraphOptimizationLevel.ORT_DISABLE_ALL
    return engine.InferenceSession(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, options
    )


def assert_close(actual, expected, tolerance):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, tolerance)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        numpy.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_as_onnxruntime(model, *feeds, tolerance=1e-5):
    ours, theirs = session_of(model), session_of(model, onnxruntime)
    for feed in feeds:
        assert_close(ours.run(None, feed), theirs.run(None, feed), tolerance)
