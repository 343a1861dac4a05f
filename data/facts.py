"""The table of facts that travels with every record."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.core.registry import register
from voxbayes.core.stored import Stored
from voxbayes.core.tree import Node
from voxbayes.data.ids import Categories, Selection, as_text, categorize, import_pandas, locate, repeated
from voxbayes.data.quality import Quality
from voxbayes.errors import InputError, some

if TYPE_CHECKING:
    from pandas import DataFrame

Ids: TypeAlias = "Iterable[object] | DataFrame"
NO_SPEAKER = "-"  # marks a recording that training leaves out
ADDITIVE = ("duration", "net_speech")  # over the recordings of a group
SYNTHETIC = "synthetic_speaker"  # a fact: 1 where the voice was made from a real speaker's
MEASURED = Quality._fields  # on the audio
NUMERIC = (*ADDITIVE, "start", "end", "byte_offset")  # the columns of a list that are read as numbers; others stay text


@register
class Facts(Stored):
    """A table with one row per id. A column is text (missing: "") or numbers (missing: NaN).

    Args:
        ids: N unique names, or a DataFrame whose ids are its column `id` or else its index.
        **columns: Further columns, of N values each.

    Examples:
        >>> Facts(["a1", "a2"], speaker=["ann", "ann"], duration=[3.5, 8.0])
        Facts(2 rows: id, speaker, duration)
    """

    def __init__(self, ids: Ids, /, **columns: ArrayLike) -> None:
        if _is_data_frame(ids):
            columns = _columns_of_frame(ids) | columns
            ids = np.asarray(columns.pop("id", ids.index))
        self.columns = {"id": as_text(ids)} | {name: _column(name, values) for name, values in columns.items()}
        for name, values in self.columns.items():
            if values.shape != self.ids.shape:
                raise InputError(f"the column {name!r} has {len(values):,} values for {len(self):,} ids.")
        if twice := repeated(self.ids):
            raise InputError(f"ids must be unique, but {some(twice)} occur more than once. Rename or drop the repeats.")

    @classmethod
    def unchecked(cls, columns: dict[str, np.ndarray]) -> Self:
        """From columns that are known to be valid, `id` among them."""
        facts = cls.__new__(cls)
        facts.columns = columns
        return facts

    @classmethod
    def from_columns(cls, columns: Mapping[str, np.ndarray]) -> Self:
        """From columns by name, `id` among them."""
        return cls(columns["id"], **{name: values for name, values in columns.items() if name != "id"})

    @classmethod
    def of(cls, ids: "Facts | Ids | None", count: int) -> "Facts":
        """The facts of a record with `count` rows, whose `ids` are by default the row numbers."""
        return ids if isinstance(ids, Facts) else cls(range(count) if ids is None else ids)

    def to_pandas(self) -> "DataFrame":
        """A column for each fact, `id` among them."""
        return import_pandas().DataFrame(self.columns)

    @property
    def ids(self) -> np.ndarray:
        """(N,): the ids, as strings."""
        return self.columns["id"]

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise InputError(f"there is no {name!r} column, only {some(self, 20)}. Join one with `labels=`.")
        return self.columns[name]

    def __repr__(self) -> str:
        return f"Facts({len(self):,} rows: {', '.join(self)})"

    def known(self, name: str) -> np.ndarray:
        """Which rows have a value in this column."""
        return ~_is_missing(self[name]) if name in self else np.zeros(len(self), bool)

    def complete(self, name: str) -> np.ndarray:
        """A column that must have a value in every row."""
        gaps = _is_missing(self[name])
        if gaps.any():
            raise InputError(
                f"no {name} is known for {some(self.ids[gaps])}. Add it to the list. Or join it with `labels=`."
            )
        return self[name]

    def training_speakers(self) -> np.ndarray:
        """(N,): each row's speaker, which a training must know."""
        if "speaker" not in self:
            raise InputError(
                "training needs speakers: a speaker column, or a folder per speaker. Or join them with `labels=`."
            )
        return self.complete("speaker")

    def categories(self, name: str) -> Categories:
        """A complete column as codes from 0, and the text that each code stands for."""
        return categorize(as_text(self.complete(name)))

    def numbers(self, name: str) -> np.ndarray:
        """(N,): a complete column as floats."""
        return _as_numbers(name, self.complete(name))

    def take(self, rows: Selection) -> Self:
        """The rows at these positions, in this slice or under this mask."""
        return self.unchecked({name: values[rows] for name, values in self.columns.items()})

    def assign(self, **columns: ArrayLike) -> Self:
        """A copy with these columns added or replaced."""
        return self.unchecked(self.columns | {name: _column(name, values) for name, values in columns.items()})

    def without(self, *names: str) -> Self:
        """A copy without these columns."""
        return self.unchecked({name: values for name, values in self.columns.items() if name not in names})

    def join(self, *tables: "Facts") -> Self:
        """These rows with the tables' columns, by id. A table's value wins where it has one.

        What was measured on the audio is never replaced by a user's column of that name, which gets another.
        """
        parts: list[Facts] = [self, *tables]
        measured = [all(name in part for name in MEASURED) for part in parts]
        if any(measured):
            parts = [part if own else part.beside_measured() for part, own in zip(parts, measured, strict=True)]
        columns = dict(parts[0].columns)
        for table in parts[1:]:
            rows = np.arange(len(self)) if table.ids is self.ids else locate(self.ids, table.ids)
            for name, values in table.without("id").columns.items():
                old = columns.get(name, _missing(values, len(self)))
                old, values = _alike(old, values)
                columns[name] = np.where((rows >= 0) & table.known(name)[rows], values[rows], old)
        return self.unchecked(columns)

    def beside_measured(self) -> Self:
        """A user's `snr` may mean something other than ours, so it becomes `listed_snr`; and so for all of MEASURED."""
        columns = dict(self.columns)
        for name in filter(self.__contains__, MEASURED):
            new = name
            while new in columns:
                new = f"listed_{new}"
            columns[new] = columns.pop(name)
        return self.unchecked(columns)

    @classmethod
    def concat(cls, parts: Sequence["Facts"]) -> "Facts":
        """The rows of all parts, in turn. A part that lacks a column has missing values there."""
        examples = {name: values for part in parts for name, values in part.columns.items()}
        columns = {
            name: np.concatenate(_alike(*(part.columns.get(name, _missing(example, len(part))) for part in parts)))
            for name, example in examples.items()
        }
        return cls.from_columns(columns)

    def by_group(self, ids: np.ndarray, group: np.ndarray) -> "Facts":
        """One row per group of rows: lengths add up, other numbers average, and text stays where all rows agree.

        `ids` names the K groups, and `group` has each row's, from 0 to K − 1.
        """
        counts = np.bincount(group)
        first = np.unique(group, return_index=True)[1]
        columns = {"id": ids}
        for name, values in self.without("id").columns.items():
            if values.dtype == object:
                columns[name] = np.where(np.bincount(group, values != values[first][group]) > 0, "", values[first])
            else:
                columns[name] = np.bincount(group, values) / (1 if name in ADDITIVE else counts)
        return self.unchecked(columns)

    def to_node(self) -> Node:
        return Node("Facts", arrays=dict(self.columns))

    @classmethod
    def _build(cls, node: Node) -> Self:
        return cls.from_columns(node.arrays)


def _is_data_frame(value: object) -> "TypeGuard[DataFrame]":
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _columns_of_frame(frame: "DataFrame") -> dict[str, ArrayLike]:
    columns: dict[str, ArrayLike] = {}
    for name, series in frame.items():
        is_real = series.dtype.kind == "f"
        if name in NUMERIC or (is_real and name not in ("id", "speaker", "session")):
            columns[str(name)] = _as_numbers(name, series.to_numpy(object, na_value=np.nan))
        else:  # pandas turns a column of whole numbers into reals if it has a gap
            names = series.convert_dtypes() if is_real else series
            columns[str(name)] = np.where(series.isna(), "", as_text(names.tolist()))
    return columns


def _column(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    return _as_numbers(name, array) if array.dtype.kind == "f" or name in NUMERIC else as_text(array)


def _as_numbers(name: str, values: np.ndarray) -> np.ndarray:
    try:
        return values.astype(np.float64)
    except ValueError as error:
        raise InputError(f"the column {name!r} must hold numbers ({error}).") from None


def _is_missing(values: np.ndarray) -> np.ndarray:
    return values == "" if values.dtype == object else np.isnan(values)


def _missing(like: np.ndarray, length: int) -> np.ndarray:
    return np.full(length, "", object) if like.dtype == object else np.full(length, np.nan)


def _alike(*columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """The columns as text if any of them is."""
    if len({column.dtype for column in columns}) == 1:
        return columns
    return tuple(np.where(_is_missing(column), "", as_text(column)) for column in columns)
