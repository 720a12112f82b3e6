"""Runs docs/tutorial.md, but for its installation."""

import os
import re
import subprocess
from pathlib import Path

import frit
import numpy as np

ROOT = Path(__file__).parents[2]


def test_the_tutorial_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(ROOT / "build/bin"), prepend=os.pathsep)
    text = (ROOT / "docs/tutorial.md").read_text()
    for language, code in re.findall(r"```(python|c|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, {})
        elif language == "c":
            Path("main.c").write_text(code)
        else:
            printed = subprocess.check_output(["sh", "-e", "-c", code], text=True)
    expected = np.load("expected.npy")
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-5)
    np.testing.assert_allclose([float(line) for line in printed.split()], expected.ravel(), atol=1e-5)


def test_the_package_and_the_library_have_one_version():
    assert f"project(Frit VERSION {frit.__version__} " in (ROOT / "CMakeLists.txt").read_text()
