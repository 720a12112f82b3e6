"""frit.compile: a trace for the first sizes and one for all others, behind a dispatcher written in C++."""

import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch.utils import _pytree as pytree

from ._core import Error, Graph, Launcher, check_precision, describe_call, infer_outputs
from ._launch import Frozen, Layout, dimension_order, make_launcher
from ._ops import tensors_in
from ._state import CONSTANTS, slots_of
from ._trace import Settings, Source, Trace, Traceable, trace_any_size
from ._traced import Traced

_MAX_KINDS = 256  # as many as the dispatcher keeps launchers
_MAX_BRANCHES = 8  # traces for one kind of call. A function that needs more uses its sizes as plain numbers


class Compiled(Traceable):
    """It has no `__call__` of its own, so that a warm call runs no Python."""

    def __init__(self, function: Callable[..., Any], freeze: bool, precision: str = "exact") -> None:
        if not callable(function):
            raise TypeError(f"expected a function or a module, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        check_precision(precision)
        self._options = freeze, precision
        frozen = Frozen() if freeze else None
        specializer = _Specializer(function, frozen, precision)
        probes: list[Callable[[], object]] = [torch._C._is_any_autocast_enabled, torch.get_default_dtype]
        if frozen:
            probes.append(functools.partial(_refuse_if_stale, frozen))
        super().__init__(specializer.specialize, [], specializer.watched, probes)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy traces for itself. A decorated function is saved by its name, as a plain one is."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Compiled, (self.__wrapped__, *self._options))

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        """As a method, it is compiled once for each instance."""
        if instance is None or not inspect.isfunction(self.__wrapped__):
            return self
        methods = vars(instance).setdefault("_frit_methods", _Methods())
        key = self, id(instance)  # a shallow copy of the instance shares the dict
        if key not in methods:
            methods[key] = Compiled(types.MethodType(self.__wrapped__, instance), *self._options)
        return methods[key]


class _Methods(dict[Any, Compiled]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


class _Recording:
    """A trace as a graph, from which a launcher can be made for each set of sizes that its guards allow."""

    def __init__(self, trace: Trace, result: Any, frozen: Frozen | None) -> None:
        outputs, self._finish = _plan_result(trace, result)
        for output in outputs:
            trace.writer.output(output.value)
        self._graph = Graph.parse(str(trace.writer))
        self._layouts = [_layout(output.example) for output in outputs]
        self._depends_on_data = trace.depends_on_data
        # A guard that follows a size from data can be checked only by running the graph.
        self.is_reusable = not (trace.depends_on_data and trace.sizes.guards)
        self._frozen = frozen
        self._extras = []
        for extra in trace.extras:
            if frozen and isinstance(extra, Source) and not extra.is_written:
                frozen.bind(self._graph, extra.name, extra.real)
            else:
                self._extras.append(extra.real if isinstance(extra, Source) else extra)

    def layouts_for(self, passed: list[torch.Tensor]) -> list[Layout] | None:
        """None if the sizes break a guard."""
        try:
            types = infer_outputs(self._graph, [*passed, *self._extras])
        except Error:
            return None
        if any(len(sizes) != len(layout.sizes) for layout, (_, sizes) in zip(self._layouts, types)):
            return None
        return [layout.resized(sizes) for layout, (_, sizes) in zip(self._layouts, types)]

    def launcher(self, passed: list[torch.Tensor], layouts: list[Layout] | None, precision: str) -> Launcher:
        known = None if self._depends_on_data else layouts or self._layouts
        return make_launcher(self._frozen, self._graph, passed, self._extras, known, self._finish, precision)


@dataclass
class _Kind:
    """The calls that differ only in their sizes."""

    identities: list[Any]  # what the key names by address
    recordings: list[_Recording] = field(default_factory=list)
    attempts: int = 0


class _Specializer:
    def __init__(self, function: Callable[..., Any], frozen: Frozen | None, precision: str) -> None:
        self.watched: list[tuple[dict[str, Any], str]] = []
        self._function = function
        self._precision = precision
        self._frozen = frozen
        self._modules = weakref.WeakKeyDictionary[torch.nn.Module, None]()  # an ordered set
        self._loose: dict[int, torch.Tensor] = {}  # captured tensors that belong to no module
        self._kinds: dict[Any, _Kind] = {}

    def _watch(self, trace: Trace) -> None:
        """A launcher holds the address of each captured tensor, which ops such as `resize_` change."""
        self._modules.update(dict.fromkeys(trace.modules))
        slots = [slot for module in self._modules for slot in slots_of(module)]
        owned = set(map(id, tensors_in([state.get(name) for state, name in slots])))
        for key, source in trace.captured.items():
            if key not in owned and not source.is_literal:
                self._loose[key] = source.real
        self.watched[:] = [*slots, *(({"": tensor}, "") for tensor in list(self._loose.values()))]

    @torch.compiler.disable
    def specialize(self, /, *args: Any, **kwargs: Any) -> Launcher:
        if torch._C._is_any_autocast_enabled():
            raise Error("frit.compile does not follow autocast; cast the weights, or use torch.compile")
        _check_arguments((args, kwargs))
        passed = tensors_in(pytree.tree_leaves((args, kwargs)))
        settings = Settings(
            floats_vary=any(isinstance(leaf, float) for leaf in pytree.tree_leaves((args, kwargs)))
        )
        attempt = functools.partial(self._record, args, kwargs)
        with compile_lock:
            kind = self._kinds.get(self._describe(args, kwargs, passed)[0])
            for recording in kind.recordings if kind else ():
                if (layouts := recording.layouts_for(passed)) is not None:
                    break
            else:
                recording, layouts = self._record_anew(kind, attempt, settings), None
                key, identities = self._describe(args, kwargs, passed)  # what is watched may have changed
                self._kinds.setdefault(key, _Kind(identities))
                if len(self._kinds) > _MAX_KINDS:
                    del self._kinds[next(iter(self._kinds))]
        return recording.launcher(passed, layouts, self._precision)

    def _describe(self, args: Any, kwargs: Any, passed: list[torch.Tensor]) -> tuple[Any, list[Any]]:
        key, identities = describe_call(args, kwargs, self.watched)
        orders = tuple(dimension_order(tensor.stride()) for tensor in passed)
        return (key, orders, torch.get_default_dtype()), identities

    def _record_anew(
        self, kind: _Kind | None, attempt: Callable[[Settings], _Recording], settings: Settings
    ) -> _Recording:
        if kind is not None and kind.attempts < _MAX_BRANCHES:
            kind.attempts += 1
            try:
                recording: _Recording = trace_any_size(attempt, settings)
            except Exception:  # if the call itself is wrong, the next attempt says so
                recording = attempt(settings)
                recording.is_reusable = False
            if recording.is_reusable:
                kind.recordings.append(recording)
            else:
                kind.attempts = _MAX_BRANCHES
            return recording
        return attempt(settings)

    def _record(self, args: Any, kwargs: Any, settings: Settings) -> _Recording:
        trace, result = _trace(self._function, args, kwargs, settings)
        self._watch(trace)
        return _Recording(trace, result, self._frozen)


def _refuse_if_stale(frozen: Frozen) -> None:
    if frozen.is_stale():
        raise Error("a frozen weight was changed in place, as by an optimiser; call frit.compile again")


def _check_arguments(value: Any) -> None:
    if isinstance(value, tuple) or type(value) in (list, dict):
        for item in value.values() if isinstance(value, dict) else value:
            _check_arguments(item)
    elif not isinstance(value, (torch.Tensor, *CONSTANTS)):
        raise Error(
            "an argument must be a tensor, a number, a string, a dtype or None, or a tuple, list or dict of "
            f"them, not {type(value).__name__}"
        )


def _trace(function: Callable[..., Any], args: Any, kwargs: Any, settings: Settings) -> tuple[Trace, Any]:
    """A module may set an attribute as it runs, so long as the next call does just the same."""
    trace = Trace(function, settings)
    result = trace.run(args, kwargs)
    if name := trace.modules.changed_setting():
        again = Trace(function, settings)
        again.run(args, kwargs)
        if again.modules.changed_setting() or str(again.writer) != str(trace.writer):
            raise Error(f"the module changes its attribute {name} from call to call; keep it in a buffer")
    return trace, result


def _layout(fake: torch.Tensor) -> Layout:
    """Eager's strides, less any gaps or overlaps: a result that is a view gets memory of its own."""
    strides = torch.empty_like(fake).stride()
    return Layout(tuple(fake.shape), strides, fake.dtype, fake.device)


def _plan_result(trace: Trace, result: Any) -> tuple[Sequence[Traced], Callable[..., Any] | None]:
    """Returns the tensors that the graph must compute, and how a call makes its result from them."""
    leaves, structure = pytree.tree_flatten(result)
    for leaf in leaves:
        if not isinstance(leaf, (torch.Tensor, torch.device, *CONSTANTS)):
            raise Error(f"cannot return a {type(leaf).__name__}; return tensors in a tuple, list or dict")
    sources = [*trace.passed, *trace.captured.values()]
    source_ids = [id(source.traced) for source in sources]
    fakes = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Traced)}
    outputs = [fake for key, fake in fakes.items() if key not in source_ids]
    written = [position for position, source in enumerate(sources) if source.is_written]
    numbers = [position for position, output in enumerate(outputs) if output.is_number]
    if len(outputs) == 1 and result is outputs[0] and not written and not numbers:
        return outputs, None

    # Each leaf is found in one list: the outputs, the constants, and if they are needed the inputs.
    constants = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]
    places = {key: place for place, key in enumerate([*map(id, outputs), *map(id, constants), *source_ids])}
    picks = [places[id(leaf)] for leaf in leaves]
    captured = [source.real for source in trace.captured.values()]
    needs_inputs = written or len(outputs) < len(fakes)
    is_flat = (
        type(result) is tuple and len(result) == len(leaves) and all(a is b for a, b in zip(result, leaves))
    )

    def finish(values: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for position in numbers:
            values[position] = values[position].item()
        values += constants
        if needs_inputs:
            inputs = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
            inputs += captured
            torch.autograd.graph.increment_version([inputs[position] for position in written])
            values += inputs
        picked = [values[place] for place in picks]
        return tuple(picked) if is_flat else pytree.tree_unflatten(picked, structure)

    return outputs, finish
