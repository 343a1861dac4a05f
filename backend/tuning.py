"""Choosing what the user left open, by the minCllr of trials that training did not see.

Held-out training speakers set the shrinkage and the transforms. Unlabelled vectors then set the adaptation, and
their clusters stand in for target-domain speakers. Dev trials, if there are any, may overrule all of that.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from voxbayes.backend.adaptation import COVARIANCE_METHODS, Adaptation
from voxbayes.backend.chain import Chain, EnrollmentMode
from voxbayes.backend.clustering.speakers import SpeakerClustering, chance_silhouette
from voxbayes.backend.drawing import caveats, testable_speakers
from voxbayes.backend.folds import LEAST_SPEAKERS, Dev, make_folds
from voxbayes.backend.metrics.curve import Curve
from voxbayes.backend.metrics.measures import check_both_classes
from voxbayes.backend.normalization import Normalization
from voxbayes.backend.scorers.base import Scorer
from voxbayes.backend.scorers.gaussian import GaussianScorer, JointBayesian
from voxbayes.backend.sets import speaker_codes
from voxbayes.backend.transforms.base import Transform
from voxbayes.backend.transforms.names import describe_transforms
from voxbayes.compute import parallel
from voxbayes.data.embeddings import Embeddings
from voxbayes.errors import InputError

_SHRINKAGES = (0.0, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
_MARGIN = 0.4  # over the number of held-out speakers: the relative gain that a step must bring
_TARGET_MARGIN = 0.02  # on the target domain, which has few speakers or inferred ones
_LEAST_CONTRAST = 1.5  # clusters no tighter than this many times chance are not speakers
_LEAST_CLUSTERS = 5  # fewer are more likely genders or channels
_LEAST_UNLABELED = 100
_CLUSTERED = 50_000


class Choice(NamedTuple):
    transforms: tuple[Transform, ...]
    within: float
    between: float
    adaptation: str
    normalization: str


@dataclass(eq=False)
class Problem:
    """The data and the fixed settings, from which any choice can be trained."""

    train: Embeddings
    scorer: Scorer
    adaptation: Adaptation
    normalization: Normalization
    enrollment: EnrollmentMode
    unlabeled: Embeddings | None = None
    cohort: Embeddings | None = None
    clusters: np.ndarray | None = None
    _trained: dict[Any, Chain] = field(default_factory=dict, init=False)

    def chain(self, choice: Choice) -> Chain:
        """Shrinkage acts only when scoring, so choices that differ by it alone share one training."""
        if (key := (choice.transforms, choice.adaptation)) not in self._trained:
            adaptation = self.adaptation.clone(method=choice.adaptation)
            self._trained[key] = Chain.train(
                choice.transforms, self.scorer, self.train, adaptation, self.unlabeled, self.clusters
            )
        scorer, normalization = self._trained[key].scorer, None
        if isinstance(scorer, JointBayesian):
            scorer = copy(scorer).set_params(within_shrinkage=choice.within, between_shrinkage=choice.between)
        if choice.normalization != "none":
            labelled = self.normalization.cohort == "speakers"
            cohort = self.cohort or (self.unlabeled if self.unlabeled and not labelled else self.train)
            normalization = self.normalization.clone(method=choice.normalization).fit(cohort)
        return Chain(self._trained[key].transforms, scorer, normalization, self.enrollment)

    def cost(self, choice: Choice, dev: Dev) -> float:
        try:
            chain = self.chain(choice)
        except InputError:  # a fold too poor to train on speaks for no choice; the final training reports real faults
            return 1.0
        return Curve.of(chain.score(*dev).values, dev.key.labels).min_cllr()


def climb(
    start: Choice, axes: Mapping[str, Sequence[Any]], judges: Sequence[tuple[Problem, Dev]], margin: float
) -> tuple[Choice, float, float]:
    """Change one setting at a time while that helps. Returns the choice, its cost, and the cost of the start."""
    costs: dict[Choice, float] = {}

    def cost(choice: Choice) -> float:
        if choice not in costs:
            costs[choice] = float(np.mean(parallel.run(lambda judge: judge[0].cost(choice, judge[1]), judges)))
        return costs[choice]

    best, before = start, None
    while best != before:
        before = best
        for name, values in axes.items():
            while True:
                at = values.index(getattr(best, name))
                near = values[max(at - 1, 0) : at + 2] if name in ("within", "between") else values
                if name == "between":  # see _prior_shrinkages
                    near = [value for value in near if value <= max(start.between, best.within, best.between)]
                step = min((best._replace(**{name: value}) for value in near), key=cost)
                if cost(step) >= (1 - margin) * cost(best):
                    break
                best = step
    return best, cost(best), cost(start)


def choose(
    problem: Problem, transforms: Sequence[tuple[Transform, ...]], dev: Dev | None, seed: int
) -> tuple[Choice, list[str]]:
    """The choice among these chains of transforms and all open settings, and the reasons for it."""
    scorer, reasons = problem.scorer, list[str]()
    fixed = (scorer.within_shrinkage, scorer.between_shrinkage) if isinstance(scorer, JointBayesian) else (0.0, 0.0)
    least, usual = _prior_shrinkages(problem.train) if None in fixed else (0.0, 0.0)
    grids = {
        "within": [value for value in _SHRINKAGES if value >= least],
        "between": _SHRINKAGES[max(_SHRINKAGES.index(usual) - 1, 0) :],
    }
    shrinkage_axes = {name: grids[name] for name, value in zip(grids, fixed, strict=True) if value is None}
    axes: dict[str, Sequence[Any]] = {**shrinkage_axes, **({"transforms": transforms} if len(transforms) > 1 else {})}
    within, between = (
        prior if value is None else value for value, prior in zip(fixed, (max(least, 0.75, usual), usual), strict=True)
    )
    choice = Choice(transforms[0], within, between, "none", "none")

    if axes and (folds := make_folds(problem.train, seed)):
        judges = [(replace(problem, train=problem.train.take(rest)), held_out) for rest, held_out in folds]
        held = sum(len(testable_speakers(fold.held_out.embeddings.facts)) for fold in folds)
        choice, cost, _ = climb(choice, axes, judges, _MARGIN / held)
        plain = choice._replace(transforms=transforms[0], within=1.0, between=1.0)
        reasons.append(
            f"On {held} held-out training speakers, {_describe(choice)} gave the lowest minCllr: {cost:.4f}, against "
            f"{climb(plain, {}, judges, 0)[1]:.4f} at full shrinkage, which ranks trials as cosine does."
        )
        reasons += [f"In those trials {caveat}." for caveat in caveats(problem.train.facts)]
    elif shrinkage_axes:
        choice = Choice(
            transforms[0], 1.0 if fixed[0] is None else within, 1.0 if fixed[1] is None else between, "none", "none"
        )
        reasons.append(
            f"Full shrinkage, since under {LEAST_SPEAKERS} speakers give target trials to choose another by."
        )

    methods = _adaptations(problem, choice, reasons)
    choice = choice._replace(adaptation=methods[0])
    if choice.adaptation == "clusters" and shrinkage_axes and problem.unlabeled and problem.clusters is not None:
        clustered = Embeddings(problem.unlabeled.vectors, speaker=problem.clusters)
        if folds := make_folds(clustered, seed):
            judges = [
                (replace(problem, unlabeled=clustered.take(rest), clusters=problem.clusters[rest]), held_out)
                for rest, held_out in folds
            ]
            choice = _revise(choice, shrinkage_axes, judges, "held-out clusters", reasons)

    wanted = problem.normalization.method
    choice = choice._replace(normalization=wanted if wanted != "auto" else "as" if problem.cohort else "none")
    if dev:
        check_both_classes(dev.key.labels)
        axes = ({"adaptation": methods} if len(methods) > 1 else {}) | axes
        if wanted == "auto" and not problem.cohort and isinstance(scorer, JointBayesian):
            axes["normalization"] = ("none", "as")
        if axes:
            choice = _revise(choice, axes, [(problem, dev)], "the dev trials", reasons)
    return choice, reasons


def _prior_shrinkages(train: Embeddings) -> tuple[float, float]:
    """The least shrinkage of W, and the usual one of B: those of spherical priors worth 2D vectors and D speakers.

    They also bound the search, and B is shrunk further only as far as W is. An extractor that was trained on these
    very speakers makes them look cleaner than new ones, and held-out trials then ask for a raw W and a spherical B.
    """
    speakers, dim = speaker_codes(train).max() + 1, train.dim
    within, between = 2 * dim / (2 * dim + len(train) - speakers), dim / (dim + speakers)
    nearest = np.abs(np.subtract.outer([within, between], _SHRINKAGES)).argmin(axis=1)
    return _SHRINKAGES[nearest[0]], _SHRINKAGES[nearest[1]]


def _revise(
    choice: Choice,
    axes: Mapping[str, Sequence[Any]],
    judges: Sequence[tuple[Problem, Dev]],
    where: str,
    reasons: list[str],
) -> Choice:
    better, cost, before = climb(choice, axes, judges, _TARGET_MARGIN)
    change = f"{_describe(better)} lowered minCllr from {before:.4f} to {cost:.4f}"
    reasons.append(
        f"On {where}, {change if better != choice else f'no other setting clearly beat minCllr {cost:.4f}'}."
    )
    return better


def _adaptations(problem: Problem, choice: Choice, reasons: list[str]) -> list[str]:
    """The methods to consider, the default first. Clusters the unlabelled vectors if one of them needs that."""
    method, unlabeled = problem.adaptation.method, problem.unlabeled
    if unlabeled is None:
        if method not in ("auto", "none"):
            raise InputError(f"{method} adaptation needs unlabelled vectors. Give them with --unlabeled.")
        return ["none"]
    if method == "auto" and not isinstance(problem.scorer, GaussianScorer):
        return ["center"]
    if method == "auto" and len(unlabeled) < _LEAST_UNLABELED:
        enough = len(unlabeled) >= _LEAST_UNLABELED // 5
        reasons.append(
            f"{len(unlabeled)} unlabelled vectors are too few for {'more than' if enough else 'even'} a mean."
        )
        return ["center", "none"] if enough else ["none"]
    if method not in ("auto", "clusters"):
        return [method]
    if len(unlabeled) > _CLUSTERED:
        problem.unlabeled = unlabeled = unlabeled.take(
            np.random.default_rng(0).permutation(len(unlabeled))[:_CLUSTERED]
        )
    vectors = problem.chain(choice._replace(adaptation="center")).voices(unlabeled.vectors)
    found = SpeakerClustering(problem.adaptation.speakers).fit(vectors)
    problem.clusters, count = found.labels_, int(found.labels_.max()) + 1
    chance = chance_silhouette(vectors, count) if count >= _LEAST_CLUSTERS else found.silhouette_
    summary = f"The {len(unlabeled):,} unlabelled vectors form {count:,} clusters"
    summary += f" of silhouette {found.silhouette_:.2f} (by chance {chance:.2f})"
    distinct = count >= _LEAST_CLUSTERS and found.silhouette_ > _LEAST_CONTRAST * chance
    if method == "clusters" or problem.adaptation.speakers or distinct:
        reasons.append(f"{summary}, which are taken as speakers.")
        return ["clusters"] if method == "clusters" else ["clusters", "center", "coral", "coral+", "kaldi"]
    reasons.append(f"{summary}: too loose or too few to be speakers.")
    return ["center", "coral", *(name for name in COVARIANCE_METHODS if name != "clusters")]


def _describe(choice: Choice) -> str:
    parts = [
        f"shrinkage {choice.within:g} within and {choice.between:g} between",
        f"after {describe_transforms(choice.transforms)}",
    ]
    parts += [
        f"with {name} {value}" for name, value in zip(choice._fields[3:], choice[3:], strict=True) if value != "none"
    ]
    return " ".join(parts)
