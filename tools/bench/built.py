"""Calls a library that `frit build` wrote."""

import ctypes
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Array(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("rank", ctypes.c_int32), ("sizes", ctypes.c_int64 * 8)]


def arrays(values: Sequence[np.ndarray | None]) -> Any:
    made = [
        Array() if v is None else Array(v.ctypes.data, v.ndim, (ctypes.c_int64 * 8)(*v.shape)) for v in values
    ]
    return (Array * len(made))(*made)


class Built:
    def __init__(
        self, folder: str | Path, name: str = "net", threads: int = 0, weights: Path | None = None
    ) -> None:
        library = ctypes.CDLL(str(Path(folder) / f"lib{name}.so"))
        opener, self._run, self._error, self._close = (
            getattr(library, f"{name}_{verb}") for verb in ("open", "run", "error", "close")
        )
        opener.restype, self._error.restype = ctypes.c_void_p, ctypes.c_char_p
        self.dtypes = re.findall(
            r"^//   outputs\[\d+\]  (\w+)", (Path(folder) / f"{name}.h").read_text(), re.M
        )
        self.model = ctypes.c_void_p(opener(bytes(weights or Path(folder) / f"{name}.weights"), threads))
        if not self.model:
            raise RuntimeError(self._error().decode())

    def __del__(self) -> None:
        self._close(self.model)

    def run(self, inputs: Any, outputs: Any) -> None:
        if self._run(self.model, inputs, outputs) != 0:
            raise RuntimeError(self._error().decode())

    def __call__(self, *inputs: np.ndarray, into: Sequence[np.ndarray | None] = ()) -> list[np.ndarray]:
        outputs = arrays(into or [None] * len(self.dtypes))
        self.run(arrays(inputs), outputs)
        results = [
            np.empty(out.sizes[: out.rank], dtype) for out, dtype in zip(outputs, self.dtypes, strict=True)
        ]
        for result, out in zip(results, outputs, strict=True):
            ctypes.memmove(result.ctypes.data, out.data, result.nbytes)
        return results
