"""The order in which a back end makes its choices.

Held-out training speakers set the scorer's settings and the transforms. Unlabelled vectors then set the adaptation, and
their clusters stand in for target-domain speakers. Dev trials, if there are any, may overrule all of that.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from voxbayes.backend.adaptation import COVARIANCE_METHODS
from voxbayes.backend.clustering.speakers import MOST_CLUSTERED, find_speakers
from voxbayes.backend.drawing import caveats, testable_speakers
from voxbayes.backend.metrics.measures import check_both_classes
from voxbayes.backend.scorers.base import Grid
from voxbayes.backend.sets import training_arrays
from voxbayes.backend.transforms.base import Transform
from voxbayes.backend.tuning.folds import LEAST_SPEAKERS, Dev, make_folds
from voxbayes.backend.tuning.search import Choice, Problem, Steps, Validation, spelled
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import SYNTHETIC
from voxbayes.errors import InputError

_MARGIN = 0.4  # over the number of held-out speakers: the relative gain that a step must bring
_TARGET_MARGIN = 0.02  # on the target domain, which has few speakers or inferred ones
_LEAST_UNLABELED = 100


def choose(
    problem: Problem, transforms: Sequence[Sequence[Transform]], dev: Dev | None, seed: int
) -> tuple[Choice, list[str]]:
    """The choice among these chains of transforms and all open settings, and the reasons for it."""
    scorer, reasons = problem.scorer, list[str]()
    real = replace(problem, train=_real_speakers(problem.train))
    grids = scorer.grids(*training_arrays(real.train, None, supervised=scorer.supervised))
    for name, grid in grids.items():
        if grid.start not in grid.values:
            raise InputError(f"the grid of {type(scorer).__name__}.{name} does not hold its start, {grid.start!r}.")
    candidates = [Steps(steps) for steps in transforms]
    choice = Choice(candidates[0], tuple((name, grid.start) for name, grid in grids.items()))
    others = _among("transforms", candidates)
    if grids or others:
        choice = _on_training_speakers(real, choice, grids | others, seed, reasons)

    methods = _adaptations(problem, choice, reasons)
    choice = choice.changed(adaptation=methods[0])
    target_grids = {name: replace(grid, values=grid.target_values or grid.values) for name, grid in grids.items()}
    if choice.adaptation == "clusters" and target_grids:
        validation = _on_clusters(problem, seed)
        if validation.splits:
            choice = _revise(choice, target_grids, validation, "held-out clusters", reasons)

    others |= _among("adaptation", methods)
    if problem.normalization.method != "auto":
        choice = choice.changed(normalization=problem.normalization.method)
    elif problem.cohort:
        choice = choice.changed(normalization="as")
    elif scorer.tunes_normalization:
        others |= _among("normalization", ["none", "as"])
    if dev and (others or target_grids):
        check_both_classes(dev.key.labels)
        choice = _revise(choice, others | target_grids, Validation([(problem, dev)]), "the dev trials", reasons)
    return choice, reasons


def _real_speakers(train: Embeddings) -> Embeddings:
    """Voices that were made from theirs help in training, but are no further evidence and cannot be held out."""
    return train.take(train.facts[SYNTHETIC] != 1) if SYNTHETIC in train.facts else train


def _among(name: str, values: Sequence[Hashable]) -> dict[str, Grid]:
    """A grid of unordered values, if there is more than one."""
    return {name: Grid(values, values[0], ordered=False)} if len(values) > 1 else {}


def _on_training_speakers(
    problem: Problem, start: Choice, grids: dict[str, Grid], seed: int, reasons: list[str]
) -> Choice:
    safest = {name: grid.safest for name, grid in grids.items() if grid.safest is not None}
    folds = make_folds(problem.train, seed)
    if not folds:
        reasons.append(f"Under {LEAST_SPEAKERS} speakers give target trials, so nothing can be cross-validated.")
        return start.changed(**safest)
    quick = replace(problem, scorer=problem.scorer.for_tuning())
    validation = Validation([(replace(quick, train=problem.train.take(rest)), held_out) for rest, held_out in folds])
    held = sum(len(testable_speakers(fold.held_out.embeddings.facts)) for fold in folds)
    choice = validation.climb(start, grids, _MARGIN / held)
    reason = f"On {held} held-out training speakers, the best was {choice}: minCllr {validation.cost(choice):.4f}"
    if safest:
        reason += f", against {validation.cost(start.changed(**safest)):.4f} with {spelled(safest)}"
    reasons.append(f"{reason}.")
    reasons += [f"In those trials {caveat}." for caveat in caveats(problem.train.facts)]
    return choice


def _on_clusters(problem: Problem, seed: int) -> Validation:
    assert problem.unlabeled and problem.clusters is not None
    clustered = Embeddings(problem.unlabeled.vectors, speaker=problem.clusters)
    quick = replace(problem, scorer=problem.scorer.for_tuning())
    splits = [
        (replace(quick, unlabeled=clustered.take(rest), clusters=problem.clusters[rest]), held_out)
        for rest, held_out in make_folds(clustered, seed)
    ]
    return Validation(splits)


def _revise(choice: Choice, grids: dict[str, Grid], validation: Validation, where: str, reasons: list[str]) -> Choice:
    better, before = validation.climb(choice, grids, _TARGET_MARGIN), validation.cost(choice)
    if better == choice:
        reasons.append(f"On {where}, no other setting clearly beat minCllr {before:.4f}.")
    else:
        reasons.append(f"On {where}, minCllr fell from {before:.4f} to {validation.cost(better):.4f} with {better}.")
    return better


def _adaptations(problem: Problem, choice: Choice, reasons: list[str]) -> list[str]:
    """The methods to consider, the default first. Clusters the unlabelled vectors if one of them needs that."""
    method, unlabeled = problem.adaptation.method, problem.unlabeled
    if unlabeled is None:
        if method not in ("auto", "none"):
            raise InputError(f"{method} adaptation needs unlabelled vectors. Give them with `unlabeled=`.")
        return ["none"]
    if method == "auto" and problem.scorer.gaussian is None:
        return ["center"]
    if method == "auto" and len(unlabeled) < _LEAST_UNLABELED:
        enough = len(unlabeled) >= _LEAST_UNLABELED // 5
        reasons.append(
            f"{len(unlabeled)} unlabelled vectors are too few for {'more than' if enough else 'even'} a mean."
        )
        return ["center", "none"] if enough else ["none"]
    if method not in ("auto", "clusters"):
        return [method]
    if len(unlabeled) > MOST_CLUSTERED:
        sample = np.random.default_rng(0).permutation(len(unlabeled))[:MOST_CLUSTERED]
        problem.unlabeled = unlabeled = unlabeled.take(sample)
    vectors = problem.chain(choice.changed(adaptation="center")).for_clustering(unlabeled.vectors)
    found = find_speakers(vectors, problem.adaptation.speakers)
    problem.clusters = found.labels
    if found.distinct:  # a back end that is adapted to those clusters finds better ones
        adapted = replace(problem).chain(choice.changed(adaptation="clusters"))  # a copy, which alone remembers it
        problem.clusters = find_speakers(adapted.for_clustering(unlabeled.vectors), problem.adaptation.speakers).labels
    summary = f"The {len(unlabeled):,} unlabelled vectors form {problem.clusters.max() + 1:,} clusters"
    summary += f" (silhouette before adapting {found.silhouette:.2f}, by chance {found.chance:.2f})"
    if method == "clusters" or found.distinct:
        reasons.append(f"{summary}, which are taken as speakers.")
        return ["clusters"] if method == "clusters" else ["clusters", "center", "coral", "coral+", "kaldi"]
    reasons.append(f"{summary}: too loose or too few to be speakers.")
    return ["center", "coral", *(name for name in COVARIANCE_METHODS if name != "clusters")]
