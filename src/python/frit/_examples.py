"""What a traced op returns for the example call: found on fake tensors, and only if need be on real ones."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from ._ops import RECURRENT, tensors_in


def _recurrence(op: OpOverload, sequence: torch.Tensor, *rest: Any) -> Any:
    """PyTorch would take every step. One shows the sizes."""
    time = int(rest[-1])  # batch_first
    with torch.backends.mkldnn.flags(False, None, None, None):
        step, *states = op(sequence.narrow(time, 0, 1), *rest)
    # PyTorch 2.10 gives the states of a fake LSTM a dimension too many.
    states = [new.new_empty(old.shape) for new, old in zip(states, tensors_in(rest[0]))]
    steps = step.new_empty(sequence.size(time), step.size(1 - time), step.size(2))
    return steps.transpose(0, time), *states


class Examples:
    def __init__(self, repeats: bool) -> None:
        self._mode = fake_tensor.FakeTensorMode(allow_fallback_kernels=False)
        self._mode.cache_enabled = repeats  # it pays only where layers repeat
        self._sources: dict[int, torch.Tensor] = {}  # all three are by the id of a fake tensor
        self._written: set[int] = set()
        self._real: dict[int, torch.Tensor] = {}
        self._tape: list[tuple[Callable[..., Any], Any, Any, Any]] = []
        self._played = 0

    def like(self, real: torch.Tensor) -> torch.Tensor:
        with self._mode:
            return torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device=real.device)

    def add_source(self, real: torch.Tensor) -> torch.Tensor:
        fake = self.like(real)
        self._sources[id(fake)] = real
        return fake

    def note_write(self, source: torch.Tensor) -> None:
        """The caller's tensor must not change, so the real run starts again on a copy."""
        if id(source) not in self._written:
            self._written.add(id(source))
            self._real.clear()
            self._played = 0

    def run(self, op: OpOverload, args: Any, kwargs: Any) -> tuple[Any, bool]:
        """The result, and whether finding it took the data."""
        # Other packages' fake kernels may warn of what only their authors can change.
        quiet = contextlib.nullcontext() if op.namespace == "aten" else warnings.catch_warnings(record=True)
        try:
            with self._mode, quiet:
                return _recurrence(op, *args) if op in RECURRENT else op(*args, **kwargs), False
        except RuntimeError:
            if op._schema.is_mutable:
                raise
        # A size depends on data, or the fake kernel is missing or strict. A wrong call fails again.
        return pytree.tree_map_only(torch.Tensor, self.like, self.run_on_data(op, args, kwargs)), True

    def record(self, op: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> None:
        self._tape.append((op, args, kwargs, result))

    def run_on_data(self, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with _disable_current_modes(), torch.random.fork_rng(devices=[]):
            for *call, result in self._tape[self._played :]:
                self._real.update(zip(map(id, tensors_in(result)), tensors_in(self._call(*call))))
                self._played += 1
            return self._call(op, args, kwargs)

    def _call(self, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = pytree.tree_map_only(torch.Tensor, self._data_of, (args, kwargs))
        return op(*args, **kwargs)

    def _data_of(self, fake: torch.Tensor) -> torch.Tensor:
        if id(fake) not in self._real:
            source = self._sources[id(fake)].detach()
            self._real[id(fake)] = source.clone() if id(fake) in self._written else source
        return self._real[id(fake)]
