"""Frit fuses graphs of tensor ops into a few compiled kernels.

Importing it does not import PyTorch. `torch.compile(model, backend="frit")` needs no import at all.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from . import _openmp  # noqa: F401 (it must come before _core)
from ._core import (
    CompiledFusion,
    Error,
    Graph,
    Value,
    counters,
    fuser_enabled,
    get_or_compile,
    set_fuser_enabled,
    set_seed,
)

__all__ = [
    "CompiledFusion",
    "Error",
    "Graph",
    "Value",
    "compile",
    "counters",
    "export",
    "fallbacks",
    "fuser_enabled",
    "get_or_compile",
    "set_fuser_enabled",
    "set_seed",
]

__version__ = "0.1.0"

_Result = TypeVar("_Result")


@overload
def compile(
    function: Callable[..., _Result], *, freeze: bool = False, precision: str = "exact"
) -> Callable[..., _Result]: ...
@overload
def compile(
    *, freeze: bool = False, precision: str = "exact"
) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]: ...
def compile(
    function: Callable[..., Any] | None = None, *, freeze: bool = False, precision: str = "exact"
) -> Callable[..., Any]:
    """Compiles a PyTorch function or module for inference.

    It is traced for the first sizes, and once more for all others.
    With `freeze`, weights are constants, and must not be changed in place afterwards.
    `precision` is "exact", "bf16", "int8" or "int4". The last two narrow only constant weights.
    Without `function`, it returns a decorator.
    """
    from ._compile import Compiled

    if function is None:
        return lambda decorated: Compiled(decorated, freeze, precision)
    return Compiled(function, freeze, precision)


def export(
    module: Callable[..., Any],
    args: Sequence[Any],
    folder: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> None:
    """Writes `graph.ir` and `weights.safetensors`, which compute `module(*args, **kwargs)` without Python.

    Every size of every input may vary. `dynamic_shapes` narrows that: it takes what `torch.export` takes, or
    False for the example's sizes only.
    """
    from ._export import export_module

    export_module(module, args, folder, kwargs or {}, dynamic_shapes)


def fallbacks() -> dict[str, str]:
    """The ops that the torch.compile back end has left to eager PyTorch in this process, and why."""
    from ._split import FALLBACKS

    return dict(FALLBACKS)
