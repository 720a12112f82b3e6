"""Writes calls of ATen ops into a graph, and finds out which calls Frit takes."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from ._core import Error, Graph, infer_outputs, op_names
from ._writer import DTYPES, Value, Writer, tensor_type

KNOWN = frozenset(op_names())
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
RECURRENT = tuple(getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"))
UNKNOWN_SIZE = -1  # what `infer_outputs` gives for a size that depends on data

# Other packages' names for ops that Frit has.
_SYNONYMS = {"transformers::grouped_mm_fallback": "aten::_grouped_mm"}

# What may stand in for a size that depends on data, when asking whether Frit takes an op. The first is large
# enough for windows and has many factors; the others suit a part of something.
_LIKELY_SIZES = (240, 2, 1)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def items_of(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else [result]


def example(number: Any, unknown: int = _LIKELY_SIZES[0]) -> Any:
    """The value that a symbolic number had when it was traced, or with `unknown`s. Asking adds no guard."""
    if not isinstance(number, SYMBOLIC):
        return number
    node = number.node
    if node.hint is not None:
        return node.hint
    sizes = getattr(node.shape_env, "backed_var_to_val", None)  # older versions of PyTorch lack it
    known = node.expr.xreplace(node.shape_env.var_to_val if sizes is None else sizes)
    return node.pytype(known.xreplace(dict.fromkeys(known.free_symbols, sympy.Integer(unknown))))


def check_tensor(tensor: torch.Tensor) -> None:
    if tensor.dtype not in DTYPES:
        raise Error(f"the dtype {tensor.dtype} is not supported")
    if tensor.device.type not in ("cpu", "cuda"):
        raise Error(f"the device {tensor.device} is not supported")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Error("only dense tensors are supported")
    if tensor.is_neg() or tensor._is_zerotensor() or not torch._C._has_storage(tensor):
        raise Error("a negated view or a tensor without memory is not supported")


def arguments_of(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every parameter's value, by name and in order."""
    return {
        parameter.name: args[position]
        if position < len(args)
        else kwargs.get(parameter.name, parameter.default_value)
        for position, parameter in enumerate(op._schema.arguments)
    }


def is_random(op: OpOverload, arguments: Mapping[str, Any]) -> bool:
    """Attention, recurrences and dropout are random only if they drop something."""
    is_off = any(
        arguments.get(name, 1) in (0, False) for name in ("dropout_p", "dropout", "train", "training")
    )
    return torch.Tag.nondeterministic_seeded in op.tags and not is_off


def fills_storage(tensor: torch.Tensor) -> bool:
    return bool(example(tensor.untyped_storage().nbytes()) == example(tensor.numel()) * tensor.element_size())


def _operand(argument: Any, find: Callable[[Any], Any]) -> Any:
    if isinstance(argument, list | tuple):
        return [_operand(item, find) for item in argument]
    return (
        find(argument) if isinstance(argument, (torch.Tensor, torch.fx.Node, float, *SYMBOLIC)) else argument
    )


def add_call(
    writer: Writer,
    op: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: Any,
    find: Callable[[Any], Any],
) -> list[Value]:
    """Returns a Value for each item of `result`. `find` gives the operand for a tensor, node or number."""
    # The text has no overload names, so these would be taken for other overloads.
    if op is torch.ops.aten.view.dtype or any(parameter.is_out for parameter in op._schema.arguments):
        raise Error(f"{op} is not supported")
    arguments = arguments_of(op, args, kwargs)
    if arguments.get("pin_memory"):
        raise Error("pinned memory is not supported")
    operands = [_operand(argument, find) for argument in arguments.values()]
    is_list = len(op._schema.returns) == 1 and isinstance(result, list | tuple)
    types = ["Tensor[]"] if is_list else ["Tensor"] * len(op._schema.returns)
    values = writer.call(_SYNONYMS.get(op._schema.name, op._schema.name), *operands, types=types)
    return writer.call("prim::ListUnpack", values[0], types=["Tensor"] * len(result)) if is_list else values


@functools.lru_cache(maxsize=1024)  # layers repeat
def _inferred(text: str) -> list[tuple[str, list[int]]]:
    return infer_outputs(Graph.parse(text))


def _agrees(inferred: tuple[str, list[int]], tensor: torch.Tensor, unknown: int) -> bool:
    dtype, sizes = inferred
    if f"torch.{dtype}" != str(tensor.dtype) or len(sizes) != tensor.dim():
        return False
    pairs = zip(sizes, tensor.shape)
    return all(
        size in (UNKNOWN_SIZE, example(known, unknown)) or free_unbacked_symbols(known)
        for size, known in pairs
    )


def _puts_by_mask(op: OpOverload, args: Sequence[Any]) -> bool:
    return op._opname.strip("_") in ("index_put", "index_put_impl", "unsafe_index_put") and any(
        index.dtype == torch.bool and index.is_cpu for index in tensors_in(args[1])
    )


def refusal(
    op: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: Any,
    unused: Collection[int] = (),
) -> str | None:
    """Why Frit cannot make this call on fake tensors and give the dtypes and shapes of `result`."""
    # Frit would work in float32. Where the result is a float, its dtype shows that.
    if torch.get_default_dtype() != torch.float32 and any(isinstance(example(each), float) for each in args):
        is_test = any(tensor.dtype == torch.bool for tensor in tensors_in(result))
        if is_test and not all(tensor.is_floating_point() for tensor in tensors_in(args)):
            return f"{op}: comparing integers with a float needs float32 as the default dtype"
    if _puts_by_mask(op, args):  # how many values it needs depends on data, but one always fits
        args = [*args[:2], torch.empty([1] * args[2].dim(), dtype=args[2].dtype, device="cpu"), *args[3:]]
    first = _refusal(op, args, kwargs, result, unused, _LIKELY_SIZES[0])
    operands = [
        each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, (torch.Tensor, *SYMBOLIC))
    ]
    if first and free_unbacked_symbols(operands):
        if any(_refusal(op, args, kwargs, result, unused, size) is None for size in _LIKELY_SIZES[1:]):
            return None
    return first


def _refusal(
    op: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: Any,
    unused: Collection[int],
    unknown: int,
) -> str | None:
    writer = Writer()

    def declare(argument: Any) -> Any:
        if not isinstance(argument, torch.Tensor):
            return example(argument, unknown)
        check_tensor(argument)
        sizes = [example(size, unknown) for size in argument.shape]
        return writer.input(
            f"input{len(writer.body.inputs)}", tensor_type(argument.dtype, sizes, device=argument.device.type)
        )

    try:
        values = add_call(writer, op, args, kwargs, result, declare)
        expected = []
        for position, item in enumerate(items_of(result)):
            if isinstance(item, torch.Tensor) and position not in unused:
                declare(item)
                writer.output(values[position])
                expected.append(item)
        inferred = _inferred(str(writer))
    except Error as error:
        return re.sub(r" \(line \d+\)", "", str(error))
    if len(inferred) == len(expected) and all(
        _agrees(type, item, unknown) for type, item in zip(inferred, expected)
    ):
        return None
    types = [(str(item.dtype).removeprefix("torch."), list(item.shape)) for item in expected]
    return f"{op}: Frit would return {inferred}, and PyTorch {types}"
