"""Races routines, cuts and loops against eager PyTorch: python -m tools.bench.programs [NAME...]"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import frit
import torch
import torchvision

from .timing import race
from .workloads import boxes

STEPS = 2000


def lstm(units: int, batch: int, steps: int = STEPS) -> tuple[Any, ...]:
    return torch.nn.LSTM(units, units, num_layers=2).eval(), torch.randn(steps, batch, units)


def top(k: int) -> Callable[[torch.Tensor], Any]:
    return lambda x: x.topk(k)


CASES: dict[str, Callable[[], tuple[Any, ...]]] = {
    "topk_2_of_8": lambda: (top(2), torch.randn(4096, 8)),
    "topk_5_of_1000": lambda: (top(5), torch.randn(256, 1000)),
    "topk_50_of_50000": lambda: (top(50), torch.randn(8, 50000)),
    "topk_1000_of_1m": lambda: (top(1000), torch.randn(1 << 20)),
    "sort_rows_of_32": lambda: (lambda x: x.sort(), torch.randn(8192, 32)),
    "sort_rows_of_1000": lambda: (lambda x: x.sort(), torch.randn(256, 1000)),
    "sort_1m": lambda: (lambda x: x.sort(), torch.randn(1 << 20)),
    "sort_1m_integers": lambda: (lambda x: x.sort(stable=True), torch.randint(1 << 20, (1 << 20,))),
    "nonzero_small": lambda: (lambda x: x.nonzero(), torch.rand(1000) < 0.5),
    "nonzero_sparse": lambda: (lambda x: x.nonzero(), torch.rand(1 << 22) < 0.01),
    "nonzero_matrix": lambda: (lambda x: x.nonzero(), torch.randn(1000, 1000).relu()),
    "mask_index": lambda: (lambda x: x[x > 0], torch.randn(1000, 1000)),
    "nms": lambda: (lambda b, s: torchvision.ops.nms(b, s, 0.5), boxes(3000), torch.rand(3000)),
    "spectrogram": lambda: (
        lambda x, w: torch.stft(x, 400, 160, window=w, return_complex=True).abs(),
        torch.randn(4, 160000),
        torch.hann_window(400),
    ),
    "lstm_32_batch_4": partial(lstm, 32, 4),
    "lstm_64": partial(lstm, 64, 1),
    "lstm_128": partial(lstm, 128, 1),
    "lstm_256": partial(lstm, 256, 1),
    "lstm_128_batch_16": partial(lstm, 128, 16),
}


def first_call_seconds(steps: int) -> float:
    """With the kernels cached, so that tracing and planning are what is timed."""
    model, sequence = lstm(64, 1, steps)
    start = time.perf_counter()
    frit.compile(model, freeze=True)(sequence)
    return time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    print("| Case | Eager, ms | Frit, ms | Speed-up |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or CASES:
        torch.manual_seed(0)
        function, *inputs = CASES[name]()
        compiled = frit.compile(function, freeze=True)
        got, expected = compiled(*inputs), function(*inputs)
        if name.startswith(("topk", "sort")):  # Eager leaves the order of ties open.
            got, expected = got[0], expected[0]
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
        times = race({"eager": partial(function, *inputs), "frit": partial(compiled, *inputs)})
        eager, ours = times["eager"] * 1e3, times["frit"] * 1e3
        print(f"| {name} | {eager:.3f} | {ours:.3f} | {eager / ours:.2f} |", flush=True)
    if not sys.argv[1:]:
        for steps in (20, STEPS):
            seconds = min(first_call_seconds(steps) for _ in range(3))
            print(f"An LSTM's first call, {steps} steps: {seconds:.2f} s")


if __name__ == "__main__":
    main()
