"""Checks Frit with the oldest and newest compilers, fmt and PyTorch, on emulated Arm, and as pip installs it.

usage: matrix.py [PATTERN...]    runs the rows whose names match, or all. It needs build/bin/frit.
What Debian lacks comes from conda-forge, through micromamba, into build-matrix/.
"""

import array
import ast
import fnmatch
import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build-matrix"
FRIT = ROOT / "build/bin/frit"
SAMPLE = ROOT / "tests/matrix/sample.ir"
UV = ROOT / "build-wheel/tools/bin/uv"
UNOPTIMISED = "-Ccmake.build-type=None"
JOBS = os.environ.get("JOBS", str(os.cpu_count()))
ARM_GCC = "aarch64-linux-gnu-g++"
ARM_CLANG = "clang++ --target=aarch64-linux-gnu"
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def run(*command, **variables):
    words = [str(word) for word in command]
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    result = subprocess.run(words, env=environment, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{' '.join(words)}\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result.stdout


def conda(name, *packages):
    if not (WORK / name / "conda-meta").exists():
        run("micromamba", "create", "-y", "-p", WORK / name, "-c", "conda-forge", *packages)
    return WORK / name


def compiler(name):
    if name == "g++-16":  # with an older glibc than the one that runs
        return conda("gxx-16", "gxx_linux-64=16", "sysroot_linux-64=2.28") / "bin/x86_64-conda-linux-gnu-g++"
    run("tools/setup.sh", name)
    return name.replace("clang", "clang++")


def write_inputs(folder):
    """A .npy file for each input of the sample."""
    numbers = random.Random(0)
    paths = []
    for sizes in re.findall(r"Float(\(.*?\))", SAMPLE.read_text()):
        header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {sizes}}}".ljust(117) + "\n"
        values = array.array("f", [numbers.random() for _ in range(math.prod(ast.literal_eval(sizes)))])
        paths.append(folder / f"input{len(paths)}.npy")
        paths[-1].write_bytes(b"\x93NUMPY\1\0\x76\0" + header.encode() + values.tobytes())
    return paths


def assert_close(actual, expected, where):
    for a, b in zip(actual, expected, strict=True):
        assert math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-5), f"{where} gives {a} for {b}"


def results(frit, **variables):
    """The sample's outputs, all float32, end to end."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "out.safetensors"
        run(frit, "run", SAMPLE, *write_inputs(Path(folder)), "-o", path, FRIT_CACHE_DIR=folder, **variables)
        data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    spans = [entry["data_offsets"] for _, entry in sorted(json.loads(data[8:start]).items())]
    return array.array("f", b"".join(data[start + first : start + last] for first, last in spans))


def assert_no_spill(listing, multiply, stack, where):
    """Looks at the innermost loops that hold one or more whole register tiles."""
    tiles, lines = [], {}
    for address, text in re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE):
        lines[address] = text
        if branch := re.match(r"(?:j\w+|b|b\.\w+|[ct]bn?z)\s.*?(\w+) <", text):
            loop = (
                "\n".join(list(lines.values())[list(lines).index(branch[1]) :]) if branch[1] in lines else ""
            )
            tiles += [loop] if loop.count(multiply) in (24, 48) else []
            lines = {}
    assert tiles, f"{where}: no loop has 24 or 48 multiply-adds"
    assert not any(re.search(stack, tile) for tile in tiles), f"{where}: the register tile spills"


def check_kernels(name, frit=FRIT):
    cxx = compiler(name)
    expected = results(frit, CXX="no-such-compiler")
    for march in ("native", "x86-64"):
        actual = results(frit, CXX=cxx, FRIT_CXXFLAGS=f"-march={march}")
        assert_close(actual, expected, march)
    for march in ("x86-64-v3", "x86-64-v4"):
        with tempfile.TemporaryDirectory() as folder:
            inputs = write_inputs(Path(folder))
            run(FRIT, "build", SAMPLE, *inputs, "-o", folder, "--name", "net", "--target", march, CXX=cxx)
            listing = run("objdump", "-d", "--no-show-raw-insn", f"{folder}/libnet.so")
        assert_no_spill(listing, "vfmadd231ps", r"[yz]mm.*\(%r[sb]p\)|\(%r[sb]p\).*[yz]mm", march)


def fmt_prefix(version):
    return conda(f"fmt-{version.split('.')[0]}", f"fmt={version}", "--no-deps")


def build(name, targets, *options):
    """Unoptimised, as building takes longer than running."""
    folder = WORK / f"build-{name}"
    common = ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_BUILD_TYPE=None", "-DFRIT_CUDA=OFF"]
    run("cmake", "-S", ROOT, "-B", folder, "-G", "Unix Makefiles", *common, *options)
    run("cmake", "--build", folder, "-j", JOBS, "--target", *targets, "--", "-k")
    return folder / "bin"


def check_library(name, fmt):
    # conda's compiler does not look in /usr/include, so every row gets copies of the other headers.
    prefix = conda("headers", "cli11", "nlohmann_json", "xxhash", "zlib")
    options = [f"-DCMAKE_CXX_COMPILER={compiler(name)}", f"-DCMAKE_PREFIX_PATH={fmt_prefix(fmt)};{prefix}"]
    if name.startswith("clang"):  # Debian holds the OpenMP library of one clang at a time
        openmp = conda("openmp", "llvm-openmp")
        options.append(f"-DCMAKE_CXX_FLAGS=-isystem {openmp}/include")
        options.append(f"-DCMAKE_EXE_LINKER_FLAGS=-L{openmp}/lib -Wl,-rpath,{openmp}/lib")
    check_kernels(name, build(name, ["frit_cli"], "-DFRIT_BUILD_TESTS=OFF", *options) / "frit")


@cache
def distributions():
    """What `make wheel` gives, but unoptimised, and so kept out of dist/."""
    folder = WORK / "dist"
    shutil.rmtree(folder, ignore_errors=True)
    run("tools/setup.sh", "build", "python")
    run("tools/wheel.sh", UNOPTIMISED, DIST=folder, CMAKE_BUILD_PARALLEL_LEVEL=JOBS)
    return folder


def check_installed(python, source, *options, **variables):
    """Installs Frit into a new environment outside the checkout, and uses it there."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(python, "-m", "venv", folder / "venv")
        python = folder / "venv/bin/python"
        run(python, "-m", "pip", "install", "--no-cache-dir", source, *options, **variables)
        # uv installs PyTorch in a fraction of pip's time.
        (folder / "excluded.txt").write_text("triton")
        packages = ["torch~=2.16.0", "safetensors", "onnx", "--excludes", folder / "excluded.txt"]
        run(UV, "pip", "install", "--python", python, *packages)
        run(python, "-I", ROOT / "tests/matrix/installed.py", folder)


def check_wheels():
    wheels = sorted(distributions().glob("*manylinux*.whl"))
    assert any("abi3" in wheel.name for wheel in wheels), "there is no wheel for the stable ABI"
    for wheel in wheels:
        if "abi3" in wheel.name:  # on a later Python than the one it was built for
            check_installed(conda("python-3.13", "python=3.13") / "bin/python", wheel)
        else:
            check_installed("python3", wheel)


def check_source(kind, name):
    """Builds as on a machine that has only a compiler: it sees /usr/include without the libraries."""
    commit = run("git", "rev-parse", "HEAD").strip()
    source = next(distributions().glob("*.tar.gz")) if kind == "sdist" else f"git+file://{ROOT}@{commit}"
    include = WORK / "bare/usr/include"
    shutil.rmtree(include, ignore_errors=True)
    include.mkdir(parents=True)
    for path in Path("/usr/include").iterdir():
        if not re.match(r"fmt$|CLI$|nlohmann$|xxh|zlib|zconf|boost$|doctest$", path.name):
            (include / path.name).symlink_to(path)
    check_installed(
        "python3",
        source,
        UNOPTIMISED,
        "-Ccmake.define.FRIT_CUDA=OFF",
        "-Ccmake.define.CMAKE_IGNORE_PREFIX_PATH=/;/usr;/usr/local",
        CXX=compiler(name),
        CXXFLAGS=f"-isysroot {WORK / 'bare'}",
        CMAKE_BUILD_PARALLEL_LEVEL=JOBS,
    )


def check_torch(version):
    packages = ["python=3.12", f"pytorch-cpu={version}", "pytest", "safetensors", "numpy", "pip"]
    python = conda(f"torch-{version}", *packages) / "bin/python"
    run(python, "-m", "pip", "install", "--force-reinstall", "--no-deps", *distributions().glob("*abi3*.whl"))
    files = [f"tests/python/test_{name}.py" for name in ("backend", "compile", "programs")]
    run(python, "-m", "pytest", "-q", "--show-capture=no", *files)


def check_arm_library():
    run("tools/setup.sh", "arm")
    options = ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_CXX_COMPILER={ARM_GCC}"]
    options.append(f"-DFRIT_FMT_DIR={fmt_prefix('8.0.1')}/include")
    options.append("-DCMAKE_CXX_FLAGS=-O1")  # unoptimised code is too slow to emulate
    folder = build("arm", ["ops_tests", "fusion_tests"], *options)
    run(*QEMU, folder / "ops_tests", "--test-case=kernels*sample*", CXX=ARM_GCC)
    run(*QEMU, folder / "fusion_tests", "--test-case=random graphs agree with the interpreter", CXX=ARM_GCC)


def check_arm_kernels(cxx):
    """Builds the sample for Arm and runs it, and reads the inner loop of the 6 x 4 register tile."""
    run("tools/setup.sh", "arm", "test")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = write_inputs(folder)
        run(FRIT, "build", SAMPLE, *inputs, "-o", folder, "--name", "net", CXX=cxx)
        caller, library = folder / "caller", folder / "libnet.so"
        run(
            ARM_GCC,
            SAMPLE.with_name("caller.cpp"),
            "-I",
            folder,
            library,
            f"-Wl,-rpath,{folder}",
            "-o",
            caller,
        )
        actual = map(float, run(*QEMU, caller, folder / "net.weights", *inputs).split())
        assert_close(actual, results(FRIT, CXX="no-such-compiler"), "Arm")
        listing = run("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", library)
    assert_no_spill(listing, "fmla", r"\[sp", "Arm")


ROWS = {
    **{
        f"kernels-{name}": partial(check_kernels, name)
        for name in ("g++-11", "g++-16", "clang-13", "clang-22")
    },
    "arm-kernels-g++": partial(check_arm_kernels, ARM_GCC),
    "arm-kernels-clang": partial(check_arm_kernels, ARM_CLANG),
    "arm-library": check_arm_library,
    "library-g++-11": partial(check_library, "g++-11", "8.0.1"),
    "library-g++-16": partial(check_library, "g++-16", "12"),
    "library-clang-13": partial(check_library, "clang-13", "8.0.1"),
    "library-clang-22": partial(check_library, "clang-22", "12"),
    "install-wheels": check_wheels,
    "install-sdist": partial(check_source, "sdist", "g++-12"),
    "install-git": partial(check_source, "git", "g++-11"),
    "torch-2.10": partial(check_torch, "2.10"),
}


def main():
    names = [name for name in ROWS if any(fnmatch.fnmatch(name, pattern) for pattern in sys.argv[1:] or "*")]
    failed = 0
    for name in names:
        start = time.monotonic()
        try:
            ROWS[name]()
            print(f"ok     {name} ({time.monotonic() - start:.0f} s)", flush=True)
        except (AssertionError, OSError, ValueError) as error:
            failed += 1
            print(f"FAILED {name}: {error}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return failed > 0 or not names


if __name__ == "__main__":
    sys.exit(main())
