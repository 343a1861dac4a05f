"""The base class of everything that has settings and can be trained."""

import inspect
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import MISSING, dataclass, fields
from functools import cache
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from voxbayes.core.checks import check_choice
from voxbayes.core.registry import recipe_name, resolve
from voxbayes.core.registry import register as register
from voxbayes.core.state import Fitted as Fitted
from voxbayes.core.state import NotFittedError, Tracked
from voxbayes.core.state import derived as derived
from voxbayes.core.stored import Stored, put, values_of
from voxbayes.core.tree import Node, plain
from voxbayes.errors import InputError, about

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1)]
Natural: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0)]
NonNegative: TypeAlias = Annotated[float, msgspec.Meta(ge=0)]
Fraction: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]
Size: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=4096)]
Prior: TypeAlias = Annotated[float, msgspec.Meta(gt=0, lt=1)]


@dataclass(eq=False)
class Component(Stored, Tracked):
    """A dataclass in scikit-learn's style. Its fields are its settings, and `Fitted` declares what it learns.

    A stored file holds just these two. A setting whose type is a component also takes what `build` takes.

        @register("Scale", short="scale")
        @dataclass(eq=False)
        class Scale(Component):
            floor: Positive = 1e-6
            deviation_ = Fitted[np.ndarray]()
    """

    # The settings that format 1 lacked, each with the value that makes the component act as it did then.
    implied_by_format_1: ClassVar[Mapping[str, object]] = {}
    default_name: ClassVar[str | None] = None  # of an abstract class: the one to build if settings name none

    def __post_init__(self) -> None:
        for name in _annotations(type(self)):
            given = getattr(self, name)
            value = self._checked_setting(name, given)
            if value is not given:
                setattr(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            if name not in _assignable(type(self)):
                raise InputError(
                    f"{type(self).__name__} declares no {name!r}, so it could not be stored. Make a setting a field of "
                    "a @dataclass, declare what is learned as in `mean_ = Fitted()`, or start the name with `_`."
                )
            self._mark_changed()
        super().__setattr__(name, value)

    # Settings

    @classmethod
    def build(cls, description: object) -> Self:
        """A component of this class from a name, or from settings in which `name` may choose a subclass.

        `Scorer.build("jb")`, `Scorer.build("my_module:MyScorer")`, `Scorer.build({"name": "plda", "rank": 2})`
        """
        if isinstance(description, cls):
            return description
        if isinstance(description, str):
            return resolve(description, cls).from_settings({})
        if not isinstance(description, Mapping):
            raise InputError(f"{description!r} is no {cls.__name__}, nor the name or the settings of one.")
        settings = dict(description)
        name = None if "name" in _annotations(cls) else settings.pop("name", None)
        if name is None and inspect.isabstract(cls):
            name = cls.default_name or ""
        return (cls if name is None else resolve(str(name), cls)).from_settings(settings)

    @classmethod
    def from_settings(cls, settings: Mapping[str, object]) -> Self:
        """From plain values. A table for a nested component changes only those settings of the default one."""
        factories = {field.name: field.default_factory for field in fields(cls)}
        values = {}
        for name, value in settings.items():
            check_choice("setting", name, _annotations(cls))
            factory = factories[name]
            default = factory() if isinstance(value, Mapping) and factory is not MISSING else None
            values[name] = cls._checked_setting(name, value, default)
        return cls(**values)

    def with_settings(self, settings: Mapping[str, object]) -> Self:
        """An unfitted copy, changed by plain values such as {"scorer": {"rank": 2}}."""
        for name in settings:
            check_choice("setting", name, _annotations(type(self)))
        return self.clone(**{k: self._checked_setting(k, value, getattr(self, k)) for k, value in settings.items()})

    def to_settings(self) -> dict[str, object]:
        """Plain values, nested like the components, from which `from_settings` makes an unfitted copy."""

        def described(value: object, base: type[Component] | None) -> object:
            if isinstance(value, list | tuple):
                return [described(item, base) for item in value]
            if not isinstance(value, Component):
                return plain(value)
            return ({} if type(value) is base else {"name": recipe_name(type(value))}) | value.to_settings()

        return {name: described(getattr(self, name), _base(hint)) for name, hint in _annotations(type(self)).items()}

    @classmethod
    def _checked_setting(cls, name: str, value: object, present: object = None) -> object:
        """The value, with any component in it built. A table of settings changes the `present` component."""
        hint = _annotations(cls)[name]
        base = _base(hint)
        if base is None:
            problem = _problem(value, hint)
            if problem:
                raise InputError(f"{name} = {value!r} is not valid {problem}")
            return value
        options = _options(hint)
        if any(not _problem(value, option) for option in options if option is not str and not _base(option)):
            return value
        with about(name):
            if any(get_origin(option) in (Sequence, list, tuple) for option in options):
                if isinstance(value, list | tuple):
                    return value if all(isinstance(item, base) for item in value) else list(map(base.build, value))
                if base not in options:
                    raise InputError(f"{value!r} must be a list.")
            if isinstance(value, Mapping) and isinstance(present, Component):
                if "name" not in value or "name" in _annotations(base):
                    return present.with_settings(value)
                if resolve(str(value["name"]), base) is type(present):
                    return present.with_settings({key: item for key, item in value.items() if key != "name"})
            return base.build(value)

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The settings by name. With `deep`, those of nested components too, as in `scorer__rank`."""
        params = {name: getattr(self, name) for name in _annotations(type(self))}
        nested = {name: value for name, value in params.items() if deep and isinstance(value, Component)}
        return params | {f"{name}__{k}": v for name, part in nested.items() for k, v in part.get_params().items()}

    def set_params(self, **params: object) -> Self:
        """Change settings in place; `scorer__rank` names one of a nested component."""
        for key, value in params.items():
            name, _, inner = key.partition("__")
            check_choice("setting", name, _annotations(type(self)))
            part = getattr(self, name)
            if not inner:
                setattr(self, name, self._checked_setting(name, value))
            elif isinstance(part, Component):
                part.set_params(**{inner: value})
            else:
                raise InputError(f"{name} is {part!r}, which has no setting {inner!r}.")
        self.__post_init__()
        return self

    def clone(self, **changes: object) -> Self:
        """An unfitted copy, with some settings changed. Nested components are copied too, as trained as they are."""
        for name in changes:
            check_choice("setting", name, _annotations(type(self)))
        kept = {name: _copied(getattr(self, name)) for name in _annotations(type(self)) if name not in changes}
        return type(self)(**kept, **changes)

    # Fitted state and storage

    def _fitted_state(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name in _fitted(type(self))}

    def require_fitted(self) -> None:
        """Raise a NotFittedError unless it is trained."""
        if not self._fitted_state():
            raise NotFittedError(f"This {type(self).__name__} is not trained. Call fit first.")

    @property
    def fingerprint(self) -> str:
        """A hash of the settings and fitted state, nested ones included. Large arrays are read only once."""
        return self.to_node().fingerprint(remember=True)

    def to_node(self) -> Node:
        node = Node(self.stored_name(), alias=vars(self).get("_alias", ()))
        for name, value in (self.get_params(deep=False) | self._fitted_state()).items():
            try:
                put(node, name, value)
            except TypeError as error:
                raise InputError(
                    f"{type(self).__name__}.{name} cannot be stored, because it holds {error}. "
                    "Use arrays, numbers, text, components, or lists and dicts of them."
                ) from None
        node.unhashed = [name for name, old in _implied(type(self)).items() if _comparable(getattr(self, name)) == old]
        return node

    @classmethod
    def migrate(cls, node: Node) -> None:
        """Turn a node of format 1 into one of format 2, in place. Override it to rename, move or convert values."""

    @classmethod
    def _build(cls, node: Node) -> Self:
        fingerprint = node.fingerprint(remember=True)
        if node.version == 1:
            node = node.copy()
            cls.migrate(node)
        values = {**cls.implied_by_format_1, **values_of(node)}  # an early file of format 2 may lack some of them too
        state = {name: values.pop(name) for name in list(values) if name in _fitted(cls)}
        component = cls.from_settings(values)
        vars(component).update(state)
        # Other files name this model by the fingerprint that it was stored with, which it keeps until it is changed.
        contents = component.to_node().content_hash(remember=True)
        if contents != fingerprint:
            vars(component)["_alias"] = contents, fingerprint
        return component


@cache
def _annotations(cls: type[Component]) -> dict[str, Any]:
    """The type of each setting."""
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in fields(cls) if field.init}


@cache
def _fitted(cls: type[Component]) -> tuple[str, ...]:
    """The names of its fitted state."""
    return tuple(name for name, member in inspect.getmembers_static(cls) if isinstance(member, Fitted))


@cache
def _assignable(cls: type[Component]) -> frozenset[str]:
    """Its settings, its fitted state, and its properties and methods."""
    members = [name for name, member in inspect.getmembers_static(cls) if hasattr(member, "__get__")]
    return frozenset([*members, *(field.name for field in fields(cls))])


@cache
def _implied(cls: type[Component]) -> dict[str, object]:
    return {name: _comparable(cls._checked_setting(name, value)) for name, value in cls.implied_by_format_1.items()}


def _comparable(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
    return value.fingerprint if isinstance(value, Stored) else plain(value)


def _options(hint: object) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _base(hint: object) -> type[Component] | None:
    """The class of component that a setting of this type holds, if any."""
    if isinstance(hint, type) and issubclass(hint, Component):
        return hint
    return next(filter(None, map(_base, get_args(hint))), None)


def _problem(value: object, hint: Any) -> str | None:
    """Why the value is not of this type, if it is not."""
    if any(isinstance(o, type) and issubclass(o, Stored | np.ndarray) and isinstance(value, o) for o in _options(hint)):
        return None
    try:
        if isinstance(value, Stored):
            raise TypeError(type(value).__name__)
        msgspec.convert(plain(value), hint)
    except (msgspec.ValidationError, TypeError) as error:
        literals = [get_args(option) for option in _options(hint) if get_origin(option) is Literal]
        return f"({error})." + "".join(f" Choose from: {', '.join(map(str, values))}." for values in literals)
    return None


def _copied(value: Any) -> Any:
    """A deep copy that shares arrays and records, which nothing changes in place."""
    if isinstance(value, Component):
        twin = copy(value)
        vars(twin).update({name: _copied(item) for name, item in vars(twin).items() if not name.startswith("_")})
        return twin
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    return value if isinstance(value, np.ndarray | Stored) else deepcopy(value)
