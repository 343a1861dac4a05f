"""The keyed scores that a calibration is trained on: trials among speakers whom no part of a branch has heard.

They come from the dev data; failing that, from clusters of the unlabelled data; and failing that, from training
speakers. From audio, the same speakers also meet as degraded copies.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from voxbayes.backend.calibration.calibration import ONE_SESSION_RATIO
from voxbayes.backend.chain import Chain
from voxbayes.backend.clustering.speakers import MOST_CLUSTERED, find_speakers
from voxbayes.backend.drawing import occasions, speaker_folds, testable_speakers
from voxbayes.backend.tuning.folds import LEAST_SPEAKERS, Dev, pooled
from voxbayes.compute import parallel
from voxbayes.core.work import stamp
from voxbayes.data.facts import NO_SPEAKER, Facts
from voxbayes.data.ids import exact_rows
from voxbayes.data.scores import Scores
from voxbayes.experiments.branches import Branch, training_vectors
from voxbayes.experiments.field_folds import FieldFolds
from voxbayes.experiments.recipe import Recipe

log = logging.getLogger(__name__)
_FOLDS = 3
_FOLD_SPEAKERS = 200  # once one fold has so many, it is enough


@dataclass(frozen=True)
class HeldOut:
    """`scores` gives each branch's. They are computed once, and not at all for a finished calibration."""

    scores: Callable[[], list[Scores]]
    stamp: str
    population: str
    max_ratio: float | None = None


def held_out_scores(branches: Sequence[Branch], recipe: Recipe) -> HeldOut | None:
    """On the same trials for every branch; or None if too few speakers give target trials."""
    data, files = branches[0].extractor.data, recipe.files
    if data.unlabeled and not files.dev:
        # A paper's networks are trained on the unlabelled data, so its clusters are no strangers to them.
        in_domain = _on_clusters(branches, recipe) if recipe.paper == "none" else None
        if in_domain:
            return in_domain
        log.warning("The calibration comes from the training speakers. For the unlabelled domain's, give `dev=`.")
    found = _on_dev_speakers(branches, recipe) if data.dev else _on_training_speakers(branches, recipe)
    if found is None or files.dev or recipe.calibration.max_ratio or occasions(data.train.value.facts)[1]:
        return found
    log.warning(
        "No training speaker is known to have two sessions. Within one, a voice looks far steadier than it is, so no "
        f"ratio will pass {ONE_SESSION_RATIO:g}. Add a session column, or lay the audio out as speaker/session/file."
    )
    return replace(found, max_ratio=ONE_SESSION_RATIO)


def _on_dev_speakers(branches: Sequence[Branch], recipe: Recipe) -> HeldOut:
    """The user's dev data, or speakers who were held out of everything for the purpose."""
    dev, files = branches[0].extractor.data.dev, recipe.files
    assert dev
    facts, labels = dev.data.value.facts, dev.trials.labels

    def score() -> list[Scores]:
        keyed = [branch.scores("dev") for branch in branches]
        if not (facts.known("speaker").all() and len(testable_speakers(facts)) > 1):
            return keyed
        folds = np.where(facts["speaker"] == NO_SPEAKER, -1, 0)
        field = FieldFolds.of([branch.extractor for branch in branches], "dev", facts, folds, recipe)
        if not field.copies:
            return keyed
        trials = field.trials(0, ratio=np.mean(~labels) / labels.mean())
        added = [branch.backend.value.score(*own) for branch, own in zip(branches, trials, strict=True)]
        return [pooled([own, _under_other_ids(more)]) for own, more in zip(keyed, added, strict=True)]

    inputs = stamp([branch.backend for branch in branches], dev.data, dev.trials, dev.enrollment, recipe.field)
    return HeldOut(cache(score), inputs, _names(files.dev) or f"speakers held out of {_names(files.train)}")


def _on_training_speakers(branches: Sequence[Branch], recipe: Recipe) -> HeldOut | None:
    """The back end is trained again without them: once for a pilot's held-out speakers, and else fold by fold."""
    facts = branches[0].extractor.data.train.value.facts
    unheard = list(filter(None, (branch.extractor.unheard() for branch in branches)))
    if len(unheard) < len(branches) or len(testable_speakers(facts)) < LEAST_SPEAKERS:
        return None
    stages, speakers = [own.extractor for own in unheard], unheard[0].speakers
    folds = _folds(facts) if speakers is None else np.where(np.isin(facts["speaker"], speakers), 0, -1)

    def score() -> list[Scores]:
        for stage in stages:  # embeds them now, before the folds run side by side
            training_vectors(stage)

        def without(fold: int, branch: int) -> Chain:
            rest = training_vectors(stages[branch], without=np.unique(facts["speaker"][folds == fold]))
            return branches[branch].backend.value.retrained(rest.value)

        return _cross_scores(branches, FieldFolds.of(stages, "train", facts, folds, recipe), without)

    inputs = stamp([branch.backend for branch in branches], recipe.field)
    return HeldOut(cache(score), inputs, f"speakers held out of {_names(recipe.files.train)}")


def _on_clusters(branches: Sequence[Branch], recipe: Recipe) -> HeldOut | None:
    """Clusters stand in for the domain's speakers. The back end is adapted again without those that it scores."""
    stages, backend = [branch.extractor for branch in branches], branches[0].backend.value
    vectors = stages[0].vectors("unlabeled").value
    vectors = vectors.take(np.sort(np.random.default_rng(0).permutation(len(vectors))[:MOST_CLUSTERED]))
    if len(vectors) < 2 * _FOLDS * LEAST_SPEAKERS:
        return None
    found = find_speakers(backend.for_clustering(vectors), backend.adaptation.speakers)
    facts = vectors.facts.assign(speaker=found.labels.astype(str))
    if not found.distinct or len(testable_speakers(facts)) < _FOLDS * LEAST_SPEAKERS:
        return None
    folds = _folds(facts)

    def score() -> list[Scores]:
        trains = [training_vectors(stage).value for stage in stages]
        unlabeled = [stage.vectors("unlabeled").value for stage in stages]

        def without(fold: int, branch: int) -> Chain:
            rest = unlabeled[branch].take(exact_rows(unlabeled[branch].ids, facts.ids[folds != fold]) >= 0)
            clusters = rest.labelled(facts).facts.categories("speaker").codes
            return branches[branch].backend.value.retrained(trains[branch], rest, clusters)

        return _cross_scores(branches, FieldFolds.of(stages, "unlabeled", facts, folds, recipe), without)

    inputs = stamp([branch.backend for branch in branches], recipe.field)
    return HeldOut(cache(score), inputs, f"model-labelled clusters of {_names(recipe.files.unlabeled)}")


def _folds(facts: Facts) -> np.ndarray:
    """Each recording's fold, or −1 if it is never held out."""
    testable = len(testable_speakers(facts))
    if testable >= _FOLDS * _FOLD_SPEAKERS:
        return np.where(speaker_folds(facts, testable // _FOLD_SPEAKERS) == 0, 0, -1)
    return speaker_folds(facts, min(_FOLDS, testable // 2))


def _cross_scores(branches: Sequence[Branch], field: FieldFolds, without: Callable[[int, int], Chain]) -> list[Scores]:
    """`without(fold, branch)` is that branch's back end, trained again without that fold."""

    def scored(fold: int) -> list[Scores]:
        trials: list[Dev] = field.trials(fold)
        return [without(fold, branch).score(*own) for branch, own in enumerate(trials)]

    by_branch = zip(*parallel.run(scored, range(field.count)), strict=True)
    return [
        replace(pooled(parts), source=branch.backend.value.fingerprint)
        for branch, parts in zip(branches, by_branch, strict=True)
    ]


def _under_other_ids(scores: Scores) -> Scores:
    """So that they can be pooled with other trials of the same recordings."""
    trials = scores.trials
    return replace(scores, trials=replace(trials, test=trials.test.assign(id=trials.test.ids + " (field)")))


def _names(paths: Sequence[str]) -> str:
    return ", ".join(Path(path).name for path in paths)
