"""The `dynamic_shapes` of frit.export."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ._core import Error
from ._ops import tensors_in
from ._trace import Trace
from ._traced import Traced


class Limits:
    """Writes `dynamic_shapes`, in any of the forms that torch.export takes, as guards."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._named: dict[str, Any] = {}  # the graph's value for each Dim
        self._derived: list[tuple[Any, Any]] = []

    def apply(self, shapes: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if isinstance(shapes, Mapping):
            function = self._trace.function
            signature = inspect.signature(
                function.forward if isinstance(function, torch.nn.Module) else function
            )
            given = dict(signature.bind(*args, **kwargs).arguments)
            for parameter in signature.parameters.values():
                if parameter.kind is parameter.VAR_KEYWORD and parameter.name not in shapes:
                    given |= given.pop(parameter.name, {})
            self._walk(given, shapes)
        else:
            self._walk([*args, *kwargs.values()], shapes)
        for dim, size in self._derived:
            # A derived size is its root times a number, plus a number.
            offset, step = dim.fn(0), dim.fn(1) - dim.fn(0)
            root = self._named.setdefault(dim.root.__name__, (size - offset) // step)
            self._require(size == dim.fn(root), dim.__name__)

    def _walk(self, value: Any, shapes: Any) -> None:
        if isinstance(value, Traced):
            dims = dict(enumerate(shapes)) if isinstance(shapes, list | tuple) else dict(shapes or {})
            rank = value.example.dim()
            if not all(isinstance(dim, int) and -rank <= dim < rank for dim in dims):
                raise Error(f"dynamic_shapes gives the dimensions {list(dims)} for a tensor of rank {rank}")
            for dim in range(rank):
                self._limit(value, dim, dims.get(dim, dims.get(dim - rank)))
        elif shapes is None:
            for tensor in tensors_in(pytree.tree_leaves(value)):
                self._walk(tensor, None)
        elif isinstance(value, Mapping):
            if not isinstance(shapes, Mapping) or set(shapes) - set(value):
                raise Error(f"dynamic_shapes has {shapes}, where the arguments have the keys {list(value)}")
            for key, item in value.items():
                self._walk(item, shapes.get(key))
        elif isinstance(value, list | tuple):
            if not isinstance(shapes, list | tuple) or len(shapes) != len(value):
                raise Error(f"dynamic_shapes has {shapes}, where the arguments have {len(value)} items")
            for item, inner in zip(value, shapes):
                self._walk(item, inner)
        elif not pytree.tree_is_leaf(value):
            self._walk(pytree.tree_leaves(value), shapes)

    def _limit(self, tensor: Traced, dim: int, limit: Any) -> None:
        size, example = tensor.size(dim), tensor.example.size(dim)
        if (
            limit is None
            or isinstance(limit, int)
            or getattr(getattr(limit, "type", None), "name", "") == "STATIC"
        ):
            self._require(size == (limit if isinstance(limit, int) else example), "a fixed size")
            tensor.fix_size(dim)
            return
        name = getattr(limit, "__name__", "a size")
        if isinstance(limit.min, int):
            self._require(size >= limit.min, f"{name} of at least {limit.min}")
        if isinstance(limit.max, int):
            self._require(size <= limit.max, f"{name} of at most {limit.max}")
        if hasattr(limit, "root"):
            self._derived.append((limit, size))
        elif hasattr(limit, "__name__"):
            self._require(size == self._named.setdefault(name, size), f"one size for {name}")

    def _require(self, condition: Any, what: str) -> None:
        sizes = self._trace.sizes
        is_symbolic = isinstance(condition, torch.SymBool)
        if not (sizes.example(condition) if is_symbolic else condition):
            raise Error(f"dynamic_shapes asks for {what}, which the example lacks")
        if is_symbolic:
            sizes.require(sizes.operand(condition), f"dynamic_shapes asks for {what}")
