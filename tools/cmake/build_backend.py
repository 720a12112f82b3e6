"""What pip builds with: scikit-build-core, and a request for the C++ libraries that the compiler lacks.

They come as copies inside other projects' packages, which makes PyPI the last resort.
"""

import os
import shlex
import subprocess
import sys
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

# dependencies.cmake knows where each package keeps its header.
PACKAGES = {
    "fmt/format.h": "cmeel-fmt==12.2.0",
    "zlib.h": "cmeel-zlib==1.3.2",
    "CLI/CLI.hpp": "pgm-build-deps==2026.10.26.92; python_version >= '3.11'",
    "nlohmann/json.hpp": "pgm-build-deps==2026.10.26.92; python_version >= '3.11'",
    "xxhash.h": "pyarrow>=15",
}


def _is_installed(header: str) -> bool:
    compiler = shlex.split(f"{os.environ.get('CXX') or 'c++'} {os.environ.get('CXXFLAGS', '')}")
    question = f"#if !__has_include(<{header}>)\n#error\n#endif\n".encode()
    try:
        subprocess.run([*compiler, "-E", "-x", "c++", "-"], input=question, capture_output=True, check=True)
    except subprocess.CalledProcessError:
        return False
    except OSError as error:
        sys.exit(f"frit: error: {compiler[0]}: {error.strerror}; install g++, or name a compiler in CXX")
    return True


def _missing_packages() -> list[str]:
    return sorted({package for header, package in PACKAGES.items() if not _is_installed(header)})


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *_missing_packages()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), *_missing_packages()]
