"""The torch.compile back end, which pyproject.toml registers as "frit"."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._export.utils import _get_decomp_for_cia
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import GraphModule, Node

from ._complex import functional_complex_rules, is_complex
from ._core import check_precision
from ._decompositions import decompositions
from ._ops import KNOWN, RECURRENT, tensors_in
from ._quantized import keep_integers
from ._random import RANDOM_RULES
from ._split import split

aten = torch.ops.aten


def _always(*args: Any, **kwargs: Any) -> bool:
    return True


def _without_dropout(
    q: Any, k: Any, v: Any, mask: Any = None, dropout_p: float = 0, *_: Any, **__: Any
) -> bool:
    return dropout_p == 0


_RESIZING = [name[len("aten::") :] for name in sorted(KNOWN) if "upsample" in name and "backward" not in name]

# Composite ops that Frit fuses best whole, and when to keep them: not if they are random or return a view.
_KEPT_WHOLE: dict[Any, Callable[..., bool]] = {
    aten.cross_entropy_loss.default: _always,
    aten.einsum.default: lambda equation, tensors, **_: len(tensors) > 1,
    aten.group_norm.default: _always,
    aten.layer_norm.default: _always,
    aten.linear.default: _always,
    aten.matmul.default: _always,
    aten.rms_norm.default: _always,
    aten.scaled_dot_product_attention.default: _without_dropout,
    **{getattr(aten, name).vec: _always for name in _RESIZING if hasattr(aten, name)},
    **{
        op: lambda *args: not args[6] or args[5] == 0 for op in RECURRENT if op._schema.name in KNOWN
    },  # without dropout
}


def _keep_ops_whole(module: GraphModule) -> contextlib.AbstractContextManager[None]:
    """Autograd and autocast see only the pieces of a composite op, so graphs that use them get the pieces."""
    nodes = [
        node for inner in module.modules() if isinstance(inner, GraphModule) for node in inner.graph.nodes
    ]
    results = tensors_in([node.meta.get("example_value") for node in nodes if node.op != "placeholder"])
    calls = " ".join(str(node.target) for node in nodes if node.op == "call_function")
    casts = torch._C._is_any_autocast_enabled() or "autocast" in calls
    if casts or "_make_dual" in calls or any(tensor.grad_fn is not None for tensor in results):
        return contextlib.nullcontext()

    def rule(op: Any, keeps: Callable[..., bool]) -> Callable[..., Any]:
        decompose = _get_decomp_for_cia(op)
        return lambda *args, **kwargs: (
            NotImplemented if keeps(*args, **kwargs) and not is_complex(args) else decompose(*args, **kwargs)
        )

    return _override_composite_implicit_decomp({op: rule(op, keeps) for op, keeps in _KEPT_WHOLE.items()})


def _origin_of(description: Any) -> Any:
    """A tensor subclass, such as torchao's quantized weight, comes as several inputs."""
    is_part = type(description).__name__.startswith("Subclass")
    return _origin_of(description.base) if is_part else description


def _weights(module: GraphModule, static: Collection[int]) -> set[Node]:
    """The inputs that stand for Dynamo's `static` ones, less those that the graph changes."""
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    # An op with an effect, such as a check that can fail, adds a token in front of the inputs.
    inputs = module.graph.find_nodes(op="placeholder")[len(metadata.tokens) :]
    origins = {node: _origin_of(node.meta["desc"]) for node in inputs}
    infos = dict(zip(dict.fromkeys(origins.values()), metadata.input_info))
    return {
        node
        for node, origin in origins.items()
        if getattr(origin, "idx", None) in static and not infos[origin].mutates_data
    }


def _static_inputs(module: GraphModule) -> set[int]:
    """The positions of the parameters and buffers."""
    inputs = enumerate(module.graph.find_nodes(op="placeholder"))
    return {
        place for place, node in inputs if node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    }


def _compile(
    module: GraphModule,
    examples: Sequence[Any],
    fused_random: bool,
    precision: str,
    static: Collection[int] = (),
) -> Callable[..., Any]:
    return make_boxed_func(
        split(module, _weights(module, static) if static else (), fused_random, precision).forward
    )


def _first_that_applies(*tables: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    def apply(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        results = (table[op](*args, **kwargs) for table in tables if op in table)
        return next((result for result in results if result is not NotImplemented), NotImplemented)

    return {op: functools.partial(apply, op) for table in tables for op in table}


def backend(
    module: GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`mode` tunes Inductor, and changes nothing here."""
    options = dict(options or {})
    static = _static_inputs(module) if options.pop("freeze", False) else ()
    fused_random = bool(options.pop("fused_random", False))
    precision = options.pop("precision", "exact")
    check_precision(precision)
    if options:
        raise ValueError(
            f"Frit's options are 'freeze', 'fused_random' and 'precision', not {next(iter(options))!r}"
        )
    compiler = aot_autograd(
        fw_compiler=functools.partial(_compile, fused_random=fused_random, precision=precision),
        inference_compiler=functools.partial(
            _compile, fused_random=fused_random, precision=precision, static=static
        ),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=_first_that_applies(
            functional_complex_rules(), {} if fused_random else RANDOM_RULES, decompositions()
        ),
        keep_inference_input_mutations=True,
    )
    keep_integers(module)
    with _keep_ops_whole(module):
        return compiler(module, examples)
