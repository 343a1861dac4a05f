"""Trials, keys and enrolment lists."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.core.registry import register
from voxbayes.core.stored import Stored
from voxbayes.core.tree import Node
from voxbayes.data.facts import NO_SPEAKER, Facts
from voxbayes.data.ids import Categories, Selection, as_text, categorize, import_pandas, locate
from voxbayes.errors import InputError, some

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)
_NO_ID = Facts([""])


@register
@dataclass(frozen=True, eq=False)
class Trials(Stored):
    """The pairs of recordings to compare. With labels, the list is a key. `from_ids` is the easy way to make one.

    Args:
        enroll: The distinct ids of the enrolment side, with their facts.
        test: The same for the test side.
        i: (trials,): each trial's row in `enroll`.
        j: (trials,): each trial's row in `test`.
        target: (trials,): true where both sides have the same speaker.
        conditions: The list's other columns.
        header: The list's names for the two sides.

    Examples:
        >>> Trials.from_ids(["ann", "ann"], ["call1", "call2"], target=[True, False])
        Trials(2 over 1 models and 2 test segments)
    """

    enroll: Facts
    test: Facts
    i: np.ndarray
    j: np.ndarray
    target: np.ndarray | None = None
    conditions: Mapping[str, Categories] = field(default_factory=dict)
    header: tuple[str, str] = ("modelid", "segmentid")

    def __post_init__(self) -> None:
        if not len(self.i):
            raise InputError("holds no trials.")
        columns = [self.j, self.target, *(condition.codes for condition in self.conditions.values())]
        if any(column is not None and column.shape != self.i.shape for column in columns):
            raise InputError("the columns of the trial list differ in length.")
        for rows, side in () if self.is_anonymous else ((self.i, self.enroll), (self.j, self.test)):
            if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(side):
                raise InputError("a trial points outside its table of ids.")

    @classmethod
    def from_ids(
        cls,
        enroll: Iterable[object],
        test: Iterable[object],
        target: ArrayLike | None = None,
        **conditions: Iterable[object],
    ) -> Self:
        """From a value per trial in each column: the ids `enroll` and `test`, any `target` and any `conditions`."""
        (i, models), (j, segments) = categorize(as_text(enroll)), categorize(as_text(test))
        columns = {name: categorize(as_text(values)) for name, values in conditions.items()}
        return cls(Facts(models), Facts(segments), i, j, None if target is None else as_labels(target), columns)

    @classmethod
    def anonymous(cls, target: np.ndarray) -> Self:
        """A key that is only its labels, for scores that come as a plain array."""
        rows = np.broadcast_to(np.int32(0), target.shape)
        return cls(_NO_ID, _NO_ID, rows, rows, target)

    @property
    def is_anonymous(self) -> bool:
        """Whether this key has labels only, and no ids."""
        return self.enroll is _NO_ID

    def __len__(self) -> int:
        return len(self.i)

    def __repr__(self) -> str:
        return f"Trials({len(self):,} over {len(self.enroll):,} models and {len(self.test):,} test segments)"

    def to_pandas(self) -> "DataFrame":
        """A row per trial: `enroll`, `test`, `target` if this is a key, and the conditions."""
        pandas = import_pandas()
        sides = {"enroll": Categories(self.i, self.enroll.ids), "test": Categories(self.j, self.test.ids)}
        columns = {
            name: pandas.Categorical.from_codes(*column) for name, column in (sides | dict(self.conditions)).items()
        }
        frame = pandas.DataFrame(columns)
        if self.target is not None:
            frame.insert(2, "target", self.target, allow_duplicates=True)
        return frame

    @property
    def sided(self) -> bool:
        """Whether the list names each test segment's channel, as NIST's do."""
        return "side" in self.conditions

    @property
    def labels(self) -> np.ndarray:
        """(trials,): true for a target. A list that is no key raises an InputError."""
        if self.target is None:
            raise InputError("the trial list has no labels. Give a key, which marks each trial target or nontarget.")
        return self.target

    def names(self, rows: np.ndarray) -> str:
        """Some of these trials, for a message."""
        first = rows[:8]
        more = f" and {len(rows) - len(first):,} more" if len(rows) > len(first) else ""
        pairs = self.enroll.ids[self.i[first]] + " " + self.test.ids[self.j[first]]
        return some([f"row {row}" for row in first] if self.is_anonymous else pairs) + more

    def take(self, rows: Selection) -> Self:
        """The trials that a slice, their positions or a mask picks. Both tables of ids stay whole."""
        target = None if self.target is None else self.target[rows]
        conditions = {name: column.take(rows) for name, column in self.conditions.items()}
        return replace(self, i=self.i[rows], j=self.j[rows], target=target, conditions=conditions)

    def compact(self) -> Self:
        """Without the ids that no trial uses."""
        (i, models), (j, segments) = categorize(self.i), categorize(self.j)
        return replace(self, enroll=self.enroll.take(models), test=self.test.take(segments), i=i, j=j)

    def labelled(self, *tables: Facts) -> Self:
        """With the facts of these tables joined to both sides, by id."""
        return replace(self, enroll=self.enroll.join(*tables), test=self.test.join(*tables))

    def pair_codes(self) -> np.ndarray:
        """(trials,): one integer for each distinct pair of ids."""
        return self.i.astype(np.int64) * len(self.test) + self.j

    def first_occurrences(self) -> np.ndarray | None:
        """For each row, the first row with the same two ids; or None if no trial is repeated."""
        if self.is_anonymous:
            return None
        codes = self.pair_codes()
        codes.sort()
        if (codes[1:] != codes[:-1]).all():
            return None
        _, first, trial = np.unique(self.pair_codes(), return_index=True, return_inverse=True)
        return first[trial]

    def check_unique(self, what: str) -> None:
        """Refuse a list that repeats a trial. `what` names the list in the message."""
        first = self.first_occurrences()
        if first is not None:
            rows = np.flatnonzero(np.bincount(first) > 1)
            raise InputError(f"trials occur more than once in {what}: {self.names(rows)}. Keep one of each.")

    def distinct_rows(self, what: str, scores: np.ndarray | None = None) -> np.ndarray | None:
        """A mask of each trial's first row, or None if no trial is repeated. Repeats that disagree are an error.

        `what` names the list in messages. Any (trials,) `scores` must agree too.
        """
        first = self.first_occurrences()
        if first is None:
            return None
        differs = np.zeros(len(self), bool) if scores is None else ~np.isclose(scores, scores[first], atol=1e-5)
        for column in (self.target, *(condition.codes for condition in self.conditions.values())):
            if column is not None:
                differs |= column != column[first]
        if differs.any():
            names = self.names(np.unique(first[differs]))
            raise InputError(f"trials occur more than once in {what}, and disagree: {names}. Keep one of each.")
        kept = first == np.arange(len(self))
        log.info(f"Each trial counts once, so repeats in {what} are left out: {self.names(np.flatnonzero(~kept))}.")
        return kept

    def without_repeats(self) -> Self:
        """With the first of each repeated trial. Repeats that disagree are an error."""
        rows = self.distinct_rows("the trial list")
        return self if rows is None else self.take(rows)

    def check_speakers(self) -> None:
        """Refuse speakers that were read from folder names, and so start their ids, if the key says otherwise."""
        if self.target is None or "speaker" not in self.enroll or "speaker" not in self.test:
            return
        speakers = as_text(np.concatenate([self.enroll["speaker"], self.test["speaker"]]))
        codes, names = categorize(speakers)
        ids = np.concatenate([self.enroll.ids, self.test.ids])
        if not any(name.startswith(f"{speaker}/") for name, speaker in zip(ids, speakers, strict=True)):
            return
        known = (speakers != "") & (speakers != NO_SPEAKER)
        models = len(self.enroll)
        same = codes[:models][self.i] == codes[models:][self.j]
        wrong = np.flatnonzero((same != self.target) & known[:models][self.i] & known[models:][self.j])
        if wrong.size:
            raise InputError(
                f"the speakers read from folder names ({some(names, 4)}) contradict the key in {wrong.size:,} of "
                f"{len(self):,} trials: {self.names(wrong[:3])}. Give the recordings as a list, with their true "
                "speakers or with none. Or join the true speakers with `labels=`."
            )

    def find(self, wanted: "Trials") -> tuple[np.ndarray | slice, np.ndarray, np.ndarray]:
        """Where each wanted trial, model and test segment stands in this list, or −1."""
        models = locate(wanted.enroll.ids, self.enroll.ids)
        segments = locate(wanted.test.ids, self.test.ids, sided=wanted.sided)
        i, j = models.astype(np.int32)[wanted.i], segments.astype(np.int32)[wanted.j]
        if np.array_equal(i, self.i) and np.array_equal(j, self.j):
            return slice(None), models, segments
        codes = self.pair_codes()
        sought = np.where((i < 0) | (j < 0), -1, i.astype(np.int64) * len(self.test) + j)
        order, sought_order = np.argsort(codes), np.argsort(sought)  # sorted queries keep the search in cache
        rows = np.empty(len(wanted), np.intp)
        rows[sought_order] = order[np.searchsorted(codes[order], sought[sought_order]).clip(max=len(codes) - 1)]
        return np.where(codes[rows] == sought, rows, -1), models, segments

    def to_node(self) -> Node:
        arrays = {"i": self.i, "j": self.j} | ({} if self.target is None else {"target": self.target.astype(np.uint8)})
        children = {"enroll": self.enroll.to_node(), "test": self.test.to_node()}
        for k, (name, column) in enumerate(self.conditions.items()):
            children[f"condition{k}"] = Node("Condition", {"name": name}, column._asdict())
        return Node("Trials", {"header": list(self.header)}, arrays, children)

    @classmethod
    def _build(cls, node: Node) -> Self:
        enroll, test = (Facts.from_columns(node.children[side].arrays) for side in ("enroll", "test"))
        target = as_labels(node.arrays["target"]) if "target" in node.arrays else None
        parts = [child for child in node.children.values() if child.kind == "Condition"]
        conditions = {part.settings["name"]: Categories(**part.arrays) for part in parts}
        header = tuple(node.settings.get("header", cls.header))
        return cls(enroll, test, node.arrays["i"], node.arrays["j"], target, conditions, header)


def as_labels(values: ArrayLike) -> np.ndarray:
    """Booleans, from true and false or from 1 and 0."""
    labels = np.asarray(values)
    if labels.dtype != bool and (labels.dtype.kind not in "iuf" or ((labels != 0) & (labels != 1)).any()):
        raise InputError("labels must be true or 1 for a target trial, and false or 0 for a non-target.")
    return labels.astype(bool, copy=False)


@register
@dataclass(frozen=True, eq=False)
class Enrollment(Stored):
    """The recordings that make up each speaker's model. `of` makes one from a mapping.

    Args:
        models: (rows,) ids of models.
        segments: (rows,) ids of recordings, each of which belongs to the model in its row.
        sided: Whether the ids came with NIST's sides.

    Examples:
        >>> Enrollment.of({"ann": ["ann1", "ann2"], "bob": ["bob1"]})
        Enrollment(2 models of 3 segments)
    """

    models: np.ndarray
    segments: np.ndarray
    sided: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.models) == len(self.segments):
            raise InputError("an enrolment list needs at least one model, and a segment in every row.")
        pairs = self.models + " " + self.segments
        if len(set(pairs)) < len(pairs):
            codes, levels = categorize(pairs)
            raise InputError(f"the enrolment list repeats {some(levels[np.bincount(codes) > 1])}. Keep one of each.")

    def __repr__(self) -> str:
        return f"Enrollment({len(set(self.models)):,} models of {len(self.segments):,} segments)"

    def to_pandas(self) -> "DataFrame":
        """A row for each segment, with the columns `model` and `segment`."""
        return import_pandas().DataFrame({"model": self.models, "segment": self.segments})

    @classmethod
    def of(cls, models: "Enrollment | Mapping[str, Sequence[str]]") -> "Enrollment":
        """From a mapping of each model to its segments."""
        if isinstance(models, Enrollment):
            return models
        pairs = [(model, one) for model, many in models.items() for one in ([many] if isinstance(many, str) else many)]
        return cls(as_text([model for model, _ in pairs]), as_text([segment for _, segment in pairs]))

    def to_node(self) -> Node:
        return Node("Enrollment", {"sided": self.sided}, {"models": self.models, "segments": self.segments})

    @classmethod
    def _build(cls, node: Node) -> Self:
        return cls(node.arrays["models"], node.arrays["segments"], node.settings.get("sided", False))
