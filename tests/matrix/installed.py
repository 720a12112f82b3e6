"""Uses an installed Frit as a new user would. matrix.py runs it with the Python of a fresh environment.

usage: installed.py FOLDER    where it may write
"""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import frit
import frit.onnx
import numpy as np

import onnx

PACKAGE = Path(frit.__path__[0])
FRIT = Path(sys.executable).with_name("frit")
MODEL = """<ir_version: 10, opset_import: ["": 21]>
    g (float[rows, 32] x) => (float[rows, 8] y) { product = MatMul(x, weight)  y = Tanh(product) }"""
ONE_POOL = """
import os, re, {first}, frit, torch

model, x = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU()), torch.randn(2048, 256)
with torch.no_grad():
    expected = model(x)
    fast = torch.compile(model, backend="frit", fullgraph=True)
    torch.testing.assert_close(fast(x), expected)
    direct = frit.compile(model)  # which cannot fall back to PyTorch
    torch.testing.assert_close(direct(x), expected)
libraries = set(re.findall(r"/\\S*/lib[gi]?omp[^/\\s]*", open("/proc/self/maps").read()))
assert len(libraries) == 1, libraries
"""
OUTSIDE_PROJECT = """cmake_minimum_required(VERSION 3.22)
project(Outside CXX)
find_package(frit 0.1 REQUIRED)
add_executable(run_model {source})
target_link_libraries(run_model PRIVATE frit::frit)
"""


def run(*command):
    return subprocess.run(
        [str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def check_package():
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    assert frit.__version__ == importlib.metadata.version("frit")
    run(FRIT, "doctor")
    for binary in (PACKAGE / "bin/frit", PACKAGE / "lib/libfrit.so", *PACKAGE.glob("_core*.so")):
        needed = run("ldd", binary)
        assert not any(text in needed for text in ("libfmt", "libboost", "libxxhash", "not found")), needed


def check_onnx_model():
    random = np.random.default_rng(0)
    x, weight = random.random((5, 32), "f"), random.random((32, 8), "f") - 0.5
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, "model.onnx")
    np.save("x.npy", x)

    run(FRIT, "run", "model.onnx", "x.npy", "-o", "y.npy")
    results = [np.load("y.npy"), *frit.onnx.InferenceSession("model.onnx").run(None, {"x": x})]
    for folder, sizes in (("fixed", "5,32"), ("ranged", "1..9,32")):
        run(FRIT, "build", "model.onnx", "-o", folder, "--name", "net", "--shape", f"x={sizes}")
        run(
            "c++", Path(__file__).with_name("caller.cpp"), "-I", folder, f"{folder}/libnet.so", "-o", "caller"
        )
        printed = run("env", "-i", f"LD_LIBRARY_PATH={folder}", "./caller", f"{folder}/net.weights", "x.npy")
        results.append(np.float32(printed.split()).reshape(5, 8))
    for result in results:
        np.testing.assert_allclose(result, np.tanh(x @ weight), atol=1e-5)


def check_torch():
    for first in ("torch", "frit"):
        run(sys.executable, "-I", "-c", ONE_POOL.format(first=first))


def check_cmake_package():
    source = Path(__file__).parents[2] / "tools/examples/run_model.cpp"
    Path("CMakeLists.txt").write_text(OUTSIDE_PROJECT.format(source=source))
    run("cmake", "-B", "outside", f"-DCMAKE_PREFIX_PATH={PACKAGE}")
    run("cmake", "--build", "outside")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    os.environ["FRIT_CACHE_DIR"] = os.path.abspath("cache")
    check_package()
    check_onnx_model()
    check_torch()
    check_cmake_package()
