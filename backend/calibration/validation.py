"""How far a calibration can be trusted: held-out speakers, its weights' uncertainty, and trials that flatter it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from voxbayes.backend.calibration.maps import prior_weights
from voxbayes.backend.heard import HEARD
from voxbayes.backend.metrics.bootstrap import LEVEL, target_speakers
from voxbayes.backend.metrics.conditions import Speakers
from voxbayes.backend.metrics.curve import Curve, bayes_threshold, softplus
from voxbayes.backend.metrics.measures import Ranking
from voxbayes.backend.metrics.thresholds import OperatingPoint, operating_points
from voxbayes.core.component import Component, Fitted, derived, register
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Trials
from voxbayes.errors import InputError, some

_TESTED = 5000, 30_000  # target and non-target trials that stand for all
_LEAST_FALSE_ACCEPTS = 3  # behind a threshold
_STRONG = 100  # a ratio


class TooFewSpeakers(InputError):
    """Some fold of a cross-validation has trials of one class only."""


def cross_predict(
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray], speakers: Speakers, labels: np.ndarray, groups: int = 8
) -> np.ndarray:
    """Each trial's value from `predict(training rows, test rows)`, where no training row has one of its speakers.

    Speakers are dealt into groups, most target trials first, and one model serves each pair of groups.
    """
    group = np.empty(speakers.count, np.int8)
    busiest = np.argsort(-np.bincount(speakers.enroll[labels], minlength=speakers.count), kind="stable")
    group[busiest] = np.arange(speakers.count) % groups
    enroll, test = group[speakers.enroll], group[speakers.test]
    low, high, values = np.minimum(enroll, test), np.maximum(enroll, test), np.empty(len(labels))
    for a, b in combinations_with_replacement(range(groups), 2):
        if (tested := np.flatnonzero((low == a) & (high == b))).size:
            trained = np.flatnonzero((low != a) & (low != b) & (high != a) & (high != b))
            if not 0 < labels[trained].sum() < len(trained):
                raise TooFewSpeakers(
                    f"{speakers.describe()} are too few to cross-validate: without the two speakers of a trial, "
                    "both target and non-target trials must remain. Add speakers."
                )
            values[tested] = predict(trained, tested)
    return values


def sample_trials(speakers: Speakers | None, labels: np.ndarray) -> tuple[np.ndarray, Speakers]:
    """Rows that stand for all, and their speakers. Without `speakers`, every trial is taken to have its own."""
    rng, classes = np.random.default_rng(0), (np.flatnonzero(labels), np.flatnonzero(~labels))
    drawn = [rng.choice(own, min(len(own), most), replace=False) for own, most in zip(classes, _TESTED, strict=True)]
    rows = np.sort(np.concatenate(drawn))
    if speakers:
        return rows, speakers.take(rows)
    return rows, Speakers(np.arange(len(rows)), np.arange(len(rows)), len(rows), inferred=True)


@register
@dataclass(eq=False)
class Validation(Component):
    """The sorted log likelihood ratios of a calibration's trials, each from a fit that saw neither of its speakers."""

    targets_ = Fitted[np.ndarray]()
    nontargets_ = Fitted[np.ndarray]()
    pairs_ = Fitted[int]()  # of different speakers, behind the non-target trials

    @classmethod
    def of(
        cls,
        predict: Callable[[np.ndarray, np.ndarray], np.ndarray],
        speakers: Speakers,
        labels: np.ndarray,
        groups: int,
    ) -> Self | None:
        """The arguments are those of `cross_predict`. None if the speakers are too few."""
        try:
            llrs = cross_predict(predict, speakers, labels, groups).astype(np.float32)
        except TooFewSpeakers:
            return None
        validation = cls()
        validation.targets_, validation.nontargets_ = np.sort(llrs[labels]), np.sort(llrs[~labels])
        validation.pairs_ = speakers.take(~labels).distinct_pairs()
        return validation

    @derived
    def ranking(self) -> Ranking:
        llrs = np.concatenate([self.targets_, self.nontargets_])
        return Ranking(llrs, np.arange(len(llrs)) < len(self.targets_))

    @property
    def cllr(self) -> float:
        return float((softplus(-self.targets_).mean() + softplus(self.nontargets_).mean()) / np.log(4))

    def operating_point(self, false_accept: float) -> OperatingPoint:
        """The lowest threshold that accepts at most this share of the non-target trials, with its errors."""
        least = max(_LEAST_FALSE_ACCEPTS / len(self.nontargets_), 1 / self.pairs_)
        if false_accept < least:
            raise InputError(
                f"a false-accept rate of {false_accept:.2g} for each comparison cannot be shown on the calibration's "
                f"{self.pairs_:,} pairs of speakers, which reach down to {least:.2g}. Calibrate on more speakers, or "
                "allow a higher rate."
            )
        return operating_points(self.ranking, [], [false_accept])[f"false_accept({false_accept:g})"]

    def to_dict(self) -> dict[str, float]:
        """The measures. A ratio misleads if it lies on the wrong side of 1, and strongly if it is a hundredfold."""
        curve, strong = Curve.of_sorted(self.targets_, self.nontargets_), np.log(_STRONG)
        return {
            "targets": len(self.targets_),
            "nontargets": len(self.nontargets_),
            "speaker_pairs": self.pairs_,
            "cllr": self.cllr,
            "min_cllr": curve.min_cllr(),
            "eer": curve.eer(),
            "misleading_targets": float(np.mean(self.targets_ < 0)),
            "misleading_nontargets": float(np.mean(self.nontargets_ > 0)),
            "strongly_misleading_targets": float(np.mean(self.targets_ < -strong)),
            "strongly_misleading_nontargets": float(np.mean(self.nontargets_ > strong)),
        }


def margin_matrix(
    inputs: np.ndarray, llrs: np.ndarray, labels: np.ndarray, speakers: Speakers, prior: float
) -> np.ndarray | None:
    """M such that ‖[x, 1]·M‖ is half the 95% interval of a logistic regression's output for the inputs x.

    It is the cluster-robust sandwich (Liang and Zeger 1986), with a cluster for each speaker's trials: the weights
    have the covariance H⁻¹ (Σ_s g_s g_sᵀ) H⁻¹, where H is the loss's Hessian and g_s sums the gradients of speaker s.
    The paper is "Longitudinal data analysis using generalized linear models", Biometrika 73.
    """
    from scipy.sparse import csr_array
    from scipy.special import expit, stdtrit

    count = target_speakers(speakers, labels)
    if count < 2:
        return None
    x = np.column_stack([inputs, np.ones(len(inputs))])
    scale = np.abs(x).max(axis=0).clip(1e-30)
    x /= scale
    weights, chance = prior_weights(labels, prior), expit(llrs - bayes_threshold(prior))
    inverse = np.linalg.pinv((x.T * (weights * chance * (1 - chance))) @ x, rcond=1e-10, hermitian=True)
    residuals, trials = weights * (chance - labels), np.arange(len(labels))
    shares = np.r_[residuals, residuals * (speakers.enroll != speakers.test)]
    gradients = csr_array((shares, (np.r_[speakers.enroll, speakers.test], np.r_[trials, trials]))) @ x
    root = np.linalg.qr(gradients).R.T  # of Σ_s g_s g_sᵀ
    return inverse @ root / scale[:, None] * np.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 + LEVEL) / 2)


def refuse_training_speakers(systems: Sequence[Scores], names: Sequence[str]) -> None:
    for scores, name in zip(systems, names, strict=True):
        for facts in (scores.trials.enroll, scores.trials.test):
            if HEARD in facts and (facts[HEARD] > 0).any():
                raise InputError(
                    f"{name}: the system was trained on the speakers of {some(facts.ids[facts[HEARD] > 0], 3)}. They "
                    "score far better than new ones, so the ratios would be overconfident. Calibrate on other "
                    "speakers. If only their names are the same, pass `allow_shared_speakers=True`."
                )


def within_sessions(trials: Trials) -> bool:
    """Whether the sessions are known, and no target trial crosses two."""
    if not (trials.enroll.known("session").all() and trials.test.known("session").all()):
        return False
    targets = np.flatnonzero(trials.labels)
    return bool((trials.enroll["session"][trials.i[targets]] == trials.test["session"][trials.j[targets]]).all())
