"""How to write the ops that Frit lacks in terms of those that it has."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils import _pytree as pytree

from ._ops import KNOWN, tensors_in

aten = torch.ops.aten

# PyTorch has decompositions of these, outside its core table.
_MORE = (
    aten._batch_norm_no_update,
    aten._batch_norm_with_update,
    aten._batch_norm_with_update_functional,
    aten.addmv,
    aten.batch_norm_backward,
    aten.cudnn_batch_norm,
    aten.cudnn_batch_norm_backward,
    aten.dist,
    aten.embedding_dense_backward,
    aten.ldexp,
    aten.native_batch_norm_backward,
    aten.native_group_norm_backward,
    aten.native_layer_norm_backward,
)


def _attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if dropout_p != 0 or key.shape[:2] != query.shape[:2]:
        return NotImplemented
    dtype = query.dtype
    gradient, query, key, value, result = (
        tensor.to(logsumexp.dtype) for tensor in (gradient, query, key, value, result)
    )
    scale = 1 / torch.sym_sqrt(query.size(-1)) if scale is None else scale
    scores = query @ key.mT * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    weights = (scores - logsumexp.unsqueeze(-1)).exp()
    of_scores = weights * (gradient @ value.mT - (gradient * result).sum(-1, keepdim=True)) * scale
    # PyTorch's kernel lays these out with the heads inside the sequence, and later views rely on that.
    return tuple(
        tensor.to(dtype).transpose(1, 2).contiguous().transpose(1, 2)
        for tensor in (of_scores @ key, of_scores.mT @ query, weights.mT @ gradient)
    )


def _batch_norm(op: OpOverload, x: Tensor, *rest: Any) -> Any:
    """Beside float32 weights, eager keeps a half type's statistics in float32. Its traces do not."""
    if x.dtype.itemsize != 2 or not any(tensor.dtype == torch.float32 for tensor in tensors_in(rest)):
        return NotImplemented
    result, *statistics = op(x.float(), *rest)
    return result.to(x.dtype), *statistics


def _embedding_bag(op: OpOverload, *args: Any) -> Any:
    """The shapes of the results that are kept for the backward pass depend on the operands' strides."""
    if all(tensor.is_contiguous() for tensor in tensors_in(args)):
        return NotImplemented
    return op(*(each.contiguous() if isinstance(each, Tensor) else each for each in args))


def _only_reshapes(x: Tensor, sizes: list[int], strides: list[int], offset: int | None) -> bool:
    """Whether as_strided sees all of a buffer in order, as in the gradient of a channels-last global pool."""
    mode = get_proxy_mode()
    slot = mode and get_proxy_slot(x, mode.tracer, None)
    # Any other tensor may start elsewhere in its storage at the next call.
    if not slot or slot.proxy.node.target not in (aten.new_zeros.default, aten.copy.default):
        return False
    if x.dim() != 1 or x.storage_offset() != 0 or offset:
        return False
    in_order = all(
        size == 1 or stride == math.prod(sizes[dim + 1 :])
        for dim, (size, stride) in enumerate(zip(sizes, strides))
    )
    return in_order and x.is_contiguous() and x.numel() == math.prod(sizes)


def _as_strided(x: Tensor, sizes: list[int], strides: list[int], offset: int | None = None) -> Any:
    return x.view(sizes) if _only_reshapes(x, sizes, strides, offset) else NotImplemented


def _as_strided_scatter(
    x: Tensor, source: Tensor, sizes: list[int], strides: list[int], offset: int | None = None
) -> Any:
    if not _only_reshapes(x, sizes, strides, offset):
        return NotImplemented
    return aten.copy(x.new_zeros(x.shape), source.reshape(x.shape))


def _distances(first: Tensor, second: Tensor, order: float, mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(
        first.unsqueeze(-2) - second.unsqueeze(-3), order if first.size(-1) else 1, -1
    )


def _distances_backward(
    gradient: Tensor, first: Tensor, second: Tensor, order: float, distances: Tensor
) -> Tensor:
    difference = first.unsqueeze(-2) - second.unsqueeze(-3)
    share = difference.abs() / distances.unsqueeze(-1)
    slope = difference.sign() * (share == 1 if order == math.inf else share ** (order - 1))
    return (gradient.unsqueeze(-1) * slope).masked_fill((difference == 0) | (order == 0), 0).sum(-2)


def _replication_pad_backward(gradient: Tensor, x: Tensor, padding: list[int]) -> Tensor:
    for pair, before in enumerate(padding[::2]):
        dim = -1 - pair
        sources = (torch.arange(gradient.size(dim), device=x.device) - before).clamp(0, x.size(dim) - 1)
        sizes = list(gradient.shape)
        sizes[dim] = x.size(dim)
        gradient = gradient.new_zeros(sizes).index_add(dim, sources, gradient)
    return gradient


def _masked_scatter_backward(gradient: Tensor, mask: Tensor, sizes: list[int]) -> Tensor:
    count = math.prod(sizes)
    chosen = mask.expand_as(gradient).reshape(-1)
    places = torch.where(chosen, chosen.cumsum(0) - 1, count)  # the others go to a spare place at the end
    return gradient.new_zeros(count + 1).index_put((places,), gradient.reshape(-1))[:count].view(sizes)


def _integer_product(left: Tensor, right: Tensor) -> Any:
    """float32 sums a few hundred products of bytes exactly, and a CPU multiplies such floats as bytes."""
    if left.dtype not in (torch.int8, torch.uint8) or right.dtype != torch.int8 or not left.is_cpu:
        return NotImplemented
    depth = 1024 if left.dtype == torch.int8 else 512
    parts = zip(left.split(depth, 1), right.split(depth, 0))
    return functools.reduce(torch.add, (torch.mm(a.float(), b.float()).int() for a, b in parts))


def _normal_distribution(x: Tensor) -> Tensor:
    return torch.erfc(x * -math.sqrt(0.5)) / 2


def _take(x: Tensor, index: Tensor) -> Tensor:
    return x.reshape(-1)[index.reshape(-1)].view(index.shape)


def _put(x: Tensor, index: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    return x.reshape(-1).index_put((index.reshape(-1),), values.reshape(-1), accumulate).view(x.shape)


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    fill = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    indices = [None] * (dim % max(x.dim(), 1)) + [index.reshape(-1)]
    return aten.index_put(torch.atleast_1d(x), indices, fill).view_as(x)


def _rounding_once(rule: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """The rule alone would round a half type after each of its steps."""
    dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in tensors_in(args)))
    if dtype not in (torch.float16, torch.bfloat16):
        return rule(*args, **kwargs)
    return rule(*pytree.tree_map_only(Tensor, Tensor.float, args), **kwargs).to(dtype)


def _copy_of_view(view: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return pytree.tree_map(
        lambda each: each.clone(memory_format=torch.contiguous_format), view(*args, **kwargs)
    )


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """The op that nn.MultiheadAttention calls for inference."""
    query, key, value = (
        F.linear(*operands).unflatten(2, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), weight.chunk(3), bias.chunk(3))
    )
    if mask is None and not need_weights:
        mixed = F.scaled_dot_product_attention(query, key, value)
    else:
        scores = query * (width // heads) ** -0.5 @ key.mT
        if mask is not None:  # type 1 has a row for each sequence, and hides its padding
            scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask) != 0, -math.inf)
        weights = scores.softmax(-1)
        mixed = weights @ value
    result = F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The op that nn.TransformerEncoderLayer calls for inference."""
    projections, (uses_gelu, norms_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, up, down = rest[7:9], rest[9:11], rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        operands: Any = (x, x, x, width, heads, *projections, mask, False, False, mask_type)
        return _multi_head_attention(*operands)[0]

    def expand(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, norm in ((attend, first_norm), (expand, second_norm)):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], *norm, epsilon))
        else:
            x = F.layer_norm(x + block(x), [width], *norm, epsilon)
    return x.contiguous()


def _for_each(name: str, *args: Any, **kwargs: Any) -> Any:
    """The ops on lists of tensors that optimisers call."""
    count = next(len(argument) for argument in args if isinstance(argument, list | tuple))
    rows = zip(*(argument if isinstance(argument, list | tuple) else [argument] * count for argument in args))
    function = getattr(torch, name)
    if name.startswith("addc") and len(args) == 4:
        if isinstance(args[3], Tensor):
            return NotImplemented
        return [function(*row[:3], value=row[3]) for row in rows]
    return [function(*row, **kwargs) for row in rows]


@functools.cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    table = {**core_aten_decompositions(), **get_decompositions(_MORE)}
    table[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = _attention_backward
    table[aten._cdist_forward.default] = _distances
    table[aten._cdist_backward.default] = _distances_backward
    for rank in (1, 2, 3):
        table[getattr(aten, f"replication_pad{rank}d_backward").default] = _replication_pad_backward
    table[aten.index_fill.int_Scalar] = table[aten.index_fill.int_Tensor] = _index_fill
    table[aten.special_ndtr.default] = _normal_distribution
    for op in (aten.addr.default, aten.linalg_cross.default, aten.special_ndtr.default):
        table[op] = functools.partial(_rounding_once, table[op])
    table[aten.masked_scatter_backward.default] = _masked_scatter_backward
    table[aten._int_mm.default] = _integer_product
    table[aten.put.default] = _put
    table[aten.take.default] = _take
    for view in (aten.as_strided.default, aten.narrow.default, aten.permute.default, aten.unbind.int):
        table[getattr(getattr(aten, f"{view._opname}_copy"), view._overloadname)] = functools.partial(
            _copy_of_view, view
        )
    table[aten.view_copy.default] = functools.partial(_copy_of_view, aten.reshape.default)
    table[aten._native_multi_head_attention.default] = _multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    for name in "abs add addcdiv addcmul div lerp mul neg pow reciprocal rsqrt sqrt sub".split():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            if not overload.endswith("out"):
                table[getattr(packet, overload)] = functools.partial(_for_each, name)
    table = {op: rule for op, rule in table.items() if op._schema.name.removesuffix("_") not in KNOWN}

    # Frit has these ops, and the rules rewrite only the calls that it would refuse.
    table[aten.as_strided.default] = _as_strided
    table[aten.as_strided_scatter.default] = _as_strided_scatter
    for op in (aten._embedding_bag.default, aten._embedding_bag_forward_only.default):
        table[op] = functools.partial(_embedding_bag, op)
    for op in (
        aten._native_batch_norm_legit.default,
        aten._native_batch_norm_legit.no_stats,
        aten._native_batch_norm_legit_functional.default,
        aten._native_batch_norm_legit_no_training.default,
        aten.native_batch_norm.default,
    ):
        table[op] = functools.partial(_batch_norm, op)
    return table
