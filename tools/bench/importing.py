"""What it costs to come through ONNX: `python -m tools.bench.importing`.

It races each model from both of PyTorch's exporters against the same from frit.export. Then it loads
BERT-base in a new process, up to its first result, with Frit and with ONNX Runtime.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import frit
import numpy
import timm
import torch
import transformers

from .timing import race

ONNX_FILES = {"torchscript.onnx": False, "dynamo.onnx": True}
LOADS = 5

# The peak comes from /proc, as getrusage would count the parent's.
FIRST_RESULT = """
import importlib, re, sys, time, numpy
engine, x = importlib.import_module(sys.argv[1]), numpy.load(sys.argv[3])
start = time.perf_counter()
engine.InferenceSession(sys.argv[2]).run(None, {"x": x})
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class Encoder(torch.nn.Module):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(source)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens)[0]


MODELS = {
    "resnet18": lambda: (timm.create_model("resnet18"), torch.randn(1, 3, 224, 224)),
    "vit_small": lambda: (timm.create_model("vit_small_patch16_224"), torch.randn(1, 3, 224, 224)),
    "minilm": lambda: (
        Encoder("sentence-transformers/all-MiniLM-L6-v2"),
        torch.randint(1000, 20000, (1, 16)),
    ),
    "bert": lambda: (Encoder("google-bert/bert-base-uncased"), torch.randint(1000, 20000, (1, 128))),
}


def export_all(model: torch.nn.Module, x: torch.Tensor, folder: Path) -> None:
    frit.export(model, (x,), folder / "export")
    for name, dynamo in ONNX_FILES.items():
        torch.onnx.export(model, (x,), str(folder / name), dynamo=dynamo, input_names=["x"], verbose=False)
    numpy.save(folder / "x.npy", x.numpy())


def race_routes(name: str, folder: Path) -> None:
    inputs = [numpy.load(folder / "x.npy")]
    fusions = {
        route: frit.get_or_compile(frit.Graph.load(folder / route), inputs)
        for route in ["export", *ONNX_FILES]
    }
    seconds = race({route: partial(fusion.run, inputs) for route, fusion in fusions.items()})
    print(name, *(f"{route} {time * 1e3:.2f} ms" for route, time in seconds.items()), sep=", ")


def time_loading(folder: Path) -> None:
    for name in ONNX_FILES:
        for engine in ("frit.onnx", "onnxruntime"):
            command = [sys.executable, "-c", FIRST_RESULT, engine, str(folder / name), str(folder / "x.npy")]
            runs = [map(float, subprocess.check_output(command).split()) for _ in range(LOADS)]
            seconds, kibibytes = min(tuple(run) for run in runs)
            print(f"{name} on {engine}: first result after {seconds:.2f} s, peak {kibibytes / 1024:.0f} MiB")


@torch.no_grad()
def main() -> None:
    for name, build in MODELS.items():
        model, x = build()
        with tempfile.TemporaryDirectory() as folder:
            export_all(model.eval(), x, Path(folder))
            race_routes(name, Path(folder))
            if name == "bert":
                time_loading(Path(folder))


if __name__ == "__main__":
    main()
