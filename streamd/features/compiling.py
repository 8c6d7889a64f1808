"""Compiling Numba functions ahead of their first call, through a cache that may be unusable."""

import contextlib
import ctypes
import functools
import mmap
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit, typeof
from numba.core.caching import FunctionCache

_COMPILER_MAPPING = re.compile(
    r"^(\w+)-(\w+) r-.p .*/libllvmlite\.so\n(?:.*\n)*?Anonymous: +(\d+)", re.MULTILINE
)


class _Cache(FunctionCache):
    """Numba's cache, but a load does not first set up the compiler.

    That would take 0.5 s and 50 MB, and code that does not allocate needs none of it.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return self._load_overload(sig, target_context)


def cached(**options: Any) -> Callable[[Any], Any]:
    """A decorator for a kernel that Python calls. Like every kernel, it cannot allocate."""

    def decorate(function: Any) -> Any:
        dispatcher = njit(_nrt=False, error_model="numpy", nogil=True, **options)(function)
        with contextlib.suppress(RuntimeError):  # No folder is writable: compile at every start.
            dispatcher._cache = _Cache(function)
        return dispatcher

    return decorate


def compiled(dispatcher: Any, *examples: Any) -> Callable[..., Any]:
    """The machine code for arguments of the same types as `examples`.

    It does not check types: Numba's dispatch would take longer than a kernel on one block.
    """
    return _compile(dispatcher, tuple(map(typeof, examples)))


@functools.cache
def _compile(dispatcher: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    with contextlib.suppress(Exception):  # A damaged cache fails in any of pickle's ways.
        return dispatcher.compile(signature)
    with contextlib.suppress(OSError):  # If the disk is full, it is compiled and only not saved.
        dispatcher.recompile()  # This empties the cache.
        dispatcher.compile(signature)
    return dispatcher.compile(signature)


def release_compiler() -> None:
    """Give back the 50 MB of LLVM's code that loading the kernels has read. Linux reads a page
    again if it is needed. A mapping that has been written to is left alone."""
    with contextlib.suppress(OSError):
        mappings = Path("/proc/self/smaps").read_text(errors="replace")
        for first, last, written_kb in _COMPILER_MAPPING.findall(mappings):
            if written_kb == "0":
                start, size = int(first, 16), int(last, 16) - int(first, 16)
                pages = ctypes.c_void_p(start), ctypes.c_size_t(size)
                ctypes.CDLL(None).madvise(*pages, mmap.MADV_DONTNEED)
