"""`frit build`, and the libraries that it writes."""

import os
import platform
import re
import runpy
import shutil
import signal
import subprocess
import time
from pathlib import Path

import frit
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
BINDING = runpy.run_path(str(ROOT / "tools/bench/built.py"))
Built, arrays = BINDING["Built"], BINDING["arrays"]
COMMAND = Path(frit._core.__file__).parents[2] / "bin/frit"
WEIGHT = np.random.default_rng(0).standard_normal((64, 96), dtype=np.float32)
GRAPH = """graph(%x : Float(4, 64), %scale : float, %ids : Long(4), %w : Float(64, 96)):
  %zero : int = prim::Constant[value=0]()
  %folded : Tensor = aten::neg(%w)
  %product : Tensor = aten::matmul(%x, %folded)
  %scaled : Tensor = aten::mul(%product, %scale)
  %rows : Tensor = aten::index_select(%scaled, %zero, %ids)
  return (%rows)
"""
SELECTING = """graph(%x : Float(8)):
  %zero : int = prim::Constant[value=0]()
  %positive : Tensor = aten::gt(%x, %zero)
  %kept : Tensor = aten::masked_select(%x, %positive)
  %negated : Tensor = aten::neg(%kept)
  return (%negated)
"""
# Only at one height does it take a product, a softmax and a gather, so no search finds their kernels.
RARE = """graph(%x : Float(4, 64)):
  %zero : int = prim::Constant[value=0]()
  %one : int = prim::Constant[value=1]()
  %rare : int = prim::Constant[value=7919]()
  %none : NoneType = prim::Constant()
  %height : int = aten::size(%x, %zero)
  %is_rare : bool = aten::eq(%height, %rare)
  %y : Tensor = prim::If(%is_rare)
    block0():
      %turned : Tensor = aten::t(%x)
      %square : Tensor = aten::matmul(%turned, %x)
      %weights : Tensor = aten::softmax(%square, %one, %none)
      %sums : Tensor = aten::cumsum(%weights, %zero, %none)
      -> (%sums)
    block1():
      %negated : Tensor = aten::neg(%x)
      -> (%negated)
  return (%y)
"""
DOUBLING = """graph(%x : Float(3)):
  %forever : int = prim::Constant[value=1000]()
  %true : bool = prim::Constant[value=1]()
  %limit : float = prim::Constant[value=100.0]()
  %y : Tensor, %all : Tensor = prim::Loop(%forever, %true, %x)
    block0(%i : int, %now : Tensor):
      %next : Tensor = aten::add(%now, %now)
      %sum : Tensor = aten::sum(%next)
      %total : float = aten::Float(%sum)
      %again : bool = aten::lt(%total, %limit)
      -> (%again, %next, %next)
  %roots : Tensor = aten::sqrt(%all)
  return (%y, %roots)
"""
TWO_MODELS = r"""
#include <pthread.h>
#include <stdio.h>
#include "net.h"
#include "other.h"
static float x[2048 * 64], sums[2];
static int64_t ids[4];
#define USE(name, k) static void* use_##name(void* path) {                   \
    const frit_array in[] = {{x, 2, {2048, 64}}, {ids, 1, {4}}};             \
    frit_array out = {0};                                                    \
    name##_model* model = name##_open(path, 4);                              \
    for (int n = 0; n < 20; ++n)                                             \
      if (name##_run(model, in, &out) == 0) sums[k] += *(float*)out.data;    \
    name##_close(model);                                                     \
    return 0; }
USE(net, 0)
USE(other, 1)
int main(int argc, char** argv) {
  pthread_t thread;
  x[0] = argc - 2;
  pthread_create(&thread, 0, use_net, argv[1]);
  use_other(argv[2]);
  pthread_join(thread, 0);
  printf("%f %f\n", sums[0], sums[1]);
}
"""


def run_build(folder, *arguments, name="net", graph=GRAPH, **environment):
    folder.mkdir(exist_ok=True)
    (folder / "graph.ir").write_text(graph)
    if graph == GRAPH:
        header = b'{"w":{"dtype":"F32","shape":[64,96],"data_offsets":[0,24576]}}'
        (folder / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + WEIGHT.tobytes())
        arguments += ("--weights", "w.safetensors", "--set", "scale=0.5")
    command = [COMMAND, "build", "graph.ir", "-o", "out", "--name", name, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def build(folder, *arguments, **options):
    result = run_build(folder, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return folder / "out"


def inputs(rows=4, picks=4):
    random = np.random.default_rng(rows)
    return random.standard_normal((rows, 64), dtype=np.float32), random.integers(0, rows, picks)


def check(model, *sizes):
    x, ids = inputs(*sizes)
    np.testing.assert_allclose(model(x, ids)[0], (x @ -WEIGHT * 0.5)[ids], atol=2e-5)


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return build(tmp_path_factory.mktemp("fixed"))


@pytest.fixture(scope="module")
def ranged(tmp_path_factory):
    return build(
        tmp_path_factory.mktemp("ranged"), "--shape", "x=1..9,64", "--shape", "input2=2..4", name="other"
    )


def test_fixed_sizes_need_only_the_c_library(fixed):
    check(Built(fixed))
    check(Built(fixed, threads=3))
    needs = subprocess.check_output(["ldd", fixed / "libnet.so"], text=True).splitlines()
    assert all(
        line.split()[0].startswith(("linux-vdso", "libc.", "libm.", "libmvec.", "/")) for line in needs
    )
    assert (fixed / "libnet.so").stat().st_size < 200_000


def test_every_size_in_the_ranges_runs_and_no_other(ranged):
    model = Built(ranged, "other")
    for rows in range(1, 10):
        for picks in range(2, 5):
            check(model, rows, picks)
    with pytest.raises(
        RuntimeError, match=r"input x has size 10 in dimension 0, outside the built range 1\.\.9"
    ):
        model(*inputs(10))


def test_a_shape_that_depends_on_data(tmp_path):
    model = Built(build(tmp_path, graph=SELECTING))
    for count in range(9):
        x = np.arange(8, dtype=np.float32) + count - 7
        np.testing.assert_array_equal(model(x)[0], -x[x > 0])


def test_a_size_whose_kernels_the_build_never_met(tmp_path):
    model = Built(build(tmp_path, "--shape", "x=2..1000000,64", graph=RARE))
    x = inputs(7919)[0] / 50
    np.testing.assert_array_equal(model(x[1:])[0], -x[1:])
    powers = np.exp(x.T.astype(np.float64) @ x)
    np.testing.assert_allclose(model(x)[0], (powers / powers.sum(1, keepdims=True)).cumsum(0), rtol=1e-5)


def test_a_loop_takes_as_many_steps_as_its_data_ask(tmp_path):
    model = Built(build(tmp_path, "--shape", "x=1..40", graph=DOUBLING))
    for length, start, steps in [(1, 1, 7), (3, 20, 1), (40, 2**-10, 12)]:
        last, roots = model(np.full(length, start, np.float32))
        expected = np.outer(start * 2.0 ** np.arange(1, steps + 1), np.ones(length)).astype(np.float32)
        np.testing.assert_array_equal(last, expected[-1])
        np.testing.assert_array_equal(roots, np.sqrt(expected))


def save_layer(path, width=256):
    onnx = pytest.importorskip("onnx")
    weight = np.random.default_rng(1).standard_normal((width, width), dtype=np.float32)
    ports = [[onnx.helper.make_tensor_value_info(name, 1, ["rows", width])] for name in "xy"]
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph([node], "g", *ports, [onnx.numpy_helper.from_array(weight, "w")])
    onnx.save(onnx.helper.make_model(graph), path)
    return weight


@pytest.mark.parametrize(
    "precision, error, rows",
    [("bf16", 0.005, "48"), ("int8", 0.02, "48"), ("int4", 0.15, "48"), ("int8", 0.02, "1..48")],
)
def test_a_precision_gives_what_it_gives_with_the_compiler(tmp_path, precision, error, rows):
    weight = save_layer(tmp_path / "m.onnx")
    options = ["--shape", f"x={rows},256", "--target", "native", "--precision", precision]
    subprocess.run(
        [COMMAND, "build", "m.onnx", "-o", ".", "--name", "net", *options], cwd=tmp_path, check=True
    )
    model, graph = Built(tmp_path), frit.Graph.load(str(tmp_path / "m.onnx"))
    for count in {int(size) for size in rows.split("..")}:
        x = np.random.default_rng(2).standard_normal((count, 256), dtype=np.float32)
        np.testing.assert_array_equal(
            model(x)[0], frit.get_or_compile(graph, [x], precision=precision).run([x])[0]
        )
        assert np.linalg.norm(model(x)[0] - x @ weight) < error * np.linalg.norm(x @ weight)


@pytest.mark.parametrize("form", ["fixed", "ranged"])
def test_calls(form, request):
    model = Built(request.getfixturevalue(form), "net" if form == "fixed" else "other")
    x, ids = inputs()
    own = np.zeros((4, 96), np.float32)
    model(x, ids, into=[own])
    np.testing.assert_array_equal(own, model(x, ids)[0])
    outputs = arrays([None])
    for _ in range(2):  # the second time it holds what the model lent it
        model.run(arrays([x, ids]), outputs)
    for call, message in [
        (lambda: model(x[0], ids), "input x has rank 1, but must have rank 2"),
        (
            lambda: model(x.reshape(2, 128)[:, :63].repeat(2, 0), ids),
            "size 63 in dimension 1, but must have 64",
        ),
        (lambda: model(x, ids, into=[own[:3]]), "output0 has size 3 in dimension 0, but must have 4"),
        (lambda: model(x, ids + 4), "aten::index_select.*out of"),
        (lambda: model.run(None, outputs), "the inputs are NULL"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    check(model)


def test_bad_weights(fixed, ranged, tmp_path):
    good = (fixed / "net.weights").read_bytes()
    for contents, message in [
        (None, "cannot open the weights: No such file"),
        (good[:-1], "cut short"),
        (good[:5], "cut short"),
        (b"something else", "not a file of weights"),
        (good[:8] + b"\x63" + good[9:], "format version 99"),
        ((ranged / "other.weights").read_bytes(), "from another build"),
    ]:
        if contents is not None:
            (tmp_path / "weights").write_bytes(contents)
        with pytest.raises(RuntimeError, match=message):
            Built(fixed, weights=tmp_path / "weights")


def test_exhausted_memory_is_an_error(tmp_path):
    graph = """graph(%x : Float(1)):
      %sizes : int[] = prim::Constant[value=[1048576, 1048576, 64]]()
      %huge : Tensor = aten::expand(%x, %sizes)
      return (%huge)
    """
    with pytest.raises(RuntimeError, match="out of memory"):
        Built(build(tmp_path, graph=graph))(np.ones(1, np.float32))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 processors")
def test_the_best_target_that_the_processor_has_is_chosen(tmp_path):
    # bdver2 needs XOP, which only some old processors of AMD have.
    check(Built(build(tmp_path / "several", "--target", "x86-64,bdver2")))
    if "xop" not in Path("/proc/cpuinfo").read_text():
        with pytest.raises(RuntimeError, match="this processor lacks the .* which the target bdver2 needs"):
            Built(build(tmp_path / "one", "--target", "bdver2"))


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_single_source_builds_alone(fixed, tmp_path, compiler):
    if shutil.which(compiler) is None:
        pytest.skip(f"no {compiler}")
    for name in ("net.h", "net.weights"):
        shutil.copy(fixed / name, tmp_path)
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC"]
    subprocess.run([compiler, *flags, fixed / "net.cpp", "-o", tmp_path / "libnet.so"], check=True)
    check(Built(tmp_path))


@pytest.mark.parametrize("sanitizer", ["thread", pytest.param("address,undefined", marks=pytest.mark.models)])
def test_two_models_on_four_threads_each_in_a_c_program_with_no_environment(tmp_path, sanitizer):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    checked = {"FRIT_CXXFLAGS": " ".join(["-O1", *flags])}
    fixed = build(tmp_path / "fixed", "--shape", "x=2048,64", **checked)
    # The planner's archive holds the barriers of this form, and ThreadSanitizer cannot see into it.
    ranged = build(
        tmp_path / "ranged",
        "--shape",
        "x=2047..2048,64",
        name="other",
        **({} if sanitizer == "thread" else checked),
    )
    (tmp_path / "two.c").write_text(TWO_MODELS)
    command = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Werror", "-pthread", *flags, "two.c"]
    for folder, name in [(fixed, "net"), (ranged, "other")]:
        command += [f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l{name}"]
    subprocess.run(command, cwd=tmp_path, check=True)
    output = subprocess.check_output(
        [tmp_path / "a.out", fixed / "net.weights", ranged / "other.weights"], env={}
    )
    assert [float(word) for word in output.split()] == pytest.approx([-10 * WEIGHT[0, 0]] * 2, rel=1e-4)


@pytest.mark.parametrize(
    "arguments, options, message",
    [
        ([], {"name": "3d net"}, "not a C identifier"),
        (["--shape", "y=1"], {}, "the inputs are x, scale, ids"),
        (["--shape", "x=8..1,64"], {}, "expected a size or a range"),
        (["--shape", "x=1..8"], {}, "has rank 2"),
        (["--shape", "x=4,60..64"], {}, r"the model refuses the sizes \[4, 60\]"),
        (["--target", "no-such-processor"], {}, "--target no-such-processor"),
        ([], {"FRIT_CXXFLAGS": "-DAddresses=+"}, "the compiler exited"),
    ],
)
def test_a_failed_build_leaves_the_folder_as_it_was(tmp_path, arguments, options, message):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/net.h").write_text("old")
    result = run_build(tmp_path, *arguments, **options)
    assert result.returncode == 1 and re.search(message, result.stderr), result.stderr
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {"net.h": "old"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_nothing_behind(tmp_path, number):
    for folder in ("out", "tmp"):
        (tmp_path / folder).mkdir()
    (tmp_path / "out/net.h").write_text("old")
    (tmp_path / "graph.ir").write_text(RARE)
    compiler, noted = tmp_path / "cxx", tmp_path / "compilers"
    stall = f'for word; do [ "$word" = -c ] && echo $$ >> {noted} && exec sleep 60; done'
    compiler.write_text(f'#!/bin/sh\n{stall}\nexec g++ "$@"\n')
    compiler.chmod(0o700)
    process = subprocess.Popen(
        [COMMAND, "build", "graph.ir", "-o", "out", "--name", "net"],
        cwd=tmp_path,
        env=os.environ | {"CXX": str(compiler), "TMPDIR": str(tmp_path / "tmp")},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    while process.poll() is None and not (noted.exists() and noted.read_text()):
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait() == -number
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {"net.h": "old"}
    assert not list((tmp_path / "tmp").iterdir())
    assert not any(Path("/proc", compiler).exists() for compiler in noted.read_text().split())


def test_the_example_embeds_an_encoder(tmp_path):
    onnx = pytest.importorskip("onnx")
    names = ["input_ids", "attention_mask", "token_type_ids"]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Gather", ["table", "input_ids"], ["states"])],
        "g",
        [onnx.helper.make_tensor_value_info(name, 7, ["batch", "length"]) for name in names],
        [onnx.helper.make_tensor_value_info("states", 1, ["batch", "length", 96])],
        [onnx.numpy_helper.from_array(WEIGHT, "table")],
    )
    onnx.save(onnx.helper.make_model(graph), tmp_path / "m.onnx")
    settings = [f"-DMODEL={tmp_path / 'm.onnx'}", f"-DFRIT={COMMAND}", "-DSIZES=1,2..4"]
    subprocess.run(
        ["cmake", "-S", ROOT / "tools/examples/embed", "-B", tmp_path / "b", *settings], check=True
    )
    subprocess.run(["cmake", "--build", tmp_path / "b"], check=True)
    moved = (tmp_path / "b/encoder").rename(tmp_path / "moved")
    output = subprocess.check_output([moved / "embed", moved / "encoder.weights", "5", "9", "2"], env={})
    sums = WEIGHT[[5, 9, 2]].sum(0)
    np.testing.assert_allclose(np.float32(output.split()), sums / np.linalg.norm(sums), atol=1e-5)


def test_names_stay_text_in_the_header(tmp_path):
    helper = pytest.importorskip("onnx.helper")
    name = 'x */\n#error "code" ??/\\'
    ports = [[helper.make_tensor_value_info(each, 1, [2])] for each in (name, name + "y")]
    model = helper.make_model(helper.make_graph([helper.make_node("Neg", [name], [name + "y"])], "g", *ports))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    subprocess.run([COMMAND, "build", "m.onnx", "-o", ".", "--name", "net"], cwd=tmp_path, check=True)
    subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "net.h"], check=True)
    np.testing.assert_array_equal(Built(tmp_path)(np.float32([1, 2]))[0], [-1, -2])
