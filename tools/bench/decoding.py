"""Races a language model of the Llama kind on Frit and llama.cpp, or compares their perplexity on a text.

It needs the packages `gguf` and `llama-cpp-python`, which pip builds for this processor.
"""

import argparse
import contextlib
import math
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import frit
import gguf
import llama_cpp
import numpy as np
import torch
import transformers

from ..examples.export_decoder import export
from .decoder import PROMPT
from .engine import THREADS
from .engines import SETTLE_SECONDS
from .report import number, table

PEERS = {"int8": "Q8_0", "int4": "Q4_0"}
BITS = {"int8": 8, "int4": 4.5}
ROUNDS = 4
WINDOW, WINDOWS = 512, 8


def load(name: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def write_gguf(model: Any, file: Path) -> None:
    """In float32, and with no tokenizer."""
    config, writer = model.config, gguf.GGUFWriter(file, "llama")
    if config.model_type != "llama" or config.rope_parameters["rope_type"] != "default":
        sys.exit("only Llama models with plain rotary positions can be converted")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and PyTorch halves.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, [".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(name: str, folder: Path, kind: str) -> str:
    """Quantizes as llama.cpp's own command does by default."""
    source, target = folder / "F32.gguf", folder / f"{kind}.gguf"
    if not source.exists():
        write_gguf(load(name), source)
    if not target.exists():
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(source), bytes(target), options):
            sys.exit(f"llama.cpp could not write {target}")
    return str(target)


def read_bandwidth(size: int) -> float:
    """Bytes a second, of PyTorch's sum over as many bytes as the weights have."""
    values, times = torch.ones(size // 4), []
    for _ in range(30):
        start = time.perf_counter()
        values.sum()
        times.append(time.perf_counter() - start)
    return size / median(times)


def race(workers: list[list[str]]) -> np.ndarray:
    """The medians of each worker's figures. The first turn loads the model and plans, and does not count."""
    with contextlib.ExitStack() as stack:
        turns = []
        commands = [[sys.executable, "-m", "tools.bench.decoder", *words] for words in workers]
        processes = [
            stack.enter_context(
                subprocess.Popen(each, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            for each in commands
        ]
        for process in processes * (ROUNDS + 1):
            assert process.stdin and process.stdout
            time.sleep(SETTLE_SECONDS)
            print(file=process.stdin, flush=True)
            turns.append([float(word) for word in process.stdout.readline().split()])
            if not turns[-1]:
                sys.exit(f"{process.args!r} failed")
    return np.median(np.reshape(turns, (ROUNDS + 1, len(workers), -1))[1:], 0)


def speed(name: str, folder: Path) -> str:
    if not (folder / "export/cache.npy").exists():
        export(load(name), folder / "export")
    config = transformers.AutoConfig.from_pretrained(name)
    weights = (folder / "export/weights.safetensors").stat().st_size / 4
    head = config.vocab_size * config.hidden_size  # which keeps 8 bits
    rates, sizes = [], []
    for precision, kind in PEERS.items():
        peers = [["llama_cpp", convert(name, folder, kind), attention] for attention in ("plain", "flash")]
        own, *others = race([["frit", str(folder / "export"), precision], *peers])
        titles = ["decoding", f"a prompt of {PROMPT}", "decoding after it"]
        for title, mine, best in zip(titles, own, np.max(others, 0)):
            rates.append(
                [f"`{precision}`, {kind}: {title}", number(mine), number(best), f"{mine / best:.2f}"]
            )
        size = int(((weights - head) * BITS[precision] + head * 8) / 8)
        bandwidth = read_bandwidth(size)
        figures = [size / 1e6, *own[-2:] / 1e6, own[0] * size / 1e9, bandwidth / 1e9]
        sizes.append([f"`{precision}`", *map(number, figures), f"{own[0] * size / bandwidth:.0%}"])
    header = ["", "Weights, MB", "Private, MB", "Mapped, MB", "Decoding, GB/s", "A sum, GB/s", "Share"]
    return table(["Tokens a second", "Frit", "llama.cpp", "Speed-up"], rates) + "\n" + table(header, sizes)


def perplexity(name: str, folder: Path, file: Path) -> str:
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(file.read_text()).input_ids)
    if len(tokens) < WINDOW * WINDOWS:
        sys.exit(f"{file} has fewer than {WINDOW * WINDOWS} tokens")
    windows = tokens[: WINDOW * WINDOWS].reshape(WINDOWS, WINDOW)
    if not (folder / "windows").exists():
        model = load(name)
        frit.export(
            lambda x: model(x[None], use_cache=False).logits[0],
            [windows[0]],
            folder / "windows",
            dynamic_shapes=False,
        )

    def measure(logits: Callable[[torch.Tensor], torch.Tensor]) -> float:
        losses = [torch.nn.functional.cross_entropy(logits(each)[:-1], each[1:]) for each in windows]
        return math.exp(torch.stack(losses).mean())

    def on_frit(precision: str) -> float:
        fusion = frit.get_or_compile(frit.Graph.load(folder / "windows"), [windows[0]], precision=precision)
        return measure(lambda window: fusion.run([window])[0])

    def on_llama(kind: str) -> float:
        model = convert(name, folder, kind)
        llama = llama_cpp.Llama(model, n_ctx=WINDOW, n_threads_batch=THREADS, logits_all=True, verbose=False)

        def logits(window: torch.Tensor) -> torch.Tensor:
            llama.reset()
            llama.eval(window.tolist())
            return torch.from_numpy(llama.scores)

        return measure(logits)

    exact = on_frit("exact")
    results = {"`exact`": exact} | {f"`{precision}`": on_frit(precision) for precision in ["bf16", *PEERS]}
    results |= {f"llama.cpp, {kind}": on_llama(kind) for kind in ["F32", *PEERS.values()]}
    rows = [[key, f"{value:.2f}", f"{value / exact - 1:+.1%}"] for key, value in results.items()]
    return table(["", "Perplexity", "Rise"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.decoding", description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps this model's files between runs")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--perplexity", type=Path, metavar="TEXT", help="measures that in place of speed")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    if options.perplexity:
        print(perplexity(options.model, options.folder, options.perplexity))
    else:
        print(speed(options.model, options.folder))


if __name__ == "__main__":
    main()
