"""The error for a user's mistake, and helpers that word it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """Something in the user's files or settings is wrong. The message says what, where, and how to mend it."""


def some(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, quoted, and how many more there are."""
    names = list(names)
    shown = ", ".join(repr(str(name)) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name a file or a setting in any InputError raised inside."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(subject)):
            raise
        raise InputError(f"{subject}: {error}") from error.__cause__


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs the package {module}. Add it: pip install 'voxbayes[{extra}]'") from error
