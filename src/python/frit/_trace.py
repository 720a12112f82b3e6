"""Runs a function on traced tensors, and writes down its ops as a graph."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import _config as symbolic_config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from ._complex import complex_rules, is_complex
from ._control import CONTROL_FLOW
from ._core import Dispatcher, Error
from ._decompositions import decompositions
from ._examples import Examples
from ._launch import progress
from ._older_torch import repairing_older_torch
from ._ops import (
    KNOWN,
    SYMBOLIC,
    add_call,
    arguments_of,
    check_tensor,
    fills_storage,
    is_random,
    items_of,
    refusal,
    tensors_in,
)
from ._sizes import Sizes, line_of_python
from ._stand_ins import SIZE_FREE_RULES, standing_in
from ._state import Modules, Snapshot
from ._traced import QUERIES, Traced
from ._writer import Value, Writer, tensor_type

aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# It would tie a traced view of a weight to the real weight, and count a traced write as a real one.
_VIEW_TRACKING = torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView)
_NUMBER_DTYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


@dataclass
class Source:
    """A tensor that the graph takes as an input."""

    name: str
    real: torch.Tensor
    traced: Traced
    is_written: bool = False
    is_literal: bool = False  # made by the function, so that nothing else can change it


@dataclass(frozen=True)
class Settings:
    sizes_vary: bool = False  # the graph is for arguments of other sizes too
    ones_vary: bool = True  # PyTorch's own code takes its general path even where the example has a size of 1
    floats_vary: bool = False  # the ops' floats become inputs, so that other values give the same graph
    is_export: bool = False  # the types of inputs have roles, and keyword arguments keep their names


class Traceable(Dispatcher):
    """A compiled function. Within another trace, it stands for the function that it was made from."""

    __wrapped__: Callable[..., Any]


@contextlib.contextmanager
def _inlining() -> Iterator[None]:
    """Calls pay for the test in Python only while a trace is in progress."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(trace := _get_current_dispatch_mode(), Trace):  # on another thread
            return Dispatcher.__call__(self, *args, **kwargs)
        trace.modules.meet(getattr(self.__wrapped__, "__self__", None))
        return self.__wrapped__(*args, **kwargs)

    Traceable.__call__ = call  # type: ignore[assignment, method-assign]
    try:
        yield
    finally:
        del Traceable.__call__


class Trace(TorchDispatchMode):
    """In inference mode ops such as `linear` arrive whole, and are decomposed only if Frit refuses them."""

    supports_higher_order_operators = True

    def __init__(
        self, function: Callable[..., Any], settings: Settings, first: "Trace | None" = None
    ) -> None:
        """With `first`, an earlier trace of the function, the two graphs can become parts of one."""
        super().__init__()
        while isinstance(function, Traceable):
            function = function.__wrapped__
        # By id. The tensor keeps its id from being reused.
        self._names: dict[int, tuple[str, torch.Tensor]] = (
            first._names if first else {id(pair[1]): pair for pair in _named_tensors(function)}
        )
        self._own_names: set[str] = first._own_names if first else {name for name, _ in self._names.values()}
        self.function = function
        self.writer: Writer = first.writer.sibling() if first else Writer(self._own_names)
        self.sizes = Sizes(self.writer, dtypes_vary=settings.is_export)
        self.passed: list[Source] = []
        self.captured: dict[int, Source] = {}  # weights and other tensors that are not arguments, by id
        self.extras: list[Source | float] = []  # the graph's inputs after those passed
        self.modules = Modules()
        self.modules.meet(getattr(function, "__self__", function))
        self.depends_on_data = False  # some size does
        self._settings = settings
        self._examples = Examples(repeats=len(list(self.modules)) > 1)
        self._missing: dict[str, None] = {}  # an ordered set
        self._data: set[int] = set()  # the storages of examples whose data follows from the arguments'
        self._partial: set[int] = set()  # those that hold more than their tensor, which Frit does not keep
        self._symbolic = contextlib.ExitStack()
        self._has_symbols = False

    def run(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], prepare: Callable[..., None] | None = None
    ) -> Any:
        """Returns the function's result, made of traced tensors. `prepare` sees the arguments first."""
        # A trace changes settings that the whole process shares, as Dynamo does under this lock.
        with (
            compile_lock,
            progress("tracing"),
            self.modules.watch(self._is_scratch),
            _inlining(),
            repairing_older_torch(),
            torch.inference_mode(),
            self._symbolic,
        ):
            args = pytree.tree_map_only(torch.Tensor, self._pass, args)
            kwargs = {key: self._pass_by_keyword(key, value) for key, value in kwargs.items()}
            if prepare:
                prepare(self, args, kwargs)
            arguments = Snapshot((args, kwargs))
            try:
                with self, torch._C._ExcludeDispatchKeyGuard(_VIEW_TRACKING):
                    returned = self._call(args, kwargs)
                    result = pytree.tree_map_only(SYMBOLIC, _as_tensor, returned)
            except Exception as error:
                if self._missing:
                    raise Error("\n".join([*self._missing, f"and then: {error}"])) from error
                raise
            if self._missing:
                raise Error("\n".join(self._missing))
            if arguments.undo_stores(spared=returned):
                raise Error(
                    "the function stores a tensor in a list or dict that it was given; return it instead"
                )
            result = self.traced(result)
            for tensor in tensors_in(pytree.tree_leaves(result)):
                check_tensor(tensor.example)  # type: ignore[attr-defined]
            return result

    def _is_scratch(self, old: Any) -> bool:
        """An export has no module to keep up to date, so only state that it read must not be replaced."""
        was_read = any(id(leaf) in self.captured for leaf in pytree.tree_leaves(old))
        return self._settings.is_export and not was_read

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            return self.function(*args, **kwargs)
        except GuardOnDataDependentSymNode as error:
            raise Error(
                f"{line_of_python(error)}: a decision in Python depends on a tensor's data; use torch.cond"
            ) from error
        except RuntimeError as error:
            if "does not require grad" not in str(error):
                raise
            raise Error("a trace records no gradients; use torch.func.grad, or torch.compile") from error

    def traced(self, tree: Any) -> Any:
        """Tensors that the function has from elsewhere become inputs of the graph."""
        return pytree.tree_map_only(torch.Tensor, self._capture, tree)

    def operand(self, argument: Any) -> Any:
        if isinstance(argument, torch.Tensor):
            return self._capture(argument).value
        if isinstance(argument, SYMBOLIC):
            return self.sizes.operand(argument)
        if not (self._settings.floats_vary and isinstance(argument, float)):
            return argument
        self.extras.append(argument)
        return self.writer.input(f"input{len(self.passed) + len(self.extras)}", "float")

    def unknown_like(self, item: Any, value: Value) -> Any:
        """A tensor or number that comes out of a branch or a loop."""
        self.depends_on_data = True
        self._expect_symbols()
        if not isinstance(item, Traced):
            return self.sizes.datum(self._example(item), value)
        self._data.add(_storage(item.example))
        return self._wrap(item.example, value, varies=True)

    def _expect_symbols(self) -> None:
        if not self._has_symbols:
            self._has_symbols = True
            self._symbolic.enter_context(standing_in())
            self._symbolic.enter_context(
                symbolic_config.patch(backed_size_oblivious=self._settings.ones_vary)
            )

    def _wrap(self, example: torch.Tensor, value: Value, varies: bool) -> Traced:
        if varies:
            self._expect_symbols()
        return Traced(self.writer, self.sizes, example, value, varies)

    def _example(self, argument: Any) -> Any:
        if isinstance(argument, Traced):
            return argument.example
        return self.sizes.example(argument) if isinstance(argument, SYMBOLIC) else argument

    def _source(self, name: str, real: torch.Tensor, role: str) -> Source:
        if isinstance(real, FakeTensor):
            raise Error("an earlier trace left a tensor behind; the function must not cache or store tensors")
        if type(real) not in (torch.Tensor, torch.nn.Parameter):
            raise Error(f"the tensor subclass {type(real).__name__} is not supported")
        check_tensor(real)
        details = {"role": role} if self._settings.is_export else {}
        value = self.writer.input(name, tensor_type(real.dtype, real.shape, **details))
        varies = role == "example" and self._settings.sizes_vary
        return Source(name, real, self._wrap(self._examples.add_source(real), value, varies))

    def _pass(self, real: torch.Tensor, name: str | None = None) -> Traced:
        self.passed.append(self._source(name or f"input{len(self.passed)}", real, "example"))
        self._data.add(_storage(self.passed[-1].traced.example))
        return next(source.traced for source in self.passed if source.real is real)

    def _pass_by_keyword(self, key: str, value: Any) -> Any:
        is_free = _is_plain_name(key) and key not in self._own_names
        if self._settings.is_export and isinstance(value, torch.Tensor) and is_free:
            return self._pass(value, key)
        return pytree.tree_map_only(torch.Tensor, self._pass, value)

    def _capture(self, tensor: torch.Tensor) -> Traced:
        if isinstance(tensor, Traced) and tensor._writer is self.writer:
            return tensor
        if id(tensor) not in self.captured:
            made_up = f"constant{len(self._names) - len(self._own_names)}"
            name, _ = self._names.setdefault(id(tensor), (made_up, tensor))
            is_pair = tensor.is_complex() and not tensor.is_conj() and not isinstance(tensor, FakeTensor)
            source = self._source(name, torch.view_as_real(tensor) if is_pair else tensor, "weight")
            self.captured[id(tensor)] = source
            self.extras.append(source)
        traced = self.captured[id(tensor)].traced
        return self._as_complex(traced) if tensor.is_complex() else traced

    def _as_complex(self, parts: Traced) -> Traced:
        op = aten.view_as_complex.default
        example, _ = self._examples.run(op, [parts.example], {})
        self._examples.record(op, [parts.example], {}, example)
        pairs = self._wrap(example, parts.value, parts.varies)
        pairs.parts = parts
        return pairs

    def _source_of(self, tensor: Traced) -> Source | None:
        """The input whose memory `tensor` is a view of."""
        sources = (*self.passed, *self.captured.values())
        return next(
            (each for each in sources if torch._C._is_alias_of(each.traced.example, tensor.example)), None
        )

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in QUERIES:
            return (QUERIES[op] if isinstance(args[0], Traced) else op)(*args, **kwargs)
        if not isinstance(op, OpOverload):
            if op.name() not in CONTROL_FLOW:
                raise Error(f"{op} cannot be traced; use torch.compile")
            return CONTROL_FLOW[op.name()](self, *self.traced(args))
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if op is aten._has_compatible_shallow_copy_type.default:  # the only sign of `tensor.data = ...`
            raise Error("assigning to a tensor's .data is not supported; use copy_ or another in-place op")
        if op.name().startswith("aten::_nested_tensor_from_mask"):
            raise Error("nested tensors cannot be traced; give TransformerEncoder enable_nested_tensor=False")
        args, kwargs = self.traced((args, kwargs))
        if op is aten.lift_fresh.default:  # a literal, which each call must get afresh
            op = aten.clone.default
            if source := self._source_of(args[0]):
                source.is_literal = True
        if op is aten.view_as_complex.default:
            return self._as_complex(args[0])
        if op is aten.view_as_real.default and args[0].parts is not None:
            return args[0].parts
        if op in (aten.item.default, aten._local_scalar_dense.default):
            return self._item(args[0])
        if op is aten.is_nonzero.default:
            return bool(self._item(args[0]))
        if torch.Tag.inplace_view in op.tags:
            return self._reshape_in_place(op, args, kwargs)
        return self._apply(op, args, kwargs)

    def _apply(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        operands = pytree.tree_leaves((args, kwargs))
        example_args, example_kwargs = pytree.tree_map(self._example, (args, kwargs))
        result, needs_data = self._examples.run(op, example_args, example_kwargs)
        if op._schema.returns and not tensors_in(result):
            return self._answer(op, args, kwargs, result, needs_data)
        tensors = [operand for operand in operands if isinstance(operand, Traced)]
        if reason := refusal(op, example_args, example_kwargs, result) or _hidden_view(op, tensors, result):
            decomposed = self._decompose(
                op, args, kwargs, any(map(is_complex, [*operands, *items_of(result)]))
            )
            if decomposed is not NotImplemented:
                return decomposed
            if not self._settings.is_export:
                raise Error(f"{line_of_python()}: {reason}")
            self._missing[f"{line_of_python()}: {reason}"] = None  # go on, so as to list them all
            values = self.writer.call(op._schema.name, types=["Tensor"] * len(items_of(result)))
        else:
            values = add_call(self.writer, op, args, kwargs, result, self.operand)
        self._note_effects(op, arguments_of(op, args, kwargs), operands, result)
        self._examples.record(op, example_args, example_kwargs, result)
        self.depends_on_data |= needs_data
        varies = (
            needs_data
            or any(isinstance(each, SYMBOLIC) for each in operands)
            or any(each.varies for each in tensors)
        )
        rank_varies = varies and (
            op.overloadpacket is aten.squeeze or any(each.rank_varies for each in tensors)
        )

        def wrap(item: Any, value: Value) -> Any:
            if not isinstance(item, torch.Tensor):
                return item
            same = next((tensor for tensor in tensors if tensor.example is item), None)
            if same is not None and not (op.is_view and varies):  # which may copy at other sizes
                return same
            wrapped = self._wrap(item, value, varies)
            wrapped.rank_varies = rank_varies
            return wrapped

        if not op._schema.returns:
            return None
        items = list(map(wrap, items_of(result), values))
        return (
            items[0]
            if isinstance(result, torch.Tensor)
            else items
            if isinstance(result, list)
            else tuple(items)
        )

    def _answer(self, op: OpOverload, args: Any, kwargs: Any, result: Any, needs_data: bool) -> Any:
        """For an op that returns no tensor, but says something about its operands."""
        if needs_data:
            raise Error(f"{line_of_python()}: {op}: a Python value depends on a tensor's data")
        if op is aten.is_same_size.default:
            return args[0].shape == args[1].shape
        decomposed = self._decompose(op, args, kwargs, False)
        return result if decomposed is NotImplemented else decomposed

    def _item(self, tensor: Traced) -> Any:
        check_tensor(tensor.example)
        example = self._examples.run_on_data(torch.Tensor.item, [tensor.example], {})
        value = self.writer.call("aten::item", tensor.value, types=["Scalar"])[0]
        self.depends_on_data = True
        self._expect_symbols()
        if _storage(tensor.example) in self._data:
            return self.sizes.datum(example, value)
        if type(example) is int and example >= 0 and tensor.varies:
            return self.sizes.size(example, lambda: value)
        origin = f"the trace read {example} at {line_of_python()}"
        self.sizes.require(self.writer.once("aten::eq", value, example)[0], origin)
        return example

    def _decompose(self, op: OpOverload, args: Any, kwargs: Any, has_complex: bool) -> Any:
        with self, torch.backends.mkldnn.flags(False, None, None, None):  # or `lstm` becomes one opaque op
            for table in (complex_rules() if has_complex else {}, SIZE_FREE_RULES, decompositions()):
                if op in table and (result := table[op](*args, **kwargs)) is not NotImplemented:
                    return result
            if op._schema.name not in KNOWN:
                return op.decompose(*args, **kwargs)
            if _is_composite(op):
                return op._op_dk(_COMPOSITE, *args, **kwargs)  # eager's own steps, not an imitation of them
        return NotImplemented

    def _reshape_in_place(self, op: OpOverload, args: Any, kwargs: Any) -> torch.Tensor:
        """For ops such as `squeeze_`, after which the same tensor stands for a view of its old self."""
        tensor: Traced = args[0]
        is_input = any(source.traced is tensor for source in (*self.passed, *self.captured.values()))
        view = getattr(aten, op.overloadpacket.__name__[:-1], None)
        if is_input or view is None:
            raise Error(f"{op} is not supported on this tensor")
        with self:
            viewed = view(*args, **kwargs)
        tensor.become(viewed.example, viewed.value, viewed.varies)
        tensor.rank_varies, tensor.parts = viewed.rank_varies, viewed.parts
        return tensor

    def _note_effects(
        self, op: OpOverload, given: Mapping[str, Any], operands: list[Any], result: Any
    ) -> None:
        if "storage_offset" in given:
            # Frit would count the offset from the input's first element, and PyTorch from its storage's.
            if given["storage_offset"] is not None and self._source_of(operands[0]):
                raise Error(f"{op} of an input cannot take a storage_offset")
            if _storage(operands[0].example) in self._partial:
                raise Error(f"{op} is not supported on the result of scattering into a view")
        names = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
        if given.get("training"):  # batch_norm's schema does not own up to this
            names += ["running_mean", "running_var"]
        written: list[Any] = tensors_in([given.get(name) for name in names])
        for source in filter(None, map(self._source_of, written)):
            source.is_written = True
            self._examples.note_write(source.traced.example)
        if op.overloadpacket.__name__.endswith("_scatter"):
            if not fills_storage(operands[0].example) or _storage(operands[0].example) in self._partial:
                self._partial.add(_storage(result))
        if is_random(op, given) or any(
            _storage(each.example) in self._data
            if isinstance(each, Traced)
            else self.sizes.is_from_data(each)
            for each in operands
        ):
            self._data.update(map(_storage, [*tensors_in(result), *(tensor.example for tensor in written)]))


def _storage(example: torch.Tensor) -> int:
    return int(example.untyped_storage()._cdata)


def _as_tensor(number: Any) -> torch.Tensor:
    tensor: Any = torch.scalar_tensor(number, dtype=_NUMBER_DTYPES[type(number)])
    tensor.is_number = True
    return tensor


def _is_composite(op: OpOverload) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE)


def _hidden_view(op: OpOverload, operands: Sequence[Traced], result: Any) -> str | None:
    """Some composite ops, as `einsum("ij->ji")`, return a view that their schema does not own up to."""
    if op.is_view or op._schema.is_mutable or not _is_composite(op):
        return None
    pairs = ((operand.example, item) for operand in operands for item in tensors_in(result))
    is_view = any(item is not operand and torch._C._is_alias_of(operand, item) for operand, item in pairs)
    return f"{op} returns a view" if is_view else None


def _is_plain_name(name: str) -> bool:
    """Whether a graph can hold the name, and it is not of the kind that a trace makes up."""
    return bool(re.fullmatch(r"[\w.]+", name, re.ASCII)) and not re.fullmatch(r"(input|constant)\d+", name)


def _named_tensors(function: Callable[..., Any]) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(function, torch.nn.Module):
        for name, tensor in (*function.named_parameters(), *function.named_buffers()):
            if _is_plain_name(name):
                yield name, tensor


def trace_any_size(attempt: Callable[[Settings], Any], settings: Settings) -> Any:
    """`attempt` with sizes that vary. Where a size of 1 turns out to be special, it is tried once more."""
    try:
        return attempt(dataclasses.replace(settings, sizes_vary=True))
    except Error:
        raise
    except Exception:
        return attempt(dataclasses.replace(settings, sizes_vary=True, ones_vary=False))
