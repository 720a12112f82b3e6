"""Races whole models on Frit, ONNX Runtime and OpenVINO. Idle thread pools spin, so each has a process."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import frit
import numpy as np
import torch

from .networks import Network
from .report import number, table

ROUNDS = 7
SETTLE_SECONDS = 0.1  # longer than any of the three spins after its last call
MAX_RELATIVE_ERROR = 1e-4
TITLES = {"frit": "Frit", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


@dataclass
class Result:
    first_seconds: float  # from opening the model
    error: float  # relative to eager's result
    seconds: float


def save(build: Callable[[], Network], folder: Path) -> None:
    """Writes the model for the example's sizes alone, which suits the peers best."""
    if (folder / "expected.npy").exists():
        return
    torch.manual_seed(0)
    model, x = build()
    frit.export(model.eval(), [x], folder / "export", dynamic_shapes=False)
    torch.onnx.export(model, (x,), folder / "model.onnx", verbose=False)
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "expected.npy", model(x).numpy())


def race(folder: Path, files: dict[str, str], precision: str = "exact") -> dict[str, Result]:
    """`files` names the model that each engine opens."""
    results: dict[str, Result] = {}
    samples: dict[str, list[float]] = {engine: [] for engine in files}
    with contextlib.ExitStack() as stack:
        pipes = {}
        for engine, file in files.items():
            command = [
                sys.executable,
                "-m",
                "tools.bench.engine",
                engine,
                str(folder / file),
                str(folder),
                precision,
            ]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            assert process.stdin and process.stdout
            pipes[engine] = process.stdin, process.stdout
            first_seconds, error = map(float, process.stdout.readline().split())
            results[engine] = Result(first_seconds, error, 0)
        for _ in range(ROUNDS):
            for engine, (ask, answer) in pipes.items():
                time.sleep(SETTLE_SECONDS)
                print(file=ask, flush=True)
                samples[engine] += map(float, answer.readline().split())
    for engine, result in results.items():
        result.seconds = median(samples[engine])
    return results


def report(networks: dict[str, Callable[[], Network]], folder: Path, engines: list[str]) -> str:
    rows, ratios = [], []
    for name, build in networks.items():
        save(build, folder / name)
        results = race(
            folder / name, {engine: "export" if engine == "frit" else "model.onnx" for engine in engines}
        )
        own = results["frit"]
        if not own.error <= MAX_RELATIVE_ERROR:
            sys.exit(f"{name}: Frit's relative error is {own.error}")
        ratios.append(min(results[engine].seconds for engine in engines[1:]) / own.seconds)
        times = [number(result.seconds * 1e3) for result in results.values()]
        rows.append([name, *times, f"{ratios[-1]:.2f}", f"{own.error:.0e}", f"{own.first_seconds:.2f}"])
    rows.append(["**Geometric mean**", *[""] * len(engines), f"**{geometric_mean(ratios):.2f}**", "", ""])
    header = ["Milliseconds", *(TITLES[engine] for engine in engines), "Speed-up", "Error", "First result, s"]
    return table(header, rows)
