"""Splits a graph from AOTAutograd into parts that Frit runs and the eager ops between them.

Views belong to no part. Each is repeated wherever it is used, so a part returns only tensors with memory of
their own, and results alias each other as they do in eager.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ._core import can_compile_on_cuda
from ._ops import fills_storage, refusal, tensors_in
from ._part import Part, erase_if_unused, only_restrides, symbols_of
from ._random import Blank, detach_draws, draws

aten = torch.ops.aten

FALLBACKS: dict[str, str] = {}

_STRIDED = (aten.as_strided, aten.as_strided_scatter)
# The operands of control flow that are graphs run on Frit. Python only chooses between them.
_CONTROL_FLOW = ("cond", "while_loop", "while_loop_stack_output", "map_impl", "scan")
_has_cuda = functools.cache(can_compile_on_cuda)


def _producer(node: Node) -> Node:
    """The op behind one of several results."""
    source = node.args[0] if node.target is operator.getitem else node
    return source if isinstance(source, Node) else node


def _devices(node: Node) -> set[torch.device]:
    return {
        tensor.device
        for tensor in tensors_in([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    }


def _shows_more_storage(node: Node) -> bool:
    """Scattering into a view keeps what was round the view, where `as_strided` or the caller can find it."""

    def is_scatter(each: Node) -> bool:
        return isinstance(each.target, OpOverload) and each.target.overloadpacket.__name__.endswith(
            "_scatter"
        )

    pending = [node] if is_scatter(node) and not fills_storage(node.all_input_nodes[0].meta["val"]) else []
    while pending:
        for user in (holder := pending.pop()).users:
            if user.op == "output" or getattr(user.target, "overloadpacket", None) in _STRIDED:
                return True
            if getattr(_producer(user).target, "is_view", False) or (
                is_scatter(user) and user.args[0] is holder
            ):
                pending.append(user)
    return False


def _objection(node: Node, op: OpOverload) -> str | None:
    if "val" not in node.meta or any("val" not in source.meta for source in node.all_input_nodes):
        return "its types are unknown"
    if len(_devices(node)) != 1:
        return "its tensors are on different devices"
    if _devices(node).pop().type == "cuda" and not _has_cuda():
        return "Frit cannot use CUDA here; `frit doctor` says why"
    if op.overloadpacket in _STRIDED and not only_restrides(node):
        return "it depends on how its operand is stored"
    if _shows_more_storage(node):
        return "its result shares a storage with elements that Frit would not keep"
    if op._schema.is_mutable and op is not aten.copy_.default:
        return "it works in place"
    result = node.meta["val"]
    unused = set()
    if isinstance(result, list | tuple):
        unused = set(range(len(result))) - {user.args[1] for user in node.users if _producer(user) is node}
    args, kwargs = map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    return refusal(op, args, kwargs, result, unused)


def _is_accepted(node: Node, fused_random: bool) -> bool:
    op = node.target
    if node.op != "call_function" or (op is not operator.getitem and not tensors_in(node.meta.get("val"))):
        return False  # no work on tensors: inputs, and arithmetic on sizes
    if op in (aten.view_as_real.default, aten.view_as_complex.default):
        return False  # of a complex input or output, at no cost
    if isinstance(op, Blank) or (isinstance(op, HigherOrderOperator) and op.name() in _CONTROL_FLOW):
        return False
    if draws(node) and not (fused_random and isinstance(op, OpOverload)):
        operands = [source for source in node.all_input_nodes if tensors_in(source.meta.get("val"))]
        if not all(isinstance(source.target, Blank) or source.op == "placeholder" for source in operands):
            FALLBACKS[str(op)] = "it gives eager's random numbers; the option fused_random gives others"
        return False
    reason = _objection(node, op) if isinstance(op, OpOverload) else "it is not an ATen op"
    if reason is not None and op is not operator.getitem:
        FALLBACKS[str(op)] = reason
    return reason is None


class _Splitter:
    """Gives each node a phase. Frit's ops have odd phases and eager's even ones, which then run in order."""

    def __init__(
        self, module: GraphModule, frozen: Collection[Node], fused_random: bool, precision: str
    ) -> None:
        self.graph = torch.fx.Graph()
        self._fused_random = fused_random
        self._frozen = frozen
        self._precision = precision
        self._views: set[Node] = set()
        self._phases: dict[Node, int] = {}
        self._copies: dict[Node, Node] = {}
        self._symbols: dict[Any, Node] = {}  # where the new graph has the value of each symbol
        self._assign_phases(module)
        groups: dict[tuple[int, str], list[Node]] = defaultdict(list)
        for node, phase in self._phases.items():
            if node not in self._views:
                groups[phase, str(_devices(node)) if phase % 2 else ""].append(node)
        for (phase, _), nodes in sorted(groups.items()):
            if phase % 2:
                self._add_part(nodes)
            else:
                for node in nodes:
                    self._copy(node)

    def _assign_phases(self, module: GraphModule) -> None:
        eager = 0  # eager ops keep their order, for the sake of random numbers and side effects
        barrier = 0
        for node in module.graph.nodes:
            producer = _producer(node)
            phase = max([barrier, *(self._phases[source] for source in node.all_input_nodes)])
            writes = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
            if writes or node.op == "output":  # after all that may read the old value
                phase = max(self._phases.values(), default=0)
            if producer is not node:
                phase = self._phases[producer]
                if producer in self._views:
                    self._views.add(node)
            elif not _is_accepted(node, self._fused_random):
                phase = eager = max(eager, phase + phase % 2)
            elif node.target.is_view:
                self._views.add(node)
            else:
                phase |= 1
            self._phases[node] = phase
            barrier = phase if writes else barrier

    def _copy(self, node: Node) -> Node:
        for each in self._with_views(node, self._copies):
            self._copies[each] = self.graph.node_copy(each, self._copy)
            self._note_symbols(each)
        return self._copies[node]

    def _with_views(self, node: Node, known: Collection[Node]) -> list[Node]:
        """The views that lead to `node`, and then itself, less those `known`. A chain may be very long."""
        found, pending = set(), [node]
        while pending:
            if (each := pending.pop()) not in known and each not in found:
                found.add(each)
                pending += [source for source in each.all_input_nodes if source in self._views]
        return sorted(found)

    def _note_symbols(self, node: Node) -> None:
        value, copy = node.meta.get("val"), self._copies[node]
        if isinstance(value, torch.SymInt):
            self._symbols.setdefault(value.node.expr, copy)
        elif node.op == "placeholder" and isinstance(value, torch.Tensor) and value.layout == torch.strided:
            for query, numbers in ((aten.sym_size.int, value.shape), (aten.sym_stride.int, value.stride())):
                for dim, number in enumerate(numbers):
                    expression = number.node.expr if isinstance(number, torch.SymInt) else None
                    if expression is not None and expression.is_Symbol and expression not in self._symbols:
                        self._symbols[expression] = self.graph.call_function(query, (copy, dim))

    def _escapes(self, node: Node, members: Collection[Node]) -> bool:
        pending = list(node.users)
        while pending:
            if (user := pending.pop()) in self._views:
                pending += user.users
            elif user not in members:
                return True
        return False

    def _add_part(self, nodes: list[Node]) -> None:
        members = set(nodes)
        writes = [node for node in nodes if node.target is aten.copy_.default]
        outputs = [node for node in nodes if node not in writes and self._escapes(node, members)]
        body: dict[Node, None] = {}  # both are ordered sets
        inputs: dict[Node, None] = {}
        for node in nodes:
            for each in self._with_views(node, body):
                inputs.update({source: None for source in each.all_input_nodes if source not in body})
                body[each] = None
        arguments = list(map(self._copy, inputs))
        symbols = symbols_of(outputs)
        are_known = all(symbol in self._symbols for symbol in symbols)
        part = Part(
            list(inputs), list(body), outputs, symbols if are_known else None, self._frozen, self._precision
        )
        arguments += [self._symbols[symbol] for symbol in symbols if are_known]
        call = self.graph.call_function(part, tuple(arguments))
        for position, node in enumerate(outputs):
            is_alone = len(outputs) == 1
            self._copies[node] = (
                call if is_alone else self.graph.call_function(operator.getitem, (call, position))
            )
        for node in writes:
            self._copies[node] = self._copy(node.all_input_nodes[0])


def _cancel_complex(graph: torch.fx.Graph) -> None:
    """See `_complex.py`."""
    for node in graph.find_nodes(op="call_function", target=aten.view_as_real.default):
        if (source := node.all_input_nodes[0]).target is aten.view_as_complex.default:
            node.replace_all_uses_with(source.all_input_nodes[0])
            erase_if_unused(node)


def split(module: GraphModule, frozen: Collection[Node], fused_random: bool, precision: str) -> GraphModule:
    """`frozen` are the inputs to bind as constants."""
    for node in module.graph.find_nodes(op="get_attr"):
        value = operator.attrgetter(node.target)(module)
        if not isinstance(value, GraphModule):
            node.meta.setdefault("val", value)
        elif any(getattr(user.target, "__name__", "") in _CONTROL_FLOW for user in node.users):
            setattr(module, node.target, split(value, (), fused_random, precision))
    _cancel_complex(module.graph)
    if not fused_random:
        detach_draws(module.graph)
    return GraphModule(module, _Splitter(module, frozen, fused_random, precision).graph)
