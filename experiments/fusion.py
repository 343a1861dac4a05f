"""Branches under one calibration, and the choice among several such systems."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from voxbayes.backend.calibration.calibration import Calibration, Uninformative
from voxbayes.backend.metrics.evaluation import evaluate
from voxbayes.core.work import Work
from voxbayes.data.scores import Scores
from voxbayes.experiments.branches import Branch
from voxbayes.experiments.extractors import ExtractorStage
from voxbayes.experiments.held_out import HeldOut, held_out_scores
from voxbayes.experiments.recipe import Recipe
from voxbayes.system.system import System

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fused:
    """One or more branches, and the calibration that was trained on their `held_out` scores, if one could be."""

    branches: Sequence[Branch]
    calibration: Calibration | None
    held_out: HeldOut | None

    @property
    def extractors(self) -> list[ExtractorStage]:
        """One that all branches share, or one for each."""
        stages = [branch.extractor for branch in self.branches]
        return stages if len(set(stages)) > 1 else stages[:1]

    @cached_property
    def system(self) -> System:
        extractors = [trained.value for stage in self.extractors for trained in [stage.trained] if trained]
        backends = [branch.backend.value for branch in self.branches]
        extractor = extractors if len(extractors) > 1 else next(iter(extractors), None)
        return System(extractor, backends if len(backends) > 1 else backends[0], self.calibration)

    @cached_property
    def scores(self) -> Scores:
        """The system's own, on the evaluation trials."""
        _, trials, enrollment = self.extractors[0].trials("eval")
        return self.system.score([stage.vectors("eval").value for stage in self.extractors], trials, enrollment)

    @property
    def ratios(self) -> Scores | None:
        return self.scores if self.calibration else None

    @cached_property
    def dev_ratios(self) -> Scores | None:
        """On the dev trials, or else the calibration's; each from a calibration that saw neither of its speakers."""
        if self.calibration is None or self.held_out is None:
            return None
        ratios = self.calibration.held_out(self.held_out.scores())
        if not self.extractors[0].data.dev:
            return ratios
        key = self.branches[0].scores("dev").trials  # any trials among copies come after these
        return replace(ratios, trials=key, values=ratios.values[: len(key)])


def fuse(branches: Sequence[Branch], recipe: Recipe, *, stored: bool = False) -> Fused:
    """Calibrate one branch, or fuse several. A `stored` calibration is the stage calibration.h5."""
    held_out = held_out_scores(branches, recipe)
    if held_out is None:
        return _uncalibrated(branches, "too few speakers give target trials to calibrate on.")
    names, shared = [branch.name for branch in branches], recipe.files.allow_shared_speakers
    model = recipe.calibration.clone(max_ratio=held_out.max_ratio or recipe.calibration.max_ratio)
    if model.weights is not None and len(model.weights) != len(branches):  # they are for the fusion of all
        model.weights = None

    def fit(work: Work | None = None) -> Calibration:
        return model.fit(held_out.scores(), names=names, population=held_out.population, allow_shared_speakers=shared)

    inputs = (model, held_out.stamp, names, held_out.population, shared)
    stages = branches[0].extractor.stages
    try:
        calibration = stages.run("calibration", Calibration, fit, *inputs).value if stored else fit()
    except Uninformative as error:
        return _uncalibrated(branches, str(error))
    return Fused(branches, calibration, held_out)


def _uncalibrated(branches: Sequence[Branch], why: str) -> Fused:
    """Without a calibration nothing can be fused, so the first branch stands alone. The training is not lost."""
    alone = ", and the others are not fused with it" if len(branches) > 1 else ""
    log.warning(f"The scores of {branches[0].name} are not likelihood ratios{alone}: {why}")
    return Fused(branches[:1], None, None)


def best_on_dev(candidates: Mapping[str, Fused]) -> Fused:
    costs = {name: evaluate(own.dev_ratios).cllr for name, own in candidates.items() if own.dev_ratios is not None}
    best = min(costs, key=costs.__getitem__, default=next(iter(candidates)))
    why = "has the lowest cross-validated Cllr on dev" if costs else "comes first, since none could be calibrated"
    log.info(f"scores.txt and system.h5 are those of {best}, which {why}.")
    return candidates[best]
