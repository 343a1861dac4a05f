"""THU-SPMI, NIST SRE16: several back ends on i-vectors, each calibrated, and their fusions.

Wang, Xu and Ou, "The THU-SPMI SRE-16 System with Joint Bayesian Scoring and Ladder Network based Feature Learning".
"""

import logging

from voxbayes.backend.metrics.results import Metrics, format_measure
from voxbayes.backend.transforms.length import LengthNorm
from voxbayes.backend.transforms.linear import Center
from voxbayes.core.work import Work
from voxbayes.data.formats.trial_lists import write_scores
from voxbayes.data.scores import Scores
from voxbayes.experiments.branches import train_branch, training_vectors
from voxbayes.experiments.extractors import ExtractorStage
from voxbayes.experiments.fusion import Fused, best_on_dev, fuse
from voxbayes.experiments.run import Run
from voxbayes.ladder.model import Ladder

log = logging.getLogger(__name__)


def systems(run: Run) -> Fused:
    """Each system alone, all of them fused and, if there is a ladder network, the others fused."""
    extractor, backends = run.extractors[0], dict(run.recipe.systems)
    own_extractors = {stage.name: stage for stage in run.extractors[1:]}  # whose names their systems' files have
    variants = {name: name.replace(":", ".") for name in backends if name not in own_extractors}  # as of module:Class
    run.stages.folder.claim("nist/*.tsv", *(f"backend.{variant}.h5" for variant in variants.values()))
    learned = True
    if run.recipe.ladder:
        network = _trained_ladder(run.recipe.ladder, extractor)
        learned = bool(network.errors_.argmin() > 0)
        after = backends["ladder"].transforms or (Center(), LengthNorm())
        backends["ladder"] = backends["ladder"].clone(transforms=[network, *after])
    on_dev = run.recipe.tunes_on_dev
    branches = [
        train_branch(own_extractors.get(name, extractor), backend, variants.get(name, ""), tuned_on_dev=on_dev)
        for name, backend in backends.items()
    ]
    groups = {branch.name: [branch] for branch in branches}
    if run.recipe.ladder and len(branches) > 2:
        groups["fusion-without-ladder"] = [branch for branch in branches if branch.name != "ladder"]
    if len(branches) > 1:
        groups["fusion"] = branches
    candidates = {name: fuse(group, run.recipe) for name, group in groups.items()}

    dev = {name: own.dev_ratios for name, own in candidates.items() if own.dev_ratios is not None}
    rows = [["Set", "Weighting", "Measure", *dev], *_report(run, "dev", dev)]
    rows += _report(run, "eval", {name: candidates[name].scores for name in dev})
    run.table.write(rows)
    if not learned and len(branches) > 1:
        log.info("The ladder network learned nothing that held for other speakers, so no system with it is chosen.")
        del candidates["ladder"], candidates["fusion"]
    return best_on_dev(candidates)


def _trained_ladder(ladder: Ladder, extractor: ExtractorStage) -> Ladder:
    extractor.stages.folder.claim("ladder.h5")
    train = training_vectors(extractor)
    unlabeled = extractor.vectors("unlabeled") if extractor.data.unlabeled else None
    inputs = (ladder, train, unlabeled)

    def fit(work: Work) -> Ladder:
        others = unlabeled.value if unlabeled else None
        return ladder.clone().fit(train.value, unlabeled=others, checkpoint=work.checkpoint(*inputs))

    return extractor.stages.run("ladder", Ladder, fit, *inputs, precious=True).value


def _report(run: Run, role: str, scores: dict[str, Scores]) -> list[list[str]]:
    """Write each system's scores in NIST's format, and return this set's rows of the paper's table."""
    run.stages.folder.remove(f"nist/{role}.*.tsv")
    for name, own in scores.items():
        with run.stages.folder.writing(f"nist/{role}.{name}.tsv") as path:
            write_scores(path, own, "nist")
    results = [run.recipe.reporting.evaluate(own) for own in scores.values() if own.trials.target is not None]
    weightings: dict[str, list[Metrics | None]] = {
        "equalized": [own.equalized for own in results],
        "un-equalized": [own.pooled for own in results],
    }
    return [
        [role, weighting, results[0].title(name), *(format_measure(name, getattr(own, name)) for own in metrics)]
        for weighting, metrics in weightings.items()
        if metrics and all(metrics)
        for name in ("eer", "min_cprimary", "act_cprimary")
    ]
