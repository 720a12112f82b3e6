"""The numbers that a traced function computes from sizes and data, and the guards on them.

No formula for a size is worked out here. Each size that Python asks for is a new symbol, which the graph
reads from the tensor itself. So an op assumes nothing about sizes, and only Python's decisions become guards.
"""

import functools
import linecache
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from ._ops import SYMBOLIC
from ._writer import Value, Writer

# The op for each of SymPy's and PyTorch's functions. Those with many arguments are applied pair by pair.
_OPS = {
    "Abs": "prim::abs",
    "Add": "aten::add",
    "And": "aten::__and__",
    "BitwiseFn_bitwise_and": "aten::__and__",
    "BitwiseFn_bitwise_or": "aten::__or__",
    "CeilToInt": "aten::ceil",
    "CleanDiv": "aten::floordiv",
    "Equality": "aten::eq",
    "FloatPow": "aten::pow",
    "FloatTrueDiv": "aten::div",
    "FloorDiv": "aten::floordiv",
    "FloorToInt": "aten::floor",
    "GreaterThan": "aten::ge",
    "IntTrueDiv": "aten::div",
    "LessThan": "aten::le",
    "Max": "prim::max",
    "Min": "prim::min",
    "Mod": "aten::remainder",
    "Mul": "aten::mul",
    "Not": "aten::__not__",
    "OpaqueUnaryFn_exp": "aten::exp",
    "OpaqueUnaryFn_log": "aten::log",
    "OpaqueUnaryFn_sqrt": "aten::sqrt",
    "Or": "aten::__or__",
    "Pow": "aten::pow",
    "PowByNatural": "aten::pow",
    "PythonMod": "aten::remainder",
    "RoundToInt": "aten::round",
    "StrictGreaterThan": "aten::gt",
    "StrictLessThan": "aten::lt",
    "ToFloat": "aten::Float",
    "TruncToInt": "aten::Int",
    "Unequality": "aten::ne",
}
_LONGEST_QUOTE = 120
_PACKAGE = os.path.dirname(__file__) + os.sep
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_SYMPY = os.path.dirname(sympy.__file__) + os.sep
_LAYERS = os.path.join(_PYTORCH, "nn", "modules", "")


def line_of_python(error: BaseException | None = None) -> str:
    """The innermost line of the model that is running, or that raised `error`, with its text."""
    frames = (
        reversed(list(traceback.walk_tb(error.__traceback__)))
        if error
        else traceback.walk_stack(sys._getframe())
    )
    for frame, line in frames:
        file = frame.f_code.co_filename
        is_layer = file.startswith(_LAYERS) and frame.f_code.co_name == "forward"
        if is_layer or not file.startswith((_PACKAGE, _PYTORCH, _SYMPY)):
            text = linecache.getline(file, line).strip()[:_LONGEST_QUOTE]
            return f"{os.path.basename(file)}:{line}" + (f": {text}" if text else "")
    return "PyTorch"


class Sizes(ShapeEnv):
    def __init__(self, writer: Writer, dtypes_vary: bool) -> None:
        super().__init__(specialize_zero_one=False, duck_shape=False)
        self.dtypes_vary = dtypes_vary
        self._writer = writer
        self._readers: dict[sympy.Symbol, Callable[[], Value] | None] = {}
        self._examples: dict[sympy.Symbol, Any] = {}
        self._from_data: set[sympy.Symbol] = set()
        self._written = 0  # of `guards`

    def size(self, example: int, read: Callable[[], Value] | None) -> torch.SymInt:
        """`read` adds it to the graph, if it is used. Without one, decisions by it are not guarded."""
        source = ConstantSource(f"size{len(self._readers)}")
        symbol = self.create_symbol(
            example, source, DimDynamic.DYNAMIC, positive=None, do_not_specialize_zero_one=True
        )
        self.var_to_range[symbol] = ValueRanges(0, int_oo)
        self._readers[symbol], self._examples[symbol] = read, example
        return self.create_symintnode(symbol, hint=example)  # type: ignore[return-value]

    def datum(self, example: bool | int | float, value: Value) -> Any:
        """A number from a tensor's data. Python may compute with it, but not decide by it."""
        with self.ignore_fresh_unbacked_symbols():
            number: Any
            if isinstance(example, float):
                number = self.create_unbacked_symfloat()
            else:
                number = (
                    self.create_unbacked_symbool()
                    if isinstance(example, bool)
                    else self.create_unbacked_symint()
                )
        (symbol,) = number.node.expr.free_symbols
        self._readers[symbol], self._examples[symbol] = lambda: value, example + 0
        self._from_data.add(symbol)
        return number

    def is_from_data(self, number: Any) -> bool:
        return isinstance(number, SYMBOLIC) and not self._from_data.isdisjoint(number.node.expr.free_symbols)

    def example(self, number: Any) -> Any:
        node = number.node
        if node.hint is not None:
            return node.hint
        values = {symbol: sympy.sympify(self._examples[symbol]) for symbol in node.expr.free_symbols}
        return node.pytype(node.expr.xreplace(values))

    def operand(self, number: Any) -> Any:
        value = self._write(number.node.expr)
        if not isinstance(value, Value):
            return number.node.pytype(value)
        # SymPy drops a factor of 1.0.
        return self._writer.once("aten::Float", value)[0] if isinstance(number, torch.SymFloat) else value

    def require(self, condition: Any, origin: str) -> None:
        self._writer.once("frit::guard", condition, origin, types=())

    def evaluate_expr(self, *args: Any, **kwargs: Any) -> Any:
        """PyTorch calls this whenever Python needs the truth or the value of a symbolic number."""
        result = super().evaluate_expr(*args, **kwargs)
        while self._written < len(self.guards):
            condition = self.guards[self._written].expr
            self._written += 1
            if all(self._readers[symbol] for symbol in condition.free_symbols):
                self.require(self._write(condition), f"the trace decided otherwise at {line_of_python()}")
        return result

    def _maybe_guard_rel(self, *args: Any, **kwargs: Any) -> None:
        """One symbol must not replace another, as it may belong to a branch that has ended."""

    def _write(self, expression: Any) -> Any:
        if expression.is_Symbol:
            read = self._readers[expression]
            assert read is not None
            return read()
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        name = type(expression).__name__
        if name == "Identity":
            return self._write(expression.args[0])
        if name == "Piecewise" and len(expression.args) == 2:  # as a bool that is used as a number
            (first, condition), (second, _) = expression.args
            step = self._writer.once("aten::mul", self._write(condition), self._write(first - second))[0]
            return self._writer.once("aten::add", step, self._write(second))[0]
        if name not in _OPS:
            raise NotImplementedError(f"a graph cannot compute {expression}")
        operands = [self._write(argument) for argument in expression.args]
        if len(operands) == 1:
            return self._writer.once(_OPS[name], operands[0])[0]
        return functools.reduce(lambda left, right: self._writer.once(_OPS[name], left, right)[0], operands)
