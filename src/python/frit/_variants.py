"""Lets an export take both sides of a decision on whether a size is 1.

Libraries keep shortcuts for one token or one sample, and a user cannot give an example of both kinds. So the
model is traced on the other kind too, and the graph chooses. Each trace keeps its own guards.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence

import torch

from ._core import Error, Graph, infer_outputs
from ._trace import Trace
from ._writer import Value, Writer

_MAX_TRACES = 4  # each special size doubles their number

# The dimensions that have one position and one size in the example, such as the lengths of tokens and mask.
_Axis = tuple[int, int]
_Retrace = Callable[[list[torch.Tensor]], Trace]  # takes other tensors for the arguments


def _resized(trace: Trace, sizes: Mapping[_Axis, int]) -> list[torch.Tensor]:
    tensors = []
    for source in trace.passed:
        tensor = source.real
        for dim, size in enumerate(source.real.shape):
            if (dim, size) in sizes:
                tensor = tensor.index_select(dim, torch.arange(sizes[dim, size], device=tensor.device) % size)
        tensors.append(tensor)
    return tensors


def _other_size(axis: _Axis) -> int:
    return 2 if axis[1] == 1 else 1


def _accepts(trace: Trace, tensors: Sequence[torch.Tensor]) -> bool:
    weights = [source.real for source in trace.captured.values()]
    try:
        infer_outputs(Graph.parse(str(trace.writer)), [*tensors, *weights])
    except Error:
        return False
    return True


def _find_variants(trace: Trace, retrace: _Retrace) -> dict[frozenset[_Axis], Trace]:
    """A trace for each set of the special axes, in which those are 1 if they were not, and the reverse."""

    def variant(axes: Collection[_Axis]) -> Trace | None:
        with contextlib.suppress(Exception):  # the model need not work at these sizes
            other = retrace(_resized(trace, {axis: _other_size(axis) for axis in axes}))
            if len(other.writer.body.outputs) == len(trace.writer.body.outputs):
                return other
        return None

    def is_general(each: Trace | None, axis: _Axis) -> bool:
        return each is not None and all(_accepts(each, _resized(trace, {axis: size})) for size in (2, 3))

    variants = {frozenset[_Axis](): trace}
    for axis in sorted(
        {axis for source in trace.passed for axis in enumerate(source.real.shape) if axis[1] > 0}
    ):
        if len(variants) == _MAX_TRACES or _accepts(trace, _resized(trace, {axis: _other_size(axis)})):
            continue
        if axis[1] > 1 and not is_general(trace, axis):
            continue
        more = {axes | {axis}: other for axes in variants if (other := variant(axes | {axis}))}
        if len(more) == len(variants) and (axis[1] > 1 or is_general(more[frozenset([axis])], axis)):
            variants |= more
    return variants


def with_variants(trace: Trace, retrace: _Retrace) -> tuple[Writer, list[Trace]]:
    """Returns the whole graph, and the traces in it."""
    variants = _find_variants(trace, retrace) if "frit::guard" in str(trace.writer) else {}
    if len(variants) <= 1:
        return trace.writer, [trace]
    writer = trace.writer.sibling()
    inputs: dict[str, Value] = {}
    for value in (value for each in variants.values() for value in each.writer.body.inputs):
        inputs.setdefault(value.name, value)
    writer.body.inputs += inputs.values()

    def choose(changed: frozenset[_Axis], undecided: list[_Axis]) -> None:
        if not undecided:
            writer.include(variants[changed].writer)
            return
        axis, *rest = undecided
        source = next(source for source in trace.passed if axis in enumerate(source.real.shape))
        size = writer.once("aten::size", source.traced.value, axis[0])[0]
        differs = writer.once("aten::ne" if axis[1] == 1 else "aten::eq", size, 1)[0]
        blocks = []
        for branch in (changed | {axis}, changed):
            with writer.block() as block:
                choose(branch, rest)
            blocks.append(block)
        for value in writer.call("prim::If", differs, types=["Tensor"] * len(block.outputs), blocks=blocks):
            writer.output(value)

    choose(frozenset(), sorted({axis for axes in variants for axis in axes}))
    return writer, list(variants.values())
