"""Gives eager's random numbers under torch.compile, without cutting the graph at each random op.

Most random ops need only the layout of their operand. PyTorch can therefore draw all their numbers, in order,
before Frit runs anything.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node

from ._launch import dimension_order
from ._ops import arguments_of, example, is_random, tensors_in
from ._part import erase_if_unused, evaluator, layout_of, symbols_of

aten = torch.ops.aten

_FILLING = {
    aten.bernoulli.p,
    aten.exponential.default,
    aten.normal_functional.default,
    aten.rand_like.default,
    aten.randint_like.default,
    aten.randint_like.low_dtype,
    aten.randn_like.default,
    aten.uniform.default,
}
# Checkpointing wraps each random op in one of these. The number is the position of the op.
_WRAPPERS = {"run_and_save_rng_state": 0, "run_with_rng_state": 1}


def _dropout(tensor: Tensor, p: float, train: bool | None) -> Any:
    if tensor.device.type != "cpu" or train is False or not 0 < p < 1:
        return NotImplemented
    # Eager draws in the order of the tensor's memory.
    order = dimension_order([example(stride) for stride in tensor.stride()])
    drawn = aten.bernoulli.p(tensor.new_empty([tensor.size(dim) for dim in order], dtype=torch.bool), 1 - p)
    mask = drawn.movedim(tuple(range(tensor.dim())), order)
    return tensor * (mask.to(tensor.dtype) / (1 - p)), mask


def _multinomial(weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None) -> Any:
    """The winners of a race with exponential times. Weights that are no distribution make a bad index."""
    if (replacement and count != 1) or generator is not None:
        return NotImplemented
    scores = weights / aten.exponential(torch.empty_like(weights))
    winners = scores.argmax(-1, keepdim=True) if count == 1 else scores.topk(count).indices
    is_valid = ((weights >= 0) & weights.isfinite()).all(-1, keepdim=True) & (weights > 0).any(
        -1, keepdim=True
    )
    size = weights.size(-1)
    return torch.arange(size, device=weights.device)[winners.where(is_valid, size)]


def _normal(mean: Any, deviation: Any = 1.0, *, generator: Any = None) -> Any:
    if generator is not None:
        return NotImplemented
    like = mean if isinstance(mean, Tensor) else deviation
    sizes = torch.broadcast_shapes(*(each.shape for each in tensors_in([mean, deviation])))
    return aten.normal_functional(like.new_empty(sizes)) * deviation + mean


# Eager's own steps, for the ops whose numbers do not depend on their operands' data after all.
RANDOM_RULES: dict[OpOverload, Callable[..., Any]] = {
    aten.multinomial.default: _multinomial,
    aten.native_dropout.default: _dropout,
    aten.normal.Tensor_Tensor: _normal,
    aten.normal.Tensor_float: _normal,
    aten.normal.float_Tensor: _normal,
}


def _unwrapped(node: Node) -> tuple[Any, int]:
    """The op that a node calls, and the position of that op's first argument among the node's."""
    position = _WRAPPERS.get(getattr(node.target, "__name__", ""))
    return (node.target, 0) if position is None else (node.args[position], position + 1)


def draws(node: Node) -> bool:
    op, first = _unwrapped(node)
    return isinstance(op, OpOverload) and is_random(op, arguments_of(op, node.args[first:], node.kwargs))


class Blank:
    """Makes a tensor with the layout of `like`, given the values of `symbols`."""

    def __init__(self, like: Tensor, symbols: Sequence[Any]) -> None:
        self.__name__ = "frit_blank"  # for FX's printer
        self._like, self._symbols = like, symbols

    def __call__(self, *sizes: int) -> Tensor:
        return layout_of(self._like, evaluator(self._symbols, sizes)).allocator()()


def detach_draws(graph: torch.fx.Graph) -> None:
    """Gives each op that only fills a tensor a blank one, so that it need not wait for the graph."""
    inputs = {
        node.meta["val"].node.expr: node
        for node in graph.find_nodes(op="placeholder")
        if isinstance(node.meta.get("val"), torch.SymInt)
    }
    for node in list(graph.nodes):
        op, first = _unwrapped(node)
        if not isinstance(op, OpOverload) or op not in _FILLING:
            continue
        operand = node.args[first]
        if first > 1 and "val" not in node.meta:  # a repeat of the forward pass's draw
            with (like := operand.meta["val"]).fake_mode:
                node.meta["val"] = op(like, *node.args[first + 1 :], **node.kwargs)
        symbols = symbols_of([operand])
        if all(symbol in inputs for symbol in symbols):
            with graph.inserting_before(node):
                blank = graph.call_function(
                    Blank(operand.meta["val"], symbols), tuple(map(inputs.get, symbols))
                )
            blank.meta["val"] = operand.meta["val"]
            node.update_arg(first, blank)
            erase_if_unused(operand)
