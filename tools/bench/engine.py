"""One engine with one model, in a process of its own. It times a turn for each line that it reads."""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Inputs = list[np.ndarray]
Run = Callable[[Inputs], np.ndarray]

THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
SECONDS_PER_TURN = 0.25


def open_frit(model: Path, x: Inputs, precision: str) -> Run:
    import frit

    fusion = frit.get_or_compile(frit.Graph.load(str(model)), x, precision=precision)
    return lambda x: fusion.run(x)[0]


def open_onnxruntime(model: Path, x: Inputs, precision: str) -> Run:
    """Its precision is that of the file."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda x: session.run(None, dict(zip(names, x)))[0]


def open_openvino(model: Path, x: Inputs, precision: str) -> Run:
    import openvino

    hint = "f32" if precision == "exact" else precision
    settings: dict[str, Any] = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": THREADS}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda x: request.infer(x, share_inputs=True, share_outputs=True)[0]


ENGINES = {"frit": open_frit, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


def serve(engine: str, model: Path, folder: Path, precision: str) -> None:
    x, expected = [np.load(file) for file in sorted(folder.glob("x*.npy"))], np.load(folder / "expected.npy")
    if "AVX2_ONLY" in os.environ and not ctypes.CDLL(os.environ["AVX2_ONLY"]).hideLaterInstructions():
        sys.exit("This machine cannot hide its instructions. If it has none after AVX2, leave out --avx2")
    __import__(engine)
    start = time.perf_counter()
    run = ENGINES[engine](model, x, precision)
    result = run(x)
    print(
        time.perf_counter() - start, np.linalg.norm(result - expected) / np.linalg.norm(expected), flush=True
    )
    for _ in sys.stdin:
        run(x)
        stamps = [time.perf_counter()]
        while len(stamps) < 3 or stamps[-1] < stamps[0] + SECONDS_PER_TURN:
            run(x)
            stamps.append(time.perf_counter())
        print(*np.diff(stamps), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
