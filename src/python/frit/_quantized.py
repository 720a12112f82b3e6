"""Rewrites the ops that PT2E's quantization leaves in a graph, so that its products multiply integers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from ._ops import arguments_of

aten = torch.ops.aten

_NO_AXIS = -1
_BYTES = (torch.int8, torch.uint8)
_PRODUCTS = (aten.linear.default, aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)


class _Quantized(NamedTuple):
    """Scales and zero points are one for all, or one for each slice along `axis`."""

    codes: Tensor
    scale: Any
    zero: Any
    axis: int

    def spread(self, factor: Any) -> Any:
        if not isinstance(factor, Tensor):
            return factor
        return factor.reshape([-1 if dim == self.axis else 1 for dim in range(self.codes.dim())])

    def centred(self) -> Tensor:
        """A zero point is a value of the bytes' own type, and as that it shows the range of the result."""
        zero = self.zero.to(self.codes.dtype) if isinstance(self.zero, Tensor) else self.zero
        return self.codes.float() - self.spread(zero) if zero is not None else self.codes.float()


def _quantize(x: Tensor, scale: Any, zero: Any, low: int, high: int, dtype: torch.dtype) -> Tensor:
    inverse = 1.0 / (scale.double().reshape(()) if isinstance(scale, Tensor) else scale)
    zero = zero.reshape(()) if isinstance(zero, Tensor) else zero
    return ((x.float() * inverse).round() + zero).clamp(low, high).to(dtype)


def _dequantize(codes: Tensor, scale: Any, zero: Any, axis: int) -> Tensor:
    x = _Quantized(codes, scale, zero, axis)
    return x.centred() * x.spread(scale.float() if isinstance(scale, Tensor) else scale)


def _multiply(op: Callable[..., Tensor], left: Any, right: Any, bias: Tensor | None, *rest: Any) -> Tensor:
    """The scales of `left` and of each filter in `right` come out of the sums."""
    x, weight = _Quantized(*left), _Quantized(*right)
    if torch.is_autocast_enabled(x.codes.device.type):
        return op(_dequantize(*x), _dequantize(*weight), bias, *rest)
    shape = [-1] + [1] * (weight.codes.dim() - 2)
    scale = weight.scale * x.scale
    # A convolution's method may transform its operands.
    sums = op(x.centred(), weight.centred(), None, *rest).round()
    result = sums * (scale.float().reshape(shape) if isinstance(scale, Tensor) else scale)
    return result if bias is None else result + bias.reshape(shape)


def _name_of(node: Node) -> str:
    return node.target._schema.name if isinstance(node.target, OpOverload) else ""


def _dequantized(node: Node) -> tuple[Any, ...] | None:
    """The fields of a `_Quantized`, if the node turns bytes into float32."""
    name = _name_of(node).removeprefix("quantized_decomposed::dequantize_per_")
    if name not in ("tensor", "channel"):
        return None
    given = arguments_of(node.target, node.args, node.kwargs)  # type: ignore[arg-type]
    codes, scale, zero = list(given.values())[:3]
    has_real_zero = isinstance(zero, Node) and torch.is_floating_point(zero.meta["example_value"])
    if given["dtype"] not in _BYTES or given["out_dtype"] not in (None, torch.float32) or has_real_zero:
        return None
    return (
        codes,
        scale,
        zero,
        given["axis"] % codes.meta["example_value"].dim() if name == "channel" else _NO_AXIS,
    )


def _replace(node: Node, function: Callable[..., Tensor], *args: Any) -> None:
    node.target, node.args, node.kwargs = function, args, {}


def _is_only_read(node: Node) -> bool:
    """Whether no op writes to it, or could through a view."""
    ops: list[Any] = [user.target for user in node.users if user.op != "output"]
    return all(isinstance(op, OpOverload) and op._schema.arguments[0].alias_info is None for op in ops)


def keep_integers(module: GraphModule) -> None:
    """Changes Dynamo's graph."""
    nodes = module.graph.nodes
    if not any(_name_of(node).startswith("quantized_decomposed::") for node in nodes):
        return
    sources = {node: fields for node in nodes if (fields := _dequantized(node))}
    axes = {node: fields[-1] for node, fields in sources.items() if _is_only_read(node)}
    for node in nodes:
        op: Any = node.target
        if node in sources:
            _replace(node, _dequantize, *sources[node])
        elif _name_of(node) == "quantized_decomposed::quantize_per_tensor" and op._overloadname != "tensor2":
            _replace(node, _quantize, *arguments_of(op, node.args, node.kwargs).values())
        elif op in _PRODUCTS:
            x, weight, *rest = arguments_of(op, node.args, node.kwargs).values()
            if axes.get(x) == _NO_AXIS and axes.get(weight) in (_NO_AXIS, 0):
                _replace(node, _multiply, op, sources[x], sources[weight], *rest)
    module.recompile()
