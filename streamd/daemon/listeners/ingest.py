"""Audio from ZeroMQ DEALER sockets, as msgpack maps."""

import asyncio
import itertools
import time
from typing import Any, cast

import msgspec

from ...audio.pcm import Format
from ...errors import StreamdError
from ...transport import wire
from ...transport.access import AccessControl
from ...transport.binding import bind_endpoint
from ...transport.connections import Listener
from ...transport.nesting import MAX_NESTING, check_msgpack
from ...transport.zmtp import ZmtpConnection
from ..streams.manager import RETRY_AFTER_S, Overloaded, RetrySoon, StreamManager
from ..streams.options import Accents, CallOptions, Priors
from ..streams.stream import Call, Message, Peer
from .faults import BAD_MESSAGE, report
from .replies import Replies

_PACKET_COST = 0.00012  # The share of a core that a call's packets take.
_MAX_SLEEP_S = 0.22
_MAX_AUDIO_BYTES, _MAX_AUDIO_S = 1 << 20, 60
_CAUGHT_UP_S = 0.03  # With nothing from a fast sender for this long, nothing is on its way.
_NOTICE_AFTER_S = 2
_REFUSAL_S, _REMEMBERED_REFUSALS = 2, 10_000


class _Packet(msgspec.Struct, gc=False):
    stream: str
    audio: bytes = b""
    rate: float | None = None
    encoding: str | None = None
    channels: int | None = None
    seq: int | None = None
    end: bool = False
    control: str | None = None
    accents: Accents | None = None
    priors: Priors | None = None
    new_speaker_after_s: float | None = None


_decode = msgspec.msgpack.Decoder(_Packet).decode
_connection_numbers = itertools.count()


class _Connection(ZmtpConnection):
    SOCKET_TYPE, PEER_TYPES, MAX_FRAME_BYTES = b"ROUTER", (b"DEALER", b"ROUTER", b"REQ"), 4 << 20

    def __init__(self, manager: StreamManager, refused: dict[tuple[int, str], float]) -> None:
        super().__init__()
        self._manager, self._refused, self._number = manager, refused, next(_connection_numbers)
        self._peer = Peer(self, None, _PACKET_COST, _MAX_SLEEP_S, self._reply, self._on_resume)
        self.replies = Replies(self, self._is_busy, manager.counts)
        self._in_message, self._read_at = 0, 0.0
        self._ending: Call | None = None  # It ends once the audio that is waiting has been fed.
        self._message_ages_s: dict[str, int] = {}  # For each call. The sweep counts them.

    def receive(self, data: bytes) -> None:
        self._read_at = time.monotonic()
        super().receive(data)

    def on_frame(self, frame: bytes, more: int) -> None:
        """The frames of a message that has several are dropped as they come."""
        stream, in_message, self._in_message = None, self._in_message, more
        if in_message:
            return
        try:
            if more:
                raise StreamdError("a message must be one frame")
            if len(frame) > MAX_NESTING:
                check_msgpack(frame)
            packet = _decode(frame)
            stream = packet.stream
            self._handle(packet)
        except BAD_MESSAGE as error:
            self.replies.add(report(self.listener, error, stream))
        except RetrySoon:
            self.pause("retry")
            asyncio.get_running_loop().call_later(RETRY_AFTER_S, self._retry, frame)

    def _retry(self, frame: bytes) -> None:
        self.resume("retry")
        self.on_frame(frame, 0)
        if not self.pauses:
            self._on_resume()

    def on_closed(self) -> None:
        reason = "timeout" if self.timed_out else "disconnected"
        self._manager.close(list(self._peer.calls.values()), reason)

    def on_second(self) -> None:
        if self.pauses - {"pacing"}:  # Its messages may be waiting to be read.
            return
        timeout_s, expired = self._manager.serving().config.idle_timeout_s, []
        for name, call in self._peer.calls.items():
            self._message_ages_s[name] = (age_s := self._message_ages_s[name]) + 1
            if call.is_parked:
                continue
            if age_s >= timeout_s:
                expired.append(call)
            elif age_s and age_s % _NOTICE_AFTER_S == 0:
                self.replies.add(wire.notice("open", name), awaited=False)
        self._manager.close(expired, "timeout")

    def _handle(self, packet: _Packet) -> None:
        manager, name = self._manager, packet.stream
        if call := self._peer.calls.get(name):
            self._message_ages_s[name] = 0
        elif self._is_refused(packet):
            return
        if packet.control is not None:
            if packet.audio or packet.end:
                raise StreamdError("a message with a control carries no audio and no end")
            if reply := manager.control(name, packet.control, self._peer):
                self.replies.add(reply)
                self.replies.flush()  # A sender that asks is still there.
            return
        call = call or self._open(packet)
        format, audio = call.format, packet.audio
        try:
            if (
                packet.rate not in (None, format.rate)
                or packet.encoding not in (None, format.encoding)
                or packet.channels not in (None, format.channels)
            ):
                raise StreamdError("a stream keeps its first rate, encoding and channels")
            if len(audio) > _MAX_AUDIO_BYTES or len(audio) > _MAX_AUDIO_S * call.buffer.bytes_per_s:
                raise StreamdError(f"a message holds at most {_MAX_AUDIO_S} s and 1 MiB of audio")
        except StreamdError:
            if packet.end:
                manager.close([call], "error")
            raise
        if packet.seq is None or (packet.end and not audio) or manager.is_new(call, packet.seq):
            manager.feed(call, audio)
        if packet.end:
            self._refused.pop((self._number, name), None)
            if self._peer.waiting:
                self._ending = call
            else:
                manager.close([call], "ended")

    def _is_refused(self, packet: _Packet) -> bool:
        """The rest of a refused stream may follow, and must not open one that lacks its start."""
        key, now = (self._number, packet.stream), time.monotonic()
        if (last_at := self._refused.pop(key, None)) is None or now - last_at > _REFUSAL_S:
            return False
        if not packet.end:
            self._refused[key] = now
        return True

    def _open(self, packet: _Packet) -> Call:
        name, other = packet.stream, self._manager.streams.get(packet.stream)
        if isinstance(other, Call):
            self._manager.check_unread_end(name)
            raise StreamdError(f'stream "{name}" belongs to another connection')
        if packet.rate is None or packet.encoding is None:
            raise StreamdError(
                "the stream is not open, and its first message needs rate and encoding"
            )
        channels = 1 if packet.channels is None else packet.channels
        format = Format(packet.rate, packet.encoding, channels)
        options = CallOptions(packet.accents, packet.priors, packet.new_speaker_after_s)
        self._peer.sender = "ingest", self.client_key or self.host
        try:
            call = self._manager.open(name, format, self._peer, options, owned=True)
        except Overloaded:
            if packet.end:
                self._refused.pop((self._number, name), None)
            raise
        self._message_ages_s[name] = 0
        return call

    def _on_resume(self) -> None:
        self.listener.memory.release(self)
        if call := self._ending:
            self._ending = None
            self._manager.close([call], "ended")
        self.parse()

    def _is_busy(self) -> bool:
        """Whether it has been sending faster than real time, and may have more on its way."""
        now = time.monotonic()
        has_more = bool(self.pauses - {"pacing"}) or now - self._read_at < _CAUGHT_UP_S
        return has_more and (bool(self._peer.waiting) or now - self._peer.throttled_at < 1)

    def _reply(self, call: Call, kind: str, message: Message) -> None:
        if kind == "end":
            self._message_ages_s.pop(call.name, None)
            if message["reason"] == "overloaded":
                self._refused[self._number, call.name] = time.monotonic()
                if len(self._refused) > _REMEMBERED_REFUSALS:
                    del self._refused[next(iter(self._refused))]
        if kind != "posterior":
            self.replies.add(wire.with_topic(kind, message), kind == "end" or not call.is_fast)


class Ingest:
    def __init__(self, endpoint: str, manager: StreamManager, access: AccessControl) -> None:
        bound, self.address = bind_endpoint(endpoint, "ingest")
        refused: dict[Any, float] = {}  # By connection and id: when it last had a message.
        self._listener = Listener(bound, "ingest", access, lambda: _Connection(manager, refused))

    async def aclose(self) -> None:
        for connection in self._listener.connections:
            cast(_Connection, connection).replies.flush()
        await self._listener.aclose()
