"""Maps from a trial's columns to a natural-log likelihood ratio: logistic, PAV and boosted trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from voxbayes.backend.metrics.curve import Curve, bayes_threshold
from voxbayes.compute.resources import current
from voxbayes.data.model import Count, Model, Prior
from voxbayes.errors import import_extra


def prior_weights(labels: np.ndarray, prior: float) -> np.ndarray:
    """Weights of mean one, under which the targets have the share `prior`."""
    share = labels.mean()
    return np.where(labels, prior / share, (1 - prior) / (1 - share))


@dataclass(eq=False)
class Logistic(Model):
    """Prior-weighted logistic regression.

    Each class is taken to hold one more trial of the other (Laplace's rule), so separable scores get finite weights.
    """

    prior: Prior = 0.5

    def fit(self, columns: np.ndarray, labels: np.ndarray) -> Self:
        from sklearn.linear_model import LogisticRegression

        mean, spread = columns.mean(axis=0), columns.std(axis=0)
        spread = np.where(spread > 1e-7 * np.abs(mean), spread, np.inf)  # a constant column gets no weight
        weights = prior_weights(labels, self.prior)
        doubt = 1 / (np.where(labels, labels.sum(), (~labels).sum()) + 2)
        # An even sample of each class carries the doubt, which saves fitting every trial twice.
        flipped = [rows[:: 1 + len(rows) // 2000] for rows in map(np.flatnonzero, (labels, ~labels))]
        masses = [
            np.full(len(rows), (weights * doubt)[labels == labels[rows[0]]].sum() / len(rows)) for rows in flipped
        ]
        extra, standard = np.concatenate(flipped), (columns - mean) / spread
        fitted = LogisticRegression(C=100, solver="newton-cholesky", tol=1e-7).fit(
            np.vstack([standard, standard[extra]]),
            np.r_[labels, ~labels[extra]],
            np.concatenate([weights * (1 - doubt), *masses]),
        )
        self.weights_ = fitted.coef_[0] / spread
        self.offset_ = float(fitted.intercept_[0] - mean @ self.weights_ + bayes_threshold(self.prior))
        return self

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return columns @ self.weights_ + self.offset_


@dataclass(eq=False)
class PAV(Model):
    """The best monotone map of one score, joined linearly between its steps.

    One trial of the wrong class is added at each end, which bounds the output by what so many trials can support.
    """

    def fit(self, scores: np.ndarray, labels: np.ndarray) -> Self:
        padded, padded_labels = (
            np.r_[scores, [scores.min(), scores.max()] * 2],
            np.r_[labels, [True, True, False, False]],
        )
        curve = Curve.of(padded, padded_labels)
        targets, nontargets = curve.hull
        self.llrs_ = np.log(targets / targets.sum()) - np.log(nontargets / nontargets.sum())
        sizes = (targets + nontargets).astype(np.intp)
        self.knots_ = np.sort(padded)[np.cumsum(sizes) - 1 - sizes // 2].astype(np.float64)  # each step's median score
        return self

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.knots_, self.llrs_)


@dataclass(eq=False)
class Boosted(Model):
    """XGBoost trees that correct a linear log likelihood ratio, which is their first column; they rise with it."""

    prior: Prior = 0.5
    rounds: Count = 60
    depth: Count = 3

    def fit(self, columns: np.ndarray, labels: np.ndarray, scores: int) -> Self:
        """The first `scores` columns are scores, which can only raise the output."""
        xgboost = _xgboost()
        margin = columns[:, 0] - bayes_threshold(self.prior)
        data = xgboost.DMatrix(columns, labels, weight=prior_weights(labels, self.prior), base_margin=margin)
        settings = {
            "objective": "binary:logistic",
            "max_depth": self.depth,
            "eta": 0.05,
            "min_child_weight": 0.002 * len(labels),  # a leaf must be wider than one speaker's quirk
            "monotone_constraints": (1,) * scores,
            "nthread": current().jobs,
        }
        self.trees_ = np.frombuffer(xgboost.train(settings, data, self.rounds).save_raw("ubj"), np.uint8)
        return self

    @cached_property
    def _cached_booster(self) -> Any:
        return _xgboost().Booster(model_file=bytearray(self.trees_))

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return self._cached_booster.inplace_predict(columns, predict_type="margin", base_margin=columns[:, 0]).astype(
            np.float64
        )


def _xgboost() -> Any:
    return import_extra("xgboost", "xgboost", "Boosted calibration")
