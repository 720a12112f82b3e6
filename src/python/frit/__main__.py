"""The `frit` command. It is a program of its own, which a wheel holds in bin/."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "frit"
    if not program.exists():
        sys.exit(f"frit: error: {program} is missing; in a checkout, the command is build/bin/frit")
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and the program would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(program, ["frit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
