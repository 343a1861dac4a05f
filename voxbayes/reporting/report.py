"""One self-contained HTML page on a system's scores."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from voxbayes.backend.metrics.conditions import condition
from voxbayes.backend.metrics.results import Evaluation
from voxbayes.core.files import PathLike, reading, sha256_of
from voxbayes.data.scores import Scores
from voxbayes.reporting import plots
from voxbayes.reporting.page import Draw, Rows, figures, heading, now, paragraph, table, write_page
from voxbayes.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WORST = 10
_MOST_CURVES = 10  # in one plot, for which matplotlib has so many colours
_KINDS = {True: "natural-log likelihood ratios", False: "uncalibrated", None: "not known to be calibrated"}


def write_report(
    path: PathLike,
    systems: Mapping[str, Scores],
    evaluation: Evaluation,
    tables: Sequence[tuple[str, Rows]] = (),
    *,
    files: Sequence[PathLike] = (),
) -> None:
    """Write one self-contained HTML page on a system: its measures, thresholds, plots and worst trials.

    Args:
        path: The page.
        systems: Scores with labels, by name. The page is about the first, and the others join its DET plot.
        evaluation: What `evaluate` gave for the first.
        tables: Further titles, each with its rows of cells.
        files: The inputs, which are listed with their SHA-256.
    """
    name, scores = next(iter(systems.items()))
    counted = evaluation.protocol.counted(scores.trials)
    if counted is not None:
        systems = {label: system.take(counted) for label, system in systems.items()}
        scores = systems[name]
    values, labels = scores.values, scores.trials.labels

    def det(axis: "Axes") -> None:
        for label, system in systems.items():
            plots.plot_det(system.values, system.trials.labels, axis=axis, label=label)

    drawings: dict[str, Draw] = {
        "DET curve": det,
        "Score histograms": lambda axis: plots.plot_histograms(values, labels, axis=axis),
        "Tippett plot": lambda axis: plots.plot_tippett(values, labels, axis=axis, calibrated=bool(scores.calibrated)),
        "Bayes error-rate plot": lambda axis: plots.plot_bayes_error(values, labels, axis=axis),
    }
    parts = [heading("Measures"), table(evaluation.rows()), *map(paragraph, evaluation.notes())]
    parts += [heading("Thresholds"), table(evaluation.threshold_rows()), paragraph(evaluation.threshold_note())]
    parts += [heading(title) + table(rows) for title, rows in tables]
    parts += [heading("Plots"), figures(drawings)]
    if evaluation.conditions:
        by_column = {f"DET curves by {column}": partial(_det_by, scores, column) for column in evaluation.protocol.by}
        parts += [heading("By condition"), table(evaluation.condition_rows()), figures(by_column)]
    parts += [heading("Lowest target scores"), table(_worst(scores, True))]
    parts += [heading("Highest non-target scores"), table(_worst(scores, False))]
    parts += [heading("Provenance"), table(_provenance(systems, files), header=False)]
    write_page(path, f"Evaluation of {name}", parts)


def _det_by(scores: Scores, column: str, axis: "Axes") -> None:
    """A curve for each value that has both classes; of many values, for those with the most targets."""
    (codes, levels), labels = condition(scores.trials, column), scores.trials.labels
    targets, others = (np.bincount(codes[own], minlength=len(levels)) for own in (labels, ~labels))
    usable = [code for code in np.argsort(-targets, kind="stable") if targets[code] and others[code]]
    shown = usable[:_MOST_CURVES]
    for code in sorted(shown, key=levels.__getitem__):
        plots.plot_det(
            scores.values[codes == code], labels[codes == code], axis=axis, label=levels[code] or "not known"
        )
    left_out = f": {len(shown)} of {len(levels)}" if len(shown) < len(levels) else ""
    axis.set_title(f"By {column}{left_out}", parse_math=False)


def _provenance(systems: Mapping[str, Scores], files: Sequence[PathLike]) -> Rows:
    rows = []
    for name, scores in systems.items():
        model = f", from the model with fingerprint {scores.source}" if scores.source else ""
        rows.append(["Scores", f"{name}: {_KINDS[scores.calibrated]}{model}"])
    for path in files:
        with reading(path):
            rows.append(["File", f"{path}, SHA-256 {sha256_of(path)}"])
    return [*rows, ["Software", f"voxbayes {__version__}"], ["Date", now()]]


def _worst(scores: Scores, target: bool) -> Rows:
    trials = scores.trials
    rows = np.flatnonzero(scores.trials.labels == target)
    badness = scores.values[rows] * (1 if target else -1)
    worst = np.argpartition(badness, min(_WORST, len(rows)) - 1)[:_WORST]
    body = [
        [trials.enroll.ids[trials.i[k]], trials.test.ids[trials.j[k]], f"{scores.values[k]:.4g}"]
        for k in rows[worst[np.argsort(badness[worst])]]
    ]
    return [["Enrolment", "Test", "Score"], *body]
