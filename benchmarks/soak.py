"""A day of audio through one stream, then many short calls, with the daemon's size along the way.

Usage: python -m benchmarks.soak DATA [MODEL]. The exit status is 1 if the daemon grew.
"""

import sys
import uuid
from contextlib import closing
from pathlib import Path

import psutil
import zmq
from calls import ANY_PORT, INGEST, Dealer, dial, encoded, frame, is_closed
from support import Daemon, Listener, pcm
from websockets.sync.client import connect

from .timing import CLIP_S, print_rows, speech

HOURS, CALLS, PARTS = 24, 100_000, 4
MOST_GROWTH_MB = 5  # From the end of the first part.


def long_stream(running, context, clips):
    """Yields after each part."""
    sender, audio = (
        Dealer(context, running.places["ingest"]),
        [encoded(x, 8000, "mulaw")[0] for x in clips],
    )
    for _ in range(PARTS):
        for i in range(HOURS * 3600 // CLIP_S // PARTS):
            sender.play("day", audio[i % len(audio)], size=8000)
            sender.send("day", control="sync")
            known = sender.until("synced/")
        yield f"{known['audio_s'] / 3600:.0f} hours of one stream"
    sender.end("day")
    sender.socket.close()


def short_calls(running, context, clips):
    """Each on a connection of its own: 0.6 s of speech, over each protocol in turn."""
    audio = pcm(clips[0, 16000:20800])
    for number in range(1, CALLS + 1):
        name = str(uuid.uuid4())
        if number % 3 == 0:
            with closing((sender := Dealer(context, running.places["ingest"])).socket):
                sender.send(name, rate=8000, encoding="s16le", audio=audio, end=True)
                sender.until("end/")
        elif number % 3 == 1:
            with dial(running.places["audiosocket"], name) as call:
                call.sendall(frame(0x10, audio) + frame(0))
                assert is_closed(call)
        else:
            with connect(f"ws://{running.places['websocket']}/?rate=8000", proxy=None) as call:
                call.send(audio)
                call.send('{"end": true}')
                assert '"ended"' in list(call)[-1]
        if number % (CALLS // PARTS) == 0:
            yield f"{number:,} short calls"


def main(data, model="default"):
    clips, context, rows, grew = speech(Path(data), 60, 8000), zmq.Context(), [], False
    inputs = *INGEST, "--audiosocket", ANY_PORT, "--websocket", ANY_PORT, "--metrics", ANY_PORT
    with closing(Daemon(*inputs, "--model", model)) as running:
        process = psutil.Process(running.wait_until_ready().process.pid)
        for load in long_stream, short_calls:
            sizes = []
            for done in load(running, context, clips):
                with closing((listener := Listener(context, running.endpoint, "status/")).socket):
                    status = [listener.until("status/") for _ in range(2)][-1]
                    sizes.append((process.memory_info().rss / 1e6, process.num_fds()))
                assert not (status["refused"] or status["bad_messages"] or status["vanished"])
                rows.append([done, f"{sizes[-1][0]:.1f}", str(sizes[-1][1])])
            grew |= sizes[-1][0] > sizes[0][0] + MOST_GROWTH_MB or sizes[-1][1] > sizes[0][1]
    print_rows(["after", "MB in memory", "open descriptors"], rows)
    return int(grew)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
