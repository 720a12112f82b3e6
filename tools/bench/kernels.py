"""Races the workloads."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import frit
import torch

from . import xla
from .timing import Contender, race, seconds_per_call
from .workloads import WORKLOADS


@dataclass
class Row:
    name: str
    seconds: dict[str, float]
    first_call: dict[str, float]  # in seconds; it captures the graph and compiles it
    bytes_moved: int = 0

    @property
    def speedup(self) -> float:
        return min(time for side, time in self.seconds.items() if side != "frit") / self.seconds["frit"]


def as_tuple(result: Any) -> tuple[torch.Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def check(name: str, actual: Any, fn: Any, inputs: list[torch.Tensor]) -> None:
    """Frit must match eager, or else be no further than eager from the float64 result, as in long sums."""
    for position, (got, eager) in enumerate(zip(as_tuple(actual), as_tuple(fn(*inputs)), strict=True)):
        try:
            torch.testing.assert_close(got, eager)
        except AssertionError as error:
            wide = [tensor.double() if tensor.dtype == torch.float32 else tensor for tensor in inputs]
            exact = as_tuple(fn(*wide))[position]
            if not (got - exact).square().mean() <= 4 * (eager - exact).square().mean():
                raise AssertionError(f"{name} is wrong") from error


def inductor(fn: Any) -> Any:
    torch.compiler.reset()
    return torch.compile(fn, dynamic=False)


def race_workload(name: str, size: str, device: str, with_xla: bool) -> Row:
    fn = WORKLOADS[name].fn
    inputs = WORKLOADS[name].inputs(size, device)
    contenders: dict[str, Contender] = {
        "frit": partial(frit.compile(fn), *inputs),
        "eager": partial(fn, *inputs),
        "inductor": partial(inductor(fn), *inputs),
    }
    if with_xla:
        contenders["xla"] = xla.contender(name, inputs)
    first_call = {side: seconds_per_call(call) for side, call in contenders.items()}
    outputs = as_tuple(contenders["frit"]())
    check(name, outputs, fn, inputs)
    moved = sum(tensor.nbytes for tensor in (*inputs, *outputs))
    del outputs
    seconds = race(contenders)
    return Row(name, seconds, {side: first_call[side] - seconds[side] for side in seconds}, moved)


def race_tiny_call(device: str) -> Row:
    """One call on 16 elements. As the first compile of the process, it also bears start-up costs."""

    def fn(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.relu(x * y + 1)

    inputs = torch.randn(2, 16, device=device).unbind()
    inputs = (inputs[0].clone(), inputs[1].clone())
    contenders: dict[str, Contender] = {
        "frit": partial(frit.compile(fn), *inputs),
        "eager": partial(fn, *inputs),
        "inductor": partial(inductor(fn), *inputs),
    }
    first_call = {side: seconds_per_call(call) for side, call in contenders.items()}
    return Row("16 elements", race(contenders), first_call)


def growth(name: str) -> float:
    """How many times longer ten times the elements take, past the caches."""
    workload = WORKLOADS[name]
    compiled = frit.compile(workload.fn)
    contenders: dict[str, Contender] = {}
    for factor in (2, 20):
        specs = workload.specs(workload.scale["large"] * factor)
        contenders[str(factor)] = partial(
            compiled, *(torch.randn(s) if isinstance(s, tuple) else s for s in specs)
        )
    seconds = race(contenders)
    return seconds["20"] / seconds["2"]
