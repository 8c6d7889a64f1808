"""Energy, zero crossings, power spectrum, log-mel and MFCCs, with librosa's conventions."""

from typing import NamedTuple

import numpy as np

from .lanes import Lanes, decibels, dot, full, if_above, kernel, load, scratch, store
from .layout import BEFORE_S, ENERGY_DB, LOG_MEL, MEL_BANDS, MFCC, MFCCS, WINDOW_S, ZERO_CROSSINGS


class Spectrum(NamedTuple):
    """Tables and scratch rows for one sample rate."""

    window: np.ndarray  # [n_fft]: Hann, centred, zero outside.
    reverse: np.ndarray  # [n_fft / 2]: bit-reversed indices.
    cos: np.ndarray  # [n_fft / 2 + 1]: of 2 pi k / n_fft.
    sin: np.ndarray
    mel_first: np.ndarray  # [MEL_BANDS]: each filter's first bin.
    mel_bounds: np.ndarray  # [MEL_BANDS + 1]: each filter's stretch of `mel_weights`.
    mel_weights: np.ndarray
    dct: np.ndarray  # [MFCCS, MEL_BANDS]
    real: np.ndarray
    imaginary: np.ndarray
    power: np.ndarray  # A row per bin, then zero rows for `dot` to run into.


def bin_frequencies_hz(rate: int) -> np.ndarray:
    return np.fft.rfftfreq(round(2 * BEFORE_S * rate), 1 / rate)


def _mel_filters(rate: int) -> np.ndarray:
    """Slaney's filters [MEL_BANDS, bins]: linear up to 1 kHz (15 mel), each of unit area."""
    log_step = np.log(6.4) / 27
    mel = np.linspace(0, 15 + np.log(rate / 2000) / log_step, MEL_BANDS + 2)
    edges = np.where(mel < 15, mel / 15, np.exp((mel - 15) * log_step)) * 1000
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    hz = bin_frequencies_hz(rate)
    return np.array([np.interp(hz, c, [0, 2 / (c[2] - c[0]), 0]) for c in corners])


def prepare(rate: int) -> Spectrum:
    half, width = len(bin_frequencies_hz(rate)) - 1, round(WINDOW_S * rate)
    bits = half.bit_length() - 1
    angles = np.pi * np.arange(half + 1) / half
    filters = _mel_filters(rate)
    weights = [np.trim_zeros(row) for row in filters]
    weights = [np.pad(row, (0, -len(row) % 4)) for row in weights]
    dct = np.cos(np.pi / MEL_BANDS * np.outer(np.arange(MFCCS), np.arange(MEL_BANDS) + 0.5))
    return Spectrum(
        window=np.pad(np.hanning(width + 1)[:-1], half - width // 2).astype(np.float32),
        reverse=np.array([int(f"{i:0{bits}b}"[::-1], 2) for i in range(half)]),
        cos=np.cos(angles).astype(np.float32),
        sin=np.sin(angles).astype(np.float32),
        mel_first=(filters > 0).argmax(1),
        mel_bounds=np.cumsum([0] + [len(row) for row in weights]),
        mel_weights=np.concatenate(weights).astype(np.float32),
        dct=(dct / np.linalg.norm(dct, axis=1, keepdims=True)).astype(np.float32),
        real=scratch(half),
        imaginary=scratch(half),
        power=scratch(half + 4),
    )


@kernel
def _rotate(re: Lanes, im: Lanes, cos: float, sin: float) -> tuple[Lanes, Lanes]:
    return re * cos + im * sin, im * cos - re * sin


@kernel
def _fft(s: Spectrum) -> None:
    """Radix-2 Cooley-Tukey, in place, of input in bit-reversed order."""
    re, im, size = s.real, s.imaginary, len(s.real)
    span = 1
    while span < size:
        stride = size // span
        for k in range(span):
            cos, sin = s.cos[k * stride], s.sin[k * stride]
            for block in range(stride // 2):
                i = k + 2 * span * block
                a, b = load(re, i), load(im, i)
                c, d = _rotate(load(re, i + span), load(im, i + span), cos, sin)
                store(re, i, a + c)
                store(im, i, b + d)
                store(re, i + span, a - c)
                store(im, i + span, b - d)
        span *= 2


@kernel
def analyse(s: Spectrum, samples: np.ndarray, columns: np.ndarray) -> None:
    """From the first n_fft rows of `samples`, fill `s.power` and this module's `columns`.

    The real transform runs as a complex one of half the size, odd samples as imaginary parts.
    """
    half = len(s.real)
    energy, weight = full(0), np.float32(0)
    crossings, before = full(0), full(0)
    for i in range(half):
        even = load(samples, 2 * i) * s.window[2 * i]
        odd = load(samples, 2 * i + 1) * s.window[2 * i + 1]
        energy += even * even + odd * odd
        crossings += if_above(0, before * even, 1, 0) + if_above(0, even * odd, 1, 0)
        before = odd
        weight += s.window[2 * i] ** 2 + s.window[2 * i + 1] ** 2
        store(s.real, s.reverse[i], even)
        store(s.imaginary, s.reverse[i], odd)
    store(columns, ENERGY_DB, decibels(energy / weight))
    store(columns, ZERO_CROSSINGS, crossings)

    _fft(s)
    for k in range(half // 2 + 1):
        mirror = -k & (half - 1)
        a, b = load(s.real, k), load(s.imaginary, k)
        c, d = load(s.real, mirror), load(s.imaginary, mirror)
        odd_re, odd_im = _rotate(b + d, c - a, s.cos[k], s.sin[k])
        re, im = a + c + odd_re, b - d + odd_im
        store(s.power, k, (re * re + im * im) * 0.25)
        re, im = a + c - odd_re, b - d - odd_im
        store(s.power, half - k, (re * re + im * im) * 0.25)

    for band in range(MEL_BANDS):
        weights = s.mel_weights[s.mel_bounds[band] : s.mel_bounds[band + 1]]
        store(columns, LOG_MEL + band, decibels(dot(weights, s.power, s.mel_first[band])))
    for k in range(MFCCS):
        store(columns, MFCC + k, dot(s.dct[k], columns, LOG_MEL))
