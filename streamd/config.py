"""Settings: defaults, then a TOML file, then flags."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import msgspec

from .binding import is_local
from .errors import StreamdError
from .wire import DEFAULT_ENDPOINT

MICROPHONE_NEW_SPEAKER_AFTER_S = 10.0
CURVE = "key", "client_keys"


class Settings(msgspec.Struct, frozen=True):
    # The keys of the addresses that it listens on, each with the keys that would guard it.
    BOUND: ClassVar[dict[str, tuple[str, ...]]]
    NEEDS: ClassVar[dict[str, str]] = {"client_keys": "key"}  # A key, and one that goes with it.

    trusted_network: bool = False
    key: str | None = None
    client_keys: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    max_connections: Annotated[int, msgspec.Meta(ge=1)] = 4096


_Kind = TypeVar("_Kind", bound=Settings)


class Config(Settings, frozen=True):
    BOUND: ClassVar = {
        "publish": CURVE,
        "ingest": CURVE,
        "audiosocket": ("allow",),
        "websocket": ("tls_cert", "token_file"),
        "metrics": ("allow",),
    }
    NEEDS: ClassVar = Settings.NEEDS | {"key": "client_keys", "tls_key": "tls_cert"}

    input: str | None = None
    ingest: str | None = None
    audiosocket: str | None = None
    websocket: str | None = None
    publish: str = DEFAULT_ENDPOINT
    audio: str | None = None
    metrics: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    token_file: str | None = None
    model: str = "default"
    accents: tuple[str, ...] = ()
    priors: dict[str, float] = {}
    routes: dict[str, tuple[str, ...]] = {}
    rate: int = 16000
    encoding: str = "s16le"
    channels: int = 1
    new_speaker_after_s: Annotated[float, msgspec.Meta(ge=0)] | None = None
    both_tracks: bool = False
    origins: tuple[str, ...] = ()
    max_streams: Annotated[int, msgspec.Meta(ge=1)] | None = None
    idle_timeout_s: Annotated[float, msgspec.Meta(gt=0)] = 3600.0

    @property
    def has_network(self) -> bool:
        return bool(self.ingest or self.audiosocket or self.websocket)

    @property
    def source(self) -> str:
        return self.input or ("none" if self.has_network else "mic")

    def check_reloadable(self, new: "Config") -> None:
        fixed = *self.BOUND, "audio", "input", "rate", "encoding", "channels"
        changed = [key for key in fixed if getattr(self, key) != getattr(new, key)]
        if changed := changed + ["tls_cert"] * (bool(self.tls_cert) != bool(new.tls_cert)):
            raise StreamdError(f"a change of {' and '.join(changed)} needs a restart")


def _convert(values: dict[str, Any], origin: str, kind: type[_Kind]) -> _Kind:
    keys = kind.__struct_fields__
    for key, value in values.items():
        if key not in keys:
            raise StreamdError(f'{origin}: unknown key "{key}"; the keys are {", ".join(keys)}')
        texts = value if isinstance(value, list | tuple) else [value]
        if value == "" or any(isinstance(text, str) and "\0" in text for text in texts):
            raise StreamdError(f'{origin}: "{key}" is empty, or holds a null character')
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise StreamdError(f"{origin}: {str(error).replace('$.', '')}") from error


def load(path: str | None, flags: dict[str, Any], kind: type[_Kind]) -> _Kind:
    """A flag that is None or empty was not given."""
    values = {}
    if path is not None:
        origin = f'cannot use config "{path}"'
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise StreamdError(f"{origin}: {error.strerror}") from error
        except UnicodeError as error:
            raise StreamdError(f"{origin}: it is not UTF-8 text") from error
        except tomllib.TOMLDecodeError as error:
            raise StreamdError(f"{origin}: it is not TOML: {error}") from error
        except RecursionError as error:
            raise StreamdError(f"{origin}: it is nested too deeply") from error
        _convert(values, origin, kind)
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    config = _convert(values | given, "bad option", kind)
    for key, other in kind.NEEDS.items():
        if getattr(config, key) and not getattr(config, other):
            raise StreamdError(f"{key} is set, and needs {other} too")
    for key, guards in kind.BOUND.items():
        address, guarded = getattr(config, key), all(getattr(config, own) for own in guards)
        if address and not (is_local(address) or guarded or config.trusted_network):
            raise StreamdError(
                f'{key} = "{address}" is open to other machines; set {" and ".join(guards)}, '
                "or trusted_network if a firewall keeps strangers out"
            )
    return config
