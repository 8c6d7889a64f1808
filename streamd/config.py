"""The daemon's settings: defaults, then a TOML file, then flags."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec

from .errors import StreamdError
from .wire import DEFAULT_ENDPOINT

Encoding = Literal["s16le", "f32le", "mulaw", "alaw"]
MICROPHONE_NEW_SPEAKER_AFTER_S = 10.0


class Config(msgspec.Struct, frozen=True):
    input: str = "mic"
    publish: str = DEFAULT_ENDPOINT
    model: str = "default"
    rate: int = 16000
    encoding: Encoding = "s16le"
    channels: int = 1
    new_speaker_after_s: Annotated[float, msgspec.Meta(ge=0)] | None = None


def _convert(values: dict[str, Any], origin: str) -> Config:
    keys = Config.__struct_fields__
    for key, value in values.items():
        if key not in keys:
            raise StreamdError(f'{origin}: unknown key "{key}"; the keys are {", ".join(keys)}')
        if isinstance(value, str) and (not value or "\0" in value):
            raise StreamdError(f'{origin}: "{key}" is empty, or holds a null character')
        if key == "encoding" and value not in get_args(Encoding):
            raise StreamdError(
                f'{origin}: encoding "{value}" is none of {", ".join(get_args(Encoding))}'
            )
    try:
        return msgspec.convert(values, Config)
    except msgspec.ValidationError as error:
        raise StreamdError(f"{origin}: {str(error).replace('$.', '')}") from error


def load(path: str | None, flags: dict[str, Any]) -> Config:
    """A flag that is None was not given."""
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
        _convert(values, origin)
    given = {key: value for key, value in flags.items() if value is not None}
    return _convert(values | given, "bad option")
