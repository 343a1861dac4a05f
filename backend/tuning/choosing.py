"""The order in which a back end makes its choices.

Held-out training speakers set the shrinkage and the transforms. Unlabelled vectors then set the adaptation, and
their clusters stand in for target-domain speakers. Dev trials, if there are any, may overrule all of that.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from voxbayes.backend.adaptation import COVARIANCE_METHODS
from voxbayes.backend.clustering.speakers import SpeakerClustering, chance_silhouette
from voxbayes.backend.drawing import caveats, testable_speakers
from voxbayes.backend.metrics.measures import check_both_classes
from voxbayes.backend.scorers.gaussian import GaussianScorer, JointBayesian
from voxbayes.backend.sets import speaker_codes
from voxbayes.backend.transforms.base import Transform
from voxbayes.backend.tuning.folds import LEAST_SPEAKERS, Dev, make_folds
from voxbayes.backend.tuning.search import Axes, Choice, Panel, Problem
from voxbayes.data.embeddings import Embeddings
from voxbayes.errors import InputError

_SHRINKAGES = (0.0, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
_MARGIN = 0.4  # over the number of held-out speakers: the relative gain that a step must bring
_TARGET_MARGIN = 0.02  # on the target domain, which has few speakers or inferred ones
_LEAST_CONTRAST = 1.5  # clusters no tighter than this many times chance are not speakers
_LEAST_CLUSTERS = 5  # fewer are more likely genders or channels
_LEAST_UNLABELED = 100
_CLUSTERED = 50_000


def choose(
    problem: Problem, transforms: Sequence[tuple[Transform, ...]], dev: Dev | None, seed: int
) -> tuple[Choice, list[str]]:
    """The choice among these chains of transforms and all open settings, and the reasons for it."""
    starts, source_grids, target_grids = _shrinkages(problem)
    choice = Choice(transforms[0], starts["within"], starts["between"], "none", "none")
    reasons = list[str]()
    other_axes: dict[str, Sequence[Any]] = {"transforms": transforms} if len(transforms) > 1 else {}
    if source_grids or other_axes:
        choice = _on_training_speakers(problem, choice, source_grids | other_axes, seed, reasons)

    methods = _adaptations(problem, choice, reasons)
    choice = choice._replace(adaptation=methods[0])
    if choice.adaptation == "clusters" and target_grids and (panel := _cluster_panel(problem, seed)).judges:
        choice = _revise(choice, target_grids, panel, "held-out clusters", reasons)

    wanted = problem.normalization.method
    choice = choice._replace(normalization=wanted if wanted != "auto" else "as" if problem.cohort else "none")
    if len(methods) > 1:
        other_axes["adaptation"] = methods
    if wanted == "auto" and not problem.cohort and isinstance(problem.scorer, JointBayesian):
        other_axes["normalization"] = ("none", "as")
    if dev and (axes := other_axes | target_grids):
        check_both_classes(dev.key.labels)
        choice = _revise(choice, axes, Panel([(problem, dev)]), "the dev trials", reasons)
    return choice, reasons


def _shrinkages(problem: Problem) -> tuple[dict[str, float], dict[str, Sequence[Any]], dict[str, Sequence[Any]]]:
    """Where each shrinkage starts; and, if it is open, its values on training speakers and in the target domain.

    An extractor that was trained on these very speakers makes them look cleaner than new ones, and held-out trials
    then ask for a raw W and a spherical B. So spherical priors, worth 4D vectors and D speakers, bound the search.
    """
    if not isinstance(scorer := problem.scorer, JointBayesian):
        return {"within": 0.0, "between": 0.0}, {}, {}
    speakers = speaker_codes(problem.train).max() + 1
    dim = problem.train.dim
    priors = [4 * dim / (4 * dim + len(problem.train) - speakers), dim / (dim + speakers)]
    within, between = np.abs(np.subtract.outer(priors, _SHRINKAGES)).argmin(axis=1)
    starts = {"within": max(0.75, _SHRINKAGES[max(within, between)]), "between": _SHRINKAGES[between]}
    fixed = {name: value for name in starts if (value := getattr(scorer, f"{name}_shrinkage")) is not None}

    def grids(slack: int) -> dict[str, Sequence[Any]]:
        lowest = {"within": within - slack, "between": between - 1}
        return {name: _SHRINKAGES[max(step, 0) :] for name, step in lowest.items() if name not in fixed}

    return starts | fixed, grids(0), grids(1)


def _on_training_speakers(problem: Problem, start: Choice, axes: Axes, seed: int, reasons: list[str]) -> Choice:
    if not (folds := make_folds(problem.train, seed)):
        reasons.append(f"Under {LEAST_SPEAKERS} speakers give target trials, so nothing can be cross-validated.")
        return start._replace(
            within=1.0 if "within" in axes else start.within, between=1.0 if "between" in axes else start.between
        )
    panel = Panel([(replace(problem, train=problem.train.take(rest)), held_out) for rest, held_out in folds])
    held = sum(len(testable_speakers(fold.held_out.embeddings.facts)) for fold in folds)
    choice = panel.climb(start, axes, _MARGIN / held)
    spherical = start._replace(within=1.0, between=1.0)
    reasons.append(
        f"On {held} held-out training speakers, the best was {choice}: minCllr {panel.cost(choice):.4f}, against "
        f"{panel.cost(spherical):.4f} at full shrinkage, which ranks trials as cosine does."
    )
    reasons += [f"In those trials {caveat}." for caveat in caveats(problem.train.facts)]
    return choice


def _cluster_panel(problem: Problem, seed: int) -> Panel:
    assert problem.unlabeled and problem.clusters is not None
    clustered = Embeddings(problem.unlabeled.vectors, speaker=problem.clusters)
    return Panel(
        [
            (replace(problem, unlabeled=clustered.take(rest), clusters=problem.clusters[rest]), held_out)
            for rest, held_out in make_folds(clustered, seed)
        ]
    )


def _revise(choice: Choice, axes: Axes, panel: Panel, where: str, reasons: list[str]) -> Choice:
    better, before = panel.climb(choice, axes, _TARGET_MARGIN), panel.cost(choice)
    if better == choice:
        reasons.append(f"On {where}, no other setting clearly beat minCllr {before:.4f}.")
    else:
        reasons.append(f"On {where}, minCllr fell from {before:.4f} to {panel.cost(better):.4f} with {better}.")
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
    found = SpeakerClustering(problem.adaptation.speakers, tolerance=0).fit(vectors)  # a merge harms more than a split
    problem.clusters = found.labels_
    count = int(found.labels_.max()) + 1
    chance = chance_silhouette(vectors, count) if count >= _LEAST_CLUSTERS else found.silhouette_
    summary = f"The {len(unlabeled):,} unlabelled vectors form {count:,} clusters"
    summary += f" of silhouette {found.silhouette_:.2f} (by chance {chance:.2f})"
    distinct = count >= _LEAST_CLUSTERS and found.silhouette_ > _LEAST_CONTRAST * chance
    if method == "clusters" or problem.adaptation.speakers or distinct:
        reasons.append(f"{summary}, which are taken as speakers.")
        return ["clusters"] if method == "clusters" else ["clusters", "center", "coral", "coral+", "kaldi"]
    reasons.append(f"{summary}: too loose or too few to be speakers.")
    return ["center", "coral", *(name for name in COVARIANCE_METHODS if name != "clusters")]
