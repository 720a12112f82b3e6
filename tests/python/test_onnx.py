"""frit.onnx as its users meet it: the interface, the structure of models, and files that are wrong."""

import gc
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import frit.onnx.backend
import numpy
import onnxruntime
import pytest
from onnx_support import assert_as_onnxruntime, parse, reals, session_of

import onnx
from onnx import helper

LINEAR = "g (float[batch, 30] x) => (float[batch, 20] y, int64[2] size) { y = MatMul(x, w)  size = Shape(y) }"
WEIGHT = reals(30, 20)


@pytest.fixture
def interpreter(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")


def refusal(model, feed=None):
    start = time.process_time()
    with pytest.raises(frit.Error) as caught:
        session_of(model).run(None, feed)
    assert time.process_time() - start < 30  # of an unoptimised build
    return str(caught.value)


def test_the_session_describes_itself_as_onnxruntime_does():
    model = parse(LINEAR, w=WEIGHT)
    model.producer_name, model.model_version, model.doc_string = "me", 7, "about"
    helper.set_model_props(model, {"labels": "é"})
    ours, theirs = session_of(model), session_of(model, onnxruntime)
    for ports in ("get_inputs", "get_outputs"):
        described = [[(p.name, p.shape, p.type) for p in getattr(s, ports)()] for s in (ours, theirs)]
        assert described[0] == described[1]
    for field, value in vars(ours.get_modelmeta()).items():
        assert getattr(theirs.get_modelmeta(), field) == value
    x = reals(4, 60)[:, ::2]
    size, y = ours.run(["size", "y"], {"x": x})
    assert size.tolist() == [4, 20]
    numpy.testing.assert_allclose(y, x @ WEIGHT, atol=1e-5)
    assert ours.run(["y"], {"x": x[:1].tolist()})[0].shape == (1, 20)


def test_a_wrong_call_says_what_the_model_takes(interpreter):
    model = parse(LINEAR, w=WEIGHT)
    assert 'the input "x": the model takes float32[batch, 30], but got float32[2, 3]' in refusal(
        model, {"x": reals(2, 3)}
    )
    assert "but got float64[2, 30]" in refusal(model, {"x": numpy.zeros((2, 30))})
    assert "no input 'z'" in refusal(model, {"z": 1})
    with pytest.raises(ValueError, match=r"\['x'\] are missing"):
        session_of(model).run(None, {})
    with pytest.raises(frit.Error, match="no output 'z'"):
        session_of(model).run(["z"], {"x": reals(1, 30)})


def test_it_needs_neither_onnx_nor_torch(tmp_path):
    onnx.save(parse(LINEAR, w=WEIGHT), tmp_path / "model.onnx")
    script = """import sys, numpy
sys.modules.update(onnx=None, torch=None, google=None)
import frit.onnx.backend
assert frit.onnx.backend.run_model(sys.argv[1], numpy.ones((3, 30), "float32"))[1].tolist() == [3, 20]"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_thread_count_is_the_sessions_own(tmp_path):
    onnx.save(parse(LINEAR, w=WEIGHT), tmp_path / "model.onnx")
    script = """import os, sys, numpy, frit.onnx as ort
for count in (1, 0):
    options, before = ort.SessionOptions(), len(os.listdir("/proc/self/task"))
    options.intra_op_num_threads = count
    ort.InferenceSession(sys.argv[1], options).run(None, {"x": numpy.ones((50000, 30), "float32")})
    print(len(os.listdir("/proc/self/task")) - before)"""
    command = [sys.executable, "-c", script, tmp_path / "model.onnx"]
    started = subprocess.check_output(command, env={**os.environ, "OMP_NUM_THREADS": "2"})
    assert started.split() == [b"0", b"1"]


def test_the_backend_runs_one_node(interpreter):
    (y,) = frit.onnx.backend.run_node(helper.make_node("Relu", ["x"], ["y"]), [numpy.float32([-1, 2])])
    assert y.tolist() == [0, 2]
    assert not frit.onnx.backend.is_compatible(parse("g (float[1] x) => (float[1] y) { y = Unheard(x) }"))


@pytest.mark.parametrize("shift", range(4))
def test_weights_are_mapped_at_any_alignment_and_go_with_the_session(tmp_path, shift):
    path, weight, x = tmp_path / "model.onnx", reals(300, 400), reals(20, 300)
    model = parse("g (float[n, 300] x) => (float[n, 400] y) { y = MatMul(x, w) }", w=weight)
    model.producer_name = "x" * (shift + 1)
    onnx.save(model, path)
    session = session_of(path)
    numpy.testing.assert_allclose(session.run(None, {"x": x})[0], x @ weight, atol=1e-4)
    assert str(path) in Path("/proc/self/maps").read_text()
    del session
    gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_an_initializer_that_is_an_input_may_be_given(interpreter):
    model = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=reals(2))
    assert [port.name for port in session_of(model).get_inputs()] == ["x"]
    assert_as_onnxruntime(model, {"x": reals(2)}, {"x": reals(2), "w": reals(2)}, {"x": reals(2)})


def test_functions_take_attributes_and_nodes_may_be_out_of_order(interpreter):
    model = parse(
        """g (float[n] x) => (float[n] y) { y = local.Twice <slope = 0.5> (t)  t = local.Twice(x) }
           <domain: "local", opset_import: ["": 17, "local": 1]>
           Twice <slope: float = 0.25> (a) => (c) {
             b = local.Once <k: float = @slope> (a)
             c = local.Once <k: float = @slope> (b)
           }
           <domain: "local", opset_import: ["": 17]>
           Once <k> (a) => (b) { b = LeakyRelu <alpha: float = @k> (a) }"""
    )
    assert session_of(model).run(None, {"x": numpy.float32([-64, 3])})[0].tolist() == [-1, 3]


def test_branches_and_loops_follow_the_data():
    model = parse(
        """g (float[n] x, int64 most) => (float[?] y, float[?, n] steps) <bool go = {1}, float limit = {20}> {
             last, steps = Loop(most, go, x) <body = body (int64 i, bool on, float[n] a)
                                                   => (bool more, float[n] b, float[n] c) {
               b = Add(a, x)
               c = Mul(b, b)
               total = ReduceSum <keepdims = 0> (b)
               more = Less(total, limit)
             }>
             greatest = ReduceMax <keepdims = 0> (last)
             large = Greater(greatest, limit)
             y = If(large) <then_branch = a () => (float[?] r) { r = Concat <axis = 0> (last, x) },
                            else_branch = b () => (float[?] s) { s = Neg(last) }>
           }"""
    )
    feeds = [([1, 2], 100), ([1, 2], 3), ([15], 9)]
    assert_as_onnxruntime(model, *[{"x": numpy.float32(x), "most": numpy.array(most)} for x, most in feeds])


def test_sequences_come_in_and_go_out(interpreter):
    model = parse(
        """g (seq(float[?]) s, float[?] x) => (seq(float[?]) t, float[?] y, int64 n) {
             longer = SequenceInsert(s, x)
             t = SequenceMap(longer) <body = body (float[?] a) => (float[?] b) { b = Neg(a) }>
             y = ConcatFromSequence <axis = 0> (t)
             n = SequenceLength(t)
           }"""
    )
    assert_as_onnxruntime(
        model, *[{"s": [reals(k + 1) for k in range(count)], "x": reals(2)} for count in (1, 3)]
    )


def test_arithmetic_on_sizes_makes_no_kernel_and_no_new_size_compiles():
    model = parse(
        """g (float[a, b] x) => (float[?, ?] y)
           <int64[1] zero = {0}, int64[1] one = {1}, int64[2] keep = {-1, 1}> {
             size = Shape(x)
             rows = Gather(size, zero)
             columns = Gather(size, one)
             swapped = Concat <axis = 0> (columns, rows)
             isFree = Equal(swapped, keep)
             ones = ConstantOfShape <value = int64[1] {1}> (one)
             wanted = Where(isFree, ones, swapped)
             moved = Reshape(x, wanted)
             real = Cast <to = 1> (rows)
             root = Sqrt(real)
             y = Div(moved, root)
           }"""
    )
    session = session_of(model)
    session.run(None, {"x": reals(20, 30)})
    before, x = frit.counters(), reals(36, 50)
    numpy.testing.assert_allclose(session.run(None, {"x": x})[0], x.reshape(50, 36) / 6, rtol=1e-6)
    grown = {name: count - before.get(name, 0) for name, count in frit.counters().items()}
    assert (grown["kernels_launched"], grown["plans"], grown.get("compiler_runs", 0)) == (1, 1, 0)


PARTS_AND_WHOLES = {
    "norm": (
        """m = ReduceMean(x, last)  d = Sub(x, m)  s = Pow(d, two)  v = ReduceMean(s, last)  e = Add(v, small)
           r = Sqrt(e)  n = Div(d, r)  t = Mul(n, w)  y = Add(t, w)""",
        "y = LayerNormalization(x, w, w)",
    ),
    "rms": (
        """s = Mul(x, x)  v = ReduceMean(s, last)  e = Add(v, small)  r = Sqrt(e)  i = Div(one, r)
           n = Mul(x, i)  y = Mul(w, n)""",
        "y = RMSNormalization(x, w)",
    ),
    "gelu": ("a = Div(x, root)  e = Erf(a)  b = Add(e, one)  c = Mul(x, b)  y = Mul(c, half)", "y = Gelu(x)"),
    "attention": (
        """t = Transpose <perm = [0, 1, 3, 2]> (x)  q = Mul(half, x)  k = Mul(t, half)  s = MatMul(q, k)
           p = Softmax(s)  n = IsNaN(p)  z = Where(n, zero, p)  y = MatMul(z, x)""",
        "y = Attention <scale = 0.25> (x, x, x)",
    ),
}


@pytest.mark.parametrize("name", PARTS_AND_WHOLES)
def test_an_op_in_parts_gets_the_kernels_of_the_whole(name, tmp_path):
    numbers = {"two": 2, "small": 1e-5, "root": 2**0.5, "one": 1, "half": 0.5, "zero": 0}
    constants = {"w": reals(64), "last": [-1], **{key: numpy.float32(v) for key, v in numbers.items()}}
    sources = []
    for nodes in PARTS_AND_WHOLES[name]:
        path = tmp_path / f"{len(sources)}.onnx"
        onnx.save(
            parse(f"g (float[1, 2, 9, 64] x) => (float[1, 2, 9, 64] y) {{ {nodes} }}", 23, **constants), path
        )
        assert_as_onnxruntime(path, {"x": reals(1, 2, 9, 64)})
        sources.append(re.sub(r" *//.*", "", frit.get_or_compile(frit.Graph.load(path)).source()))
    assert sources[0] == sources[1]


def test_parts_that_only_look_like_an_op_keep_their_meaning(interpreter):
    numbers = {"two": 2, "small": 1e-5, "one": 1, "zero": 0}
    constants = {
        "w": reals(3, 1),
        "half": reals(3, 3),
        **{key: numpy.float32(v) for key, v in numbers.items()},
    }
    for name, axes in [("norm", [1]), ("norm", [3, 2]), ("rms", [-1]), ("attention", [0])]:
        graph = f"g (float[1, 2, 3, 3] x) => (float[1, 2, 3, 3] y) {{ {PARTS_AND_WHOLES[name][0]} }}"
        assert_as_onnxruntime(parse(graph, 23, last=axes, **constants), {"x": reals(1, 2, 3, 3)})


def test_every_unsupported_node_is_listed_on_loading():
    model = parse(
        """g (float[2] x) => (float[2] y) {
             [first] a = Unheard(x)
             b = Unheard(a)
             c = other.Thing(b)
             d = Relu <novel = 1> (c)
             y = If(d) <then_branch = t () => (float[2] r) { r = TfIdfVectorizer(d) },
                        else_branch = e () => (float[2] s) { s = Add(d, nowhere) }>
           }"""
    )
    assert refusal(model).splitlines() == [
        "the model: these nodes cannot be imported:",
        '  Unheard "first": this op is not supported (and 1 more like it)',
        '  other.Thing (giving "c"): this op is not supported',
        '  Relu (giving "d"): its attribute "novel" is not supported',
        '  TfIdfVectorizer (giving "r"): this op is not supported',
        '  Add (giving "s"): nothing defines "nowhere"',
    ]


def test_errors_in_planning_and_running_name_the_node():
    model = parse(
        "g (float[n] x, int64[1] i) => (float[1] y) { [sum] a = Add(x, w)  [pick] y = Gather(a, i) }",
        w=reals(3),
    )
    assert refusal(model, {"x": reals(2), "i": [0]}) == 'Add "sum": cannot broadcast [2] with [3]'
    assert refusal(model, {"x": reals(3), "i": [3]}) == 'Gather "pick": index out of range'


def calling(bodies):
    functions = [
        f'<domain: "local", opset_import: ["": 17]> F{k} (a) => (b) {{ {body} }}'
        for k, body in enumerate(bodies)
    ]
    return parse("g (float[1] x) => (float[1] y) { y = local.F0(x) }" + "\n".join(functions))


def test_a_model_that_would_never_end_is_refused():
    assert "cycle" in refusal(parse("g (float[1] x) => (float[1] y) { y = Add(x, z)  z = Neg(y) }"))
    assert "calls itself" in refusal(calling(["b = local.F1(a)", "b = local.F0(a)"]))
    assert "nested more than 64" in refusal(calling([f"b = local.F{k + 1}(a)" for k in range(99)]))
    doubling = [f"c = local.F{k + 1}(a)  b = local.F{k + 1}(c)" for k in range(40)]
    assert "functions written out" in refusal(calling([*doubling, "b = Identity(a)"]))


def test_a_tensor_must_hold_what_its_sizes_say():
    model = parse(LINEAR, w=WEIGHT)
    for sizes, cause in [
        ([30, 2**40], "bytes, but has 2400"),
        ([2**40, 2**40], "elements"),
        ([-30, -20], "negative"),
    ]:
        model.graph.initializer[0].dims[:] = sizes
        assert re.search(f'the tensor "w": .*{cause}', refusal(model))


def test_external_data_is_read_only_from_the_models_folder(tmp_path, interpreter):
    folder = tmp_path / "model"
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(parse(LINEAR, w=WEIGHT), path, save_as_external_data=True, location="data")
    x = reals(2, 30)
    numpy.testing.assert_allclose(session_of(path).run(None, {"x": x})[0], x @ WEIGHT, atol=1e-5)
    assert "loaded from its path" in refusal(path.read_bytes())

    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    for key, value, cause in [
        ("location", "../outside", "outside the model's folder"),
        ("location", "a/../../outside", "outside the model's folder"),
        ("location", str(tmp_path / "outside"), "outside the model's folder"),
        ("location", "link", "leads outside"),
        ("location", "absent", "No such file"),
        ("location", ".", "not a regular file"),
        ("offset", "8", "needs 2400 bytes, but has 2392"),
        ("offset", "-8", 'has the offset "-8"'),
    ]:
        model = onnx.load(path, load_external_data=False)
        next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
        (folder / "changed.onnx").write_bytes(model.SerializeToString())
        assert cause in refusal(folder / "changed.onnx")

    # As Hugging Face's cache lays a model out.
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (tmp_path / "snapshot" / name).symlink_to(folder / name)
    assert session_of(tmp_path / "snapshot/model.onnx").run(None, {"x": x})[0].shape == (2, 20)
