"""frit.export: a module as the two files that the command line and the C++ library run."""

import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch.utils import _pytree as pytree

from ._core import Error, Graph, infer_outputs
from ._limits import Limits
from ._sizes import line_of_python
from ._state import CONSTANTS
from ._trace import Settings, Trace, trace_any_size
from ._traced import Traced
from ._variants import with_variants
from ._writer import Writer

_STAGING = ".frit-export-"


def _fix_sizes(trace: Trace, why: str) -> None:
    for source in trace.passed:
        sizes = trace.writer.once("aten::size", source.traced.value, types=["int[]"])[0]
        trace.sizes.require(trace.writer.once("aten::eq", sizes, list(source.real.shape))[0], why)


def _trace_export(
    module: Callable[..., Any], args: Any, kwargs: Any, shapes: Any, left_out: set[str]
) -> tuple[Writer, list[Trace]]:
    """Adds to `left_out` the types of the results that a graph cannot return."""

    def attempt(settings: Settings, arguments: Any = (args, kwargs), first: Trace | None = None) -> Trace:
        def prepare(trace: Trace, args: Any, kwargs: Any) -> None:
            if not settings.sizes_vary:
                _fix_sizes(trace, "it was made for the example's sizes only")
            elif shapes is not None:
                Limits(trace).apply(shapes, args, kwargs)

        trace = Trace(module, settings, first)
        for leaf in pytree.tree_leaves(trace.run(arguments[0], arguments[1], prepare)):
            if isinstance(leaf, Traced):
                trace.writer.output(leaf.value)
            elif isinstance(leaf, CONSTANTS):
                if leaf is not None:
                    raise Error(
                        f"cannot return a {type(leaf).__name__}; return tensors in a tuple, list or dict"
                    )
            else:
                left_out.add(type(leaf).__name__)
        if left_out and not trace.writer.body.outputs:
            raise Error(f"cannot return a {min(left_out)}; return tensors in a tuple, list or dict")
        if not trace.depends_on_data:
            infer_outputs(Graph.parse(str(trace.writer)))
        return trace

    def retrace(tensors: list[torch.Tensor]) -> Trace:
        supply = iter(tensors)
        arguments = pytree.tree_map_only(torch.Tensor, lambda _: next(supply), (args, kwargs))
        return trace_any_size(functools.partial(attempt, arguments=arguments, first=trace), settings)

    settings, reason = Settings(is_export=True), None
    if shapes is not False:
        try:
            trace = trace_any_size(attempt, settings)
        except Error:
            raise
        except Exception as error:
            message, _, _ = str(error).partition("\n")
            reason = f"{line_of_python(error)}: {type(error).__name__}: {message}"
        else:
            return with_variants(trace, retrace)
    trace = attempt(settings)
    if reason:
        warnings.warn(
            f"the export takes only the example's sizes, as tracing others failed at {reason}", stacklevel=4
        )
    return trace.writer, [trace]


def export_module(
    module: Callable[..., Any],
    args: Sequence[Any],
    folder: str | os.PathLike[str],
    kwargs: Mapping[str, Any],
    shapes: Any,
) -> None:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple or a list, not {type(args).__name__}")
    if hasattr(shapes, "dynamic_shapes"):  # a ShapesCollection or AdditionalInputs
        shapes = shapes.dynamic_shapes(module, tuple(args), dict(kwargs))
    # One example may serve two inputs.
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, dict(kwargs)))
    left_out: set[str] = set()
    writer, traces = _trace_export(module, args, kwargs, None if shapes is True else shapes, left_out)
    for name in left_out:
        warnings.warn(f"the export leaves out a result of type {name}, which is not a tensor", stacklevel=3)
    sources = {source.name: source for trace in traces for source in trace.captured.values()}
    if written := [source.name for source in sources.values() if source.is_written]:
        warnings.warn(
            f"the exported graph writes to {written[0]}, which therefore cannot be bound as a weight; "
            "call eval() first, unless you will pass it as an input",
            stacklevel=3,
        )
    # Copies, because safetensors refuses tensors that share memory.
    weights = {
        source.name: source.real.detach().to("cpu", copy=True).contiguous() for source in sources.values()
    }
    with _staging(Path(folder)) as staging:
        (staging / "graph.ir").write_text(str(writer))
        save_file(weights, staging / "weights.safetensors")
        # safetensors lets only the owner read its file, whatever the umask.
        shutil.copymode(staging / "graph.ir", staging / "weights.safetensors")


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A folder whose files move to `folder` if all goes well, so a failure spares an earlier export."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            for abandoned in folder.glob(f"{_STAGING}*"):
                shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
            yield Path(staging)
            for file in list(Path(staging).iterdir()):
                file.replace(folder / file.name)
    finally:
        os.close(descriptor)
