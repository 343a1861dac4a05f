"""Maps from a trial's columns to a natural-log likelihood ratio: logistic, PAV and boosted trees."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from voxbayes.backend.metrics.curve import Curve, bayes_threshold, softplus
from voxbayes.compute import parallel
from voxbayes.compute.resources import current
from voxbayes.core.component import Component, Count, Fitted, Prior, derived, register
from voxbayes.errors import import_extra

_SHARPNESS_TRIALS = 5000  # of each class
_SHARPNESS_RIDGE = 0.01  # trials share their conditions, so there are far fewer of those than it seems


def prior_weights(labels: np.ndarray, prior: float) -> np.ndarray:
    """Weights of mean one, under which the targets have the share `prior`."""
    share = labels.mean()
    return np.where(labels, prior / share, (1 - prior) / (1 - share))


def _spread(columns: np.ndarray) -> np.ndarray:
    """Each column's deviation. That of a constant one is infinite, so that it gets no weight."""
    spread = columns.std(axis=0)
    return np.where(spread > 1e-7 * np.abs(columns.mean(axis=0)), spread, np.inf)


def _newton(derivatives: Callable[[np.ndarray], list[np.ndarray]], point: np.ndarray) -> np.ndarray:
    """Minimise a convex loss, halving any step that raises it. Collinear inputs share their weight."""
    loss, gradient, hessian = derivatives(point)
    for _ in range(100):
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-10)[0]
        if step @ gradient < 1e-6 * loss:
            break
        while (found := derivatives(point - step))[0] > loss and step @ gradient > 1e-12:
            step /= 2
        point, (loss, gradient, hessian) = point - step, found
    return point - step


@register
@dataclass(eq=False)
class Logistic(Component):
    """Prior-weighted logistic regression.

    Brümmer and others, "Fusion of heterogeneous speaker recognition systems in the STBU submission for the NIST speaker
    recognition evaluation 2006", IEEE TASLP 15, 2007.

    Each class is taken to hold one more trial of the other (Laplace's rule), so separable scores get finite weights.
    """

    prior: Prior = 0.5

    weights_ = Fitted[np.ndarray]()
    offset_ = Fitted[float]()

    @parallel.serial_blas()
    def fit(self, columns: np.ndarray, labels: np.ndarray) -> Self:
        mean, spread = columns.mean(axis=0), _spread(columns)
        counts = np.array([np.count_nonzero(~labels), np.count_nonzero(labels)])
        weights = np.array([1 - self.prior, self.prior]) / counts
        goals = np.array([1, counts[1] + 1]) / (counts + 2)

        def derivatives(line: np.ndarray, stride: int) -> list[np.ndarray]:
            def block(rows: slice) -> tuple[float, np.ndarray, np.ndarray]:
                kinds = labels[::stride][rows].view(np.int8)
                x = np.vstack([((columns[::stride][rows] - mean) / spread).T, np.ones(len(kinds))])
                odds = line @ x
                weight = stride * weights.take(kinds)
                goal = goals.take(kinds)
                loss = softplus(odds)
                chance = np.exp(odds - loss)
                return (
                    weight @ (loss - goal * odds),
                    x @ (weight * (chance - goal)),
                    (x * (weight * chance * (1 - chance))) @ x.T,
                )

            return parallel.total(block, parallel.blocks(len(labels[::stride]), 1 << 15))

        line = np.zeros(len(mean) + 1)
        stride = int(counts.min()) // 500 | 1
        if stride > 1 and 0 < labels[::stride].mean() < 1:  # a sample gives a near start
            line = _newton(partial(derivatives, stride=stride), line)
        line = _newton(partial(derivatives, stride=1), line)
        self.weights_ = line[:-1] / spread
        self.offset_ = float(line[-1] - mean @ self.weights_ + bayes_threshold(self.prior))
        return self

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return columns @ self.weights_ + self.offset_


@register
@dataclass(eq=False)
class Sharpness(Component):
    """How much a trial of quality q can tell: the factor a in the log ratio a·(v·scores + u·q + c), with ln a = w·q.

    The factor is positive, so a higher score never gives a lower ratio. Where it is small, so is the whole log ratio,
    offset and all. Beyond the qualities that were seen, it stays as it was at their edge.
    """

    prior: Prior = 0.5

    ranges_ = Fitted[np.ndarray]()  # (2, measures)
    mean_ = Fitted[np.ndarray]()
    weights_ = Fitted[np.ndarray]()

    def fit(self, scores: np.ndarray, quality: np.ndarray, labels: np.ndarray) -> Self:
        """From (trials, systems) of scores and (trials, measures) of quality, by the logistic loss on a sample."""
        from scipy.optimize import minimize

        self.ranges_, self.mean_ = np.stack([quality.min(axis=0), quality.max(axis=0)]), quality.mean(axis=0)
        classes = (np.flatnonzero(labels == kind) for kind in (False, True))
        rows = np.concatenate([own[:: 1 + len(own) // _SHARPNESS_TRIALS] for own in classes])
        columns, labels = np.hstack([quality[rows], scores[rows]]), labels[rows]
        spread = _spread(columns)
        x = np.column_stack([(columns - columns.mean(axis=0)) / spread, np.ones(len(rows))])
        count, share = quality.shape[1], prior_weights(labels, self.prior) / len(rows)

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            w, line = point[:count], point[count:]
            factor = np.exp(x[:, :count] @ w)
            llrs = factor * (x @ line)
            odds = llrs - bayes_threshold(self.prior)
            errors = share * (np.exp(-softplus(-odds)) - labels)
            loss = share @ (softplus(odds) - labels * odds) + _SHARPNESS_RIDGE / 2 * w @ w
            return loss, np.r_[(errors * llrs) @ x[:, :count] + _SHARPNESS_RIDGE * w, (errors * factor) @ x]

        bounds = [(-1, 1)] * count + [(None, None)] * x.shape[1]  # a factor of e for each deviation is plenty
        with parallel.serial_blas():  # after the import, which loads SciPy's own BLAS
            found = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6)
        self.weights_ = found.x[:count] / spread[:count]
        return self

    def apply(self, scores: np.ndarray, quality: np.ndarray) -> np.ndarray:
        """a·[scores, q, 1], in which the log ratio is linear."""
        quality = quality.clip(*self.ranges_)
        factor = np.exp((quality - self.mean_) @ self.weights_)
        return factor[:, None] * np.column_stack([scores, quality, np.ones(len(scores))])


@register
@dataclass(eq=False)
class PAV(Component):
    """The best monotone map of one score, joined linearly between its steps.

    Brümmer and du Preez, "The PAV algorithm optimizes binary proper scoring rules", arXiv:1304.2331.

    One trial of the wrong class is added at each end, which bounds the output by what so many trials can support.
    """

    knots_ = Fitted[np.ndarray]()
    llrs_ = Fitted[np.ndarray]()

    def fit(self, scores: np.ndarray, labels: np.ndarray) -> Self:
        padded = np.r_[scores, [scores.min(), scores.max()] * 2]
        padded_labels = np.r_[labels, [True, True, False, False]]
        curve = Curve.of(padded, padded_labels)
        targets, nontargets = curve.hull
        self.llrs_ = np.log(targets / targets.sum()) - np.log(nontargets / nontargets.sum())
        sizes = (targets + nontargets).astype(np.intp)
        self.knots_ = np.sort(padded)[np.cumsum(sizes) - 1 - sizes // 2].astype(np.float64)  # each step's median score
        return self

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.knots_, self.llrs_)


@register
@dataclass(eq=False)
class Boosted(Component):
    """XGBoost trees that correct a linear log likelihood ratio, which is their first column; they rise with it.

    Chen and Guestrin, "XGBoost: a scalable tree boosting system", KDD 2016.
    """

    prior: Prior = 0.5
    rounds: Count = 60
    depth: Count = 3

    trees_ = Fitted[np.ndarray]()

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

    @derived
    def _booster(self) -> Any:
        return _xgboost().Booster(model_file=bytearray(self.trees_))

    def apply(self, columns: np.ndarray) -> np.ndarray:
        llrs = self._booster.inplace_predict(columns, predict_type="margin", base_margin=columns[:, 0])
        return llrs.astype(np.float64)


def _xgboost() -> Any:
    return import_extra("xgboost", "xgboost", "Boosted calibration")
