"""Under conda, loads the environment's OpenMP library before the wheel's own can be.

There libgomp.so.1 may be a link to LLVM's library, which PyTorch loads by another name. The wheel's copy
would then be a second pool of threads.
"""

import contextlib
import ctypes
import os
import sys

if os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libgomp.so.1")  # by name and not by path, so that it answers to that name afterwards
