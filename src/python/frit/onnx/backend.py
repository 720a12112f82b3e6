"""ONNX's standard backend interface. Pass this module wherever an `onnx.backend.base.Backend` is wanted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from .._core import Error
from ._session import InferenceSession

__all__ = ["BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep:
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **_options: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, a list in the model's order, or the only input's array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            names = [port.name for port in self._session.get_inputs()]
            if len(values) > len(names):
                raise Error(f"the model has {len(names)} inputs, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=False))
        return tuple(self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: Any, device: str = "CPU", **options: Any) -> BackendRep:
    """`model` is a ModelProto, its bytes or its path. `options` are those of InferenceSession."""
    if not supports_device(device):
        raise Error(f"the device must be 'CPU', not {device!r}")
    serialized = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return BackendRep(InferenceSession(serialized, **options))


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    try:
        prepare(model, device, **options)
    except Error:
        return False
    return True


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Sequence[Any], device: str = "CPU", outputs_info: object = None, **options: Any
) -> tuple[Any, ...]:
    """Runs one NodeProto, in the opset `opset_version` or else the newest."""
    from onnx import defs, helper  # whoever has a NodeProto has the package

    arrays = dict(zip(filter(None, node.input), map(numpy.asarray, inputs), strict=True))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", options.pop("opset_version", defs.onnx_opset_version()))
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs), opset_imports=[opset]
    )
    return run_model(model, arrays, device, **options)
