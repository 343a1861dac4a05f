"""Calibration and fusion: one or more systems' scores, and quality measures, to one log likelihood ratio."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self, overload

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from voxbayes.backend.calibration.inputs import Key, Systems, in_trained_order, joined, listed
from voxbayes.backend.calibration.maps import PAV, Boosted, Logistic, Sharpness
from voxbayes.backend.calibration.population import Population, Scale
from voxbayes.backend.calibration.quality import Columns, best_length, quality_columns
from voxbayes.backend.calibration.support import Departure, Support, trust
from voxbayes.backend.calibration.validation import (
    Validation,
    cross_predict,
    margin_matrix,
    refuse_training_speakers,
    sample_trials,
    within_sessions,
)
from voxbayes.backend.metrics.conditions import Speakers, speakers_of
from voxbayes.backend.metrics.evaluation import evaluate
from voxbayes.backend.metrics.measures import check_both_classes
from voxbayes.compute import parallel
from voxbayes.core.component import Component, Fitted, NonNegative, Prior, derived, register
from voxbayes.core.tree import Node
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Trials
from voxbayes.errors import InputError, some

log = logging.getLogger(__name__)
ONE_SESSION_RATIO = 10.0  # the most that is claimed if no same-speaker trial crossed sessions
_PAV_SHARE = {"pav": 1.0, "blend": 0.75}
_WORTHWHILE = 0.99  # greedy selection goes on while a system multiplies the held-out Cllr by less


class Uninformative(InputError):
    """The scores say nothing of speakers whom the calibration has not seen."""


@register
@dataclass(eq=False)
class Calibration(Component):
    """Turns scores into natural-log likelihood ratios, and fuses the scores of several systems.

    Args:
        model: Each starts with logistic regression; "pav" bends its output, and "xgboost" corrects it with trees.
            "blend" keeps a quarter of the line beside PAV: outlying scores are tempered, and no two become a tie.
        quality: The quality measures that move the offset, such as "duration", "acoustics" or "segments".
        prior: The share of the training weight that target trials get.
        weights: Fixed shares for the systems, one each, after each is divided by its deviation.
        greedy: Whether to keep only the systems that lower the held-out Cllr.
        min_duration: The d_min in the duration measure ln(d − d_min), in seconds.
        quality_scale: Whether the quality measures move the scale too.
        guarded: Whether to bound the ratios by what the calibration's speakers support, and to shrink them toward 1
            for recordings or scores unlike those that it saw.
        max_ratio: A further bound R: guarded ratios stay between 1/R and R.

    Examples:
        >>> labels = np.arange(2000) < 500
        >>> scores = np.random.default_rng(0).normal(10 + 3 * labels)  # 11.5 is as likely in either class
        >>> Calibration("logistic").fit(scores, labels).apply([10.0, 13.0]).round()
        array([-4.,  4.])
    """

    model: Literal["blend", "logistic", "pav", "xgboost"] = "blend"
    quality: Sequence[str] = ()
    prior: Prior = 0.5
    weights: Sequence[float] | None = None
    greedy: bool = False
    min_duration: NonNegative = 1.0
    quality_scale: bool = False
    guarded: bool = True
    max_ratio: Annotated[float, msgspec.Meta(ge=2)] | None = None

    scales_ = Fitted[list[Scale]]()
    population_ = Fitted[Population]()
    support_ = Fitted[Support]()
    held_out_cllr_ = Fitted[float | None](None)
    validation_ = Fitted[Validation | None](None)
    margin_ = Fitted[np.ndarray | None](None)  # (inputs + 1, any): gives a ratio's interval, as `margin_matrix` says
    length_ = Fitted[str]("duration")
    measures_ = Fitted[list[str]]()
    mixing_ = Fitted[np.ndarray]()  # (columns, inputs): drops systems, or merges them by weight
    sharpness_ = Fitted[Sharpness]()
    logistic_ = Fitted[Logistic]()
    pav_ = Fitted[PAV]()
    boosted_ = Fitted[Boosted]()

    implied_by_format_1: ClassVar[Mapping[str, object]] = {"quality_scale": False, "guarded": True, "max_ratio": None}

    @classmethod
    def migrate(cls, node: Node) -> None:
        if "population_" in node.children:
            seen = node.children["population_"].settings
            shortest = [low for low, _ in seen["durations"].values()]
            node.children["support_"] = Support.of_headers(shortest, seen["sample_rates"]).to_node()

    def fit(
        self,
        scores: Systems,
        key: Key = None,
        *,
        names: Sequence[str] | None = None,
        population: str = "",
        allow_shared_speakers: bool = False,
        groups: int = 4,
    ) -> Self:
        """Train on one system's scores, or on the fusion of several.

        Args:
            scores: Scores or a (trials,) array, or a list with one of those for each system.
            key: The labelled trials, by default the scores' own. Arrays of scores take a (trials,) array of labels.
            names: One for each system.
            population: A description of the speakers, which every verdict repeats.
            allow_shared_speakers: Whether to accept trials of speakers whom the back end was trained on.
            groups: For `validation_`, the speakers are dealt into so many groups, and each pair of groups is held out
                in turn. More take longer, and are less pessimistic.
        """
        systems, names = joined(scores, key, names)
        trials = systems[0].trials
        check_both_classes(trials.labels)
        if not allow_shared_speakers:
            refuse_training_speakers(systems, names)
        speakers = None if trials.is_anonymous and not self.greedy else speakers_of(trials)
        length = best_length(systems[0])
        quality = quality_columns(systems, self.quality, length, self.min_duration)
        columns = _stack(systems, quality)
        self.length_, self.measures_ = length, list(quality)
        self.scales_ = [Scale.of(system, name) for system, name in zip(systems, names, strict=True)]
        self.population_ = Population.of(trials, speakers, population)
        self.support_ = self._support(trials, speakers)
        self._fit_columns(columns, len(systems), trials.labels, speakers)
        self._validate(columns, len(systems), trials.labels, speakers, groups)
        if self.max_ratio is None and self.guarded and within_sessions(trials):
            log.warning(
                "Every same-speaker trial lies within one session, which makes voices look far steadier than they "
                f"are, so no ratio will pass {ONE_SESSION_RATIO:g}. Calibrate on speakers who have several sessions."
            )
        if len(systems) == 1 and systems[0].values[trials.labels].mean() < systems[0].values.mean():
            log.warning("Targets score lower than non-targets. Check that the key's labels are not reversed.")
        return self

    @overload
    def apply(
        self, scores: Scores | Sequence[Scores], trials: Trials | None = ..., *, names: Sequence[str] | None = ...
    ) -> Scores: ...
    @overload
    def apply(self, scores: ArrayLike, trials: None = ..., *, names: Sequence[str] | None = ...) -> np.ndarray: ...

    def apply(
        self, scores: Systems, trials: Trials | None = None, *, names: Sequence[str] | None = None
    ) -> Scores | np.ndarray:
        """A natural-log likelihood ratio for each trial: Scores for Scores, and a (trials,) array for arrays.

        Args:
            scores: As in `fit`, from the same systems.
            trials: Those to calibrate, by default the first system's.
            names: One for each system, to match them to those of `fit`.
        """
        first = listed(scores)[0]
        if not isinstance(first, Scores):
            trials = Trials.anonymous(np.zeros(np.shape(first), bool))
        llrs, departures = self.assess(scores, trials, names=names)
        for departure in departures:
            share = f"{departure.noticeable.sum():,} of {len(llrs):,}"
            log.warning(f"{departure.reason} The ratios of {share} trials are shrunk toward 1.")
        return llrs if isinstance(first, Scores) else llrs.values

    def assess(
        self, scores: Systems, trials: Trials | None = None, *, names: Sequence[str] | None = None
    ) -> tuple[Scores, list[Departure]]:
        """What `apply` gives for `scores`, `trials` and `names`, and the reasons for which ratios were shrunk."""
        systems, columns, departures = self._prepared(scores, trials, names)
        llrs = self._guarded(self._apply_columns(columns, len(systems)), departures)
        noticeable = [departure for departure in departures if departure.noticeable.any()]
        return Scores(systems[0].trials, llrs, source=self._source, calibrated=True), noticeable

    def intervals(self, scores: Scores | Sequence[Scores]) -> np.ndarray | None:
        """(trials, 2): where each log likelihood ratio would lie, at 95%, had other speakers calibrated the system.

        None for a calibration that was stored without what this needs.
        """
        if self.margin_ is None:
            return None
        systems, columns, departures = self._prepared(scores, None, None)
        inputs = self._inputs(columns, len(systems))
        linear = self.logistic_.apply(inputs)
        margin = np.linalg.norm(inputs @ self.margin_[:-1] + self.margin_[-1], axis=1)
        return np.column_stack(
            [self._guarded(self._bent(linear + own, inputs), departures) for own in (-margin, margin)]
        )

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and the highest likelihood ratio that it can give, if there are such."""
        lowest, highest = self.support_.lowest, self.support_.highest
        return (lowest, highest) if self.guarded and lowest and highest else None

    def held_out(self, scores: Systems, key: Trials | None = None, *, names: Sequence[str] | None = None) -> Scores:
        """Each trial's log likelihood ratio from a calibration like this one that saw neither of its speakers.

        `scores`, `key` and `names` are as in `fit`.
        """
        systems, _ = joined(scores, key, names)
        trials = systems[0].trials
        check_both_classes(trials.labels)
        speakers = speakers_of(trials)
        columns = _stack(systems, quality_columns(systems, self.quality, best_length(systems[0]), self.min_duration))

        def predict(trained: np.ndarray, tested: np.ndarray) -> np.ndarray:
            inner = speakers.take(trained)
            fold = self.clone()._fit_columns(columns[trained], len(systems), trials.labels[trained], inner)
            return fold._apply_columns(columns[tested], len(systems))

        llrs = cross_predict(predict, speakers, trials.labels)
        llrs = self._support(trials, speakers).bound(llrs) if self.guarded else llrs
        # The fitted calibration's fingerprint, so that a fusion trained on these accepts what `apply` gives.
        return Scores(trials, llrs, source=self.fingerprint if hasattr(self, "scales_") else None, calibrated=True)

    def terms(self) -> dict[str, float]:
        """The linear part's weight on each input."""
        systems, inputs = [scale.name for scale in self.scales_], self.mixing_.shape[1]
        weights = self.mixing_ @ self.logistic_.weights_[:inputs]
        terms = dict(zip([*systems, *self.measures_], weights.tolist(), strict=True))
        if self.quality_scale:
            names = [f"log scale by {measure}" for measure in self.measures_]
            terms["scaled offset"] = float(self.logistic_.weights_[inputs])
            terms |= dict(zip(names, self.sharpness_.weights_.tolist(), strict=True))
        return terms | {"offset": self.logistic_.offset_}

    @derived
    def _source(self) -> str:
        """The fingerprint, which takes longer than a trial."""
        return self.fingerprint

    def _prepared(
        self, scores: Systems, trials: Trials | None, names: Sequence[str] | None
    ) -> tuple[list[Scores], np.ndarray, list[Departure]]:
        """The systems in their trained order, their columns, and the ways in which their trials lie outside."""
        self.require_fitted()
        systems = in_trained_order(*joined(scores, trials, names), self.scales_)
        departures = []
        if self.guarded:
            departures = self.support_.departures(systems[0].trials)
            for scale, system in zip(self.scales_, systems, strict=True):
                departures += scale.departures(system.values)
        return systems, _stack(systems, self._trained_measures(systems)), departures

    def _guarded(self, llrs: np.ndarray, departures: list[Departure]) -> np.ndarray:
        return self.support_.bound(llrs) * trust(departures) if self.guarded else llrs

    def _trained_measures(self, systems: list[Scores]) -> Columns:
        quality = quality_columns(systems, self.quality, self.length_, self.min_duration)
        unseen = [name for name in quality if name not in self.measures_ and " = " in name]
        if unseen:
            raise InputError(f"the calibration never saw {some(unseen)}. Train it on trials that include them.")
        absent = [name for name in self.measures_ if name not in quality and " = " not in name]
        if absent:
            raise InputError(f"the scores lack {some(absent)}, which the calibration was trained with. Score to .h5.")
        zeros = np.zeros(len(systems[0]))
        return {name: quality.get(name, zeros) for name in self.measures_}

    def _support(self, trials: Trials, speakers: Speakers | None) -> Support:
        return Support.of(
            trials, speakers, self.max_ratio or (ONE_SESSION_RATIO if within_sessions(trials) else np.inf)
        )

    def _validate(
        self, columns: np.ndarray, systems: int, labels: np.ndarray, speakers: Speakers | None, groups: int
    ) -> None:
        """Learn, from a sample of the trials, how the fitted calibration does on other speakers."""
        rows, speakers = sample_trials(speakers, labels)
        columns, labels = columns[rows] * self.mixing_.any(axis=1), labels[rows]  # without what `greedy` dropped

        def predict(trained: np.ndarray, tested: np.ndarray) -> np.ndarray:
            fold = self.clone(greedy=False)._fit_columns(columns[trained], systems, labels[trained], None)
            return self._guarded(fold._apply_columns(columns[tested], systems), [])

        validation = Validation.of(predict, speakers, labels, groups)
        if validation and validation.cllr >= 1:
            raise Uninformative(
                f"on speakers whom it has not seen, this calibration has a Cllr of {validation.cllr:.2f}, and "
                "answering 1 to every trial has 1. Check the key and the scores, add speakers, or use fewer quality "
                "measures."
            )
        self.validation_, self.held_out_cllr_ = validation, validation.cllr if validation else None
        inputs = self._inputs(columns, systems)
        self.margin_ = margin_matrix(inputs, self.logistic_.apply(inputs), labels, speakers, self.prior)

    def _fit_columns(self, columns: np.ndarray, systems: int, labels: np.ndarray, speakers: Speakers | None) -> Self:
        """The first `systems` columns are scores, and the rest are quality measures."""
        self.mixing_ = np.eye(columns.shape[1])
        if self.weights is not None:
            if self.greedy or len(self.weights) != systems:
                raise InputError(f"weights must hold one number for each of the {systems} systems, without greedy.")
            shares = np.divide(self.weights, columns[:, :systems].std(axis=0).clip(1e-30))
            self.mixing_ = np.column_stack([self.mixing_[:, :systems] @ shares, self.mixing_[:, systems:]])
        elif self.greedy and speakers:
            chosen = self._select(columns, systems, labels, speakers)
            self.mixing_ = self.mixing_[:, [*chosen, *range(systems, columns.shape[1])]]
        if self.quality_scale:
            self.sharpness_ = Sharpness(self.prior).fit(*self._mixed(columns, systems), labels)
        inputs = self._inputs(columns, systems)
        self.logistic_ = Logistic(self.prior).fit(inputs, labels)
        linear = self.logistic_.apply(inputs)
        if self.model in _PAV_SHARE:
            self.pav_ = PAV().fit(linear, labels)
        if self.model == "xgboost":
            rising = 1 + self.mixing_.shape[1] - (columns.shape[1] - systems)
            self.boosted_ = Boosted(self.prior).fit(np.column_stack([linear, inputs]), labels, rising)
        return self

    def _inputs(self, columns: np.ndarray, systems: int) -> np.ndarray:
        """Of the regression: the mixed scores and the quality measures, which may also scale them all."""
        return self.sharpness_.apply(*self._mixed(columns, systems)) if self.quality_scale else columns @ self.mixing_

    def _mixed(self, columns: np.ndarray, systems: int) -> tuple[np.ndarray, np.ndarray]:
        """The scores after mixing, and the quality measures."""
        quality = columns[:, systems:]
        return columns[:, :systems] @ self.mixing_[:systems, : self.mixing_.shape[1] - quality.shape[1]], quality

    def _apply_columns(self, columns: np.ndarray, systems: int) -> np.ndarray:
        def block(rows: slice) -> np.ndarray:
            inputs = self._inputs(columns[rows], systems)
            return self._bent(self.logistic_.apply(inputs), inputs)

        return parallel.map_rows(block, len(columns), 1 << 15)

    def _bent(self, linear: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """What the model makes of the regression's output. It rises with that."""
        if self.model == "xgboost":
            return self.boosted_.apply(np.column_stack([linear, inputs]))
        share = _PAV_SHARE.get(self.model)
        return share * self.pav_.apply(linear) + (1 - share) * linear if share else linear

    def _select(self, columns: np.ndarray, systems: int, labels: np.ndarray, speakers: Speakers) -> list[int]:
        """Add the system that most lowers the held-out Cllr, while one does."""

        def cllr(chosen: list[int]) -> float:
            inputs = columns[:, [*chosen, *range(systems, columns.shape[1])]]

            def predict(trained: np.ndarray, tested: np.ndarray) -> np.ndarray:
                return Logistic(self.prior).fit(inputs[trained], labels[trained]).apply(inputs[tested])

            return evaluate(cross_predict(predict, speakers, labels, groups=5), labels).cllr

        chosen, best = list[int](), np.inf
        while len(chosen) < systems:
            cost, system = min((cllr([*chosen, k]), k) for k in range(systems) if k not in chosen)
            if cost > _WORTHWHILE * best:
                break
            chosen, best = [*chosen, system], cost
        return sorted(chosen)


def _stack(systems: list[Scores], quality: Columns) -> np.ndarray:
    return np.column_stack([*(system.values.astype(np.float64) for system in systems), *quality.values()])
