"""A Wyoming client, back ends that record what they get, and the router as a process."""

import email
import io
import json
import re
import socket
import socketserver
import threading
import wave
from http.server import BaseHTTPRequestHandler

from calls import dial, packets
from support import PATIENCE_S, STREAMD, Daemon
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import read_event, write_event

FORM = 16000, 2, 1


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Client:
    def __init__(self, address):
        self.connection = dial(address)
        self.file = self.connection.makefile("rwb")

    def send(self, *events):
        for event in events:
            write_event(event.event(), self.file)

    def start(self, form=FORM, **request):
        self.send(Transcribe(**request), AudioStart(*form))

    def say(self, audio, form=FORM, size=2048):
        self.send(*(AudioChunk(*form, audio=part) for part in packets(audio, size)))

    def read(self):
        return read_event(self.file)

    def stop(self):
        self.send(AudioStop())
        return self.read()

    def ask(self, audio, form=FORM, size=2048, **request):
        """The text of the answer."""
        self.start(form, **request)
        self.say(audio, form, size)
        return self.stop().data["text"]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.file.close()
        self.connection.close()


def ask(address, *args, **options):
    """On a connection of its own, as Home Assistant does."""
    with Client(address) as client:
        return client.ask(*args, **options)


class _Wyoming(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        server, got = self.server, {"audio": bytearray()}
        server.heard.append(got)
        while (event := read_event(self.rfile)) and event.type != "audio-stop":
            if event.type == "transcribe":
                got["request"] = event.data
            elif event.type == "audio-chunk":
                got["audio"] += event.payload
                got["form"] = event.data["rate"], event.data["width"], event.data["channels"]
                if server.fault == "dies":
                    return
        if server.fault == "hangs":
            server.closed.wait(PATIENCE_S)
        elif server.fault == "babbles":
            self.wfile.write(b"<html>\n")
        elif event:
            answer = Error("no model") if server.fault == "refuses" else Transcript(server.name)
            write_event(answer.event(), self.wfile)


class _OpenAI(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        fields = {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
            for part in email.message_from_bytes(head + body).get_payload()
        }
        with wave.open(io.BytesIO(fields.pop("file"))) as wav:
            form = wav.getframerate(), wav.getsampwidth(), wav.getnchannels()
            audio, key = wav.readframes(wav.getnframes()), self.headers["Authorization"]
        server.heard.append({"audio": audio, "form": form, "path": self.path, "key": key, **fields})
        if server.fault == "hangs":
            server.closed.wait(PATIENCE_S)
        elif server.fault != "dies":
            self.send_response(401 if server.fault == "refuses" else 200)
            self.end_headers()
            text = f"Wrong key: {key}" if server.fault else json.dumps({"text": server.name})
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Recorder(socketserver.ThreadingTCPServer):
    """Answers every utterance with its own name, unless it has a `fault`."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, name, scheme="tcp", fault=None):
        super().__init__(("127.0.0.1", 0), _Wyoming if scheme == "tcp" else _OpenAI)
        self.name, self.fault, self.heard, self.closed = name, fault, [], threading.Event()
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.uri = f"{scheme}://{self.address}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        if fault == "is down":
            self.close()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class Router(Daemon):
    def __init__(self, daemon, *args, **options):
        beside = "--subscribe", daemon.endpoint, "--listen", "tcp://127.0.0.1:0"
        if "ingest" in daemon.places:
            beside += "--ingest", daemon.places["ingest"]
        super().__init__(*beside, *args, command=(*STREAMD, "route"), publish=None, **options)

    def wait_until_ready(self):
        self.address = re.search(r"wyoming on ([^,\s]+)", super().wait_until_ready().line)[1]
        return self
