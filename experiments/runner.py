"""Running a recipe: train its branches, calibrate them, score the evaluation trials and measure them."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from voxbayes.backend.metrics.results import Evaluation, aligned
from voxbayes.core.files import PathLike, protecting_inputs, write_text
from voxbayes.data.formats.labels import write_skipped
from voxbayes.data.formats.reader import Reader
from voxbayes.data.formats.trial_lists import write_scores, write_trials
from voxbayes.data.scores import Scores
from voxbayes.experiments.branches import Branch, train_branch
from voxbayes.experiments.folder import OutputFolder
from voxbayes.experiments.fusion import Fused, fuse
from voxbayes.experiments.papers import bilibili, darts, dku, graph, thu
from voxbayes.experiments.run import Run
from voxbayes.experiments.settings import Settings
from voxbayes.experiments.stages import Stages
from voxbayes.system.system import System

log = logging.getLogger(__name__)
_PAPERS: dict[str, Callable[[Run], Fused]] = {
    "thu": thu.systems,
    "dku": dku.systems,
    "bilibili": bilibili.systems,
    "graph": graph.systems,
    "darts": darts.systems,
}


@dataclass(frozen=True)
class Result:
    """`evaluation` is None if the trials have no labels. `table` compares the systems of a recipe that has several."""

    system: System = field(repr=False)
    scores: Scores
    evaluation: Evaluation | None
    table: list[list[str]] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        measures = str(self.evaluation or "The trials have no labels, so nothing is measured.")
        return f"{measures}\n\n{aligned(self.table)}" if self.table else measures


def run_recipe(settings: Settings, folder: PathLike, reader: Reader | None = None, *, skip_bad: bool = False) -> Result:
    """Train, calibrate and evaluate a system, as `voxbayes run` does. Run again, it redoes only what changed.

    Args:
        settings: A recipe, whose section `data` names the files.
        folder: Gets scores.txt, key.txt, system.h5, metrics.json and settings.toml, beside each stage's output.
        reader: The options for reading the files, such as a channel or further labels.
        skip_bad: Whether to leave out bad recordings, and list them in skipped.tsv.
    """
    return run_stages(settings, Stages(OutputFolder(folder), {} if skip_bad else None), reader or Reader())


def run_stages(settings: Settings, stages: Stages, reader: Reader) -> Result:
    with protecting_inputs():
        run = Run.checked(settings, stages, reader)
        fused = _PAPERS.get(run.recipe.paper, _all_branches)(run)
        scores = fused.scores
        evaluation = None if scores.trials.target is None else run.recipe.reporting.evaluate(scores)
        result = Result(fused.system, scores, evaluation, run.table.rows)
        _save(run, result)
    return result


def _all_branches(run: Run) -> Fused:
    """A branch for each extractor, and all under one calibration. A study of networks also gets their table."""
    run.stages.folder.claim("calibration.h5", *(f"{own.file_stem('backend')}.h5" for own in run.extractors))
    branches: list[Branch] = []
    for extractor in run.extractors:
        branches.append(train_branch(extractor, run.recipe.backend, tuned_on_dev=run.recipe.tunes_on_dev))
        if run.recipe.study:
            run.table.add(extractor.name, branches[-1].scores(), 1 if len(branches) > 1 else None)
    fused = fuse(branches, run.recipe, stored=True)
    if run.recipe.study:
        run.table.add("Fusion" if len(branches) > 1 else "+ calibration", fused.ratios, 1)
    return fused


def _save(run: Run, result: Result) -> None:
    writing = run.stages.folder.writing
    if result.system.calibration is None:
        run.stages.folder.remove("calibration.h5")  # an earlier run's
    with writing("system.h5") as path:
        result.system.save(path)
    with writing("key.txt") as path:
        write_trials(path, result.scores.trials)
    for name in ("scores.h5", "scores.txt"):
        with writing(name) as path:
            write_scores(path, result.scores)
    with writing("metrics.json") as path:
        write_text(path, json.dumps(result.evaluation and result.evaluation.to_dict(), indent=2) + "\n")
    if run.stages.skipped is not None:
        with writing("skipped.tsv") as path:
            write_skipped(path, run.stages.skipped)
    with writing("settings.toml") as path:
        write_text(path, run.recipe.used.to_toml())
