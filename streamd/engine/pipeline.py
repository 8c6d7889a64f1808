"""From streams' samples to the network's outputs: blocks, the quiet gate, and batching."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..features.analyser import Analyser
from ..features.backlog import Backlog
from ..features.gate import QuietGate
from ..features.layout import FRAME_RATE
from ..inference.model import Model
from .channels import Separator
from .decider import BlockOutput
from .fusion import Fusion

_BATCH_BLOCKS = 96  # Over all streams. It bounds the memory of a pass.


class _Job(NamedTuple):
    samples: np.ndarray
    restart: bool  # Whether the states are zeroed first.
    outputs: list[BlockOutput]  # Its result goes here, at the channel's index.


class _Channel:
    """One channel's state in the features and the network."""

    def __init__(self, index: int, model: Model, analyser: Analyser, forget_s: float) -> None:
        spec, self.index = model.spec, index
        self.states = [own[0] for own in (analyser.new_states(1), *model.new_states(1))]
        # For an expert: the input for which the network has not yet given an output.
        self.delayed = bytearray(
            spec.network.delay_frames * model.expert_frame_bytes * bool(spec.expert)
        )
        self.jobs: list[_Job] = []
        self._gate, self._restart_blocks = None, math.inf
        if gate := spec.gate:
            rate, frames = spec.features.rate, spec.features.block_frames
            self._gate = QuietGate(rate, frames, gate.range_db, gate.hold_s)
            self._restart_blocks = min(gate.restart_after_s, forget_s) * FRAME_RATE / frames
        self._delay_blocks = math.ceil(spec.network.delay_frames / spec.features.block_frames)
        self._copies = self._delay_blocks + 1  # Blocks in a row that were another channel's.
        self._skipped, self._last_skipped = 0, np.empty(0, np.float32)

    def add(
        self, samples: np.ndarray, outputs: list[BlockOutput], padded: bool, is_copy: bool = False
    ) -> None:
        """Queue a block, unless it can be skipped. A copy of another channel counts as silence.

        If it is `padded` past the audio's end, that fall in level does not open the gate.
        """
        self._copies = self._copies + 1 if is_copy else 0
        quiet = self._gate and ((padded and self._skipped) or self._gate.is_quiet(samples))
        if is_copy:
            samples = np.zeros_like(samples)
        if quiet or self._copies > self._delay_blocks:
            self._skipped, self._last_skipped = self._skipped + 1, samples
            return
        if self._skipped:  # Look back, for the soft start of a sound.
            restart = self._skipped >= self._restart_blocks
            self.jobs.append(_Job(self._last_skipped, restart, outputs.copy()))
            self._skipped = 0
        self.jobs.append(_Job(samples, False, outputs))

    def ready_blocks(self) -> int:
        """How many of its jobs can run in one pass."""
        jobs = self.jobs
        if jobs[0].restart:
            for state in self.states:
                state[:] = 0
        for i in range(1, len(jobs)):
            if jobs[i].restart:
                return i
        return len(jobs)


class Input:
    """One utterance's audio on its way to the network. Unless `apart`, its channels are mixed."""

    def __init__(
        self,
        model: Model,
        analyser: Analyser,
        rate: float,
        channels: int,
        apart: bool,
        forget_s: float,
    ) -> None:
        self.backlogs = [Backlog(rate, analyser) for _ in range(channels)]
        self.channels = [
            _Channel(i, model, analyser, forget_s) for i in range(channels if apart else 1)
        ]
        self._frames, self._delay_frames = (
            model.spec.features.block_frames,
            model.spec.network.delay_frames,
        )
        self._separator = Separator(channels, analyser.rate, self._frames) if channels > 1 else None
        self._unpadded_blocks = math.inf  # Of those that are still to be queued.

    @property
    def ready_blocks(self) -> int:
        return self.backlogs[0].ready_frames // self._frames

    def push(self, samples: np.ndarray) -> None:
        """`samples` is float32 [n, channels]."""
        for i, backlog in enumerate(self.backlogs):
            backlog.push(np.ascontiguousarray(samples[:, i]))

    def finish(self) -> None:
        """Add silence until the network can give outputs for all the audio."""
        self._unpadded_blocks = self.ready_blocks
        for backlog in self.backlogs:
            backlog.finish(self._frames, self._delay_frames)

    def queue_block(self) -> list[BlockOutput]:
        """Returns the list that will hold each channel's output."""
        outputs: list[BlockOutput] = [None] * len(self.channels)
        self._unpadded_blocks -= 1
        padded = self._unpadded_blocks < 0
        if not self._separator:
            self.channels[0].add(self.backlogs[0].take(self._frames), outputs, padded)
            return outputs
        samples = np.array([backlog.take(self._frames) for backlog in self.backlogs])
        copies = self._separator.copies(samples)
        if len(self.channels) == 1:
            self.channels[0].add(samples[~copies].sum(0), outputs, padded)
        else:
            for channel, own, is_copy in zip(self.channels, samples, copies.tolist(), strict=True):
                channel.add(own, outputs, padded, is_copy)
        return outputs


class Pipeline:
    """Its kernels are compiled once the constructor returns."""

    def __init__(self, model: Model, fusion: Fusion) -> None:
        self._model, self._fusion = model, fusion
        self._analyser = Analyser(model.spec.features.rate)
        self.new_input(model.spec.features.rate, 1, apart=True)

    def new_input(
        self, rate: float, channels: int, apart: bool, forget_s: float | None = None
    ) -> Input:
        """After `forget_s` of quiet, if not before, the network starts from zero state."""
        return Input(self._model, self._analyser, rate, channels, apart, forget_s or math.inf)

    def drain(self, inputs: Sequence[Input]) -> Iterator[tuple[int, list[BlockOutput]]]:
        """Every whole block's outputs, with the index of its input. Each input's come in order."""
        waiting = list(enumerate(inputs))
        for first in range(0, len(waiting), _BATCH_BLOCKS):
            group = waiting[first : first + _BATCH_BLOCKS]
            while group:
                share, found, channels, unfinished = _BATCH_BLOCKS // len(group), [], [], []
                for i, own in group:
                    ready = own.ready_blocks
                    for _ in range(min(ready, share)):
                        found.append((i, own.queue_block()))
                    channels += own.channels
                    if ready > share:
                        unfinished.append((i, own))
                while channels := [channel for channel in channels if channel.jobs]:
                    self._run(channels)
                yield from found
                group = unfinished

    def _run(self, batch: list[_Channel]) -> None:
        """One kernel call and one network call, on as many blocks as every channel has."""
        model, count = self._model, min([channel.ready_blocks() for channel in batch])
        jobs = [job for channel in batch for job in channel.jobs[:count]]
        samples = np.concatenate([job.samples for job in jobs]).reshape(len(batch), count, -1)
        feature_states, *states = map(np.array, zip(*[own.states for own in batch], strict=True))
        frames = self._analyser(samples, feature_states)
        output = model.run(frames, states)
        evidence = self._fusion.of_blocks(output.speech, output.logits)

        inputs = None  # The expert's.
        if model.spec.expert:
            inputs = frames.reshape(len(batch), count, -1)
            if model.expert_input == "samples":
                size = model.spec.features.block_frames * self._analyser.hop_samples
                inputs = samples[:, :, self._analyser.lead_samples :][:, :, :size]
        for kind, rows in enumerate((feature_states, *output.states)):
            for channel, row in zip(batch, rows, strict=True):
                channel.states[kind][...] = row
        for i, (channel, speech) in enumerate(zip(batch, output.speech.tolist(), strict=True)):
            for j, chance in enumerate(speech):
                audio = None if inputs is None else _delay(channel.delayed, inputs[i, j])
                result = chance, evidence[i, j].copy(), output.embedding[i, j], audio
                channel.jobs[j].outputs[channel.index] = result
            del channel.jobs[:count]


def _delay(queue: bytearray, block: np.ndarray) -> bytearray:
    queue += block.data
    oldest = queue[: block.nbytes]
    del queue[: block.nbytes]
    return oldest
