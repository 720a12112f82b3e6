"""The Python state round a traced function: what a trace depends on, and what it must leave alone."""

import collections
import contextlib
import enum
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn import Module
from torch.utils import _pytree as pytree

from ._core import Error
from ._ops import SYMBOLIC, example

# What the dispatcher can compare by value, or by identity without being misled.
CONSTANTS = (bool, int, float, str, type(None), torch.dtype, enum.Enum)

_BOOKKEEPING = frozenset(vars(Module())) - {"training"}
_MAX_ITEMS = 64  # a longer attribute is a table, which would slow each call to compare


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _walk(root: Any) -> Iterator[Any]:
    """`root`, and all that it holds through tuples, lists, deques and dicts."""
    pending, seen = [root], set()
    while pending:
        yield (value := pending.pop())
        if isinstance(value, tuple | list | dict | collections.deque) and id(value) not in seen:
            seen.add(id(value))
            pending += _items(value)


def _is_setting(value: Any) -> bool:
    parts = list(itertools.islice(_walk(value), _MAX_ITEMS + 1))
    kinds = (torch.Tensor, tuple, list, dict, *CONSTANTS)
    return len(parts) <= _MAX_ITEMS and all(isinstance(part, kinds) or callable(part) for part in parts)


def slots_of(module: Module) -> Iterator[tuple[dict[str, Any], str]]:
    """Where a module keeps its weights, children and settings. A change in any calls for a new trace."""
    for name, value in vars(module).items():
        if name not in _BOOKKEEPING and _is_setting(value):
            yield vars(module), name
    for state in (module._parameters, module._buffers, module._modules):
        if isinstance(state, dict):  # as TorchScript's are not
            yield from ((state, name) for name in state)
    if isinstance(module, torch.nn.Sequential | torch.nn.ModuleList):  # the place that `append` fills
        yield module._modules, str(len(module._modules))


def _settings(module: Module) -> dict[str, str]:
    return {
        name: repr([part for part in _walk(state.get(name)) if isinstance(part, CONSTANTS)])
        for state, name in slots_of(module)
        if state is vars(module)
    }


class Snapshot:
    """The lists and dicts in a value, as they were."""

    def __init__(self, root: Any) -> None:
        self._saved = [
            (value, dict(value) if isinstance(value, dict) else list(value))
            for value in _walk(root)
            if isinstance(value, list | dict | collections.deque)
        ]

    def undo_stores(self, spared: Any = None) -> bool:
        """Restores the containers outside `spared` that were given traced tensors. True if there were any."""
        kept = set(map(id, _walk(spared)))
        found = False
        for container, saved in self._saved:
            old = set(map(id, _items(saved)))
            if id(container) not in kept and _holds_fakes(
                [new for new in _items(container) if id(new) not in old]
            ):
                found = True
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(saved)
        return found


def _holds_fakes(value: Any) -> bool:
    return any(isinstance(part, FakeTensor) for part in _walk(value))


def _forget_symbols(state: dict[str, Any]) -> None:
    """A module that noted a size keeps the example's."""
    for name, value in state.items():
        if name not in _BOOKKEEPING and any(isinstance(part, SYMBOLIC) for part in _walk(value)):
            is_shape = isinstance(value, torch.Size)
            state[name] = torch.Size(map(example, value)) if is_shape else pytree.tree_map(example, value)


class Modules:
    """The modules that a trace meets. Those that the function makes for itself are forgotten."""

    def __init__(self) -> None:
        self._before: weakref.WeakKeyDictionary[Module, tuple[Snapshot, dict[str, str]]]
        self._before = weakref.WeakKeyDictionary()

    def __iter__(self) -> Iterator[Module]:
        return iter(list(self._before))

    def meet(self, root: object) -> None:
        if isinstance(root, Module) and root not in self._before:
            self._before[root] = Snapshot(vars(root)), _settings(root)
            for child in root.children():
                self.meet(child)

    def changed_setting(self) -> str | None:
        for module, (_, before) in self._before.items():
            for name, value in _settings(module).items():
                if before.get(name) != value:
                    return name
        return None

    @contextlib.contextmanager
    def watch(self, may_replace: Callable[[Any], bool]) -> Iterator[None]:
        """Meets each module that is called, and undoes its stores of traced tensors.

        Later calls would not store, so that is an error unless `may_replace` the attribute's old value.
        """
        thread = threading.get_ident()

        def hook(module: Module, args: Any) -> None:
            if threading.get_ident() == thread:
                self.meet(module)

        stored = []
        try:
            with torch.nn.modules.module.register_module_forward_pre_hook(hook):
                yield
        finally:
            for module, (snapshot, _) in self._before.items():
                state = {**module._parameters, **module._buffers, **vars(module)}
                changed = [name for name in state if _holds_fakes(state[name])]
                snapshot.undo_stores()
                state = {**module._parameters, **module._buffers, **vars(module)}
                stored += [name for name in changed if not may_replace(state.get(name))]
                _forget_symbols(vars(module))
        if stored:
            raise Error(f"the module assigns to its attribute {stored[0]}; update a tensor in place instead")
