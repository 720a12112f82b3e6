#!/usr/bin/env python3
"""Checks that each folder of src/ includes only the folders below it in the architecture."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What a folder may include besides itself, base and the public headers.
ALLOWED: dict[str, set[str]] = {
    "base": set(),
    "graph": set(),
    "expr": set(),
    "lower": {"graph", "expr", "interp"},
    "ops": {"expr", "lower"},
    "interp": {"expr"},
    "fuse": {"expr"},
    "contraction": {"expr", "fuse"},
    "emit": {"expr"},
    "jit": set(),
    "backend": {"expr", "fuse", "contraction", "emit", "jit"},
    "loopnest": {"expr", "interp", "emit"},
    "runtime": {
        "graph",
        "expr",
        "lower",
        "interp",
        "fuse",
        "contraction",
        "emit",
        "jit",
        "backend",
        "loopnest",
    },
    "aot": {"graph", "expr", "lower", "emit", "jit", "backend", "runtime"},
    "io": set(),
    "onnx": {"graph"},
    "load": {"graph", "io", "onnx"},
}
# Each folder of the CUDA back end may include those before it.
CUDA_LAYERS = ("device", "kernels", "libraries")
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')


def objection(source: Path, bracket: str, header: str) -> str | None:
    """Why `source`, a path from the root, may not include `header`."""
    target = header.split("/")[0]
    if source.parts[0] == "include":
        is_standard = "." not in header and "/" not in header
        return None if is_standard or target == "frit" else "public headers need only the standard library"
    if bracket == "<" and target not in ALLOWED:
        return None
    folder = source.parts[1]
    if folder == "python":
        if source.name == "onnx.cpp" and target == "onnx":
            return None  # a session tells what the model says of its inputs and outputs
        if source.name == "tensors.cpp" and header == "backend/cuda/backend.h":
            return None  # calls on a GPU borrow PyTorch's allocator
        return "the binding uses only the public headers" if target in ALLOWED else None
    if folder not in ALLOWED:
        return f"src/{folder} is not in this script's table"
    if "/templates/" in header and folder in ("backend", "runtime", "aot", "jit"):
        return None  # the host and the kernels share the structs of a call
    if target not in ALLOWED[folder] | {folder, "base", "frit", "templates.inc"}:
        return f"{folder} may not include {target}"
    if folder == "backend" and {source.parts[2], *Path(header).parts[1:2]} == {"cpu", "cuda"}:
        return "the CPU and CUDA back ends never include each other"
    for position, layer in enumerate(CUDA_LAYERS):
        above = tuple(f"backend/cuda/{later}/" for later in CUDA_LAYERS[position + 1 :])
        if source.is_relative_to(f"src/backend/cuda/{layer}") and header.startswith(above):
            return f"cuda/{layer} may not include the folders that build on it"
    return None


def violations() -> Iterator[str]:
    for path in sorted([*ROOT.glob("src/**/*"), *ROOT.glob("include/**/*")]):
        if path.suffix not in (".h", ".cpp"):
            continue
        source = path.relative_to(ROOT)
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if (match := INCLUDE.match(line)) and (reason := objection(source, match[1], match[2])):
                yield f"{source}:{number}: {match[2]}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or 0)
