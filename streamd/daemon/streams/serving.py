"""The model and settings that new streams get. A reload makes another."""

import math
import time
from collections.abc import Callable
from typing import TypedDict

import numpy as np

from ...engine.engine import Engine
from ...engine.routing import Routing
from ...features.compiling import release_compiler
from ...inference.model import Model
from ...inference.sessions import release_free_memory
from ...transport.tap import Tap
from ..config import Config
from .capacity import Capacity
from .options import CallOptions

_PROBE_EVERY_S = 1


class RoutingSettings(TypedDict):
    accents: tuple[str, ...]
    priors: dict[str, float]
    routes: dict[str, tuple[str, ...]]


class Serving:
    def __init__(
        self, config: Config, tap: Tap | None, may_run_expert: Callable[[str], bool]
    ) -> None:
        model = self._model = Model(config.model)
        self.config, self.name = config, model.spec.name
        self.routing = Routing(model.spec.labels, config.accents, config.priors, config.routes)
        self.engine = Engine(
            model,
            self.routing,
            tap.publish_audio if tap else None,
            speakers=config.tracks_speakers,
            may_run_expert=may_run_expert,
        )
        if config.has_network:
            self.capacity = Capacity(model, config.max_streams, config.tracks_speakers)
        self._probed_at = -math.inf
        release_free_memory()  # Of the trials, and of compiling the kernels.
        release_compiler()

    def routing_settings(self, options: CallOptions) -> RoutingSettings:
        """The config's, with a call's own. Priors and routes are cut down to the call's accents."""
        config, candidates = self.config, self.routing.candidates
        accents = options.accents or candidates
        priors = options.priors or {}
        if config.priors and not options.priors:
            # Every share is made explicit, so that the accents keep their proportions.
            shares = self.routing.posterior([0] * len(self._model.spec.labels))
            priors = {label: shares.get(label, min(shares.values())) for label in accents}
        routes = {
            name: tuple(a for a in own if a in accents) for name, own in config.routes.items()
        }
        routes = {name: own for name, own in routes.items() if own}
        return {"accents": accents, "priors": priors, "routes": routes}

    def routing_for(self, options: CallOptions) -> Routing:
        if not (options.accents or options.priors):
            return self.routing
        return Routing(self._model.spec.labels, **self.routing_settings(options))

    def probe(self) -> None:
        """Pass a moment of noise through the kernels and the network, unless one just has."""
        if (now := time.monotonic()) > self._probed_at + _PROBE_EVERY_S:
            self._probed_at, engine = now, Engine(self._model)
            engine.open("probe", self._model.spec.features.rate)
            engine.push("probe", np.random.default_rng(0).normal(0, 0.1, 1000))
            engine.close("probe", "ended")
