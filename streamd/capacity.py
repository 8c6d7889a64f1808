"""How many calls this machine can hear in real time."""

import time

import numpy as np

from .engine import Engine
from .inference.model import Model
from .pcm import Format

_USABLE_SHARE = 0.7  # Of a core. Beyond it, delays grow quickly.
_RESAMPLING_S_PER_SAMPLE = 4e-9
_TRIAL_STREAMS, _TRIAL_ROUNDS = 32, 6


def measure_engine(model: Model) -> float:
    """The share of a core that the engine needs for each stream of a batch."""
    engine, rate = Engine(model), model.spec.features.rate
    names = [str(i) for i in range(_TRIAL_STREAMS)]
    packet_s, costs_s = 0.2, []
    packet = np.random.default_rng(0).normal(0, 0.1, round(packet_s * rate)).astype(np.float32)
    for name in names:
        engine.open(name, rate)
    for _ in range(_TRIAL_ROUNDS):
        start = time.thread_time()
        for name in names:
            engine.push(name, packet)
        engine.step()
        costs_s.append(time.thread_time() - start)
    return float(np.median(costs_s)) / (packet_s * _TRIAL_STREAMS)


class Capacity:
    """With `max_streams`, every call takes an equal share. Otherwise each takes what it costs."""

    def __init__(self, model: Model, max_streams: int | None) -> None:
        self._max_streams, self._rate = max_streams, model.spec.features.rate
        self._engine_cost = 0.0 if max_streams else measure_engine(model)

    def share(self, format: Format, transport_cost: float) -> float:
        """Of all the capacity. `transport_cost` is the share of a core that its packets take."""
        if self._max_streams:
            return 1 / self._max_streams
        samples = format.rate * format.channels
        resampling = _RESAMPLING_S_PER_SAMPLE * samples * (samples != self._rate)
        return (self._engine_cost + transport_cost + resampling) / _USABLE_SHARE
