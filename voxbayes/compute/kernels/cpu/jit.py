"""How every CPU kernel is compiled, and where the machine code is kept."""

import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., object])
_config: Any = numba.config  # its settings are made at run time, where type checkers cannot see them


@cache
def _cache_folder() -> str | None:
    """NUMBA_CACHE_DIR, or else the user's cache; None if it cannot be written."""
    try:
        caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        folder = Path(_config.CACHE_DIR or Path(caches, "voxbayes", "kernels")).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):  # the latter for a user without a home
        return None
    return str(folder)


class _QuickCache(FunctionCache):
    """Numba imports its whole compiler, and SciPy, before it reads a cache. Machine code needs only its runtime."""

    def load_overload(self, sig: object, target_context: Any) -> object:
        target_context.refresh = partial(rtsys.initialize, target_context)  # hides the method, under Numba's lock
        try:
            return super().load_overload(sig, target_context)
        finally:
            del target_context.refresh


def kernel(function: Function) -> Function:
    """Compile on first use. Sums may be reordered so that they vectorise; NaN and infinity keep their meaning."""
    # Left to itself, Numba caches inside the package, where pip would not remove the files. It reads this
    # setting as it wraps a function, so other users of Numba in this process are not affected.
    folder, their_folder = _cache_folder(), _config.CACHE_DIR
    _config.CACHE_DIR = folder
    try:
        fastmath = {"reassoc", "contract", "nsz", "arcp"}
        compiled: Any = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
        if folder:
            compiled._cache = _QuickCache(function)
        return cast(Function, compiled)
    finally:
        _config.CACHE_DIR = their_folder


def inlined(function: Function) -> Function:
    """For a part of one kernel that is too long for the compiler to inline by itself.

    As a kernel of its own it would be optimised twice, and a process that has just compiled it would round its sums
    otherwise than one that loads it from the cache.
    """
    return cast(Function, numba.njit(inline="always")(function))
