"""What publishers and subscribers agree on. docs/protocol.md is the specification."""

import errno
from typing import Any

from .errors import StreamdError

VERSION = 1
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5556"


def topic(kind: str, stream: str | None = None) -> str:
    """The closing slash keeps a subscription to `call1` from matching `call10`."""
    return f"{kind}/" if stream is None else f"{kind}/{stream}/"


def endpoint_error(action: str, endpoint: str, error: Any) -> StreamdError:
    """From the ZMQError or OSError of a bind or a connect."""
    cause = str(error.strerror or error).partition(" (addr=")[0]
    if error.errno in (errno.EINVAL, errno.ENODEV, errno.EPROTONOSUPPORT):
        cause += f"; an endpoint looks like {DEFAULT_ENDPOINT}"
    return StreamdError(f'cannot {action} "{endpoint}": {cause}')
