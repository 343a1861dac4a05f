"""Enrolled people, against whom recordings are verified and identified."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias, Unpack

import numpy as np

from voxbayes.backend.chain import Chain, Prepared
from voxbayes.backend.sets import Sets
from voxbayes.backend.sides import Gathered
from voxbayes.compute import parallel
from voxbayes.core.files import PathLike
from voxbayes.core.registry import register
from voxbayes.core.stored import Stored, put, values_of
from voxbayes.core.tree import Node
from voxbayes.data.clips import Audio, Channels, Clip, Clips
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import NO_SPEAKER, Facts
from voxbayes.data.formats.reader import Data
from voxbayes.data.frames import Frames
from voxbayes.data.ids import as_text, categorize, ranks_within
from voxbayes.data.stats import Stats
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.errors import InputError, some
from voxbayes.system.candidates import Candidates
from voxbayes.system.duplicates import same_recording
from voxbayes.system.system import SHORTLIST, System, as_audio
from voxbayes.system.verdict import Exhibit, Verdict
from voxbayes.system.voices import WhichVoice

Vectors: TypeAlias = list[Embeddings]  # of the same recordings, from each of the system's extractors
_GROUP = 32_768  # people; a change prepares only its own group for scoring again
_PERSON = "person"
_NAME = re.compile(r"(?!\s)[^\x00-\x1f\x7f\ud800-\udfff]+(?<!\s)")
_QUESTIONED = "questioned"  # an enrolled recording's id starts with a digit
_SAME_VECTOR = 0.02  # a relative distance; two recordings of one voice lie ten times further apart


@dataclass(frozen=True, eq=False)
class _Group:
    """Some people's vectors, each person's in consecutive rows. It never changes, so reading it takes no lock."""

    vectors: Vectors
    chain: Chain

    @cached_property
    def _sets(self) -> tuple[np.ndarray, Sets]:
        codes, names = categorize(self.vectors[0].facts[_PERSON])
        return names, Sets(self.vectors[0].vectors, np.bincount(codes))

    @property
    def names(self) -> np.ndarray:
        return self._sets[0]

    @cached_property
    def rows(self) -> dict[str, range]:
        names, sets = self._sets
        return dict(zip(names, map(range, sets.starts.tolist(), (sets.starts + sets.counts).tolist()), strict=True))

    @cached_property
    def prepared(self) -> Prepared:
        names, sets = self._sets
        return self.chain.prepare(Gathered(sets, self.vectors[0].ids, Facts(names)))

    def of(self, names: Iterable[str]) -> Vectors:
        return _take(self.vectors, np.array([row for name in names for row in self.rows[name]]))


@register
class Gallery(Stored):
    """Enrolled people, to verify and identify recordings against. It keeps their vectors, but no audio or file names.

    Any thread may use it. Wherever it takes audio, that is a path, the bytes of a file or (samples, rate); or
    Embeddings. `channel`, and `multi_speaker`, `turns` and `speaker` in `which`, are as in `System.verify`.

    Args:
        system: It must be calibrated, as `pretrained()` is.

    Examples:
        >>> rng, who = np.random.default_rng(0), np.arange(400) // 5
        >>> data = Embeddings(rng.normal(size=(80, 16))[who] + 0.3 * rng.normal(size=(400, 16)), speaker=who)
        >>> backend = Backend(["center"], "cosine").fit(data.take(who < 30))
        >>> scores = backend.score(data, draw_trials(data.take(who >= 32).facts))
        >>> gallery = Gallery(System(None, backend, Calibration().fit(scores)))
        >>> gallery.add("ann", data.take([150, 151]))  # with an extractor: ["ann1.wav", "ann2.wav"]
        >>> gallery.add("bob", data.take([155, 156]))
        >>> gallery.verify("ann", data.take([152]), p_target=0.5).same_speaker
        True
        >>> gallery.identify(data.take([157]), p_target=0.5).person
        'bob'
    """

    def __init__(self, system: System) -> None:
        _ = system.last_calibration
        self._system = system
        self._groups: tuple[_Group, ...] = ()
        self._changing, self._saving = threading.Lock(), threading.Lock()

    @property
    def system(self) -> System:
        """What embeds and scores the recordings."""
        return self._system

    def __len__(self) -> int:
        return sum(len(group.names) for group in self._groups)

    def __iter__(self) -> Iterator[str]:
        """The people's names."""
        return (name for group in self._groups for name in group.names)

    def __contains__(self, name: object) -> bool:
        return any(name in group.rows for group in self._groups)

    def __repr__(self) -> str:
        return f"Gallery({len(self):,} people)"

    def __reduce__(self) -> tuple[object, ...]:
        """Locks cannot be copied or sent to another process."""
        return self.from_node, (self.to_node(),)

    def summary(self) -> Facts:
        """A row for each person, with the number of `recordings` and their `net_speech`, where that was measured."""
        nobody = Facts([], net_speech=[], **{_PERSON: as_text([])})
        facts = Facts.concat([nobody, *(group.vectors[0].facts for group in self._groups)])
        codes, names = facts.categories(_PERSON)
        return Facts(names, recordings=np.bincount(codes) * 1.0, net_speech=np.bincount(codes, facts["net_speech"]))

    # Changes

    def add(
        self, name: str, audio: Audio | Embeddings, *, channel: Channels = None, **which: Unpack[WhichVoice]
    ) -> None:
        """Enrol a new person `name` from one or more recordings, `audio`, with any `channel` and `which` voice."""
        self._enrol(self._of_one(name, audio, channel, which))

    def add_all(self, data: Data | Vectors, **which: Unpack[WhichVoice]) -> None:
        """Enrol every speaker of `data`, audio or embeddings with the fact `speaker`. `which` is as in `add`."""
        vectors = self._of_known(data, None, which)
        vectors = _take(vectors, np.flatnonzero(vectors[0].facts.complete("speaker") != NO_SPEAKER))
        self._enrol(_anonymous(vectors, as_text(vectors[0].facts["speaker"])))

    def replace(
        self, name: str, audio: Audio | Embeddings, *, channel: Channels = None, **which: Unpack[WhichVoice]
    ) -> None:
        """Enrol `name` anew, with `audio`, `channel` and `which` as in `add`. If that fails, the old vectors stay."""
        self._enrol(self._of_one(name, audio, channel, which), replacing=name)

    def remove(self, name: str) -> None:
        """Forget a person. The next `save` leaves nothing of them in the file."""
        with self._changing:
            self._groups = tuple(_without(self._groups, name))

    def with_system(self, system: System) -> Self:
        """The same people under another back end or calibration, which must have the same extractor."""
        if [own.origin for own in system.extractors] != [own.origin for own in self.system.extractors]:
            raise InputError("that system has another extractor, so the people must be enrolled again from audio.")
        gallery = type(self)(system)
        for group in self._groups:
            gallery._enrol(group.vectors)
        return gallery

    def _of_one(self, name: str, audio: Audio | Embeddings, channel: Channels, which: WhichVoice) -> Vectors:
        if not isinstance(name, str):
            raise InputError(f"a person's name is text, not {name!r}.")
        vectors = self._of_known(audio, channel, which)
        return _anonymous(vectors, np.full(len(vectors[0]), name, object))

    def _of_known(self, data: Data | Audio | Vectors, channel: Channels, which: WhichVoice) -> Vectors:
        if any(isinstance(own, Embeddings | Stats | Frames) for own in (data if isinstance(data, list) else [data])):
            _refuse_choice(which)
            return self.system.embeddings(data, channel=channel)
        return self.system.embeddings(self.system.voices(**which).of_known(as_audio(data, channel)))

    def _enrol(self, vectors: Vectors, replacing: str | None = None) -> None:
        for backend, own in zip(self.system.backends, vectors, strict=False):
            own.check_matches(backend.n_features_in_, backend.extractor_, "the gallery")
        codes, names = categorize(vectors[0].facts[_PERSON])
        chain = self.system.backends[0].chain
        parts = [np.flatnonzero(codes // _GROUP == number) for number in range(-(-len(names) // _GROUP))]
        with self._changing:
            groups = list(self._groups) if replacing is None else _without(self._groups, replacing)
            if taken := [name for group in groups for name in group.rows.keys() & names.tolist()]:
                raise InputError(f"{some(sorted(taken))} is enrolled already. Replace or remove that person.")
            for rows in parts:
                groups.append(_Group(_take(vectors, rows), chain))
                # As in a binary counter, so that the groups stay few and each vector is copied only a few times.
                while len(groups) > 1 and len(groups[-2].names) <= min(len(groups[-1].names), _GROUP // 2):
                    groups[-2:] = [_Group(_joined([group.vectors for group in groups[-2:]]), chain)]
            self._groups = tuple(groups)

    # Questions

    def verify(
        self,
        name: str,
        audio: Clip | Embeddings,
        *,
        p_target: float | None = None,
        false_accept: float | None = None,
        channel: Channels = None,
        **which: Unpack[WhichVoice],
    ) -> Verdict:
        """What `System.verify` gives for the recordings of the person `name` and the one recording `audio`.

        `p_target`, `false_accept`, `channel` and `which` are as there.
        """
        known = _group_of(self._groups, name).of([name])
        questioned, data = self._questioned(audio, channel, which)
        exhibits = Exhibit.all_of(data, questioned[0].facts) if isinstance(data, Clips) else ()
        _refuse_enrolled(known[0], questioned[0])
        vectors, voices = _joined([known, questioned]), len(questioned[0])
        return self.system.judge(vectors, p_target=p_target, false_accept=false_accept, voices=voices).about(exhibits)

    @parallel.serial_blas()
    def identify(
        self,
        audio: Clip | Embeddings,
        *,
        top: int = 5,
        p_target: float | None = None,
        false_accept: float | None = None,
        channel: Channels = None,
        **which: Unpack[WhichVoice],
    ) -> Candidates:
        """The people with the highest likelihood ratios, each as `verify` gives it.

        To decide whether the speaker is any of them, give a prior or a rate. The threshold rises with their number.

        Args:
            audio: One recording.
            top: How many people to list.
            p_target: The prior that the speaker is enrolled.
            false_accept: The share of strangers who may be taken for someone.
            channel: "a", "b" or "mix".
            **which: As in `System.verify`.
        """
        groups = self._groups
        people = sum(len(group.names) for group in groups)
        if top < 1 or not people:
            raise InputError("identifying takes a gallery with someone in it, and a top of at least 1.")
        questioned, _ = self._questioned(audio, channel, which)
        known = _closest(groups, questioned[0], max(top, SHORTLIST))
        _refuse_enrolled(known[0], questioned[0])
        enrollment = Enrollment(known[0].facts[_PERSON], known[0].ids)
        names = categorize(enrollment.models).levels
        voices = questioned[0].facts
        trials = Trials(Facts(names), Facts(voices.ids), *np.divmod(np.arange(len(names) * len(voices)), len(voices)))
        llrs, departures = self.system.assess(self.system.raw_scores(_joined([known, questioned]), trials, enrollment))
        ranking = Candidates.of(names, voices, llrs.values, departures, people)
        return ranking.decided(self.system, p_target, false_accept).first(top)

    def _questioned(
        self, audio: Clip | Embeddings, channel: Channels, which: WhichVoice
    ) -> tuple[Vectors, Clips | Embeddings]:
        """A row for the recording, or for each of its voices; and what those rows were made from."""
        data = audio if isinstance(audio, Embeddings) else Clips(audio, channel).decoded()
        if len(data) != 1:
            raise InputError(f"give one questioned recording, not {len(data)}.")
        if isinstance(data, Clips):
            data = self.system.voices(**which).of_case(data)
        else:
            _refuse_choice(which)
        vectors = self.system.embeddings(data)
        ids = [f"{_QUESTIONED} {voice}" for voice in range(len(data))]
        return [own.with_facts(own.facts.assign(id=ids)) for own in vectors], data

    # Storage

    def save(self, path: PathLike) -> None:
        """Write one new file, with the system in it, and only then let it take the place of any earlier one."""
        with self._saving:  # or a slower thread could put an older state over a newer one
            is_new = not Path(path).exists()
            super().save(path)
            if is_new:
                Path(path).chmod(0o600)  # a voice's vectors identify its owner

    def to_node(self) -> Node:
        node, groups = Node(self.stored_name(), children={"system": self.system.to_node()}), self._groups
        put(node, "vectors", _joined([group.vectors for group in groups]))
        return node

    @classmethod
    def _build(cls, node: Node) -> Self:
        parts = values_of(node)
        gallery = cls(parts["system"])
        if parts["vectors"]:
            gallery._enrol(parts["vectors"])
        return gallery


def _take(vectors: Vectors, rows: np.ndarray) -> Vectors:
    return [own.take(rows) for own in vectors]


def _joined(parts: Sequence[Vectors]) -> Vectors:
    return [Embeddings.concat(own) for own in zip(*parts, strict=True)]


def _anonymous(vectors: Vectors, people: np.ndarray) -> Vectors:
    """Sorted by person, with nothing that names a recording: only what was measured on it stays."""
    if odd := [name for name in dict.fromkeys(people) if not _NAME.fullmatch(name)]:
        raise InputError(f"a name must be printable text, without spaces at its ends, unlike {some(odd)}.")
    codes = categorize(people).codes
    ids, order = as_text(ranks_within(codes)) + " " + people, np.argsort(codes, kind="stable")

    def measured(facts: Facts) -> Facts:
        numbers = {name: values for name, values in facts.columns.items() if values.dtype != object}
        return Facts.unchecked({"id": ids, _PERSON: people} | numbers)

    return _take([own.with_facts(measured(own.facts)) for own in vectors], order)


def _group_of(groups: Sequence[_Group], name: str) -> _Group:
    group = next((group for group in groups if name in group.rows), None)
    if group is None:
        raise InputError(f"nobody is enrolled as {name!r}.")
    return group


def _without(groups: Sequence[_Group], name: str) -> list[_Group]:
    holder = _group_of(groups, name)
    rest = _take(holder.vectors, np.flatnonzero(holder.vectors[0].facts[_PERSON] != name))
    changed = [_Group(rest, holder.chain) if group is holder else group for group in groups]
    return [group for group in changed if len(group.vectors[0])]


def _closest(groups: Sequence[_Group], questioned: Embeddings, count: int) -> Vectors:
    """The vectors of so many people, by the first back end's scores."""
    chain = groups[0].chain
    probe = chain.prepare(Gathered(Sets.of(questioned), questioned.ids, questioned.facts))
    scores = parallel.run(lambda side: chain.matrix(probe, side).max(axis=0), [group.prepared for group in groups])
    pooled = np.concatenate(scores)
    chosen = np.zeros(len(pooled), bool)
    chosen[np.argpartition(-pooled, min(count, len(pooled)) - 1)[:count]] = True
    masks = np.split(chosen, np.cumsum([len(own) for own in scores])[:-1])
    return _joined([group.of(group.names[mask]) for group, mask in zip(groups, masks, strict=True) if mask.any()])


def _refuse_choice(which: WhichVoice) -> None:
    if which.get("turns") is not None or which.get("speaker") or which.get("multi_speaker") == "test":
        raise InputError("choosing among the voices of a recording takes its audio, not its vector.")


def _refuse_enrolled(known: Embeddings, questioned: Embeddings) -> None:
    """Without the audio, a copy shows only by its vector."""
    known.check_matches(questioned.dim, questioned.extractor, "the questioned recording")
    differences = np.linalg.norm(known.vectors[:, None] - questioned.vectors, axis=2)
    distances = (differences / np.linalg.norm(questioned.vectors, axis=1)).min(axis=1)
    if distances.min() < _SAME_VECTOR:
        raise same_recording(f"the questioned audio and the enrolment of {known.facts[_PERSON][distances.argmin()]!r}")
