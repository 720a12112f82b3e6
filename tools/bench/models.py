"""Races whole models with their pretrained weights, frozen on both sides."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import frit
import torch
import torch._functorch.config
import torch._inductor.config
from torch._functorch import aot_autograd

from .kernels import Row
from .timing import Contender, race, seconds_per_call

MODELS = {
    "resnet18, batch 1": ("timm/resnet18.a1_in1k", 1),
    "resnet18, batch 16": ("timm/resnet18.a1_in1k", 16),
    "bert-base, 128 tokens": ("google-bert/bert-base-uncased", 1),
    "gpt2, 128 tokens": ("openai-community/gpt2", 1),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens)[0]


def load(name: str, device: str) -> tuple[torch.nn.Module, torch.Tensor]:
    source, batch = MODELS[name]
    torch.manual_seed(0)
    if source.startswith("timm/"):
        import timm

        model = timm.create_model(f"hf_hub:{source}", pretrained=True)
        return model.eval().to(device), torch.randn(batch, 3, 224, 224, device=device)
    import transformers

    kind = transformers.AutoModelForCausalLM if "gpt2" in source else transformers.AutoModel
    model = FirstOutput(kind.from_pretrained(source, use_cache=False))
    return model.eval().to(device), torch.randint(1000, 20000, (batch, 128), device=device)


def seconds_after_capture(first_call: Contender) -> float:
    """From when Dynamo and AOTAutograd have captured the graph, until the first result."""
    captured = []
    capture = aot_autograd.aot_stage1_graph_capture

    def capture_and_note(*args: Any) -> Any:
        graph = capture(*args)
        captured.append(time.perf_counter())
        return graph

    with mock.patch.object(aot_autograd, "aot_stage1_graph_capture", capture_and_note):
        seconds_per_call(first_call)
    return time.perf_counter() - captured[0]


def race_model(name: str, device: str) -> Row:
    model, x = load(name, device)
    torch.compiler.reset()
    contenders: dict[str, Contender] = {
        "frit": partial(torch.compile(model, backend="frit", dynamic=False, options={"freeze": True}), x),
        "eager": partial(model, x),
        "inductor": partial(torch.compile(model, dynamic=False), x),
    }
    first_call = {"frit": seconds_after_capture(contenders["frit"])}
    with (
        torch._inductor.config.patch(freezing=True),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        first_call["inductor"] = seconds_after_capture(contenders["inductor"])
        torch.testing.assert_close(contenders["frit"](), model(x), rtol=1e-4, atol=1e-4)
        seconds = race(contenders)
    return Row(name, seconds, {side: first_call[side] - seconds[side] for side in first_call})


def peak_megabytes(name: str, side: str) -> float:
    """The peak resident size of a process that loads the model and runs it a few times."""
    command = [sys.executable, "-m", "tools.bench.models", name, side]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-1])


if __name__ == "__main__":
    module, example = load(sys.argv[1], "cpu")
    run = frit.compile(module, freeze=True) if sys.argv[2] == "frit" else module
    with torch.no_grad():
        for _ in range(3):
            run(example)
    # getrusage would report the parent's peak.
    print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6)
