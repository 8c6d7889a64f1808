"""F1-F3 by selective linear prediction on the power spectrum (Makhoul 1975).

Five formants are fitted under 5,500 Hz. A frame with nothing above the telephone band gets four
under 4,000 Hz instead, or the spare pole would pose as a formant.
"""

from typing import NamedTuple

import numpy as np

from .lanes import Lanes, any_positive, dot, full, if_above, kernel, load, scratch, sqrt, store
from .layout import F1_HZ
from .spectrum import bin_frequencies_hz

_ORDER, _NARROW_ORDER = 10, 8
_CEILING_HZ, _NARROW_CEILING_HZ = 5500, 4000
_EMPTY_BAND = 3e-6  # A share of the frame's power under which the upper band counts as empty.
_MARGIN_HZ = 90  # Poles this close to either end shape the slope of the spectrum.
_MAX_BANDWIDTH_HZ = 900
_MAX_ITERATIONS = 40
_ROOT_TOLERANCE = (
    3e-3  # Convergence is quadratic: the error left is far smaller than the last step.
)


class Formants(NamedTuple):
    """Tables and scratch rows for one sample rate."""

    wide: np.ndarray  # [_ORDER + 1, bins]: pre-emphasis and cosine transform; no bins at 8 kHz.
    narrow: np.ndarray
    upper_band: np.ndarray  # [bins]: 1 above the telephone band.
    guesses: np.ndarray  # [_ORDER, 2]: where the search for roots starts.
    correlation: np.ndarray
    polynomial: np.ndarray
    real: np.ndarray
    imaginary: np.ndarray


def _transform(hz: np.ndarray, ceiling_hz: int) -> np.ndarray:
    angle = np.pi * hz[hz <= ceiling_hz] / ceiling_hz
    emphasis = np.abs(1 - np.exp(-np.pi * 50 / ceiling_hz - 1j * angle)) ** 2
    emphasis[[0, -1]] /= 2
    table = np.cos(np.outer(np.arange(_ORDER + 1), angle)) * emphasis
    return np.pad(table, ((0, 0), (0, -len(angle) % 4))).astype(np.float32)


def prepare(rate: int) -> Formants:
    hz = bin_frequencies_hz(rate)
    wide = _transform(hz, _CEILING_HZ) if hz[-1] > _CEILING_HZ else np.zeros((0, 0), np.float32)
    # Slightly askew: a conjugate pair of guesses could never part into two real roots.
    guesses = 0.9 * np.exp(2j * np.pi * (np.arange(_ORDER) + 0.45) / _ORDER)
    return Formants(
        wide=wide,
        narrow=_transform(hz, _NARROW_CEILING_HZ),
        upper_band=(hz[: wide.shape[1]] > 4300).astype(np.float32),
        guesses=np.stack([guesses.real, guesses.imag], 1).astype(np.float32),
        correlation=scratch(_ORDER + 1),
        polynomial=scratch(_ORDER + 1),
        real=scratch(_ORDER),
        imaginary=scratch(_ORDER),
    )


@kernel
def _levinson(f: Formants, order: Lanes) -> None:
    """The Levinson-Durbin recursion from `f.correlation` to `f.polynomial`."""
    a = f.polynomial
    store(a, 0, full(1))
    error = load(f.correlation, 0) * (1 + 1e-6) + 1e-20
    for m in range(1, _ORDER + 1):
        residue = full(0)
        for i in range(m):
            residue += load(a, i) * load(f.correlation, m - i)
        k = if_above(m, order, 0, np.minimum(np.maximum(0 - residue / error, -0.9999), 0.9999))
        store(a, m, k)
        for i in range(1, m // 2 + 1):
            low, high = load(a, i), load(a, m - i)
            store(a, i, low + k * high)
            store(a, m - i, high + k * low)
        error = error * (1 - k * k)


@kernel
def _find_roots(f: Formants) -> None:
    """Durand-Kerner iteration. A lane that has converged stands still while others go on."""
    for i in range(_ORDER):
        store(f.real, i, full(f.guesses[i, 0]))
        store(f.imaginary, i, full(f.guesses[i, 1]))
    moving = full(1)
    for _ in range(_MAX_ITERATIONS):
        largest = full(0)
        for i in range(_ORDER):
            x, y = load(f.real, i), load(f.imaginary, i)
            p, q = full(1), full(0)  # The polynomial at this guess.
            u, v = full(1), full(0)  # The product of its distances to the other guesses.
            for j in range(_ORDER):
                p, q = p * x - q * y + load(f.polynomial, j + 1), p * y + q * x
                if j != i:
                    dx, dy = x - load(f.real, j), y - load(f.imaginary, j)
                    u, v = u * dx - v * dy, u * dy + v * dx
            scale = moving / (u * u + v * v + 1e-20)
            dx, dy = (p * u + q * v) * scale, (q * u - p * v) * scale
            size = dx * dx + dy * dy
            largest = np.maximum(largest, size)
            brake = if_above(size, 0.25, 0.5 / sqrt(size), 1)
            store(f.real, i, x - dx * brake)
            store(f.imaginary, i, y - dy * brake)
        moving = if_above(largest, _ROOT_TOLERANCE**2, 1, 0)
        if not any_positive(moving):
            break


@kernel
def _half_turns(cos: Lanes) -> Lanes:
    """arccos / pi, to 2e-5 (Abramowitz and Stegun 4.4.45)."""
    c = np.minimum(np.maximum(cos, 0 - cos), 1)
    series = 1.5707288 + c * (-0.2121144 + c * (0.074261 - c * 0.0187293))
    turns = sqrt(1 - c) * series * (1 / np.pi)
    return if_above(cos, 0, turns, 1 - turns)


@kernel
def analyse(f: Formants, power: np.ndarray, columns: np.ndarray) -> None:
    """Fill the formant `columns` from `power` [bins, LANES], in Hz; 0 where there is none."""
    wide = full(0)
    if len(f.wide):
        wide = dot(f.upper_band, power, 0) - dot(f.wide[0], power, 0) * _EMPTY_BAND
    for lag in range(_ORDER + 1):
        correlation = dot(f.narrow[lag], power, 0)
        if any_positive(wide):
            correlation = if_above(wide, 0, dot(f.wide[lag], power, 0), correlation)
        store(f.correlation, lag, correlation)
    _levinson(f, if_above(wide, 0, _ORDER, _NARROW_ORDER))
    _find_roots(f)

    ceiling_hz = if_above(wide, 0, _CEILING_HZ, _NARROW_CEILING_HZ)
    least_radius = if_above(
        wide,
        0,
        np.exp(-np.pi * _MAX_BANDWIDTH_HZ / (2 * _CEILING_HZ)),
        np.exp(-np.pi * _MAX_BANDWIDTH_HZ / (2 * _NARROW_CEILING_HZ)),
    )
    f1 = f2 = f3 = ceiling_hz
    for i in range(_ORDER):
        x, y = load(f.real, i), load(f.imaginary, i)
        radius = sqrt(x * x + y * y + 1e-20)
        hz = _half_turns(x / radius) * ceiling_hz
        hz = if_above(
            np.minimum(np.minimum(y, radius - least_radius), hz - _MARGIN_HZ), 0, hz, ceiling_hz
        )
        f1, hz = np.minimum(f1, hz), np.maximum(f1, hz)
        f2, hz = np.minimum(f2, hz), np.maximum(f2, hz)
        f3 = np.minimum(f3, hz)
    for i, hz in enumerate((f1, f2, f3)):
        store(columns, F1_HZ + i, if_above(ceiling_hz - _MARGIN_HZ, hz, hz, 0))
