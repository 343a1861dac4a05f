"""What a component holds besides its settings: fitted values, which are stored, and derived ones, which are not."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from voxbayes.compute.resources import current
from voxbayes.errors import InputError

Value = TypeVar("Value")
Owner = TypeVar("Owner", bound="Tracked")


class Tracked:
    """Knows whether it, or a part of it, has changed since a value was derived."""

    def _mark_changed(self) -> None:
        vars(self).pop("_revision", None)
        vars(self).pop("_derived", None)

    def _revisions(self) -> Iterator[object]:
        """A token for this object and for each one inside it, which a change replaces."""
        yield vars(self).setdefault("_revision", object())
        for value in list(vars(self).values()):
            for part in value if type(value) in (list, tuple) else (value,):
                if isinstance(part, Tracked):
                    yield from part._revisions()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_revision", "_derived")}


class NotFittedError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` tells whether something was fitted."""


class Fitted(Generic[Value]):
    """Declares a part of the fitted state, as in `mean_ = Fitted[np.ndarray]()`. It is stored once it is set.

    Until then, reading it gives `default`, if there is one.
    """

    def __init__(self, *default: Value) -> None:
        self.default = default

    def __get__(self, component: object, owner: type) -> Value:
        if self.default:
            return self.default[0]
        raise NotFittedError(f"This {owner.__name__} is not trained. Call fit first.")


class derived(Generic[Owner, Value]):
    """Makes the method `compute` a property, computed once per device and again after any change to the component.

    A change to one of its parts counts too. The value is never stored, copied or pickled. It can be assigned, to hand
    it on to a copy for which it still holds.
    """

    def __init__(self, compute: Callable[[Owner], Value]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, component: Owner | None, owner: type) -> Value:
        if component is None:
            return self  # type: ignore[return-value]
        revisions, value = vars(component).get("_derived", {}).get((self, current().device), (None, None))
        if revisions != list(component._revisions()):
            value = self.compute(component)
            self.__set__(component, value)
        return value

    def __set__(self, component: Owner, value: Value) -> None:
        vars(component).setdefault("_derived", {})[self, current().device] = list(component._revisions()), value
