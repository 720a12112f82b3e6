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

from ._ops import KNOWN

aten = torch.ops.aten

# PyTorch has decompositions of these, outside its core table.
_MORE = (
    aten._adaptive_avg_pool2d_backward,
    aten.cudnn_batch_norm,
    aten.cudnn_batch_norm_backward,
    aten.embedding_dense_backward,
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


def _convolution_backward(
    gradient: Tensor,
    image: Tensor,
    weight: Tensor,
    bias_sizes: list[int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> Any:
    if transposed or image.dim() != 4 or not (image.is_contiguous() and weight.is_contiguous()):
        return NotImplemented
    stride, padding, dilation = ((list(pair) * 2)[:2] for pair in (stride, padding, dilation))
    of_image = of_weight = of_bias = None
    if wanted[0]:
        # The rows and columns at the far edges that no window reached.
        unread = [
            (image.size(2 + d) + 2 * padding[d] - dilation[d] * (weight.size(2 + d) - 1) - 1) % stride[d]
            for d in range(2)
        ]
        of_image = aten.convolution(gradient, weight, None, stride, padding, dilation, True, unread, groups)
        of_image = of_image.contiguous()
    if wanted[1]:
        # The batch takes the place of the channels, and the gradient that of the filter.
        swapped = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        filters = gradient.transpose(0, 1)
        sums = aten.convolution(swapped, filters, None, dilation, padding, stride, False, [0, 0], groups)
        of_weight = sums.transpose(0, 1)[:, :, : weight.size(2), : weight.size(3)].contiguous()
    if wanted[2]:
        of_bias = gradient.sum((0, 2, 3))
    return of_image, of_weight, of_bias


def _max_pool_backward(gradient: Tensor, image: Tensor, *window_and_indices: Any) -> Any:
    if not image.is_contiguous():
        return NotImplemented
    indices = window_and_indices[-1]
    plane = image.new_zeros(image.shape).flatten(-2)
    return plane.scatter_add(-1, indices.flatten(-2), gradient.flatten(-2)).view(image.shape)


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
    table[aten.convolution_backward.default] = _convolution_backward
    table[aten.max_pool2d_with_indices_backward.default] = _max_pool_backward
    table[aten._native_multi_head_attention.default] = _multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    for name in "abs add addcdiv addcmul div lerp mul neg pow reciprocal rsqrt sqrt sub".split():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            if not overload.endswith("out"):
                table[getattr(packet, overload)] = functools.partial(_for_each, name)
    return {op: rule for op, rule in table.items() if op._schema.name.removesuffix("_") not in KNOWN}
