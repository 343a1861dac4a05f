"""The data of a run: reading it, holding out speakers, and the checks that should come before any training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TypeVar

import numpy as np

from voxbayes.backend import drawing
from voxbayes.backend.metrics.measures import check_both_classes
from voxbayes.backend.sides import gather
from voxbayes.backend.tuning.folds import Dev
from voxbayes.core.files import PathLike
from voxbayes.core.work import stamp
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import NO_SPEAKER, Facts
from voxbayes.data.formats.reader import Data, Reader
from voxbayes.data.formats.sre16 import Release
from voxbayes.data.ids import categorize, exact_rows, locate
from voxbayes.data.record import Record
from voxbayes.data.stats import Stats
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.data.utterances import LOCATION, Utterances
from voxbayes.errors import InputError, about, some
from voxbayes.experiments.field import Field
from voxbayes.experiments.folder import file_state
from voxbayes.experiments.sections import DataFiles
from voxbayes.experiments.stages import Stamped

log = logging.getLogger(__name__)
Rows = TypeVar("Rows", bound=Record)


@dataclass(frozen=True)
class TrialSet:
    data: Stamped[Data]
    trials: Trials
    enrollment: Enrollment | None = None

    def on(self, embeddings: Embeddings) -> Dev:
        """With the data's vectors, and without the trials of recordings that were skipped as bad."""
        ids = self.data.value.ids
        if len(embeddings) == len(ids):
            return Dev(embeddings, self.trials, self.enrollment)
        present = exact_rows(ids, embeddings.ids) >= 0
        trials = self.trials
        enrollment = self.enrollment
        if enrollment:
            rows = present[locate(enrollment.segments, ids, sided=enrollment.sided)]
            enrollment = Enrollment(enrollment.models[rows], enrollment.segments[rows], enrollment.sided)
            models = locate(trials.enroll.ids, categorize(enrollment.models).levels) >= 0
        else:
            models = present[locate(trials.enroll.ids, ids)]
        kept = models[trials.i] & present[locate(trials.test.ids, ids, sided=trials.sided)][trials.j]
        log.warning(f"Leaving out {(~kept).sum():,} trials whose recordings were skipped.")
        return Dev(embeddings, trials.take(kept).compact(), enrollment)


@dataclass(frozen=True)
class Datasets:
    train: Stamped[Data]
    unlabeled: Stamped[Data] | None
    dev: TrialSet | None
    eval: TrialSet
    copies: Stamped[Data] | None = None  # degraded ones, of the training audio

    @classmethod
    def read(cls, files: DataFiles, reader: Reader) -> "Datasets":
        if not files.train:
            raise InputError("there is no training data. Name it as data.train in the recipe. Or pass `train=`.")
        train = read_stamped(files.train, reader)
        unlabeled = read_stamped(list(map(_unlabeled_part, files.unlabeled)), reader) if files.unlabeled else None
        with about(", ".join(files.train)):
            train.value.facts.training_speakers()
        dev = read_trial_set("dev", files.dev, files.dev_key, files.dev_enroll, reader)
        test = read_trial_set("eval", files.eval, files.key, files.enroll, reader)
        if test is None:
            with about(", ".join(files.train)):
                train, test = _split(train, "evaluation")
        datasets = cls(train, unlabeled, dev, test)
        sets = {role: source.value for role, source in datasets.by_role().items()}
        for role, other in sets.items():
            if isinstance(other, Embeddings) != isinstance(train.value, Embeddings):
                raise InputError(
                    f"the train data is {type(train.value).__name__}, but the {role} data is {type(other).__name__}."
                )
        for first, second in combinations([role for role in ("train", "dev", "eval") if role in sets], 2):
            if not files.allow_shared_speakers:
                check_disjoint(first, sets[first].facts, second, sets[second].facts)
        return datasets

    def with_dev(self) -> "Datasets":
        """If there is no dev data, training speakers are held out for it."""
        if self.dev:
            return self
        with about("the training data"):
            train, dev = _split(self.train, "dev")
        return replace(self, train=train, dev=dev)

    def with_copies(self, field: Field, *, voices: bool) -> "Datasets":
        audio = self.train.value
        assert isinstance(audio, Utterances)
        copies = field.training_copies(audio.take(audio.facts["speaker"] != NO_SPEAKER), voices=voices)
        return replace(self, copies=Stamped(copies, stamp(copies)) if copies else None)

    def by_role(self) -> dict[str, Stamped[Data]]:
        """Those of the four sets that are there."""
        sets = {
            "train": self.train,
            "unlabeled": self.unlabeled,
            "dev": self.dev.data if self.dev else None,
            "eval": self.eval.data,
        }
        return {role: source for role, source in sets.items() if source}


def _split(train: Stamped[Data], role: str) -> tuple[Stamped[Data], TrialSet]:
    held = drawing.hold_out(train.value.facts)
    data = Stamped(train.value.take(held), stamp(train, "held out"))
    log.info(f"The {role} data is {len(set(data.value.facts['speaker']))} speakers held out of the training data.")
    return Stamped(train.value.take(~held), stamp(train, "rest")), TrialSet(data, drawn_trials(data.value.facts))


def _unlabeled_part(path: str) -> PathLike:
    return Path(path, "data", "unlabeled") if Path(path).is_dir() and Release.find(path) else path


def drawn_trials(facts: Facts) -> Trials:
    """As `draw_trials`, with a warning wherever they are easier than real ones."""
    trials = drawing.draw_trials(facts)
    warn_of_easy_trials(facts)
    return trials


def warn_of_easy_trials(facts: Facts) -> None:
    for caveat in drawing.caveats(facts):
        log.warning(f"In the drawn trials {caveat}; this flatters the error rates.")


def check_disjoint(name: str, facts: Facts, other_name: str, other: Facts) -> None:
    labelled = "speaker" in facts and other.known("speaker").any()
    column = "speaker" if labelled else "id"
    shared = sorted((set(facts[column]) & set(other[column])) - {"", NO_SPEAKER})
    if shared:
        raise InputError(
            f"the {name} and the {other_name} data share the {column}s {some(shared)}, "
            "which flatters the result. Remove them from one. To go on anyway, pass `allow_shared_speakers=True`."
        )


def read_stamped(paths: Sequence[PathLike], reader: Reader, *kinds: type[Record]) -> Stamped[Data]:
    data = reader.data(paths, *kinds)
    if isinstance(data, Stats):  # they may be too large to hash
        return Stamped(data, stamp(data.facts, [file_state(Path(path)) for path in paths]))
    return Stamped(data, stamp(data))


def read_trial_set(
    role: str,
    paths: Sequence[PathLike],
    key: PathLike | None,
    enroll: PathLike | None,
    reader: Reader,
    *kinds: type[Record],
) -> TrialSet | None:
    if len(paths) == 1 and Path(paths[0]).is_dir() and (release := Release.find(paths[0])):
        key = key or release.trial_list
        enroll = enroll or release.document("enrollment")
    if not paths or (enroll and not key):
        if key or enroll:
            raise InputError(f"a key needs the {role} data, and an enrolment list needs a key.")
        return None
    data = read_stamped(paths, reader, *kinds)
    with about(key or ", ".join(map(str, paths))):
        if key is None:
            return TrialSet(data, drawn_trials(data.value.facts))
        trials = reader.key(key) if role == "dev" else reader.trials(key)
        enrollment = reader.enrollment(enroll)
        if trials.target is not None:
            check_both_classes(trials.target)
            trials = trials.without_repeats()
        # Finds absent ids now.
        stand_ins = Embeddings(np.ones((len(data.value), 1)), data.value.facts.without(*LOCATION))
        models = gather(stand_ins, trials.enroll, enrollment)
        segments = gather(stand_ins, trials.test, sided=trials.sided)
        trials = replace(trials, enroll=models.facts, test=segments.facts)
        trials.check_speakers()
        return TrialSet(data, trials, enrollment)


def together(parts: Sequence[Rows]) -> Rows:
    """Separate lists as one. Where their ids clash, the later list's get its number."""
    seen: set[str] = set()
    renamed = []
    for number, part in enumerate(parts, 1):
        ids = part.ids if seen.isdisjoint(part.ids) else part.ids + f" (list {number})"
        seen.update(ids)
        renamed.append(part.with_facts(part.facts.assign(id=ids)))
    return type(parts[0]).concat(renamed)
