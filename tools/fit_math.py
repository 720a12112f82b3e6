#!/usr/bin/env python3
"""Fits the polynomials of templates/cpu/math and writes their coefficients into those files.

Usage: tools/fit_math.py [NAME...]    (needs mpmath, NumPy and clang-format)

Each fit minimises the worst relative error of the whole function, which is printed in units of half an ULP
of 1. The headers explain the forms that are fitted.
"""

import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.prec = 300
FOLDER = Path(__file__).resolve().parent.parent / "templates/cpu/math"
GRID_POINTS = 400

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    target: Function
    tolerance: Function  # The change in the polynomial that moves the result by one unit.
    low: mp.mpf
    high: mp.mpf
    terms: int


def fit_exp(bits: int, terms: int) -> Fit:
    unit, edge = mp.ldexp(1, -bits), mp.ln2 / 2 * 1.001
    return Fit(lambda r: unit * mp.expm1(r) / r, lambda r: unit**2 * mp.exp(r) / abs(r), -edge, edge, terms)


def fit_coth(bits: int, terms: int, scale: int) -> Fit:
    """r coth(r / scale) = scale + r^2 p(r^2)"""
    return Fit(
        lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z) / scale) - scale) / z,
        lambda z: mp.ldexp(scale, -bits) / z,
        0,
        (mp.ln2 * scale / 4 * 1.001) ** 2,
        terms,
    )


def fit_log(bits: int, terms: int) -> Fit:
    """2 atanh s = 2 s + s^3 p(s^2)"""
    edge = (3 - 2 * mp.sqrt(2)) ** 2
    return Fit(
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: mp.ldexp(2, -bits) / z,
        0,
        edge,
        terms,
    )


def root_tolerance(tail: mp.mpf, bits: int) -> mp.mpf:
    """How far the fourth root of `tail` may move while 1 - tail moves by one unit."""
    return mp.root(tail + mp.ldexp(1 - tail, -bits), 4) - mp.root(tail, 4)


def fit_erf(bits: int, terms: int, limit: int) -> Fit:
    """4 (1 - erfc(x)^(1/4)) = x + x p(x)"""
    return Fit(
        lambda x: 4 * (1 - mp.root(mp.erfc(x), 4)) / x - 1,
        lambda x: 4 * root_tolerance(mp.erfc(x), bits) / x,
        0,
        limit,
        terms,
    )


def fit_gelu(bits: int, terms: int) -> Fit:
    return Fit(lambda t: mp.root(mp.ncdf(t), 4), lambda t: root_tolerance(mp.ncdf(t), bits), -5.5, 0, terms)


FITS = {
    "exp32": fit_exp(24, 5),
    "exp64": fit_exp(53, 11),
    "sigmoid32": fit_coth(24, 2, scale=2),
    "sigmoid64": fit_coth(53, 5, scale=2),
    "tanh32": fit_coth(24, 2, scale=1),
    "tanh64": fit_coth(53, 5, scale=1),
    "log32": fit_log(24, 3),
    "log64": fit_log(53, 7),
    "erf32": fit_erf(24, 10, limit=4),
    "erf64": fit_erf(53, 25, limit=6),
    "gelu32": fit_gelu(24, 9),
}


class Grid:
    """A fit's target and tolerance at Chebyshev points. Coefficients start with the constant one."""

    def __init__(self, fit: Fit) -> None:
        angles = (mp.mpf(2 * i + 1) / (2 * GRID_POINTS) for i in range(GRID_POINTS))
        self.points = [fit.low + (fit.high - fit.low) * (1 - mp.cospi(angle)) / 2 for angle in angles]
        self.targets = [fit.target(x) for x in self.points]
        self.tolerances = [fit.tolerance(x) for x in self.points]

    def errors(self, coefficients: list[mp.mpf]) -> list[mp.mpf]:
        rows = zip(self.points, self.targets, self.tolerances, strict=True)
        return [(mp.polyval(coefficients[::-1], x) - target) / tolerance for x, target, tolerance in rows]


def alternating_peaks(errors: list[mp.mpf], count: int) -> list[int]:
    peaks = [0]
    for i, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def minimax(grid: Grid, terms: int) -> list[mp.mpf]:
    """Remez's exchange: level the error at terms + 1 points, then move them to the error's peaks."""
    peaks = [round(i * (GRID_POINTS - 1) / terms) for i in range(terms + 1)]
    for _ in range(50):
        rows = [
            [grid.points[i] ** power for power in range(terms)] + [(-1) ** order * grid.tolerances[i]]
            for order, i in enumerate(peaks)
        ]
        *coefficients, level = mp.lu_solve(rows, [grid.targets[i] for i in peaks])
        errors = grid.errors(coefficients)
        if max(map(abs, errors)) < 1.01 * abs(level):
            return coefficients
        peaks = alternating_peaks(errors, terms + 1)
    raise RuntimeError("the exchange did not converge")


def round_in_turn(grid: Grid, exact: list[mp.mpf], dtype: type) -> list[mp.mpf]:
    """Rounds one coefficient at a time, and lets the later ones make up for it by least squares."""
    terms, result = len(exact), list(exact)
    moments = [
        mp.fsum(x**power / tolerance**2 for x, tolerance in zip(grid.points, grid.tolerances, strict=True))
        for power in range(2 * terms)
    ]
    for i in range(terms):
        change = mp.mpf(float(dtype(result[i]))) - result[i]
        result[i] += change
        if later := range(i + 1, terms):
            gram = [[moments[j + k] for k in later] for j in later]
            for j, step in zip(
                later, mp.lu_solve(gram, [-change * moments[i + j] for j in later]), strict=True
            ):
                result[j] += step
    return result


def update(name: str) -> None:
    dtype, suffix = (np.float32, "f") if name.endswith("32") else (np.float64, "")
    grid = Grid(FITS[name])
    coefficients = round_in_turn(grid, minimax(grid, FITS[name].terms), dtype)
    print(f"{name}: {float(max(map(abs, grid.errors(coefficients)))):.2f}")
    literals = ", ".join(
        np.format_float_scientific(dtype(value)) + suffix for value in reversed(coefficients)
    )
    path = FOLDER / f"{name[:-2]}.h"
    path.write_text(re.sub(rf"(/\*fit {name}\*/)[^)]*", rf"\1 {literals}", path.read_text()))
    subprocess.run(["clang-format", "-i", path], check=True)


if __name__ == "__main__":
    for fit_name in sys.argv[1:] or FITS:
        update(fit_name)
