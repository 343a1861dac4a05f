"""Ids are strings, joined by value. The hashing is Arrow's, so no Python loop runs over them."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxbayes.errors import InputError, import_extra, some

log = logging.getLogger(__name__)

Selection: TypeAlias = slice | np.ndarray | Sequence[int]  # of rows: a slice, their positions, or a mask
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".mp4", ".aac", ".sph", ".aif", ".aiff"),
    *(".aifc", ".webm", ".mka", ".wma", ".amr", ".3gp", ".caf", ".au", ".w64", ".wv", ".mp2", ".ac3"),
)
_EXTENSION = re.compile(f"({'|'.join(map(re.escape, AUDIO_SUFFIXES))})(?=(:b)?$)", re.IGNORECASE)
_SIDE = re.compile(r"[-_:]([ab])$", re.IGNORECASE)


class Categories(NamedTuple):
    """A column with few distinct values: row k holds levels[codes[k]]."""

    codes: np.ndarray
    levels: np.ndarray

    def values(self) -> np.ndarray:
        return self.levels[self.codes]

    def take(self, rows: Selection) -> "Categories":
        return Categories(self.codes[rows], self.levels)


def import_pandas() -> ModuleType:
    return import_extra("pandas", "pandas", "to_pandas")


def as_text(values: Iterable[object]) -> np.ndarray:
    """A vector of Python strings."""
    if isinstance(values, np.ndarray) and values.dtype == object and all(isinstance(v, str) for v in values[:16]):
        return values
    return np.array([str(value) for value in values], dtype=object)


def categorize(values: np.ndarray | pa.Array | pa.ChunkedArray) -> Categories:
    """Codes in order of first appearance, for a NumPy or an Arrow column."""
    column = values
    if isinstance(values, np.ndarray):
        column = pa.array(values, pa.string() if values.dtype == object else None)
    encoded = pc.dictionary_encode(column)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return Categories(encoded.indices.to_numpy(), encoded.dictionary.to_numpy(zero_copy_only=False))


def repeated(ids: np.ndarray) -> list[str]:
    """The ids that occur more than once."""
    return [] if len(set(ids)) == len(ids) else [name for name, count in Counter(ids).items() if count > 1]


def look_alikes(names: Iterable[str]) -> list[list[str]]:
    """The groups of names that differ only in letter case or in Unicode form."""
    groups: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        groups.setdefault(unicodedata.normalize("NFKC", name).casefold(), []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def with_side(segments: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """NIST's side is part of a segment's identity: side a keeps the segment's name, and side b is `name:b`."""
    codes, levels = categorize(sides)
    if odd := [side for side in levels if side.lower() not in ("a", "b", "")]:
        raise InputError(f"the side column holds {some(odd)}; a side is a or b.")
    return segments + np.array([":b" if side.lower() == "b" else "" for side in levels], dtype=object)[codes]


def locate(wanted: np.ndarray, available: np.ndarray, *, sided: bool = False) -> np.ndarray:
    """The position of each wanted id among the available ones, or −1.

    An id with no exact match joins the one available id that differs only by an audio extension or, if the wanted
    ids come from a list with sides, by how the side is spelled (`name-a`, `name_B`).
    """
    rows = exact_rows(wanted, available)
    missing = np.flatnonzero(rows < 0)
    if not missing.size:
        return rows

    def stem(name: str, respell: bool) -> str:
        name = _SIDE.sub(lambda side: ":b" if side[1] in "bB" else "", name) if respell else name
        return _EXTENSION.sub("", unicodedata.normalize("NFC", name))

    unclaimed = np.setdiff1d(np.arange(len(available)), rows)  # an id with an exact match is not also an alias
    stems = as_text([stem(name, sided) for name in available[unclaimed]])
    wanted_stems = as_text([stem(name, False) for name in wanted[missing]])
    found = exact_rows(wanted_stems, stems)
    if clashes := set(repeated(stems)) & set(wanted_stems):
        names = [name for name, key in zip(available[unclaimed], stems, strict=True) if key in clashes]
        raise InputError(f"{some(clashes)} could mean any of {some(names)}. Give the ids in full.")
    joined = found >= 0
    if joined.any():
        rows[missing[joined]] = unclaimed[found[joined]]
        first = missing[joined][0]
        example = f"{wanted[first]!r} is {available[rows[first]]!r}"
        log.info(f"Joined {joined.sum():,} ids that differ only by an audio extension or a side's spelling: {example}.")
    return rows


def exact_rows(wanted: np.ndarray, available: np.ndarray) -> np.ndarray:
    """The position of each wanted id among the available ones, or −1. Nothing but the same text matches."""
    found = pc.index_in(pa.array(wanted, pa.string()), value_set=pa.array(available, pa.string()))
    return found.fill_null(-1).to_numpy().astype(np.intp)


def ranks_within(group: np.ndarray) -> np.ndarray:
    """Each row's place among the rows of its group."""
    sizes, ranks = np.bincount(group), np.empty(len(group), np.intp)
    ranks[np.argsort(group, kind="stable")] = np.arange(len(group)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def in_turns(rows: np.ndarray, group: np.ndarray) -> np.ndarray:
    """These rows as their groups take turns: the first of each group, then the second. `group` has every row's."""
    return rows[np.argsort(ranks_within(group[rows]), kind="stable")]
