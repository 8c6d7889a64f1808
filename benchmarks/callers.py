"""Load generators: one class for each protocol. A stream's packets are 8 kHz speech."""

import itertools
import json
import select
from collections.abc import Iterator

import msgpack
import numpy as np
import zmq
from calls import dial, encoded, frame, packets, twilio_media, twilio_start
from websockets.client import ClientProtocol
from websockets.protocol import State
from websockets.uri import parse_uri

# Each step says whether it sent a packet. The step after the last packet ends the stream.
Call = Iterator[bool]


class Zeromq:
    """All the streams on one connection, in mu-law."""

    flag, address, packet_s = "--ingest", "tcp://127.0.0.1:*", 0.1

    def __init__(self, place: str, clips: np.ndarray) -> None:
        self._socket = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.linger = 0
        self._socket.connect(place)
        self._clips = [packets(encoded(clip, 8000, "mulaw")[0], 800) for clip in clips]

    def call(self, name: str, clip: int) -> Call:
        head = {"stream": name, "rate": 8000, "encoding": "mulaw"}
        for seq, packet in enumerate(self._clips[clip]):
            self._socket.send(msgpack.packb(head | {"audio": packet, "seq": seq}))
            yield True
        self._socket.send(msgpack.packb(head | {"end": True}))
        while self._socket.poll(0):
            self._socket.recv()


class AudioSocket:
    flag, address, packet_s = "--audiosocket", "127.0.0.1:0", 0.02

    def __init__(self, place: str, clips: np.ndarray) -> None:
        self._place = place
        self._clips = [self._frames(clip) for clip in clips]

    def _frames(self, clip: np.ndarray) -> list[bytes]:
        return [frame(0x10, part) for part in packets(encoded(clip, 8000, "s16le")[0], 320)]

    def call(self, name: str, clip: int) -> Call:
        with dial(self._place, name) as connection:
            for data in self._clips[clip]:
                connection.sendall(data)
                yield True


class Twilio(AudioSocket):
    """The frames are made beforehand, so that the generator keeps up with the daemon."""

    flag = "--websocket"

    def _text(self, *messages: str) -> list[bytes]:
        protocol = ClientProtocol(parse_uri(f"ws://{self._place}/"))
        protocol.state = State.OPEN
        for message in messages:
            protocol.send_text(message.encode())
        return protocol.data_to_send()

    def _frames(self, clip: np.ndarray) -> list[bytes]:
        parts = packets(encoded(clip, 8000, "mulaw")[0], 160)
        return self._text(*map(twilio_media, itertools.count(1), parts))

    def call(self, name: str, clip: int) -> Call:
        with dial(self._place) as connection:
            request = ClientProtocol(parse_uri(f"ws://{self._place}/")).connect()
            connection.sendall(request.serialize())
            while not select.select([connection], [], [], 0)[0]:
                yield False
            connection.recv(4096)
            start, stop = self._text(twilio_start(name), json.dumps({"event": "stop"}))
            connection.sendall(start)
            for data in self._clips[clip]:
                connection.sendall(data)
                yield True
            connection.sendall(stop)
