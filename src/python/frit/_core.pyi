import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, overload

class _SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

_Argument: TypeAlias = _SupportsDLPack | bool | int | float
_Operand: TypeAlias = Value | bool | int | float | str | None | Sequence[Value | bool | int | float | None]

class Error(RuntimeError):
    """What every failure in Frit raises."""

class Value:
    """An input of a graph, or the result of one of its ops. The operators add ops to that graph."""

    def __neg__(self) -> Value: ...
    def __add__(self, other: Value | float) -> Value: ...
    def __radd__(self, other: float) -> Value: ...
    def __sub__(self, other: Value | float) -> Value: ...
    def __rsub__(self, other: float) -> Value: ...
    def __mul__(self, other: Value | float) -> Value: ...
    def __rmul__(self, other: float) -> Value: ...
    def __truediv__(self, other: Value | float) -> Value: ...
    def __rtruediv__(self, other: float) -> Value: ...
    def __lt__(self, other: Value | float) -> Value: ...
    def __le__(self, other: Value | float) -> Value: ...
    def __gt__(self, other: Value | float) -> Value: ...
    def __ge__(self, other: Value | float) -> Value: ...

class Graph:
    """A graph of ATen ops. `str(graph)` is its TorchScript IR."""

    @staticmethod
    def parse(text: str) -> Graph: ...
    @staticmethod
    def load(path: str | os.PathLike[str]) -> Graph: ...
    def bind(self, name: str, tensor: _SupportsDLPack) -> None:
        """Makes an input a constant, without copying. The tensor must not change afterwards."""

    def input(self, name: str, dtype: str | None = None, sizes: Sequence[int] = ()) -> Value:
        """Adds a tensor input. A dtype such as "float32" and sizes let it compile without examples."""

    def int_input(self, name: str) -> Value: ...
    def float_input(self, name: str) -> Value: ...
    def bool_input(self, name: str) -> Value: ...
    def constant(self, tensor: _SupportsDLPack) -> Value: ...
    @overload
    def call(self, op: str, *operands: _Operand) -> Value: ...
    @overload
    def call(self, op: str, *operands: _Operand, results: int) -> list[Value]: ...
    def output(self, value: Value) -> None: ...

class CompiledFusion:
    """A graph compiled for given dtypes, ranks and a device. It takes any sizes and strides.

    `stream` is a cudaStream_t. The default is PyTorch's current stream for its tensors, and otherwise 0.
    """

    def launch(
        self, inputs: Sequence[_Argument], outputs: Sequence[_SupportsDLPack], stream: int | None = None
    ) -> None: ...
    def run(self, inputs: Sequence[_Argument], stream: int | None = None) -> list[Any]:
        """Returns new contiguous tensors: PyTorch's if an input is one, and otherwise NumPy arrays."""

    def source(self) -> str: ...
    def explain(self) -> str: ...

def get_or_compile(
    graph: Graph,
    inputs: Sequence[_Argument] = (),
    outputs: Sequence[_SupportsDLPack] = (),
    *,
    precision: str = "exact",
) -> CompiledFusion:
    """The arguments are examples: nothing runs. `precision` is "exact", "bf16", "int8" or "int4"."""

def set_seed(seed: int) -> None:
    """Restarts the random numbers that Frit's kernels make."""

def counters() -> dict[str, int]: ...
def set_fuser_enabled(enabled: bool) -> None: ...
def fuser_enabled() -> bool: ...
def can_compile_on_cuda() -> bool: ...

# The rest serves only the package itself.

class FusionCompiler:
    def get_or_compile(
        self,
        graph: Graph,
        inputs: Sequence[_Argument] = (),
        outputs: Sequence[_SupportsDLPack] = (),
        *,
        precision: str = "exact",
    ) -> CompiledFusion: ...

def infer_outputs(graph: Graph, inputs: Sequence[_Argument] = ()) -> list[tuple[str, list[int]]]: ...
def check_precision(precision: str, /) -> None: ...
def op_names() -> list[str]: ...
def describe_call(
    args: tuple[Any, ...], kwargs: dict[str, Any], watched: list[tuple[dict[str, Any], str]]
) -> tuple[bytes, list[Any]]:
    """A Dispatcher's key less the arguments' sizes and strides, and what it names by address."""

class Samples:
    """A few elements of each of some CPU tensors, as they were when it was added."""

    def add(self, tensor: _SupportsDLPack) -> None: ...
    def changed(self) -> bool: ...

class Launcher:
    """Allocates the outputs, and launches `fusion` on a call's tensors followed by `extras`.

    The call returns `finish(outputs, args, kwargs)`, or without `finish` the only output. `gpu` is the index
    of the CUDA device, or -1. Without `allocators`, the fusion makes the outputs.
    """

    def __init__(
        self,
        fusion: CompiledFusion,
        gpu: int,
        extras: list[Any],
        allocators: Sequence[Callable[[], Any]] | None,
        finish: Callable[..., Any] | None,
    ) -> None: ...

class Dispatcher:
    """Finds the Launcher for a call, and asks `specialize(*args, **kwargs)` for one if there is none.

    The key holds the layout of each tensor, the value of each number and string, the structure of tuples,
    lists and dicts, and the identity of anything else. It also covers `mapping[key]` for each pair in
    `watched`, and the identity of what each of `probes` returns. Tensors that are watched, or whose position
    is `pinned`, are not passed to the launch, and their addresses join the key.
    """

    def __init__(
        self,
        specialize: Callable[..., Launcher],
        pinned: Sequence[bool],
        watched: list[tuple[dict[str, Any], str]],
        probes: list[Callable[[], object]],
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class OnnxModel:
    """An ONNX file, for frit.onnx. An input or output is its name, its shape and its type."""

    @staticmethod
    def load(path: str | os.PathLike[str]) -> OnnxModel: ...
    @staticmethod
    def read(data: object) -> OnnxModel: ...
    def inputs(self, with_initializer: bool, /) -> list[tuple[str, list[int | str | None], str]]: ...
    def outputs(self) -> list[tuple[str, list[int | str | None], str]]: ...
    def metadata(self) -> tuple[str, str, str, str, str, int, dict[str, str]]: ...
    def graph(self, feeds: dict[str, int], /) -> Graph:
        """An output that need not be one tensor is their number, and then the tensors."""

def swap_thread_count(count: int, /) -> int: ...
