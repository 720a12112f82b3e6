"""The tensor that a traced function sees."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from ._core import Error
from ._sizes import Sizes, line_of_python
from ._writer import DTYPES, Value, Writer

aten = torch.ops.aten


class Traced(FakeTensor):
    """A value of the graph. Ops run on its `example`, a fake tensor with the sizes of the call being traced.

    It is a FakeTensor because libraries look for that class before they read a tensor's data.
    """

    example: Any
    value: Value
    varies: bool  # its sizes may differ from the example's
    rank_varies: bool  # after `squeeze`
    parts: "Traced | None"  # of a complex tensor: its real and imaginary parts, along a last dimension
    _dtype_is_guarded: bool
    is_number: bool  # the function returned it as a Python number

    @staticmethod
    def __new__(cls: Any, writer: Writer, sizes: Sizes, example: Any, value: Value, varies: bool) -> Any:
        self: Any = torch.Tensor._make_wrapper_subclass(
            cls,
            example.shape,
            example.stride(),
            dtype=example.dtype,
            device=example.device,
            dispatch_sizes_strides_policy="sizes",
        )
        torch._C._set_throw_on_mutable_data_ptr(self)
        self.fake_mode, self.fake_device = example.fake_mode, example.device
        self.constant = self.real_tensor = self.pytype = self.dispatch_keys = self.parts = None
        self._writer, self._sizes, self.rank_varies, self.is_number = writer, sizes, False, False
        self.become(example, value, varies)
        return self

    def __init__(self, *args: Any) -> None:
        pass

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Traced({self.example.dtype}, {list(self.example.shape)})"

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(_with_symbolic_bounds(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(_with_symbolic_bounds(index), value)

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        """An input's dtype is free until Python looks at one."""
        dtype: torch.dtype = self.example.dtype
        if self._sizes.dtypes_vary and self.varies and dtype in DTYPES and not self._dtype_is_guarded:
            self._dtype_is_guarded = True
            actual = self._writer.once("prim::dtype", self.value)[0]
            self._sizes.require(
                self._writer.once("aten::eq", actual, dtype)[0],
                f"the trace saw {dtype} at {line_of_python()}",
            )
        return dtype

    def become(self, example: Any, value: Value, varies: bool) -> None:
        self.example, self.value, self.varies = example, value, varies
        self._dtype_is_guarded = False
        self._symbols: dict[str, list[Any]] = {}

    def fix_size(self, dim: int) -> None:
        self.symbols("aten::size")[dim] = self.example.size(dim)

    def symbols(self, query: str) -> list[Any]:
        """Its sizes or strides."""
        if query not in self._symbols:
            numbers: Sequence[int] = self.example.shape if query == "aten::size" else self.example.stride()
            value = self.value

            def read(dim: int) -> Value:
                return self._writer.once(query, value, dim, types=["int"])[0]

            if self.parts is not None and query == "aten::size":
                numbers = self.parts.symbols(query)[:-1]
            elif self.varies and self.parts is None:
                numbers = [
                    self._sizes.size(numbers[dim], functools.partial(read, dim))
                    for dim in range(self._rank())
                ]
            self._symbols[query] = list(numbers)
        return self._symbols[query]

    def storage_start(self) -> int:
        if self.varies and self.example.storage_offset() != 0:
            raise NotImplementedError("a graph cannot compute the storage offset of a view")
        return int(self.example.storage_offset())

    def _rank(self) -> int:
        rank: int = self.example.dim()
        if self.rank_varies:
            actual = self._writer.once("aten::dim", self.value)[0]
            origin = f"the trace saw a squeezed tensor of rank {rank} at {line_of_python()}"
            self._sizes.require(self._writer.once("aten::eq", actual, rank)[0], origin)
            self.rank_varies = False
        return rank

    def _is_contiguous(self, memory_format: Any = torch.contiguous_format) -> Any:
        """Symbolic, so that `contiguous()` reaches the graph even if the example has no need of it."""
        answer = self.example.is_contiguous(memory_format=memory_format)
        return self._sizes.size(1, None) == 1 if answer and self.varies else answer

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if op not in QUERIES:
            raise Error("an earlier trace left a tensor behind; the function must not cache or store tensors")
        return QUERIES[op](*args, **(kwargs or {}))


def _with_symbolic_bounds(index: Any) -> Any:
    """PyTorch would ask for the plain value of a tensor that bounds a slice."""
    if type(index) is tuple:
        return tuple(map(_with_symbolic_bounds, index))
    if not isinstance(index, slice):
        return index
    return slice(
        *(part.item() if isinstance(part, Traced) else part for part in (index.start, index.stop, index.step))
    )


def _of_example(op: Any) -> Callable[..., Any]:
    return lambda tensor, *args: op(tensor.example, *args)


# What PyTorch asks a tensor that keeps its own sizes. Turning a symbol into an int adds a guard.
QUERIES: dict[Any, Callable[..., Any]] = {
    aten.dim.default: Traced._rank,
    aten.sym_size.default: lambda tensor: tensor.symbols("aten::size"),
    aten.sym_size.int: lambda tensor, dim: tensor.symbols("aten::size")[dim],
    aten.size.default: lambda tensor: [int(size) for size in tensor.symbols("aten::size")],
    aten.sym_stride.default: lambda tensor: tensor.symbols("aten::stride"),
    aten.sym_stride.int: lambda tensor, dim: tensor.symbols("aten::stride")[dim],
    aten.stride.default: lambda tensor: [int(stride) for stride in tensor.symbols("aten::stride")],
    aten.sym_numel.default: lambda tensor: math.prod(tensor.symbols("aten::size")),
    aten.numel.default: lambda tensor: int(math.prod(tensor.symbols("aten::size"))),
    aten.sym_storage_offset.default: Traced.storage_start,
    aten.storage_offset.default: Traced.storage_start,
    aten.is_contiguous.default: lambda tensor: tensor.example.is_contiguous(),
    aten.is_contiguous.memory_format: lambda tensor, format: tensor.example.is_contiguous(
        memory_format=format
    ),
    aten.sym_is_contiguous.default: Traced._is_contiguous,
    aten.is_strides_like_format.default: _of_example(aten.is_strides_like_format.default),
    aten.is_non_overlapping_and_dense.default: _of_example(aten.is_non_overlapping_and_dense.default),
    torch.ops.prim.device.default: lambda tensor: tensor.example.device,
    torch.ops.prim.layout.default: lambda tensor: torch.strided,
}
