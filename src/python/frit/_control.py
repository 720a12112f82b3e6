"""Traces torch.cond and torch.while_loop as the blocks of prim::If and prim::Loop."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree as pytree

from ._core import Error
from ._traced import Traced
from ._writer import Value

if TYPE_CHECKING:
    from ._trace import Trace

_ENDLESS = 2**63 - 1


def _truth(trace: "Trace", condition: Any) -> Value:
    return trace.writer.call("aten::Bool", trace.operand(condition), types=["bool"])[0]


def _types(items: Sequence[Any]) -> list[str]:
    return ["Tensor" if isinstance(item, torch.Tensor) else "Scalar" for item in items]


def _stand_ins(trace: "Trace", items: Sequence[Any], values: Sequence[Value]) -> list[Any]:
    """What stands for `values`, which are like `items` but for their sizes and data."""
    return [trace.unknown_like(item, value) for item, value in zip(items, values)]


def _check_alike(name: str, first: Sequence[Any], second: Sequence[Any]) -> None:
    def kinds(items: Sequence[Any]) -> list[Any]:
        return [
            (item.example.dtype, item.example.dim()) if isinstance(item, Traced) else "a number"
            for item in items
        ]

    if kinds(first) != kinds(second):
        raise Error(
            f"{name} needs the same dtypes and ranks on both sides, not {kinds(first)} and {kinds(second)}"
        )


def cond(trace: "Trace", condition: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    truth = _truth(trace, condition)
    blocks, results = [], []
    for branch in (if_true, if_false):
        with trace.writer.block() as block:
            with trace:
                leaves, structure = pytree.tree_flatten(branch(*operands))
            results.append(trace.traced([leaf for leaf in leaves if leaf is not None]))
            for item in results[-1]:
                trace.writer.output(trace.operand(item))
        blocks.append(block)
    _check_alike("torch.cond", *results)
    values = trace.writer.call("prim::If", truth, types=_types(results[0]), blocks=blocks)
    merged = iter(_stand_ins(trace, results[0], values))
    return pytree.tree_unflatten([leaf if leaf is None else next(merged) for leaf in leaves], structure)


def while_loop(trace: "Trace", goes_on: Any, body: Any, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    with trace:
        condition = goes_on(*carried, *others)
    truth = _truth(trace, condition)
    with trace.writer.block(["int", *_types(carried)]) as block:
        current = _stand_ins(trace, carried, block.inputs[1:])
        with trace:
            result = body(*current, *others)
            leaves, structure = pytree.tree_flatten(result)
            condition = goes_on(*leaves, *others)
        _check_alike("torch.while_loop", carried, trace.traced(leaves))
        for operand in (_truth(trace, condition), *map(trace.operand, leaves)):
            trace.writer.output(operand)
    operands = map(trace.operand, carried)
    values = trace.writer.call(
        "prim::Loop", _ENDLESS, truth, *operands, types=_types(carried), blocks=[block]
    )
    return pytree.tree_unflatten(_stand_ins(trace, carried, values), structure)


CONTROL_FLOW: dict[str, Callable[..., Any]] = {"cond": cond, "while_loop": while_loop}
