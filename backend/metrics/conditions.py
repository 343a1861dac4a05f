"""What is known of each trial besides its score: its conditions and its speakers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxbayes.data.facts import Facts
from voxbayes.data.ids import Categories, Selection, as_text, categorize, locate
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.errors import InputError, some


def with_enrollment(trials: Trials, enrollment: Enrollment, *tables: Facts) -> Trials:
    """Give each model its number of segments, and the facts that the tables hold for those segments."""
    group, models = categorize(enrollment.models)
    segments = Facts.unchecked({"id": enrollment.segments}).join(*tables)
    facts = segments.by_group(models, group).assign(segments=np.bincount(group).astype(float))
    absent = locate(trials.enroll.ids, models) < 0
    if absent.any():
        raise InputError(f"the enrolment list lacks the models {some(trials.enroll.ids[absent])}.")
    return replace(trials, enroll=trials.enroll.join(facts))


def has_condition(trials: Trials, name: str) -> bool:
    return name in _names(trials)


def _names(trials: Trials) -> list[str]:
    facts = [name for name in (*trials.enroll, *trials.test) if name != "id"]
    sides = [f"{side}.{name}" for side in ("enroll", "test") for name in getattr(trials, side)]
    counts = ["num_enroll_segs"] if "segments" in trials.enroll else []
    return list(dict.fromkeys([*trials.conditions, *counts, *facts, *sides]))


def condition(trials: Trials, name: str) -> Categories:
    """A column of the key; `enroll.NAME` or `test.NAME` for one side's fact; or a fact of both sides, such as f/m."""
    if name in trials.conditions:
        return _tidied(trials.conditions[name])
    if not has_condition(trials, name):
        known = some(name for name in _names(trials) if not name.startswith(("enroll.", "test.")))
        raise InputError(f"the trials have no column {name!r}, only: {known or 'none'}. Join it with `labels=`.")
    side, _, fact = ("enroll.segments" if name == "num_enroll_segs" else name).partition(".")
    if side not in ("enroll", "test"):
        side, fact = "", name
    parts = []
    for own, facts, rows in (("enroll", trials.enroll, trials.i), ("test", trials.test, trials.j)):
        if side in ("", own) and fact in facts:
            values = facts[fact] if facts[fact].dtype == object else np.char.mod("%g", facts[fact])
            parts.append(_tidied(categorize(as_text(values))).take(rows))
    codes, combinations = _combine(parts)
    merged = categorize(as_text(["/".join(dict.fromkeys(values)) for values in combinations]))
    return merged.take(codes)


def _tidied(column: Categories) -> Categories:
    """One value for all its spellings: Child and child, or 3 and 3.0."""
    spellings: dict[str, str] = {}
    plain = (
        f"{float(level):.12g}" if re.fullmatch(r"\d+\.\d*|\d(\.\d+)?E[-+]\d+", level) else level
        for level in column.levels
    )
    return categorize(as_text([spellings.setdefault(level.casefold(), level) for level in plain])).take(column.codes)


def partitions(trials: Trials, by: Sequence[str]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Each trial's partition, and each partition's values."""
    return _combine([condition(trials, name) for name in by])


def _combine(columns: Sequence[Categories]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    codes = np.zeros(len(columns[0].codes), np.int32)
    values = list[tuple[str, ...]]([()])
    for column in columns:
        size = len(column.levels)
        codes, pairs = categorize(codes.astype(np.int64) * size + column.codes)
        values = [(*values[pair // size], column.levels[pair % size]) for pair in pairs]
    return codes, values


class Speakers(NamedTuple):
    """Each trial's two speakers, as codes under `count`."""

    enroll: np.ndarray
    test: np.ndarray
    count: int  # type: ignore[assignment]
    inferred: bool

    def take(self, rows: Selection) -> "Speakers":
        return self._replace(enroll=self.enroll[rows], test=self.test[rows])

    def distinct_pairs(self) -> int:
        """How many pairs of speakers meet in these trials, on whichever sides."""
        first, second = np.sort([self.enroll, self.test], axis=0)
        return len(np.unique(first.astype(np.int64) * self.count + second))

    def describe(self) -> str:
        how = " (taken to be the connected components of the target trials)" if self.inferred else ""
        return f"{self.count:,} speakers{how}"


def speakers_of(trials: Trials) -> Speakers:
    """From the sides' labels or, failing those, the connected components of the target trials."""
    if trials.is_anonymous:
        raise InputError("this needs the trials' ids, to tell their speakers. Give Scores and a key, not arrays.")
    inferred = not (trials.enroll.known("speaker").all() and trials.test.known("speaker").all())
    column = "id" if inferred else "speaker"
    models = len(trials.enroll)
    nodes, names = categorize(np.concatenate([as_text(trials.enroll[column]), as_text(trials.test[column])]))
    enroll, test = nodes[:models][trials.i], nodes[models:][trials.j]
    codes = np.arange(len(names), dtype=np.int32)
    if inferred:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        links = (enroll[trials.labels], test[trials.labels])
        graph = coo_array((np.ones(len(links[0]), bool), links), (len(names), len(names)))
        _, codes = connected_components(graph, directed=False)
    used = np.zeros(codes.max() + 1, bool)
    used[codes[enroll]] = used[codes[test]] = True
    codes = (np.cumsum(used, dtype=np.int32) - 1)[codes]
    return Speakers(codes[enroll], codes[test], int(used.sum()), inferred)
