"""Times contenders in turns, so that a noisy machine treats all alike."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

Contender = Callable[[], Any]

ROUNDS = 7
SECONDS_PER_TURN = 0.04
# Longer than any thread pool spins after its last task, so that none steals time from the next contender.
SETTLE_SECONDS = 0.03


def seconds_per_call(call: Contender, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def race(contenders: dict[str, Contender]) -> dict[str, float]:
    """The median seconds per call of each contender. All must have compiled already."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            time.sleep(SETTLE_SECONDS)
            seconds_per_call(call)
            calls = max(1, round(SECONDS_PER_TURN / 4 / seconds_per_call(call)))
            end = time.perf_counter() + SECONDS_PER_TURN
            while time.perf_counter() < end:
                samples[name].append(seconds_per_call(call, calls))
    return {name: statistics.median(times) for name, times in samples.items()}


def copy_bandwidth(device: str) -> float:
    """Bytes read and written per second by a copy that no cache holds."""
    source = torch.ones(1 << (25 if device == "cpu" else 28), device=device)
    target = torch.zeros_like(source)
    return 2 * source.nbytes / race({"copy": lambda: target.copy_(source)})["copy"]
