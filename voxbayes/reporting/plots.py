"""Plots, each on a matplotlib axis. Those of scores take Scores and a key, or arrays of scores and labels."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.backend.metrics.curve import Curve, softplus
from voxbayes.backend.metrics.evaluation import keyed
from voxbayes.backend.metrics.measures import Ranking
from voxbayes.core.checks import check_choice
from voxbayes.core.files import write_bytes
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Trials

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from voxbayes.ladder.pseudo_labels import PseudoLabeler

Key: TypeAlias = Trials | ArrayLike | None
_POINTS = 1000
_SIZE = (5.4, 3.9)  # inches
_MARGINS = {"left": 0.135, "right": 0.97, "bottom": 0.125, "top": 0.92}
_DET_TICKS = np.array([0.01, 0.1, 1, 5, 20, 50])
_CLASSES = {"Target": "#1b7837", "Non-target": "#762a83"}


def axis_or_new(axis: "Axes | None") -> "Axes":
    if axis is None:
        from matplotlib import pyplot

        axis = pyplot.gca()
    axis.grid(alpha=0.3)
    return axis


def _start(scores: Scores | ArrayLike, key: Key, axis: "Axes | None") -> tuple[list[np.ndarray], "Axes"]:
    """The sorted scores of each class, and the axis to draw on."""
    joined = keyed(scores, key)
    return Ranking(joined.values, joined.trials.labels).classes, axis_or_new(axis)


def _share_below(ordered: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, thresholds) / len(ordered)


def plot_det(
    scores: Scores | ArrayLike, key: Key = None, *, axis: "Axes | None" = None, label: str | None = None
) -> "Axes":
    """Miss rate against false-alarm rate, on normal-deviate scales, with the EER marked.

    Martin and others, "The DET curve in assessment of detection task performance", Eurospeech 1997.

    `scores` and `key` are as in `evaluate`. `axis` is by default the current one, and `label` goes in the legend.
    """
    from scipy.special import ndtri

    classes, axis = _start(scores, key, axis)
    curve = Curve.of_sorted(*classes)
    miss, false_alarm = (ndtri(rate.clip(1e-7, 1 - 1e-7)) for rate in curve.rates)
    shown = np.unique(np.searchsorted(miss - false_alarm, np.linspace(-10, 10, 2 * _POINTS)).clip(max=len(miss) - 1))
    (line,) = axis.plot(false_alarm[shown], miss[shown], label=label and f" {label}")  # a leading _ would hide it
    axis.plot(*[ndtri(max(curve.eer(), 1e-7))] * 2, "o", color=line.get_color(), markersize=4)
    ticks = ndtri(_DET_TICKS / 100)
    names = [f"{tick:g}" for tick in _DET_TICKS]
    limits = ndtri([1e-4, 0.8])
    axis.set(xticks=ticks, xticklabels=names, yticks=ticks, yticklabels=names, xlim=limits, ylim=limits)
    axis.set(xlabel="False alarms (%)", ylabel="Misses (%)", title="Detection error trade-off")
    if label:
        for text in axis.legend(loc="upper right", fontsize="small").get_texts():
            text.set_parse_math(False)
    return axis


def plot_histograms(scores: Scores | ArrayLike, key: Key = None, *, axis: "Axes | None" = None) -> "Axes":
    """The densities of the target and of the non-target scores.

    `scores` and `key` are as in `evaluate`. `axis` is by default the current one.
    """
    classes, axis = _start(scores, key, axis)
    edges = np.histogram_bin_edges(np.array([np.quantile(own, [0.0005, 0.9995]) for own in classes], np.float64), 80)
    for (name, color), own in zip(_CLASSES.items(), classes, strict=True):
        density = np.histogram(own, edges)[0] / len(own) / np.diff(edges)
        axis.stairs(density, edges, fill=True, alpha=0.5, label=name, color=color)
    axis.set(xlabel="Score", ylabel="Density", title="Score distributions")
    axis.legend()
    return axis


def plot_tippett(
    scores: Scores | ArrayLike, key: Key = None, *, axis: "Axes | None" = None, calibrated: bool = True
) -> "Axes":
    """The share of target trials below each log10 likelihood ratio, and of non-target trials at or above it.

    `scores` and `key` are as in `evaluate`. `axis` is by default the current one. Scores that are not `calibrated` are
    drawn on their own scale.
    """
    (targets, others), axis = _start(scores, key, axis)
    ends = [np.quantile(own, [0.001, 0.999]) for own in (targets, others)]
    grid = np.linspace(np.min(ends), np.max(ends), _POINTS)
    shares = _share_below(targets, grid), 1 - _share_below(others, grid)
    for (name, color), share in zip(_CLASSES.items(), shares, strict=True):
        axis.plot(grid / np.log(10) if calibrated else grid, share, label=name, color=color)
    if calibrated:
        axis.axvline(0, color="gray", linewidth=0.8)
    axis.set(xlabel="log10 likelihood ratio" if calibrated else "Score", ylabel="Share of trials", title="Tippett plot")
    axis.legend()
    return axis


def plot_bayes_error(scores: Scores | ArrayLike, key: Key = None, *, axis: "Axes | None" = None) -> "Axes":
    """The normalised cost at every prior: with the scores read as likelihood ratios, and at the best threshold.

    `scores` and `key` are as in `evaluate`. `axis` is by default the current one.
    """
    (targets, others), axis = _start(scores, key, axis)
    log_odds = np.linspace(-7, 7, 141)
    curve = Curve.of_sorted(targets, others)
    priors = 1 / (1 + np.exp(-log_odds))
    errors = priors * _share_below(targets, -log_odds) + (1 - priors) * (1 - _share_below(others, -log_odds))
    axis.plot(log_odds, errors / np.minimum(priors, 1 - priors), label="Actual")
    axis.plot(log_odds, [curve.min_dcf(prior) for prior in priors], "--", label="Minimum")
    axis.axhline(1, color="gray", linewidth=0.8)
    axis.set(xlabel="Prior log odds", ylabel="Normalised cost", title="Bayes error rate", ylim=(0, 1.25))
    axis.legend()
    return axis


def plot_ece(scores: Scores | ArrayLike, key: Key = None, *, axis: "Axes | None" = None) -> "Axes":
    """The empirical cross-entropy at every prior; at even odds it is Cllr.

    Ramos and Gonzalez-Rodriguez, "Reliable support: measuring calibration of likelihood ratios", 2013.

    Beside it stand that of the same scores perfectly calibrated, and that of answering 1 to every trial.

    `scores` and `key` are as in `evaluate`. `axis` is by default the current one.
    """
    classes, axis = _start(scores, key, axis)
    log_odds = np.linspace(-4, 4, 81) * np.log(10)
    priors = 1 / (1 + np.exp(-log_odds))

    def entropy(llrs: np.ndarray, targets: np.ndarray, others: np.ndarray) -> np.ndarray:
        """From each class's share of the trials at each of these ratios."""
        odds = log_odds[:, None] + llrs
        return (priors * (softplus(-odds) @ targets) + (1 - priors) * (softplus(odds) @ others)) / np.log(2)

    edges = np.linspace(min(own[0] for own in classes) - 1e-3, max(own[-1] for own in classes) + 1e-3, _POINTS)
    shares = (np.diff(_share_below(own, edges)) for own in classes)
    pools = [mass / mass.sum() for mass in Curve.of_sorted(*classes).hull]
    best = np.log(pools[0].clip(1e-300)) - np.log(pools[1].clip(1e-300))
    axis.plot(log_odds / np.log(10), entropy((edges[1:] + edges[:-1]) / 2, *shares), label="Actual")
    axis.plot(log_odds / np.log(10), entropy(best, *pools), "--", label="Perfectly calibrated")
    axis.plot(log_odds / np.log(10), entropy(np.zeros(1), np.ones(1), np.ones(1)), ":", color="gray", label="Always 1")
    axis.set(xlabel="log10 prior odds", ylabel="Bits", title="Empirical cross-entropy", ylim=(0, None))
    axis.legend()
    return axis


def plot_speaker_count(labeler: "PseudoLabeler", *, axis: "Axes | None" = None) -> "Axes":
    """A fitted `labeler`'s silhouette, and the cosine curve whose elbow DKU read by eye, against the count.

    `axis` is by default the current one.
    """
    axis = axis_or_new(axis)
    counts, silhouettes, cosines = labeler.curve_.T
    axis.semilogx(counts, silhouettes, label="Silhouette")
    axis.semilogx(counts, cosines, label="Cosine to the centroid")
    axis.axvline(labeler.count_, color="gray", linestyle="--", label=f"{labeler.count_:,} speakers")
    axis.set(xlabel="Clusters", title="Number of speakers")
    axis.legend()
    return axis


def render(draw: Callable[["Axes"], object], format: str, size: tuple[float, float] = _SIZE) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(size, dpi=130, layout=None if size == _SIZE else "constrained")  # which draws everything twice
    file = io.BytesIO()
    draw(figure.subplots(gridspec_kw=_MARGINS if size == _SIZE else None))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a name in a script that the font lacks
        figure.savefig(file, format=format, metadata={"Date": None, "Creator": None} if format == "svg" else None)
    return file.getvalue()


def save_plot(path: Path, draw: Callable[["Axes"], object], size: tuple[float, float] = _SIZE) -> None:
    format = path.suffix.lower().lstrip(".")
    check_choice("kind of picture", format, ("png", "svg", "pdf"))
    write_bytes(path, render(draw, format, size))
