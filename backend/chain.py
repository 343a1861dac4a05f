"""A back end with every choice made: training it, and scoring with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from voxbayes.backend.adaptation import Adaptation, coral
from voxbayes.backend.normalization import CohortStats, Normalization
from voxbayes.backend.scorers.base import Scorer, Side
from voxbayes.backend.scorers.gaussian import GaussianScorer
from voxbayes.backend.sets import Sets
from voxbayes.backend.sides import Gathered, gather
from voxbayes.backend.transforms.base import Transform, apply_all
from voxbayes.backend.transforms.linear import Center
from voxbayes.compute import parallel
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Enrollment, Trials

EnrollmentMode: TypeAlias = Literal["exact", "vectors", "scores", "kaldi"]


@dataclass(frozen=True)
class Prepared:
    """One side, ready to score. When scores are averaged, `side` has a row per segment, and `sets` groups them."""

    side: Side
    stats: CohortStats | None
    sets: Sets


@dataclass(frozen=True)
class Chain:
    transforms: Sequence[Transform]
    scorer: Scorer
    normalization: Normalization | None = None
    enrollment: EnrollmentMode = "exact"

    @classmethod
    def train(
        cls,
        transforms: Sequence[Transform],
        scorer: Scorer,
        train: Embeddings,
        adaptation: Adaptation | None = None,
        unlabeled: Embeddings | None = None,
        clusters: np.ndarray | None = None,
    ) -> "Chain":
        """Fit copies of the transforms and the scorer in turn, then adapt them."""
        method = adaptation.method if adaptation and unlabeled else "none"
        if method in ("center", "coral") and not any(isinstance(step, Center) for step in transforms):
            transforms = [Center(), *transforms]
        if unlabeled and method == "coral":
            train = Embeddings(coral(train.vectors, unlabeled.vectors), train.facts)
        fitted = []
        for step in transforms:
            fitted.append(step if step.pretrained else step.clone().fit(train))
            train = fitted[-1].transform(train)
        scorer = scorer.clone().fit(train)
        if not (adaptation and unlabeled) or method == "none":
            return cls(fitted, scorer)
        chain = cls(fitted, scorer).centred_on(unlabeled.vectors)
        return replace(chain, scorer=adaptation.adapt(scorer, chain.transform(unlabeled.vectors), clusters))

    def centred_on(self, vectors: np.ndarray) -> "Chain":
        """With its first centering, if it has one, moved to the mean of these vectors."""
        steps = list(self.transforms)
        if (place := next((k for k, step in enumerate(steps) if isinstance(step, Center)), None)) is not None:
            steps[place] = Center().fit(apply_all(steps[:place], vectors))
        return replace(self, transforms=steps)

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        return apply_all(self.transforms, vectors)

    def voices(self, vectors: np.ndarray) -> np.ndarray:
        """The vectors in the best space that this chain has for clustering them."""
        vectors = self.transform(vectors)
        return self.scorer.voices(vectors) if isinstance(self.scorer, GaussianScorer) else vectors

    @cached_property
    def _cohort(self) -> Side | None:
        return self.scorer.prepare(self.transform(self.normalization.vectors_)) if self.normalization else None

    def prepare(self, gathered: Gathered) -> Prepared:
        sets = scored = gathered.sets
        owners = sets.owners
        if self.enrollment == "scores":
            scored, owners = Sets.of(sets.vectors), np.arange(len(owners))
        elif self.enrollment == "vectors":
            scored = Sets.of(sets.means())
        elif self.enrollment == "kaldi":  # the mean vector, but with the segments' count
            scored = Sets(sets.means()[owners], sets.counts)
        side = self.scorer.prepare(Sets(self.transform(scored.vectors), scored.counts))
        stats = None
        if self.normalization and self._cohort:
            members = self.normalization.member_of(gathered.ids, sets.vectors)
            stats = self.normalization.statistics(self.scorer, side, self._cohort, owners, members)
        groups = sets.counts if self.enrollment == "scores" else np.ones(len(sets), np.intp)
        return Prepared(side, stats, Sets(side.vectors, groups))

    @parallel.serial_blas()
    def score(self, embeddings: Embeddings, trials: Trials, enrollment: Enrollment | None = None) -> Scores:
        sides = gather(embeddings, trials.enroll, enrollment), gather(embeddings, trials.test, sided=trials.sided)
        enroll, test = map(self.prepare, sides)
        enroll_facts, test_facts = (side.facts for side in sides)
        del sides
        i, j, rows = trials.i, trials.j, None
        if len(enroll.side) > len(enroll.sets):  # one trial per segment, averaged below
            rows = Sets(i, enroll.sets.counts[i])
            i = np.repeat(enroll.sets.starts[i] - rows.starts, rows.counts) + np.arange(rows.counts.sum())
            j = j[rows.owners]
        values = raw = self.scorer.pairs(enroll.side, test.side, i, j)
        if self.normalization and enroll.stats and test.stats:
            normalize = self.normalization.apply
            stats = (enroll.stats, test.stats)
            values = parallel.map_rows(
                lambda k: normalize(raw[k], stats[0].take(i[k]), stats[1].take(j[k])), len(i), 1 << 16
            )
            enroll_facts, test_facts = (
                facts.assign(cohort_mean=side.sets.average(own.mean), cohort_std=side.sets.average(own.std))
                for facts, side, own in zip((enroll_facts, test_facts), (enroll, test), stats, strict=True)
            )
        if rows:
            values, raw = rows.average(values), rows.average(raw)
        trials = replace(trials, enroll=enroll_facts, test=test_facts)
        return Scores(trials, values, raw if self.normalization else None, calibrated=False)

    @parallel.serial_blas()
    def matrix(self, enroll: Prepared, test: Prepared) -> np.ndarray:
        scores = self.scorer.matrix(enroll.side, test.side)
        if self.normalization and enroll.stats and test.stats:
            scores = self.normalization.apply(scores, enroll.stats.take(np.s_[:, None]), test.stats)
        return test.sets.average(enroll.sets.average(scores).T).T
