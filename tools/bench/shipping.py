"""Built libraries against the JIT and ONNX Runtime: python -m tools.bench.shipping LIBRARY MODEL.onnx X.npy

LIBRARY is the folder that `frit build MODEL.onnx --name net --target native` wrote, for a model of one input.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

from .built import Built, arrays

ROUNDS = 7
CALLS = 5


def first_result(engine: str, folder: str, model: str, x: np.ndarray) -> None:
    """From loading the engine's library to the first result, and the memory that this adds to the process."""

    def peak() -> int:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    before, start = peak(), time.perf_counter()
    if engine == "built":
        Built(folder)(x)
    else:
        import onnxruntime

        session = onnxruntime.InferenceSession(model)
        session.run(None, {session.get_inputs()[0].name: x})
    seconds = time.perf_counter() - start
    print(f"First result, {engine}: {seconds * 1e3:.1f} ms, {(peak() - before) / 1024:.0f} MB")


def race(folder: str, model: str, x: np.ndarray) -> None:
    import frit

    built, fusion = Built(folder), frit.get_or_compile(frit.Graph.load(model), [x])
    print(f"Largest difference from the JIT: {abs(built(x)[0] - fusion.run([x])[0]).max():g}")
    inputs, outputs = arrays([x]), arrays([None] * len(built.dtypes))
    calls = {"built": lambda: built.run(inputs, outputs), "JIT": lambda: fusion.run([x])}
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(0.02)  # the other's threads stop spinning
            call()
            for _ in range(CALLS):
                start = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        print(f"A call, {name}: {median(times) * 1e3:.2f} ms")


if __name__ == "__main__":
    library, onnx, example = sys.argv[1:4]
    if len(sys.argv) > 4:
        first_result(sys.argv[4], library, onnx, np.load(example))
    else:
        race(library, onnx, np.load(example))
        for each in ("built", "onnxruntime"):
            subprocess.run([sys.executable, "-m", "tools.bench.shipping", *sys.argv[1:], each], check=True)
