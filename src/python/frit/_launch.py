"""From a graph and its arguments to a Launcher."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo import guards

from ._core import FusionCompiler, Graph, Launcher, get_or_compile

_QUIET_SECONDS = 2.0


class Layout(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def allocator(self) -> Callable[[], torch.Tensor]:
        if self.device.type == "cpu":  # in less than half the time of torch.empty_strided
            return functools.partial(guards._empty_strided_cpu, self.sizes, self.strides, self.dtype)
        return functools.partial(
            torch.empty_strided, self.sizes, self.strides, dtype=self.dtype, device=self.device
        )


@contextlib.contextmanager
def progress(activity: str) -> Iterator[None]:
    """On a terminal, counts the seconds of a long wait on one line, and erases it afterwards."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    start = time.monotonic()

    def count() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        while not done.is_set():
            print(
                f"\rfrit: {activity}, {time.monotonic() - start:.0f} s", end="", file=sys.stderr, flush=True
            )
            done.wait(0.5)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    counter = threading.Thread(target=count, daemon=True)
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()


def make_launcher(
    compiler: FusionCompiler | None,
    graph: Graph,
    passed: Sequence[torch.Tensor],
    extras: list[Any],
    outputs: Sequence[Layout],
    finish: Callable[..., Any] | None,
) -> Launcher:
    """A graph with bound weights needs a `compiler` of its own: the shared one would never release them."""
    allocators = [layout.allocator() for layout in outputs]
    inputs = [*passed, *extras]
    examples = [allocate() for allocate in allocators]
    with progress("compiling"):
        fusion = (compiler.get_or_compile if compiler else get_or_compile)(graph, inputs, examples)
    gpu = next((item.get_device() for item in (*inputs, *examples) if isinstance(item, torch.Tensor)), -1)
    return Launcher(fusion, gpu, extras, allocators, finish)
