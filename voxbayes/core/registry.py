"""Classes by name: the names that files store, and the short ones that recipes use."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import TypeVar, overload

from voxbayes.core.builtin import MODULES
from voxbayes.core.checks import check_choice
from voxbayes.errors import InputError

Base = TypeVar("Base")
ENTRY_POINTS = "voxbayes.components"

_HOMES = {name: f"voxbayes.{module}" for module, names in MODULES.items() for name in names.split()}
_classes: dict[str, type] = {}  # by stored name, and by "module:Class"
_short_names: dict[str, list[type]] = {}  # classes of different bases may share one
_reading_a_file = ContextVar("reading_a_file", default=False)


@overload
def register(name: type[Base], /) -> type[Base]: ...
@overload
def register(name: str | None = None, /, *, short: str | None = None) -> Callable[[type[Base]], type[Base]]: ...
def register(name: type | str | None = None, /, *, short: str | None = None) -> type | Callable[[type], type]:
    """A class decorator that fixes the `name` under which files store the class: by default, its own.

    `short` is a second name, for recipes. A subclass inherits neither.

        @register("JointBayesian", short="jb")
    """
    if isinstance(name, type):
        return register()(name)

    def named(cls: type) -> type:
        stored = name or cls.__name__
        holder = _classes.get(stored)
        if (holder and _address(holder) != _address(cls)) or (not is_ours(cls) and {stored, short} & _HOMES.keys()):
            raise InputError(f"the name {stored!r}, or its short form, is taken. Give `register` another.")
        cls._registered_as = stored, short  # type: ignore[attr-defined]
        _classes[stored] = cls
        if short:
            _short_names.setdefault(short, []).insert(0, cls)
        return cls

    return named


def note_defined(cls: type) -> None:
    """A class that was never registered is still found, as "module:Class", once its module is imported."""
    _classes[_address(cls)] = cls


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("voxbayes.")


def stored_name(cls: type) -> str:
    return vars(cls).get("_registered_as", [_address(cls)])[0]


def recipe_name(cls: type) -> str:
    """A name from which `resolve` finds the class, also in a new process."""
    return short_name(cls) if is_ours(cls) else _address(cls)


def short_name(cls: type) -> str:
    """The name to show in a table."""
    stored, short = vars(cls).get("_registered_as", (cls.__name__, None))
    return short or stored


def find(name: str, base: type[Base]) -> type[Base] | None:
    """One of our classes, one that is already imported, or one that is installed as an entry point."""
    if name in _HOMES:
        import_module(_HOMES[name])
    found = [_classes.get(name), *_short_names.get(name, ())]
    if not any(found):
        from importlib.metadata import entry_points

        found = [entry.load() for entry in entry_points(group=ENTRY_POINTS) if name in (entry.name, entry.value)]
    return next((cls for cls in found if isinstance(cls, type) and issubclass(cls, base)), None)


def resolve(name: str, base: type[Base]) -> type[Base]:
    """The subclass of `base` that a user names. "my_module:MyScorer" imports that module, also from this folder."""
    is_address = ":" in name and not _reading_a_file.get()
    cls = _imported(name, base) if is_address else find(name, base)
    if cls is None and ":" in name:
        raise unknown_in_file(name)
    if cls is None:
        known = choices(base)
        check_choice(base.__name__.lower(), name, [*known, "MODULE:CLASS"])
        raise InputError(f"{name!r} names no {base.__name__}.")
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))  # type: ignore[attr-defined]
        raise InputError(f"{name} cannot be used, because it lacks the methods {missing}.")
    return cls


def choices(base: type[Base]) -> dict[str, type[Base]]:
    """The subclasses of `base` that have a short name. Ours lie in the package of their base class."""
    package = base.__module__.rpartition(".")[0]
    for module in dict.fromkeys(_HOMES.values()):
        if module.startswith(f"{package}."):
            import_module(module)
    return {name: cls for name, classes in sorted(_short_names.items()) for cls in classes if issubclass(cls, base)}


@contextmanager
def without_imports() -> Iterator[None]:
    """Inside, names come from a file and not from the user, so none of them may import a module."""
    token = _reading_a_file.set(True)
    try:
        yield
    finally:
        _reading_a_file.reset(token)


def unknown_in_file(name: str) -> InputError:
    return InputError(
        f"holds {name}, a kind that this voxbayes does not know. A file never imports code: if that class is yours, "
        f"import its module first, or install it as an entry point in {ENTRY_POINTS!r}."
    )


def import_from_user(name: str) -> object:
    """A module, or "module:attribute", from the installed packages or else the current folder."""
    if _reading_a_file.get():
        raise unknown_in_file(name)
    before = sys.path
    sys.path = [*before, str(Path.cwd())]
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{name} cannot be imported ({error}). Put its module in the current folder or on PYTHONPATH."
        ) from error
    finally:
        sys.path = before


def _imported(name: str, base: type[Base]) -> type[Base]:
    cls = import_from_user(name)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise InputError(f"{name} is not a {base.__name__}. Derive it from voxbayes.{base.__name__}.")
    return cls


def _address(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"
