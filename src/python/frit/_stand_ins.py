"""Stand-ins for the functions of Python and PyTorch that would turn a symbolic size into a plain number."""

import builtins
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ._ops import SYMBOLIC
from ._traced import Traced

aten = torch.ops.aten


def _length(plain: Callable[..., Any], value: Any, /) -> Any:
    return value.size(0) if type(value) is Traced and value.dim() > 0 else plain(value)


def _extreme(symbolic: Callable[..., Any], plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    kinds = set(map(type, args))
    if torch.SymInt in kinds and kinds <= {int, torch.SymInt} and args[1:] and not kwargs:
        return functools.reduce(symbolic, args)
    return plain(*args, **kwargs)


def _root(plain: Callable[..., Any], number: Any, /) -> Any:
    return torch.sym_sqrt(torch.sym_float(number)) if isinstance(number, SYMBOLIC) else plain(number)


def _numbers_in(data: Any) -> list[Any]:
    return (
        [number for item in data for number in _numbers_in(item)]
        if isinstance(data, list | tuple)
        else [data]
    )


def _tensor(plain: Callable[..., Any], /, data: Any, *args: Any, **kwargs: Any) -> Any:
    kinds = set(map(type, _numbers_in(data)))
    if args or kinds.isdisjoint(SYMBOLIC) or not kinds <= {bool, int, float, *SYMBOLIC}:
        return plain(data, *args, **kwargs)
    integral = torch.bool if kinds.isdisjoint({int, torch.SymInt}) else torch.int64
    inferred = integral if kinds.isdisjoint({float, torch.SymFloat}) else torch.get_default_dtype()

    def build(item: Any) -> Tensor:
        if isinstance(item, list | tuple):
            return torch.stack([build(inner) for inner in item])
        return torch.scalar_tensor(item, dtype=kwargs.get("dtype") or inferred, device=kwargs.get("device"))

    return build(data)


_STAND_INS: list[tuple[Any, str, Callable[..., Any]]] = [
    (builtins, "len", _length),
    (builtins, "max", functools.partial(_extreme, torch.sym_max)),
    (builtins, "min", functools.partial(_extreme, torch.sym_min)),
    (math, "sqrt", _root),
    (torch, "as_tensor", _tensor),
    (torch, "tensor", _tensor),
]


@contextlib.contextmanager
def standing_in() -> Iterator[None]:
    """Other threads see the stand-ins too, which for plain values do just what the originals do."""
    with contextlib.ExitStack() as restore:
        for owner, name, stand_in in _STAND_INS:
            plain = getattr(owner, name)
            restore.callback(setattr, owner, name, plain)
            setattr(owner, name, functools.partial(stand_in, plain))
        yield


def _take_along(tensor: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return tensor.flatten().gather(0, indices.flatten())
    common = torch.zeros_like(tensor.narrow(dim, 0, 1), dtype=indices.dtype)
    indices = indices + common
    sizes = list(indices.shape)
    sizes[dim] = -1
    return tensor.expand(sizes).gather(dim, indices.where(indices >= 0, indices + tensor.size(dim)))


def _one_hot(classes: Tensor, count: int = -1) -> Tensor:
    """Indexing refuses a class that is out of range, as eager does."""
    numbers = torch.arange(classes.max().item() + 1 if count == -1 else count, device=classes.device)
    checked = numbers.index_select(0, classes.flatten()).view(classes.shape)
    return (checked.unsqueeze(-1) == numbers).long()


# Composite ops whose own steps fix a size, or decide by data.
SIZE_FREE_RULES: dict[OpOverload, Callable[..., Any]] = {
    aten.one_hot.default: _one_hot,
    aten.take_along_dim.default: _take_along,
}
