"""Writes a graph as TorchScript IR. Unlike `Graph.call`, it can write blocks, and it repeats no constant."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ._core import Error

# The name of each dtype in the text, and the integer that stands for it as an operand.
DTYPES = {
    torch.uint8: ("Byte", 0),
    torch.int8: ("Char", 1),
    torch.int16: ("Short", 2),
    torch.int32: ("Int", 3),
    torch.int64: ("Long", 4),
    torch.float16: ("Half", 5),
    torch.float32: ("Float", 6),
    torch.float64: ("Double", 7),
    torch.bool: ("Bool", 11),
    torch.bfloat16: ("BFloat16", 15),
}
_CODES: dict[object, int] = {
    **{dtype: code for dtype, (_, code) in DTYPES.items()},
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}


@dataclass(frozen=True)
class Value:
    name: str
    type: str
    depth: int  # how many blocks are round it


@dataclass
class Block:
    inputs: list[Value] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


def tensor_type(dtype: torch.dtype, sizes: Sequence[int], **details: str) -> str:
    items = [*map(str, sizes), *(f"{key}={value}" for key, value in ({"device": "cpu"} | details).items())]
    return f"{DTYPES[dtype][0]}({', '.join(items)})"


def _declarations(values: Sequence[Value], separator: str = ", ") -> str:
    return separator.join(f"%{value.name} : {value.type}" for value in values)


def _uses(values: Sequence[Value]) -> str:
    return f"({', '.join(f'%{value.name}' for value in values)})"


def _quote(text: str) -> str:
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in text.encode()
    )
    return f'"{"".join(plain)}"'


class Writer:
    def __init__(self, reserved: Collection[str] = ()) -> None:
        """`reserved` are names that inputs may be given later."""
        self.body = Block()
        self._blocks = [self.body]
        self._names = (name for name in map(str, itertools.count()) if name not in reserved)
        self._pure: dict[str, list[Value]] = {}

    def __str__(self) -> str:
        header = _declarations(self.body.inputs, ",\n      ")
        return "\n  ".join([f"graph({header}):", *self.body.lines, f"return {_uses(self.body.outputs)}\n"])

    def sibling(self) -> "Writer":
        """For another graph, whose values get other names than this one's."""
        writer = Writer()
        writer._names = self._names
        return writer

    def include(self, sibling: "Writer") -> None:
        """Makes a sibling's ops and results those of the block that is being written."""
        self._blocks[-1].lines += sibling.body.lines
        self._blocks[-1].outputs += sibling.body.outputs

    def input(self, name: str, type: str = "Tensor") -> Value:
        self.body.inputs.append(Value(name, type, 0))
        return self.body.inputs[-1]

    def output(self, operand: Any) -> None:
        """Adds a result to the block that is being written."""
        self._blocks[-1].outputs.append(self._value(operand))

    @contextlib.contextmanager
    def block(self, types: Sequence[str] = ()) -> Iterator[Block]:
        self._blocks.append(Block([self._fresh(type, len(self._blocks)) for type in types]))
        try:
            yield self._blocks[-1]
        finally:
            self._blocks.pop()

    def call(
        self, op: str, *operands: Any, types: Sequence[str] = ("Tensor",), blocks: Sequence[Block] = ()
    ) -> list[Value]:
        """An operand is a Value, a constant or a list of these."""
        depth = len(self._blocks) - 1
        results = self._append(op + _uses([self._value(operand) for operand in operands]), types, depth)
        for number, block in enumerate(blocks):
            self._blocks[depth].lines.append(f"  block{number}({_declarations(block.inputs)}):")
            self._blocks[depth].lines += [
                f"    {line}" for line in (*block.lines, f"-> {_uses(block.outputs)}")
            ]
        return results

    def once(self, op: str, *operands: Any, types: Sequence[str] = ("Scalar",)) -> list[Value]:
        """For an op whose results never change. It goes outside every block that it does not depend on."""
        values = [self._value(operand) for operand in operands]
        text = op + _uses(values)
        key = f"{types} {text}"
        if key not in self._pure:
            self._pure[key] = self._append(text, types, max((value.depth for value in values), default=0))
        return self._pure[key]

    def _append(self, text: str, types: Sequence[str], depth: int) -> list[Value]:
        results = [self._fresh(type, depth) for type in types]
        self._blocks[depth].lines.append(f"{_declarations(results)} = {text}")
        return results

    def _fresh(self, type: str, depth: int) -> Value:
        return Value(next(self._names), type, depth)

    def _constant(self, type: str, text: str) -> Value:
        return self.once(f"prim::Constant[value={text}]", types=[type])[0]

    def _value(self, operand: Any) -> Value:
        match operand:
            case Value():
                return operand
            case None:
                return self.once("prim::Constant", types=["NoneType"])[0]
            case bool():
                return self._constant("bool", str(int(operand)))
            case int():
                return self._constant("int", str(int(operand)))
            case float():
                return self._constant("float", repr(float(operand)))
            case str() | torch.device():
                return self._constant("str", _quote(str(operand)))
            case list() | tuple():
                if operand and all(type(item) is int for item in operand):
                    return self._constant("int[]", str(list(operand)))
                items = [self._value(item) for item in operand]
                kind = (
                    "Tensor?[]"
                    if any(item.type[0].isupper() and item.type != "Scalar" for item in items)
                    else "int[]"
                )
                return self.once("prim::ListConstruct", *items, types=[kind])[0]
            case torch.dtype() | torch.layout() | torch.memory_format() if operand in _CODES:
                return self._constant("int", str(_CODES[operand]))
        raise Error(f"{operand!r} is not supported")
