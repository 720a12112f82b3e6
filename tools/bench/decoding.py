"""Times a decoder against the bandwidth of memory, and measures a language model's perplexity.

python -m tools.bench.decoding speed FOLDER
python -m tools.bench.decoding perplexity MODEL TEXT_FILE
"""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import frit
import torch
import transformers

from ..examples.export_decoder import export
from .report import table

GENERATE = Path(frit._core.__file__).parents[2] / "bin/generate"
BITS = {"bf16": 16, "int8": 8, "int4": 4.5}
# SmolLM2-135M. Speed does not depend on the values of the weights, so they are random.
SIZES: dict[str, Any] = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
WINDOW, WINDOWS = 512, 8


def read_bandwidth(size: int) -> float:
    """Bytes a second, of PyTorch's sum over as many bytes as the weights have."""
    values, times = torch.ones(size // 4), []
    for _ in range(30):
        start = time.perf_counter()
        values.sum()
        times.append(time.perf_counter() - start)
    return size / median(times)


def speed(folder: Path) -> str:
    if not (folder / "cache.npy").exists():
        export(transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).eval(), folder)
    weights, rows = (folder / "weights.safetensors").stat().st_size / 4, []
    for precision, bits in BITS.items():
        command = [str(GENERATE), str(folder), precision, "128", "1"]
        rate = float(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()[-4])
        head = SIZES["vocab_size"] * SIZES["hidden_size"]  # which keeps 8 bits
        size = int(((weights - head) * bits + head * max(bits, 8)) / 8)
        bandwidth = read_bandwidth(size)
        figures = [rate, size / 1e6, rate * size / 1e9, bandwidth / 1e9, 100 * rate * size / bandwidth]
        rows.append([f"`{precision}`", *(f"{figure:.0f}" for figure in figures)])
    return table(["", "Tokens a second", "Weights, MB", "GB/s", "A sum's GB/s", "Share, %"], rows)


def round_as_q4_0(weight: torch.Tensor) -> torch.Tensor:
    """Each 32 weights of a row get 16 even levels, of which the first is the weight of greatest size."""
    groups = weight.reshape(-1, 32)
    step = (groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8).half().float()
    return ((groups / step).nan_to_num().round().clamp(-8, 7) * step).reshape(weight.shape)


def perplexity(name: str, file: Path) -> str:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(file.read_text()).input_ids)
    windows = tokens[: WINDOW * WINDOWS].reshape(WINDOWS, 1, WINDOW)

    def logits(window: torch.Tensor) -> torch.Tensor:
        return model(window, use_cache=False).logits

    def measure(run: Callable[[torch.Tensor], torch.Tensor]) -> float:
        losses = [torch.nn.functional.cross_entropy(run(each)[0, :-1], each[0, 1:]) for each in windows]
        return math.exp(torch.stack(losses).mean())

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        frit.export(logits, [windows[0]], folder, dynamic_shapes=False)
        for precision in ["exact", *BITS]:
            fusion = frit.get_or_compile(frit.Graph.load(folder), [windows[0]], precision=precision)
            results[f"`{precision}`"] = measure(lambda window, fusion=fusion: fusion.run([window])[0])  # type: ignore[misc]
    head = model.get_output_embeddings()
    for module in model.modules():
        if isinstance(module, transformers.Conv1D):
            module.weight.copy_(round_as_q4_0(module.weight.T).T)
        elif isinstance(module, torch.nn.Linear) and module is not head:
            module.weight.copy_(round_as_q4_0(module.weight))
    results["Q4_0's rounding, but for the last product"] = measure(logits)
    head.weight = torch.nn.Parameter(round_as_q4_0(head.weight))
    results["Q4_0's rounding"] = measure(logits)
    rows = [[key, f"{value:.2f}", f"{value / results['`exact`'] - 1:+.1%}"] for key, value in results.items()]
    return table(["", "Perplexity", "Rise"], rows)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    print(speed(Path(sys.argv[2])) if sys.argv[1] == "speed" else perplexity(sys.argv[2], Path(sys.argv[3])))
