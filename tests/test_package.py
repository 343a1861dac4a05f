"""The public names exist, and their signatures say what they take and give."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ForwardRef, get_args, get_overloads

import pytest

import voxbayes as vb


def test_every_public_name_exists():
    assert [getattr(vb, name).__name__ for name in vb.__all__] == vb.__all__


def holds_any(hint):
    """Of NumPy's aliases, such as ArrayLike, only the name is ours."""
    if isinstance(hint, str | ForwardRef):
        return "Any" in str(hint).replace("AnySide", "")
    if hint in (Any, inspect.Parameter.empty, list, dict, tuple, Callable):
        return True
    parts = hint if isinstance(hint, list) else get_args(hint)
    return any(holds_any(part) for part in parts if "numpy" not in getattr(part, "__module__", ""))


def annotations(function):
    for version in (function, *get_overloads(function)):
        signature = inspect.signature(version)
        yield signature.return_annotation
        yield from (own.annotation for name, own in signature.parameters.items() if name not in ("self", "cls"))


def public_annotations(thing):
    """Those of a function; or of a class's fields, constructor, methods and properties, inherited ones too."""
    if not inspect.isclass(thing):
        yield thing.__name__, list(annotations(thing))
    for base in getattr(thing, "__mro__", ()):
        if base.__module__.startswith("voxbayes"):
            yield from ((name, [hint]) for name, hint in inspect.get_annotations(base).items() if name[0] != "_")
            for name, member in vars(base).items():
                for inner in ("__func__", "fget", "func", "compute"):
                    member = getattr(member, inner, member)
                is_public = name[0] != "_" or name.endswith("__")
                if is_public and inspect.isfunction(member) and written_by_us(member):
                    yield name, list(annotations(member))


def written_by_us(function):
    """And not made by `dataclass` or `NamedTuple`."""
    return Path(inspect.unwrap(function).__code__.co_filename).is_relative_to(Path(vb.__file__).parent)


def test_no_public_signature_has_any():
    found = [(name, *own) for name in vb.__all__ for own in public_annotations(getattr(vb, name))]
    assert {("load", "load"), ("Backend", "get_params"), ("System", "verify")} <= {own[:2] for own in found}
    assert [f"{name}.{member}" for name, member, hints in found if any(map(holds_any, hints))] == []


@pytest.mark.parametrize("hint", [Any, dict[str, Any], Callable[[Any], int] | None, "list[Any]", dict])
def test_the_check_finds_any_wherever_it_hides(hint):
    assert holds_any(hint)
