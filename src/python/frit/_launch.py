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

from ._core import FusionCompiler, Graph, Launcher, Samples, get_or_compile

_QUIET_SECONDS = 2.0


def dimension_order(strides: Sequence[int]) -> tuple[int, ...]:
    """From the outermost in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda dim: -strides[dim]))


class Layout(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def resized(self, sizes: Sequence[int]) -> "Layout":
        strides, step = [0] * len(sizes), 1
        for dim in reversed(dimension_order(self.strides)):
            strides[dim] = step
            step *= max(sizes[dim], 1)
        return self._replace(sizes=tuple(sizes), strides=tuple(strides))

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


class Frozen:
    """Weights that graphs hold as constants. The shared compiler would never release them."""

    def __init__(self) -> None:
        self.compiler = FusionCompiler()
        self._versions: dict[int, tuple[torch.Tensor, int]] = {}
        self._samples = Samples()

    def bind(self, graph: Graph, name: str, weight: torch.Tensor) -> None:
        graph.bind(name, weight)
        self._samples.add(weight)
        if not weight.is_inference():  # a new dict, as other threads may be reading the old one
            self._versions = {id(weight): (weight, weight._version), **self._versions}

    def is_stale(self) -> bool:
        """PyTorch does not count the writes of fused optimisers and batch norm, or those through `.data`."""
        return self._samples.changed() or any(
            weight._version != version for weight, version in self._versions.values()
        )


def make_launcher(
    frozen: Frozen | None,
    graph: Graph,
    passed: Sequence[torch.Tensor],
    extras: list[Any],
    outputs: Sequence[Layout] | None,
    finish: Callable[..., Any] | None,
    precision: str,
) -> Launcher:
    """`outputs` is None if their sizes depend on data. They are then contiguous."""
    allocators = [layout.allocator() for layout in outputs or ()]
    inputs = [*passed, *extras]
    examples = [allocate() for allocate in allocators]
    with progress("compiling"):
        fusion = (frozen.compiler.get_or_compile if frozen else get_or_compile)(
            graph, inputs, examples, precision=precision
        )
    gpu = max(
        (item.get_device() for item in (*inputs, *examples) if isinstance(item, torch.Tensor)), default=-1
    )
    return Launcher(fusion, gpu, extras, None if outputs is None else allocators, finish)
