"""Ops on complex tensors, written as ops on pairs of floats.

Each rule goes between `view_as_real` and `view_as_complex`. Inside a graph those two cancel, so no complex
tensor is left.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from ._ops import arguments_of

aten = torch.ops.aten

_PLAIN_FORMATS = (torch.contiguous_format, torch.preserve_format)

# PyTorch's three transforms, under the names by which Frit knows them on pairs. `dim` leaves the pairs out.


@torch.library.custom_op("frit::fft_r2c", mutates_args=())
def _fft_r2c(real: Tensor, dim: list[int], normalization: int, onesided: bool) -> Tensor:
    return torch.view_as_real(aten._fft_r2c(real, dim, normalization, onesided)).contiguous()


@torch.library.custom_op("frit::fft_c2c", mutates_args=())
def _fft_c2c(pairs: Tensor, dim: list[int], normalization: int, forward: bool) -> Tensor:
    return torch.view_as_real(
        aten._fft_c2c(torch.complex(*pairs.unbind(-1)), dim, normalization, forward)
    ).contiguous()


@torch.library.custom_op("frit::fft_c2r", mutates_args=())
def _fft_c2r(pairs: Tensor, dim: list[int], normalization: int, last_dim_size: int) -> Tensor:
    return aten._fft_c2r(torch.complex(*pairs.unbind(-1)), dim, normalization, last_dim_size).contiguous()


def _resized(sizes: Sequence[int], dim: int, size: int) -> list[int]:
    return [*sizes[:dim], size, *sizes[dim + 1 :]]


@_fft_r2c.register_fake
def _(real: Tensor, dim: list[int], normalization: int, onesided: bool) -> Tensor:
    size = real.size(dim[-1])
    return real.new_empty([*_resized(real.shape, dim[-1], size // 2 + 1 if onesided else size), 2])


@_fft_c2c.register_fake
def _(pairs: Tensor, dim: list[int], normalization: int, forward: bool) -> Tensor:
    return pairs.new_empty(pairs.shape)


@_fft_c2r.register_fake
def _(pairs: Tensor, dim: list[int], normalization: int, last_dim_size: int) -> Tensor:
    return pairs.new_empty(_resized(pairs.shape[:-1], dim[-1], last_dim_size))


def is_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_complex, value))
    if isinstance(value, Tensor | torch.dtype):
        return (value.dtype if isinstance(value, Tensor) else value).is_complex
    return isinstance(value, complex)


def _split(value: Any) -> tuple[Any, Any]:
    """What is real has None for its imaginary part: a zero would make a NaN of an infinity."""
    if not is_complex(value):
        return value, None
    if isinstance(value, complex):
        return value.real, value.imag
    pairs = torch.view_as_real(value)
    return pairs.select(-1, 0), pairs.select(-1, 1)


def _join(real: Tensor, imaginary: Any = None) -> Tensor:
    if not isinstance(imaginary, Tensor):
        imaginary = torch.full_like(real, imaginary or 0)
    if not real.is_floating_point() or real.dtype != imaginary.dtype:
        dtype = torch.promote_types(torch.promote_types(real.dtype, imaginary.dtype), torch.float32)
        real, imaginary = real.to(dtype), imaginary.to(dtype)
    both = real.unsqueeze(-1), imaginary.unsqueeze(-1)
    return torch.view_as_complex(torch.where(torch.arange(2, device=real.device) == 0, *both).contiguous())


def _pairs(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor if tensor.is_complex() else _join(tensor))


def _unpair(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs if pairs.is_contiguous() else pairs.contiguous())


def _add(left: Any, right: Any, alpha: Any = 1) -> Tensor:
    (a, b), (c, d) = _split(left), _split(right if alpha == 1 else right * alpha)
    return _join(a + c, d if b is None else b if d is None else b + d)


def _product(multiply: Callable[[Any, Any], Any], left: Any, right: Any) -> Tensor:
    (a, b), (c, d) = _split(left), _split(right)
    if b is None or d is None:
        return _join(multiply(a, c), multiply(a, d) if b is None else multiply(b, c))
    return _join(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _divide(left: Any, right: Any) -> Tensor:
    if not is_complex(right):
        return _join(*(part / right for part in _split(left)))
    if isinstance(right, complex):
        return left * (1 / right)
    size = right.abs()  # dividing by it twice keeps its square from overflowing
    return left * (right.conj() / size) / size


def _polar(size: Any, angle: Tensor) -> Tensor:
    return _join(size * angle.cos(), size * angle.sin())


def _power(base: Tensor, exponent: Any) -> Any:
    if exponent == 2:
        return base * base
    return NotImplemented if is_complex(exponent) else _polar(base.abs() ** exponent, base.angle() * exponent)


def _convert(tensor: Tensor, *, dtype: torch.dtype | None = None, **options: Any) -> Any:
    dtype = dtype or tensor.dtype
    if dtype == torch.bool:
        return NotImplemented
    options.pop("memory_format", None)
    if not dtype.is_complex:
        return aten._to_copy(_split(tensor)[0], dtype=dtype, **options)
    if not tensor.is_complex():
        return _join(aten._to_copy(tensor, dtype=dtype.to_real(), **options))
    return _unpair(aten._to_copy(_pairs(tensor), dtype=dtype.to_real(), **options))


def _short_time_transform(
    wave: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """PyTorch's own steps would fix the length of the wave."""
    if is_complex([wave, window]) or align_to_window:
        return NotImplemented
    width = win_length or n_fft
    window = wave.new_ones(width) if window is None else window
    left = (n_fft - width) // 2
    frames = wave.unfold(-1, n_fft, hop_length or n_fft // 4) * F.pad(window, (left, n_fft - width - left))
    pairs = _fft_r2c(frames, [frames.dim() - 1], int(normalized), onesided is not False).transpose(-2, -3)
    return torch.view_as_complex(pairs) if return_complex else pairs


def _on_pairs(op: OpOverload, *dims: str, sizes: str = "", view: bool = True) -> Callable[..., Any]:
    """For an op that treats both parts alike. `dims` and `sizes` name its parameters of those kinds."""

    def rule(first: Any, *args: Any, **kwargs: Any) -> Any:
        rank = (first[0] if isinstance(first, list | tuple) else first).dim()
        rank += op.overloadpacket in (aten.unsqueeze, aten.stack)
        given = arguments_of(op, (first, *args), kwargs)
        if (
            rank == 0
            and dims
            or given.get("dtype")
            or given.get("memory_format") not in (None, *_PLAIN_FORMATS)
        ):
            return NotImplemented
        for name, value in given.items():
            if name in dims:
                given[name] = (
                    value % rank if isinstance(value, int) else [dim % rank for dim in value or range(rank)]
                )
            elif name in ("self", "src", "tensors"):
                given[name] = pytree.tree_map(_pairs, value)
        if sizes:
            given[sizes] = [*given[sizes], {"dims": rank, "repeats": 1}.get(sizes, 2)]
        positional = [given.pop(each.name) for each in op._schema.arguments if not each.kwarg_only]
        return pytree.tree_map(torch.view_as_complex if view else _unpair, op(*positional, **given))

    return rule


def _filled(op: OpOverload) -> Callable[..., Any]:
    def rule(*args: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
        real = (dtype or args[0].dtype).to_real()
        return _join(
            op(*pytree.tree_map_only(Tensor, lambda like: _split(like)[0], args), dtype=real, **options)
        )

    return rule


def _index(tensor: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return _join(*(aten.index(part, indices) for part in _split(tensor)))


def _where(condition: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return _unpair(torch.where(condition.unsqueeze(-1), _pairs(left), _pairs(right)))


def _in_place(op: Callable[..., Any]) -> Callable[..., Any]:
    def rule(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = op(tensor, *args, **kwargs)
        if tensor.is_complex():
            torch.view_as_real(tensor).copy_(_pairs(result))
            return tensor
        return tensor.copy_(_split(result)[0])

    return rule


def _rules() -> dict[Any, Callable[..., Any]]:
    def conjugate(tensor: Tensor) -> Tensor:
        real, imaginary = _split(tensor)
        return _join(real, -imaginary)

    rules: dict[Any, Callable[..., Any]] = {
        aten._conj.default: conjugate,
        aten._conj_physical.default: conjugate,
        aten._fft_c2c.default: lambda tensor, *rest: torch.view_as_complex(_fft_c2c(_pairs(tensor), *rest)),
        aten._fft_c2r.default: lambda tensor, *rest: _fft_c2r(_pairs(tensor), *rest),
        aten._to_copy.default: _convert,
        aten.abs.default: lambda tensor: torch.hypot(*_split(tensor)),
        aten.add.Tensor: _add,
        aten.angle.default: lambda tensor: torch.atan2(*reversed(_split(tensor))),
        aten.bmm.default: functools.partial(_product, torch.bmm),
        aten.constant_pad_nd.default: lambda tensor, pad, value=0: _join(
            F.pad(_split(tensor)[0], pad, value=value.real), F.pad(_split(tensor)[1], pad, value=value.imag)
        ),
        aten.copy.default: lambda tensor, source, non_blocking=False: (
            source.to(tensor.dtype).expand(tensor.shape).clone()
        ),
        aten.div.Tensor: _divide,
        aten.exp.default: lambda tensor: _polar(_split(tensor)[0].exp(), _split(tensor)[1]),
        aten.index.Tensor: _index,
        aten.log.default: lambda tensor: _join(tensor.abs().log(), tensor.angle()),
        aten.mm.default: functools.partial(_product, torch.mm),
        aten.mul.Tensor: functools.partial(_product, operator.mul),
        aten.pow.Tensor_Scalar: _power,
        aten.reciprocal.default: lambda tensor: _divide(1.0, tensor),
        aten.sgn.default: lambda tensor: tensor / tensor.abs().masked_fill(tensor.abs() == 0, 1),
        aten.sqrt.default: lambda tensor: _power(tensor, 0.5),
        aten.sub.Tensor: lambda left, right, alpha=1: _add(left, right, -alpha),
        aten.rsub.Scalar: lambda left, right, alpha=1: _add(right, left, -alpha),
        aten.t.default: lambda tensor: tensor.transpose(0, -1),
        aten.where.self: _where,
        aten.sum.default: lambda tensor, dtype=None: _join(*(part.sum() for part in _split(tensor))),
        aten.mean.default: lambda tensor, dtype=None: _join(*(part.mean() for part in _split(tensor))),
        aten.permute.default: _on_pairs(aten.permute.default, "dims", sizes="dims"),
        aten.repeat.default: _on_pairs(aten.repeat.default, sizes="repeats"),
        aten.reshape.default: _on_pairs(aten.reshape.default, sizes="shape"),
        aten.transpose.int: _on_pairs(aten.transpose.int, "dim0", "dim1"),
        aten.flip.default: _on_pairs(aten.flip.default, "dims", view=False),
        aten.roll.default: lambda tensor, *rest: _join(*(part.roll(*rest) for part in _split(tensor))),
    }
    for name in ("add", "div", "mul", "sub"):
        rules[getattr(aten, name).Scalar] = rules[getattr(aten, name).Tensor]
    for op in (aten._unsafe_view.default, aten.expand.default, aten.view.default):
        rules[op] = _on_pairs(op, sizes="size")
    for op in (aten.alias.default, aten.detach.default):
        rules[op] = _on_pairs(op)
    for op in (aten.clone.default, aten.neg.default):
        rules[op] = _on_pairs(op, view=False)
    for op in (
        aten.select.int,
        aten.slice.Tensor,
        aten.split.Tensor,
        aten.split_with_sizes.default,
        aten.squeeze.dim,
        aten.squeeze.dims,
        aten.unbind.int,
        aten.unsqueeze.default,
    ):
        rules[op] = _on_pairs(op, "dim")
    for op in (
        aten.cat.default,
        aten.cumsum.default,
        aten.index_select.default,
        aten.mean.dim,
        aten.select_scatter.default,
        aten.slice_scatter.default,
        aten.stack.default,
        aten.sum.dim_IntList,
    ):
        rules[op] = _on_pairs(op, "dim", view=False)
    for op in (
        aten.new_zeros.default,
        aten.ones.default,
        aten.ones_like.default,
        aten.zeros.default,
        aten.zeros_like.default,
    ):
        rules[op] = _filled(op)
    return rules


def _only_if_complex(rule: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        operands = pytree.tree_leaves((args, kwargs))
        is_lazy = any(
            each.is_conj() or each.layout != torch.strided for each in operands if isinstance(each, Tensor)
        )
        return rule(*args, **kwargs) if is_complex(operands) and not is_lazy else NotImplemented

    return guarded


@functools.cache
def functional_complex_rules() -> dict[OpOverload, Callable[..., Any]]:
    """A rule returns NotImplemented for operands that are not its business."""
    return {op: _only_if_complex(rule) for op, rule in _rules().items()} | {
        aten._fft_r2c.default: lambda tensor, *rest: torch.view_as_complex(_fft_r2c(tensor, *rest)),
        aten.complex.default: _join,
        aten.polar.default: _polar,
    }


@functools.cache
def complex_rules() -> dict[OpOverload, Callable[..., Any]]:
    """With those for ops that torch.compile has removed by the time that it asks."""
    rules: dict[OpOverload, Callable[..., Any]] = {
        aten.stft.default: _short_time_transform,
        aten.contiguous.default: lambda tensor, **_: torch.view_as_complex(_pairs(tensor).contiguous()),
        aten.copy_.default: _in_place(lambda tensor, source, non_blocking=False: source),
    }
    for name in ("add", "div", "mul", "sub"):
        rules[getattr(aten, f"{name}_").Tensor] = _in_place(getattr(torch, name))
    return functional_complex_rules() | rules
