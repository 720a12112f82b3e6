"""ResNet-18 and MiniLM, built for AArch64 at each precision and run under qemu."""

import functools
import os
import subprocess
from pathlib import Path

import frit
import numpy as np
import onnxruntime
import pytest
import torch

pytestmark = pytest.mark.models

ROOT = Path(__file__).parents[2]
COMPILER = "aarch64-linux-gnu-g++"
# Emulated processors, and the target that has all of each one's instructions.
TARGETS = {
    "cortex-a53": "armv8-a",
    "neoverse-n1": "armv8.2-a+dotprod",
    "max": "armv8.2-a+dotprod+i8mm+bf16",
}
# Of a whole model's relative error.
BOUNDS = {"exact": 1e-5, "bf16": 0.02, "int8": 0.08, "int4": 0.35}
# Each model's processor at each precision. They take turns, as each case costs a build.
PROCESSORS = {
    "resnet18": ["cortex-a53", "max", "neoverse-n1", "cortex-a53"],
    "minilm-5": ["max", "cortex-a53", "cortex-a53", "max"],  # few rows have cores of their own
    "minilm-16": ["neoverse-n1", "max", "max", "neoverse-n1"],
}


def run(*command, **variables):
    return subprocess.check_output([str(word) for word in command], env=os.environ | variables, text=True)


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    """Gives a model's path, the files of its inputs, and its result in float32."""
    run(ROOT / "tools/setup.sh", "arm")

    @functools.cache
    def prepare(name):
        folder = tmp_path_factory.mktemp(name)
        if name == "resnet18":
            import timm

            model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
            path, x = folder / "exported", torch.randn(1, 3, 64, 64)  # small, as qemu is slow
            frit.export(model, [x], path)
            inputs, expected = {"x": x.numpy()}, model(x).detach().numpy()
        else:
            from huggingface_hub import hf_hub_download

            path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
            ids = np.int64([[101, *range(2000, 1998 + int(name.split("-")[1])), 102]])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            [expected] = onnxruntime.InferenceSession(path).run(None, inputs)
        for key, value in inputs.items():
            np.save(folder / key, value)
        return path, [folder / f"{key}.npy" for key in inputs], expected.ravel()

    return prepare


@pytest.mark.parametrize(
    ("name", "precision", "processor"),
    [(name, *case) for name, row in PROCESSORS.items() for case in zip(BOUNDS, row, strict=True)],
)
def test_models_on_arm(prepare, name, precision, processor, tmp_path):
    model, inputs, expected = prepare(name)
    options = ["-o", tmp_path, "--name", "net", "--precision", precision, "--target", TARGETS[processor]]
    run(ROOT / "build/bin/frit", "build", model, *inputs, *options, CXX=COMPILER)
    caller = tmp_path / "caller"
    sources = ROOT / "tests/matrix/caller.cpp", tmp_path / "libnet.so"
    run(COMPILER, *sources, "-I", tmp_path, f"-Wl,-rpath,{tmp_path}", "-o", caller)
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor]
    actual = np.float32(run(*emulator, caller, tmp_path / "net.weights", *inputs).split())
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    print(f"{name} {precision} {processor}: {error:.2g}")
    assert error < BOUNDS[precision]
