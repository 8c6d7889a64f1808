"""Reaching `export/`, which only `train` and `evaluate` need."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from ..errors import StreamdError


def import_export(module: str) -> ModuleType:
    # A wheel holds it inside the package; a checkout holds it beside.
    package = "streamd.export" if find_spec("streamd.export") else "export"
    try:
        return import_module(f"{package}.{module}")
    except ModuleNotFoundError as error:
        raise StreamdError(
            f'this command needs the "train" extra, which installs {error.name}'
        ) from error
