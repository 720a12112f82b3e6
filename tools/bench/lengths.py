"""A server's load: 300 sentences of random length, planning included. Usage: lengths.py MINILM.onnx

Run it twice, as the first run fills the disk cache.
"""

import subprocess
import sys
import time
from importlib import import_module

import numpy as np

CALLS = 300
LONGEST = 256


def serve(engine: str, path: str) -> None:
    session = import_module(engine).InferenceSession(path)
    names = [port.name for port in session.get_inputs()]
    random = np.random.default_rng(0)
    sentences = [
        random.integers(1000, 20000, (1, length)) for length in random.integers(1, LONGEST + 1, CALLS)
    ]
    start = time.perf_counter()
    for ids in sentences:
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        session.run(None, {name: feeds[name] for name in names})
    print(f"{engine:12} {time.perf_counter() - start:6.2f} s", end="")
    if engine == "frit.onnx":
        counters = import_module("frit").counters()
        print(f"  {counters['plans']} plans, {counters.get('compiler_runs', 0)} runs of the compiler", end="")
    print()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        serve(sys.argv[2], sys.argv[1])
    else:
        for name in ("frit.onnx", "onnxruntime"):
            subprocess.run([sys.executable, __file__, sys.argv[1], name], check=True)
