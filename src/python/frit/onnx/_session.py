"""InferenceSession: from named arrays to a graph's arguments, and back."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy

from .. import _core
from ._options import RunOptions, SessionOptions

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
# The dtypes that stand in for the unsigned ones that Frit lacks.
_CARRIERS = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}
# In place of a sequence's length.
_ABSENT = -1
_PLAIN_TENSOR = -2
# There is a graph for each length of a sequence, so their number needs a bound.
_MAX_GRAPHS = 64

_Feeds = tuple[tuple[str, int], ...]


@dataclasses.dataclass
class NodeArg:
    """An input or output. Each item of `shape` is a size, the name of one, or None."""

    name: str
    shape: list[int | str | None]
    type: str


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


class _Port:
    """Converts the values of one input or output."""

    def __init__(self, name: str, _shape: object, onnx_type: str) -> None:
        self.name = name
        self.is_tensor = onnx_type.startswith("tensor(")
        self.is_optional = onnx_type.startswith("optional(")
        self.is_sequence = "seq(" in onnx_type
        element = onnx_type.rpartition("(")[2].rstrip(")")
        self.dtype = _NUMPY_NAMES.get(element, element)
        self.carrier = _CARRIERS.get(element)

    def admit(self, value: Any) -> Any:
        if not isinstance(value, numpy.ndarray):
            is_python = isinstance(value, (list, tuple, bool, int, float)) and not isinstance(
                value, numpy.generic
            )
            value = numpy.asarray(value, self.dtype if is_python else None)
        if self.carrier is not None:
            if value.dtype != self.dtype:
                raise _core.Error(
                    f'the input "{self.name}": the model takes {self.dtype}, but got {value.dtype}'
                )
            return value.astype(self.carrier)
        if not (value.dtype.isnative and value.flags.aligned):
            return value.astype(value.dtype.newbyteorder("="))
        return value

    def take(self, results: Iterator[Any]) -> Any:
        count = _PLAIN_TENSOR if self.is_tensor else int(next(results))
        if count == _ABSENT:
            return None
        tensors = [next(results) for _ in range(1 if count == _PLAIN_TENSOR else count)]
        if self.carrier is not None:
            tensors = [tensor.astype(self.dtype) for tensor in tensors]
        return tensors[0] if count == _PLAIN_TENSOR else tensors


class InferenceSession:
    """A model, from its path or its bytes. It runs on the CPU, whatever the providers."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        precision: str = "exact",
        **_others: Any,
    ) -> None:
        _core.check_precision(precision)
        self._precision = precision
        if isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
            self._model = _core.OnnxModel.read(numpy.frombuffer(bytes(path_or_bytes), numpy.uint8))
        else:
            self._model = _core.OnnxModel.load(path_or_bytes)
        self._options = sess_options or SessionOptions()
        self._threads = self._options.intra_op_num_threads
        self._inputs = [_Port(*port) for port in self._model.inputs(False)]
        self._overridable = [_Port(*port) for port in self._model.inputs(True)]
        self._input_names = {port.name for port in self._inputs + self._overridable}
        self._outputs = [_Port(*port) for port in self._model.outputs()]
        # The compiler is the session's own, so that the weights go with the session.
        self._compiler = _core.FusionCompiler()
        self._fusions: dict[object, _core.CompiledFusion] = {}
        model = self._model
        self._graph = functools.lru_cache(_MAX_GRAPHS)(lambda feeds: model.graph(dict(feeds)))
        self._graph(())  # refuses an unsupported model now

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None."""
        arguments, feeds = self._arguments(input_feed)
        threads = _core.swap_thread_count(self._threads) if self._threads > 0 else 0
        try:
            results = iter(self._fusion(arguments, feeds).run(arguments))
        finally:
            if threads:
                _core.swap_thread_count(threads)
        outputs = [port.take(results) for port in self._outputs]
        if not output_names:
            return outputs
        by_name = {port.name: output for port, output in zip(self._outputs, outputs, strict=True)}
        if unknown := [name for name in output_names if name not in by_name]:
            raise _core.Error(f"the model has no output {unknown[0]!r}; it has {list(by_name)}")
        return [by_name[name] for name in output_names]

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(*port) for port in self._model.inputs(False)]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(*port) for port in self._model.outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(*port) for port in self._model.inputs(True)]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._model.metadata())

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_session_options(self) -> SessionOptions:
        return self._options

    def _arguments(self, given: Mapping[str, Any]) -> tuple[list[Any], _Feeds]:
        """The graph's arguments, and the number of tensors of each input that is not one required tensor."""
        if not given.keys() <= self._input_names:
            unknown = next(name for name in given if name not in self._input_names)
            raise _core.Error(
                f"the model has no input {unknown!r}; it has {[port.name for port in self._inputs]}"
            )
        overridden = [port for port in self._overridable if port.name in given] if self._overridable else []
        arguments: list[Any] = []
        feeds = {port.name: 1 for port in overridden}
        for port in self._inputs + overridden:
            value = given.get(port.name)
            if value is None and not port.is_optional:
                missing = [
                    port.name
                    for port in self._inputs
                    if given.get(port.name) is None and not port.is_optional
                ]
                raise ValueError(f"the inputs {missing or [port.name]} are missing")  # as in ONNX Runtime
            if value is None:
                feeds[port.name] = _ABSENT
            elif port.is_sequence:
                feeds[port.name] = len(value)
                arguments += map(port.admit, value)
            else:
                arguments.append(port.admit(value))
        return arguments, tuple(feeds.items())

    def _fusion(self, arguments: list[Any], feeds: _Feeds) -> _core.CompiledFusion:
        key = (feeds, *[(argument.dtype, argument.ndim) for argument in arguments])
        fusion = self._fusions.get(key)
        if fusion is None:
            fusion = self._compiler.get_or_compile(self._graph(feeds), arguments, precision=self._precision)
            if len(self._fusions) >= _MAX_GRAPHS:
                self._fusions.clear()
            self._fusions[key] = fusion
        return fusion
