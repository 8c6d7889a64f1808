"""`streamd run`."""

import os
import signal
from typing import Any

import click

from ..wire import DEFAULT_ENDPOINT


@click.command()
@click.option("--config", "path", metavar="FILE.toml", help="Settings. Flags override them.")
@click.option(
    "--input",
    metavar="SOURCE",
    help="mic, mic:NAME, a file, - for raw PCM on stdin, or none.  [default: mic]",
)
@click.option(
    "--publish", metavar="ENDPOINT", help=f"Where to bind.  [default: {DEFAULT_ENDPOINT}]"
)
@click.option("--model", metavar="NAME_OR_DIR", help="default, light or a model folder.")
@click.option("--rate", type=int, help="Of stdin, in Hz.  [default: 16000]")
@click.option("--encoding", help="Of stdin: s16le, f32le, mulaw or alaw.  [default: s16le]")
@click.option("--channels", type=int, help="Of stdin.  [default: 1]")
@click.option(
    "--new-speaker-after-s",
    type=float,
    help="Forget the speaker after this long without speech; 0 is never.  "
    "[default: 10 on a microphone, else never]",
)
def run(path: str | None, **flags: Any) -> None:
    """Run the daemon: listen, and publish accents on ZeroMQ."""
    # Until the daemon is ready there is nothing to wind up, and compiling cannot be interrupted.
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: os._exit(0))

    from ..config import load

    config = load(path, flags)

    from .. import daemon

    daemon.run(config)
