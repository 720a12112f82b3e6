"""What Frit spends outside its kernels."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import frit
import torch

from .timing import seconds_per_call
from .workloads import WORKLOADS

COMMAND = Path(frit.__file__).parents[2] / "bin" / "frit"


def launch_seconds(device: str) -> float:
    """A warm launch from C++ of relu(x * y + 1) on 16 elements."""
    graph = frit.Graph()
    x, y = (graph.input(name, "float32", [16]) for name in "xy")
    graph.output(graph.call("aten::relu", x * y + 1.0))
    with tempfile.NamedTemporaryFile("w", suffix=".ir") as file:
        print(graph, file=file, flush=True)
        report = subprocess.check_output([COMMAND, "bench", file.name, "--json", "--device", device])
    return float(json.loads(report)["fused"]["run_seconds"])


def planning_seconds_per_op(name: str) -> float:
    """How much longer the first look-up of a new size takes than the second, for each op of the graph."""
    graph = frit.Graph.load(Path(__file__).parent / "graphs" / f"{name}.ir")
    workload = WORKLOADS[name]
    sizes = [workload.specs(workload.scale["small"] + step) for step in range(41)]
    examples = [[torch.empty(s) if isinstance(s, tuple) else s for s in specs] for specs in sizes]
    calls = [partial(frit.get_or_compile, graph, inputs) for inputs in examples]
    extra = [seconds_per_call(call) - seconds_per_call(call) for call in calls]
    return median(extra) / str(graph).count("aten::")
