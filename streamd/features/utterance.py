"""The 39 statistics of an utterance: nine of each of three contours, and twelve mean MFCCs."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_MEASURES = "max", "min", "mean", "range", "std", "skewness", "kurtosis", "jitter", "jitter_range"
_MFCCS = [f"mfcc_{i}" for i in range(1, 13)]
GROUPS = {
    **{name: [f"{name}_{measure}" for measure in _MEASURES] for name in ("f0", "f1", "energy")},
    "mfcc": [f"{name}_mean" for name in _MFCCS],
}
NAMES = [name for group in GROUPS.values() for name in group]


def _smoothed(contour: np.ndarray) -> np.ndarray:
    """A median of five frames, and then the linear filter (1, 2, 1) / 4."""
    medians = np.median(sliding_window_view(np.pad(contour, 2, "edge"), 5), 1)
    return np.convolve(np.pad(medians, 1, "edge"), [0.25, 0.5, 0.25], "valid")


def _measures(contour: np.ndarray) -> list[float]:
    if len(contour) < 2:
        return [0.0] * len(_MEASURES)
    contour = _smoothed(contour.astype(float))
    jitter, mean, std = np.abs(np.diff(contour)), contour.mean(), contour.std()
    shape = [0.0, 0.0]
    if std > 1e-6:
        standard = (contour - mean) / std
        shape = [np.mean(standard**3), np.mean(standard**4) - 3]
    extremes = contour.max(), contour.min()
    return [*extremes, mean, np.ptp(contour), std, *shape, jitter.mean(), np.ptp(jitter)]


def statistics(columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    """From what `extract` returns. F0 and F1 are taken over the voiced frames."""
    f0_hz, f1_hz = columns["f0_hz"], columns["f1_hz"]
    contours = f0_hz[f0_hz > 0], f1_hz[(f0_hz > 0) & (f1_hz > 0)], columns["energy_db"]
    values = [value for contour in contours for value in _measures(contour)]
    values += [columns[name].sum(dtype=float) / max(len(f0_hz), 1) for name in _MFCCS]
    return dict(zip(NAMES, map(float, values), strict=True))
