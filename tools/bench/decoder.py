"""One engine with one language model, in a process of its own. It times a turn for each line of input."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from .engine import THREADS

# Appends tokens to a text of which it keeps so many, and returns the logits of the last.
Feed = Callable[[np.ndarray, int], np.ndarray]

PROMPT, DECODED, CAPACITY = 256, 64, 512
CACHE_STEP = 128  # as in generate.cpp


def open_frit(model: str, precision: str) -> Feed:
    import frit

    parts, heads, width = np.load(Path(model) / "cache.npy")
    cache = np.zeros((parts, 1, heads, CAPACITY, width), np.float32)
    views = [list(cache[..., :end, :]) for end in range(CACHE_STEP, CAPACITY + 1, CACHE_STEP)]
    example = [np.arange(1), np.arange(1), *views[0]]
    fusion = frit.get_or_compile(frit.Graph.load(model), example, precision=precision)

    def feed(tokens: np.ndarray, kept: int) -> np.ndarray:
        end = kept + len(tokens)
        return fusion.run([tokens, np.arange(kept, end), *views[(end - 1) // CACHE_STEP]])[0]

    return feed


def open_llama(model: str, attention: str) -> Feed:
    import llama_cpp

    llama = llama_cpp.Llama(
        model,
        n_ctx=CAPACITY,
        n_threads=THREADS,
        n_threads_batch=THREADS,
        flash_attn=attention == "flash",
        verbose=False,
    )

    def feed(tokens: np.ndarray, kept: int) -> np.ndarray:
        llama.n_tokens = kept
        llama.eval(tokens.tolist())
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), (llama.n_vocab(),))

    return feed


def resident_bytes() -> np.ndarray:
    """Of private memory, and of mapped files."""
    resident, mapped = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return np.array([resident - mapped, mapped]) * os.sysconf("SC_PAGE_SIZE")


def decoding_rate(feed: Feed, token: np.ndarray, start: int) -> float:
    """Tokens a second, with the choice of each."""
    stamps = [time.perf_counter()]
    for kept in range(start, start + DECODED):
        token = feed(token, kept).argmax(keepdims=True)
        stamps.append(time.perf_counter())
    return 1 / median(np.diff(stamps))


def serve(engine: str, model: str, option: str) -> None:
    __import__(engine)
    prompt = np.random.default_rng(0).integers(0, 10000, PROMPT)
    before = resident_bytes()
    feed = {"frit": open_frit, "llama_cpp": open_llama}[engine](model, option)
    for _ in sys.stdin:
        from_start = decoding_rate(feed, prompt[:1], 0)
        start = time.perf_counter()
        token = feed(prompt, 0).argmax(keepdims=True)
        reading = PROMPT / (time.perf_counter() - start)
        print(from_start, reading, decoding_rate(feed, token, PROMPT), *resident_bytes() - before, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
