"""One run of ops from a torch.compile graph, as a callable that launches one fusion."""

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from ._core import Dispatcher, Error, Graph, Launcher
from ._launch import Frozen, Layout, dimension_order, make_launcher
from ._ops import add_call, check_tensor, example
from ._writer import Writer


def symbols_of(outputs: Sequence[Node]) -> list[Any]:
    """The symbols that the sizes and strides of `outputs` depend on."""
    fakes = [node.meta["val"] for node in outputs]
    numbers = [number for fake in fakes for number in (*fake.shape, *fake.stride())]
    expressions = [number.node.expr for number in numbers if isinstance(number, torch.SymInt)]
    return sorted({symbol for expression in expressions for symbol in expression.free_symbols}, key=str)


class Part:
    """Takes the values of `inputs` and then of `symbols`. Returns a lone output bare, and others in a list.

    Sizes are `int` inputs of the graph, so one fusion serves every shape. `symbols` is None if the sizes of
    the outputs depend on data.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        body: Sequence[Node],
        outputs: Sequence[Node],
        symbols: Sequence[Any] | None,
        frozen: Collection[Node],
        precision: str,
    ) -> None:
        self.__name__ = "frit_part"  # for FX's printer
        self._inputs, self._body, self._outputs, self._symbols = inputs, body, outputs, symbols
        self._pinned = [node in frozen for node in inputs]
        self._precision = precision
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._frozen = Frozen() if any(self._pinned) else None
        self._latest: tuple[list[Any], Graph] | None = None  # the graph, and the inputs that it suits
        self._dispatcher = Dispatcher(self._specialize, self._pinned, [], [])

    def __call__(self, *args: Any) -> Any:
        if self._frozen and self._frozen.is_stale():
            self._start_afresh()
        try:
            return self._dispatcher(*args)
        except Error:
            if all(_is_plain(argument) for argument in args):
                raise
        # No guard covers gradients, which may turn out to be negated views or tensors without memory.
        return self._run_eagerly(args)

    def _run_eagerly(self, args: Sequence[Any]) -> Any:
        values = dict(zip(self._inputs, args))
        for node in self._body:
            operands, named = map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*operands, **named)  # type: ignore[operator]
        results = [values[node] for node in self._outputs]
        return results[0] if len(results) == 1 else results

    def _specialize(self, *args: Any) -> Launcher:
        """Runs for each new set of sizes, so for each token that a language model generates."""
        inputs, sizes = args[: len(self._inputs)], args[len(self._inputs) :]
        free = [argument for argument, is_pinned in zip(inputs, self._pinned) if not is_pinned]
        passed = [argument for argument in free if isinstance(argument, torch.Tensor)]
        numbers = [argument for argument in free if not isinstance(argument, torch.Tensor)]
        key = [
            (argument.data_ptr(), argument.shape, argument.stride()) if is_pinned else type(argument)
            for argument, is_pinned in zip(inputs, self._pinned)
        ]
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._write_graph(inputs)
        if self._symbols is not None:
            evaluate = evaluator(self._symbols, sizes)
            layouts = [layout_of(node.meta["val"], evaluate) for node in self._outputs]
            finish = None if len(layouts) == 1 else lambda outputs, args, kwargs: outputs
        else:
            layouts, finish = None, self._lay_out
        return make_launcher(self._frozen, latest[1], passed, numbers, layouts, finish, self._precision)

    def _lay_out(self, outputs: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        """Eager ops may count on PyTorch's order of dimensions in memory, as `nonzero` has columns first."""
        for position, node in enumerate(self._outputs):
            order = dimension_order([example(stride) for stride in node.meta["val"].stride()])
            if order != tuple(sorted(order)):
                laid_out = torch.empty_permuted(
                    outputs[position].shape,
                    order,
                    dtype=outputs[position].dtype,
                    device=outputs[position].device,
                )
                outputs[position] = laid_out.copy_(outputs[position])
        return outputs[0] if len(outputs) == 1 else outputs

    def _write_graph(self, inputs: Sequence[Any]) -> Graph:
        """The graph takes the tensors first, and then the numbers."""
        writer = Writer()
        values: dict[Node, Any] = {}
        for node, argument in sorted(
            zip(self._inputs, inputs), key=lambda pair: not isinstance(pair[1], torch.Tensor)
        ):
            values[node] = writer.input(
                node.name, "Tensor" if isinstance(argument, torch.Tensor) else type(argument).__name__
            )
        for node in self._body:
            op: Any = node.target
            if op is operator.getitem:
                values[node] = values[node.all_input_nodes[0]][node.args[1]]
            elif only_restrides(node):
                values[node] = values[node.all_input_nodes[0]]
            else:
                result = node.meta["val"]
                results = add_call(
                    writer, op, node.args, node.kwargs, result, lambda item: values.get(item, item)
                )
                values[node] = results if isinstance(result, list | tuple) else results[0]
        for node in self._outputs:
            writer.output(values[node])
        graph = Graph.parse(str(writer))
        for node, argument, is_pinned in zip(self._inputs, inputs, self._pinned):
            if is_pinned and self._frozen:
                self._frozen.bind(graph, node.name, argument)
        return graph


def erase_if_unused(node: Node) -> None:
    """With whatever only it used."""
    pending = [node]
    while pending:
        if (
            not (each := pending.pop()).users
            and not each._erased
            and each.op == "call_function"
            and not each.is_impure()
        ):
            pending += each.all_input_nodes
            each.graph.erase_node(each)


def only_restrides(node: Node) -> bool:
    """Whether it is an `as_strided` that changes nothing but the strides of dimensions of size 1."""
    if node.target is not torch.ops.aten.as_strided.default:
        return False
    old, new = node.all_input_nodes[0].meta["val"], node.meta["val"]
    same = [old.dim() == new.dim(), old.storage_offset() == new.storage_offset()]
    for size, new_size, stride, new_stride in zip(old.shape, new.shape, old.stride(), new.stride()):
        same += [size == new_size, statically_known_true(size == 1) or stride == new_stride]
    return all(map(statically_known_true, same))


def _is_plain(argument: Any) -> bool:
    try:
        if isinstance(argument, torch.Tensor):
            check_tensor(argument)
    except Error:
        return False
    return True


def evaluator(symbols: Sequence[Any], sizes: Sequence[int]) -> Callable[[Any], int]:
    bindings = {symbol: sympy.Integer(size) for symbol, size in zip(symbols, sizes)}
    return functools.cache(lambda expression: int(expression.xreplace(bindings)))


def layout_of(fake: torch.Tensor, evaluate: Callable[[Any], int]) -> Layout:
    def concrete(numbers: Sequence[Any]) -> tuple[int, ...]:
        return tuple(evaluate(n.node.expr) if isinstance(n, torch.SymInt) else n for n in numbers)

    return Layout(concrete(fake.shape), concrete(fake.stride()), fake.dtype, fake.device)
