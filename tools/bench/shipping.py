"""Built libraries against the JIT and ONNX Runtime: python -m tools.bench.shipping [PRECISION...]"""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import frit
import numpy as np

from .built import Built, arrays
from .report import number, table

COMMAND = Path(frit._core.__file__).parents[2] / "bin/frit"
PRECISIONS = ["exact", "bf16", "int8", "int4"]
ROUNDS = 10
CALLS = 8
STARTS = 5
SETTLE_SECONDS = 0.03  # the other side's threads stop spinning


@dataclass
class Case:
    title: str
    model: Path
    inputs: dict[str, np.ndarray]
    ranges: str = ""  # of every input
    precisions: tuple[str, ...] = tuple(PRECISIONS)


def image_model(architecture: str, folder: Path) -> Path:
    import torch

    from .networks import image

    torch.manual_seed(0)
    model, x = image(architecture)
    path = folder / f"{architecture}.onnx"
    torch.onnx.export(model.eval(), (x,), path, input_names=["x"], verbose=False)
    return path


def cases(folder: Path) -> list[Case]:
    from huggingface_hub import hf_hub_download

    random = np.random.default_rng(0)
    picture = {"x": random.standard_normal((1, 3, 224, 224), dtype=np.float32)}
    ids = random.integers(1000, 20000, (1, 64))
    sentence = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return [
        Case("ResNet-18", image_model("resnet18", folder), picture),
        Case("MobileNetV3", image_model("mobilenetv3_large_100", folder), picture, precisions=("exact",)),
        Case("MiniLM, 1 by 64", minilm, sentence),
        Case("MiniLM, 1 by 8..128, at 64", minilm, sentence, "1,8..128"),
    ]


def build(case: Case, precision: str, folder: Path) -> None:
    folder.mkdir()
    np.savez(folder / "inputs.npz", **case.inputs)  # type: ignore[arg-type]
    command = [COMMAND, "build", case.model, folder / "inputs.npz", "-o", folder, "--name", "net"]
    command += ["--target", "native", "--precision", precision]
    command += [f"--shape={name}={case.ranges}" for name in case.inputs if case.ranges]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)


def race(case: Case, precision: str, folder: Path) -> list[str]:
    x = list(case.inputs.values())
    built, fusion = (
        Built(folder),
        frit.get_or_compile(frit.Graph.load(str(case.model)), x, precision=precision),
    )
    expected = fusion.run(x)[0]
    difference = np.linalg.norm(built(*x)[0] - expected) / np.linalg.norm(expected)
    inputs, outputs = arrays(x), arrays([None] * len(built.dtypes))
    calls = [lambda: built.run(inputs, outputs), lambda: fusion.run(x)]
    seconds: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for call, times in zip(calls, seconds, strict=True):
            time.sleep(SETTLE_SECONDS)
            call()
            for _ in range(CALLS):
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
    own, jit = map(median, seconds)
    size = (folder / "libnet.so").stat().st_size
    return [
        f"{size / 1e3:,.0f}",
        number(own * 1e3),
        number(jit * 1e3),
        f"{own / jit:.2f}",
        f"{difference:.0e}",
    ]


def first_results(case: Case, folder: Path) -> list[str]:
    cells, times = [], []
    for model in (folder, case.model):
        command = [sys.executable, "-m", "tools.bench.first_result", str(model), str(folder / "inputs.npz")]
        starts = [list(map(float, subprocess.check_output(command).split())) for _ in range(STARTS)]
        seconds, size = map(median, zip(*starts, strict=True))
        cells.append(f"{number(seconds * 1e3)} ms, {size / 1e6:.0f} MB")
        times.append(seconds)
    return [*cells, f"{times[0] / times[1]:.2f}"]


def main(precisions: list[str]) -> None:
    calls, starts = [], []
    with tempfile.TemporaryDirectory() as name:
        for position, case in enumerate(cases(Path(name))):
            for precision in (each for each in case.precisions if each in precisions):
                print(case.title, precision, file=sys.stderr)
                folder = Path(name) / f"{position}-{precision}"
                build(case, precision, folder)
                calls.append([case.title, precision, *race(case, precision, folder)])
                if precision == "exact":
                    starts.append([case.title, *first_results(case, folder)])
                (folder / "net.weights").unlink()
    print(table(["Model", "Precision", "Library, KB", "Built, ms", "JIT, ms", "Ratio", "Difference"], calls))
    print()
    print(table(["To the first result", "Built", "ONNX Runtime", "Ratio"], starts))


if __name__ == "__main__":
    main(sys.argv[1:] or PRECISIONS)
