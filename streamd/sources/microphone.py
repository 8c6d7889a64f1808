"""Capture through PortAudio."""

import time
from typing import Any, NamedTuple

import numpy as np

from ..errors import StreamdError
from .ring import Ring
from .source import Source

_BLOCK_S = 0.1
_RING_S = 10
_STALL_S = 5
# Sound servers and ALSA plugins claim 32 channels or more, to mean "any number".
_VIRTUAL_CHANNELS = 32


class Device(NamedTuple):
    number: int
    name: str
    rate: int
    channels: int
    default: bool


def _sounddevice() -> Any:
    try:
        import sounddevice  # Importing it starts PortAudio, which only microphones need.
    except OSError as error:
        raise StreamdError(f"cannot use microphones: {error}; install libportaudio2") from error
    return sounddevice


def devices() -> list[Device]:
    sounddevice = _sounddevice()
    return [
        Device(
            found["index"],
            found["name"],
            round(found["default_samplerate"]),
            channels if channels < _VIRTUAL_CHANNELS else 2,
            found["index"] == sounddevice.default.device[0],
        )
        for found in sounddevice.query_devices()
        if (channels := found["max_input_channels"])
    ]


def choose(name: str, inputs: list[Device]) -> Device:
    """The default if `name` is empty, else the input of that name, else the one containing it."""
    if name:
        exact = [device for device in inputs if device.name == name][:1]
        matches = exact or [device for device in inputs if name.lower() in device.name.lower()]
    else:
        matches = [device for device in inputs if device.default]
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join(f'"{device.name}"' for device in matches or inputs)
    if matches:
        cause = f"several inputs match: {listed}"
    else:
        cause = f"no such input; inputs are: {listed}" if inputs else "this machine has no inputs"
    raise StreamdError(f'cannot open microphone "{name or "default"}": {cause}')


class Microphone(Source):
    """Opened at the device's own rate and channels, since many devices refuse any other."""

    stream = "mic"

    def __init__(self, name: str) -> None:
        self._device = choose(name, devices())
        self.rate = self._device.rate
        self._ring = Ring(round(_RING_S * self.rate), self._device.channels)
        self._device_overruns = 0
        self._capture: Any = None

    def start(self) -> None:
        sounddevice, device = _sounddevice(), self._device
        try:
            self._capture = sounddevice.InputStream(
                device=device.number,
                samplerate=device.rate,
                channels=device.channels,
                blocksize=round(_BLOCK_S * device.rate),
                dtype="float32",
                callback=self._on_audio,
            )
            self._capture.start()
        except sounddevice.PortAudioError as error:
            raise StreamdError(f'cannot open microphone "{device.name}": {error}') from error
        self._heard_at = time.monotonic()

    def _on_audio(self, block: np.ndarray, _frames: int, _time: Any, status: Any) -> None:
        """Runs on PortAudio's thread."""
        self._device_overruns += status.input_overflow
        self._ring.write(block)

    def read(self) -> np.ndarray:
        block, now = self._ring.read(), time.monotonic()
        self.overruns = self._ring.overruns + self._device_overruns
        self.dropped_s = self._ring.dropped_frames / self.rate
        if len(block):
            self._heard_at = now
        elif now - self._heard_at > _STALL_S or not self._capture.active:
            raise StreamdError(f'microphone "{self._device.name}" stopped delivering audio')
        return block

    def close(self) -> None:
        if self._capture:
            self._capture.close()
