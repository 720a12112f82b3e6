"""Prints the seconds from loading an engine's library to its first result, and the bytes that this takes.

Usage: python -m tools.bench.first_result BUILT_FOLDER|MODEL.onnx INPUTS.npz
"""

import sys
import time
from pathlib import Path

import numpy as np

from .built import Built


def peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def main(model: Path, inputs: dict[str, np.ndarray]) -> None:
    before, start = peak_bytes(), time.perf_counter()
    if model.is_dir():
        built = Built(model)
        built(*inputs.values())
    else:
        import onnxruntime

        session = onnxruntime.InferenceSession(model)
        session.run(None, inputs)
    print(time.perf_counter() - start, peak_bytes() - before)


if __name__ == "__main__":
    main(Path(sys.argv[1]), dict(np.load(sys.argv[2])))
