"""Races the narrow precisions against their peers: `python -m tools.bench.precision FOLDER [NAME...]`."""

import sys
from pathlib import Path
from statistics import geometric_mean

import torch
from onnxruntime.quantization import quantize_dynamic

import onnx

from .engines import TITLES, race, save
from .networks import TUNED
from .report import number, table

TRANSFORMERS = ["vit_small", "minilm_1x16", "minilm_8x128", "bert_128", "whisper_encoder"]


def quantize(folder: Path) -> str:
    """Writes the model for ONNX Runtime's dynamic int8. Without VNNI its products would saturate."""
    if not (folder / "int8.onnx").exists():
        model = onnx.load(folder / "model.onnx")
        del model.graph.value_info[:]
        saturates = "vnni" not in Path("/proc/cpuinfo").read_text()
        quantize_dynamic(
            model,
            folder / "int8.onnx",
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=saturates,
        )
    return "int8.onnx"


def report(precision: str, names: list[str], folder: Path) -> str:
    peer = "openvino" if precision == "bf16" else "onnxruntime"
    rows, ratios = [], []
    for name in names:
        save(TUNED[name], folder / name)
        file = "model.onnx" if precision == "bf16" else quantize(folder / name)
        own, other = race(folder / name, {"frit": "export", peer: file}, precision).values()
        ratios.append(other.seconds / own.seconds)
        times = [number(own.seconds * 1e3), number(other.seconds * 1e3)]
        rows.append([name, *times, f"{ratios[-1]:.2f}", f"{own.error:.1e}", f"{other.error:.1e}"])
    rows.append(["**Geometric mean**", "", "", f"**{geometric_mean(ratios):.2f}**", "", ""])
    return table([f"`{precision}`, ms", "Frit", TITLES[peer], "Speed-up", "Frit's error", "The peer's"], rows)


def main(folder: Path, chosen: list[str]) -> None:
    torch.set_grad_enabled(False)
    for precision, known in (("bf16", list(TUNED)), ("int8", TRANSFORMERS)):
        if names := [name for name in known if name in chosen or not chosen]:
            print(report(precision, names, folder), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
