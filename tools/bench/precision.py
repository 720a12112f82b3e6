"""Races the narrow precisions, and files that are already quantized, against their peers."""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import huggingface_hub
import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization

import onnx

from .engines import TITLES, race, save
from .networks import TUNED
from .report import number, table

TRANSFORMERS = ["vit_small", "minilm_1x16", "minilm_8x128", "bert_128", "whisper_encoder"]
CALIBRATION_IMAGES = 4
# Without VNNI, ONNX Runtime's products of full bytes saturate.
SATURATES = "vnni" not in Path("/proc/cpuinfo").read_text()

# A folder with inputs and the float32 result, and the files in it that Frit and its peer open.
Entry = tuple[Path, str, str]


def without_shapes(file: Path) -> onnx.ModelProto:
    """The quantizer infers shapes again, and refuses some of those that PyTorch wrote."""
    model = onnx.load(file)
    del model.graph.value_info[:]
    return model


def floats(name: str, root: Path) -> Entry:
    save(TUNED[name], root / name)
    return root / name, "export", "model.onnx"


def dynamic_int8(name: str, root: Path) -> Entry:
    folder = floats(name, root)[0]
    if not (folder / "int8.onnx").exists():
        quantization.quantize_dynamic(
            without_shapes(folder / "model.onnx"),
            folder / "int8.onnx",
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=SATURATES,
        )
    return folder, "export", "int8.onnx"


class Images(quantization.CalibrationDataReader):
    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        images = np.random.default_rng(0).standard_normal((CALIBRATION_IMAGES, *shape), np.float32)
        self.feeds = ({name: image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def static_resnet50(root: Path) -> Entry:
    """Unsigned activations and signed weights, which ONNX Runtime runs fastest on x86-64."""
    folder = floats("resnet50", root)[0]
    if not (folder / "qdq.onnx").exists():
        model = without_shapes(folder / "model.onnx")
        quantization.quantize_static(
            model,
            folder / "qdq.onnx",
            Images(model.graph.input[0].name, np.load(folder / "x.npy").shape),
            quant_format=quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            reduce_range=SATURATES,
        )
    return folder, "qdq.onnx", "qdq.onnx"


def published_minilm(root: Path) -> Entry:
    """The dynamically quantized file that its publisher offers, with 128 tokens."""
    folder, source = root / "minilm_quantized", "Xenova/all-MiniLM-L6-v2"
    if not (folder / "expected.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(
            huggingface_hub.hf_hub_download(source, "onnx/model_quantized.onnx"), folder / "int8.onnx"
        )
        tokens = np.random.default_rng(0).integers(1000, 20000, (1, 128))
        feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
        session = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download(source, "onnx/model.onnx"))
        for place, each in enumerate(session.get_inputs()):
            np.save(folder / f"x{place}.npy", feed[each.name])
        np.save(folder / "expected.npy", session.run(None, feed)[0])
    return folder, "int8.onnx", "int8.onnx"


FILES = {"minilm_quantized": published_minilm, "resnet50_qdq": static_resnet50}
# For each table: Frit's precision, the peer, the models, and what prepares one.
TABLES: dict[str, tuple[str, str, list[str], Callable[[str, Path], Entry]]] = {
    "bf16": ("bf16", "openvino", list(TUNED), floats),
    "int8": ("int8", "onnxruntime", TRANSFORMERS, dynamic_int8),
    "files": ("exact", "onnxruntime", list(FILES), lambda name, root: FILES[name](root)),
}


def report(title: str, names: list[str], root: Path) -> str:
    precision, peer, _, prepare = TABLES[title]
    rows, ratios = [], []
    for name in names:
        folder, own_file, other_file = prepare(name, root)
        own, other = race(folder, {"frit": own_file, peer: other_file}, precision).values()
        ratios.append(other.seconds / own.seconds)
        times = [number(own.seconds * 1e3), number(other.seconds * 1e3)]
        rows.append([name, *times, f"{ratios[-1]:.2f}", f"{own.error:.1e}", f"{other.error:.1e}"])
    rows.append(["**Geometric mean**", "", "", f"**{geometric_mean(ratios):.2f}**", "", ""])
    return table([f"`{title}`, ms", "Frit", TITLES[peer], "Speed-up", "Frit's error", "The peer's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.precision", description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models between runs")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--models", nargs="+", choices=[*TUNED, *FILES], default=[*TUNED, *FILES])
    options = parser.parse_args()
    chosen = {
        title: [name for name in TABLES[title][2] if name in options.models] for title in options.tables
    }
    if not any(chosen.values()):
        parser.error("none of those models is in those tables")
    torch.set_grad_enabled(False)
    for title, names in chosen.items():
        if names:
            print(report(title, names, options.folder), flush=True)


if __name__ == "__main__":
    main()
