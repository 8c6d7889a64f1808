"""Random microphones, lines and rooms, as frequency responses."""

import numpy as np
import scipy.fft
import scipy.signal

from ..data.audio import RATE


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _room(rng: np.random.Generator, recorded: np.ndarray) -> np.ndarray:
    """A recorded impulse response, made drier and shorter by a random amount."""
    room = recorded[np.abs(recorded).argmax() :]
    room = room * np.exp(-np.arange(len(room)) / (RATE * log_uniform(rng, 0.03, 0.4)))
    room *= log_uniform(rng, 0.15, 1.3) / np.sqrt(np.square(room).sum())
    room[0] = 1
    return room


def random_channel(rng: np.random.Generator, rooms: list[np.ndarray], size: int) -> np.ndarray:
    """What to multiply a real FFT of `size` samples by."""
    hz = np.fft.rfftfreq(size, 1 / RATE)
    knots_db = rng.normal(0, rng.uniform(0, 5), rng.integers(3, 12))
    gain_db = np.interp(np.sqrt(hz / hz[-1]), np.linspace(0, 1, len(knots_db)), knots_db)
    response = 10 ** (gain_db / 20)
    if rng.random() < 0.25:
        response /= 1 + (rng.uniform(60, 330) / (hz + 1)) ** 4
    if rng.random() < 0.2:
        response /= 1 + (hz / rng.uniform(3000, 3900)) ** 30
    if rooms and rng.random() < 0.18:
        response = response * scipy.fft.rfft(_room(rng, rooms[rng.integers(len(rooms))]), size)
    return response.astype(np.complex64)


def synthetic_room(rng: np.random.Generator) -> np.ndarray:
    """An impulse response: the direct sound, and then coloured noise that dies away."""
    decay_s = log_uniform(rng, 0.15, 0.8)  # To -60 dB.
    size = int(decay_s * RATE)
    room = scipy.fft.irfft(scipy.fft.rfft(rng.normal(size=size)) * random_channel(rng, [], size))
    room *= 1e-3 ** (np.arange(len(room)) / size)
    room *= log_uniform(rng, 0.4, 2.5) / np.sqrt(np.square(room).sum())
    room[0] = 1
    return room.astype(np.float32)


def room_response(room: np.ndarray, size: int) -> np.ndarray:
    """The frequency response of the impulse response `room`, scaled to unit energy."""
    return scipy.fft.rfft(room / np.linalg.norm(room), size)


def in_room(samples: np.ndarray, room: np.ndarray) -> np.ndarray:
    """`samples` convolved with the impulse response `room`, at the same length and level."""
    echoed = scipy.signal.fftconvolve(samples, room)[: len(samples)]
    return (echoed * (samples.std() / (echoed.std() + 1e-9))).astype(np.float32)
