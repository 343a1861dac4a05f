"""Scorers with a Gaussian speaker model: Joint Bayesian and its PLDA relatives."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from voxbayes.backend.scorers import two_covariance
from voxbayes.backend.scorers.base import Chosen, Grid
from voxbayes.backend.scorers.batched import Side
from voxbayes.backend.scorers.bilinear import BilinearScorer
from voxbayes.backend.scorers.two_covariance import Covariances
from voxbayes.backend.sets import Sets, SpeakerStats, speaker_obstacle
from voxbayes.backend.span import is_wide, principal_axes
from voxbayes.backend.transforms.base import Transform
from voxbayes.backend.transforms.length import LengthNorm, unit_rows
from voxbayes.backend.transforms.linear import Center, Whiten
from voxbayes.compute import linalg, parallel
from voxbayes.compute.em import run_em
from voxbayes.core.component import Count, Fitted, Fraction, derived, register

_CONVERGED = 1e-3  # gain in log likelihood per vector
_DEFINITE = 0.01  # a W that is shrunk this far surely has a Cholesky factor
_SHRINKAGES = (0.0, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)


@dataclass(eq=False)
class GaussianScorer(BilinearScorer):
    """Exact set-to-set likelihood ratios from `mean_`, `within_` (W) and `between_` (B).

    In the basis where W = I and B = diag(ψ), a voice is μ ~ N(0, diag(ψ)), and its vectors are u ~ N(μ, I). Integrating
    over μ, n vectors of one speaker that sum to f have the log evidence

        L(n, f) = ½ Σ_k [ψ_k f_k²/(1 + nψ_k) − ln(1 + nψ_k)],

    apart from terms in the single vectors, which cancel. The log ratio of one speaker against two is therefore
    L(n₁ + n₂, f₁ + f₂) − L(n₁, f₁) − L(n₂, f₂). Its only term in both sides is
    Σ_k ψ_k f₁_k f₂_k/(1 + (n₁ + n₂)ψ_k), so for fixed counts it is a dot product.
    """

    mean_ = Fitted[np.ndarray]()
    within_ = Fitted[np.ndarray]()
    between_ = Fitted[np.ndarray]()
    log_likelihoods_ = Fitted[np.ndarray]()

    @property
    def gaussian(self) -> Self:
        return self

    @property
    def parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (D,) mean, and the (D, D) W and B as they were estimated."""
        return self.mean_, self.within_, self.between_

    def with_model(self, mean: np.ndarray, within: np.ndarray, between: np.ndarray) -> Self:
        """A copy that scores with this (D,) `mean` and these (D, D) covariances `within` and `between` speakers."""
        scorer = copy(self)
        scorer.mean_ = mean
        scorer.within_ = within
        scorer.between_ = between
        scorer.n_features_in_ = len(mean)
        return scorer

    def _fit(self, vectors: np.ndarray, speakers: np.ndarray) -> None:
        self.mean_, stats = two_covariance.centred(SpeakerStats.of(vectors, speakers, self))
        (self.within_, self.between_), self.log_likelihoods_ = self._estimate(stats)

    @abstractmethod
    def _estimate(self, stats: SpeakerStats) -> tuple[Covariances, np.ndarray]:
        """The covariances, and the log likelihood at each iteration."""

    @property
    def covariances(self) -> Covariances:
        """The W and B that score."""
        return Covariances(self.within_, self.between_)

    @derived
    def _basis(self) -> tuple[np.ndarray, np.ndarray]:
        psi, basis = linalg.diagonalize(*self.covariances)
        return psi, basis.astype(np.float32)

    def _projected(self, vectors: np.ndarray) -> np.ndarray:
        mean = self.mean_.astype(np.float32)
        basis = self._basis[1]
        return parallel.map_rows(lambda rows: (vectors[rows] - mean) @ basis, len(vectors))

    def for_clustering(self, vectors: np.ndarray) -> np.ndarray:
        """Each direction counts by how well it parts speakers."""
        psi = self._basis[0]
        return self._projected(vectors) * np.sqrt(psi / (1 + psi)).astype(np.float32)

    def _prepare(self, sets: Sets) -> Side:
        return Side(sets.add_up(self._projected(sets.vectors)), sets.counts)

    def _factor(self, side: Side, other_count: float, *, left: bool) -> np.ndarray:
        psi, count = self._basis[0], side.weights[0]
        joint, alone = psi / (1 + (count + other_count) * psi), psi / (1 + count * psi)
        logs = np.log1p(count * psi) / 2 - np.log1p((count + other_count) * psi) / 4
        constant = logs[: len(self.mean_)].sum()  # any further coordinates only spell out these dimensions
        scale = np.sqrt(joint).astype(np.float32)
        quadratic = ((joint - alone) / 2).astype(np.float32)

        def block(rows: slice) -> np.ndarray:
            sums = side.vectors[rows]
            # [√joint·f, own terms, 1] · [√joint·f, 1, own terms]
            factor = np.ones((len(sums), len(psi) + 2), np.float32)
            np.multiply(sums, scale, out=factor[:, :-2])
            factor[:, -2 if left else -1] = (sums * sums) @ quadratic + constant
            return factor

        return parallel.map_rows(block, len(side))


@register(short="jb")
@dataclass(eq=False)
class JointBayesian(GaussianScorer):
    """The default scorer: full covariances B and W by exact EM, each shrunk toward a sphere when it scores.

    Wang, Xu and Ou, "Joint Bayesian Gaussian discriminant analysis for speaker verification", arXiv:1612.04056.
    The shrinkage is our addition. By the amount a, a covariance C becomes (1 − a)·C + a·tr(C)/D·I. With 0 and 0 this
    is the paper's model, and with 1 and 1 it ranks unit vectors as the cosine does.

    Args:
        within_shrinkage: That of W. If it is None, a Backend chooses it; for the scorer alone, None means 0.
        between_shrinkage: The same for B.
        iterations: The most EM steps.
    """

    within_shrinkage: Fraction | None = None
    between_shrinkage: Fraction | None = None
    iterations: Count = 10

    # With fewer vectors than dimensions, (D, R) axes of their span. `within_` and `between_` are then (R, R), in
    # those axes, and outside the span only the spheres remain.
    span_ = Fitted[np.ndarray | None](None)

    scoring_settings: ClassVar[Sequence[str]] = ("within_shrinkage", "between_shrinkage")
    tunes_normalization: ClassVar[bool] = True

    def candidate_transforms(self) -> list[list[Transform]]:
        """The second counts speakers and not recordings, or a few talkative ones would set the mean and the axes."""
        return [[Center(), LengthNorm()], [Center(balance=1), Whiten(0.6, balance=1), LengthNorm()]]

    def for_tuning(self) -> Self:
        """Later EM steps change only small eigenvalues, which the shrinkage hides."""
        return self.clone(iterations=min(self.iterations, 2))

    def grids(self, vectors: np.ndarray, speakers: np.ndarray) -> dict[str, Grid]:
        """The shrinkages that are None, for the (N, D) training `vectors` of N `speakers`.

        An extractor that was trained on these very speakers makes them look cleaner than new ones, and held-out trials
        then ask for a raw W and a spherical B. So spherical priors, worth 4D vectors and D speakers, bound the search.
        """
        (count, dim), speaker_count = vectors.shape, speakers.max() + 1
        priors = [4 * dim / (4 * dim + count - speaker_count), dim / (dim + speaker_count)]
        within, between = np.abs(np.subtract.outer(priors, _SHRINKAGES)).argmin(axis=1)

        def no_further_than_within(start: Chosen, present: Chosen, step: Chosen) -> bool:
            """B is shrunk past its start only as far as W is."""
            limits = [present.get("within_shrinkage", self.within_shrinkage), start[name], present[name]]
            return step[name] <= max(limits)  # type: ignore[operator, type-var]

        grids, name = {}, "between_shrinkage"
        if self.within_shrinkage is None:
            start = max(0.75, _SHRINKAGES[max(within, between)])
            wider = _SHRINKAGES[max(within - 1, 0) :]
            grids["within_shrinkage"] = Grid(_SHRINKAGES[within:], start, safest=1.0, target_values=wider)
        if self.between_shrinkage is None:
            values = _SHRINKAGES[max(between - 1, 0) :]
            grids[name] = Grid(values, _SHRINKAGES[between], safest=1.0, allows=no_further_than_within)
        return grids

    def _estimate(self, stats: SpeakerStats) -> tuple[Covariances, np.ndarray]:
        step = partial(two_covariance.em_step, stats=stats)
        return run_em(step, two_covariance.moments(stats), self.iterations, tolerance=_CONVERGED)

    def _fit(self, vectors: np.ndarray, speakers: np.ndarray) -> None:
        if not is_wide(vectors) or speaker_obstacle(vectors, speakers):
            super()._fit(vectors, speakers)
            self.span_ = None
            return
        origin = vectors.mean(axis=0, dtype=np.float64)
        deviations = vectors - origin
        self.span_ = principal_axes(deviations)[1]
        super()._fit(deviations @ self.span_, speakers)
        self.mean_ = origin + self.span_ @ self.mean_

    @property
    def parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return super().parameters if self.span_ is None else (self.mean_, *self._seen_along(self.span_))

    def _seen_along(self, axes: np.ndarray) -> Covariances:
        """W and B in more dimensions, in which the span has these axes."""
        within, between = (axes @ matrix @ axes.T for matrix in (self.within_, self.between_))
        return Covariances(within + self._floor * np.eye(len(axes)), between)

    @property
    def _floor(self) -> float:
        """The least of W outside the span."""
        return two_covariance.FLOOR * np.trace(self.within_ + self.between_) / len(self.mean_)

    def with_model(self, mean: np.ndarray, within: np.ndarray, between: np.ndarray) -> Self:
        scorer = super().with_model(mean, within, between)
        scorer.span_ = None
        return scorer

    def adapted(self, adapt: Callable[[Self, np.ndarray], Self], vectors: np.ndarray) -> Self:
        """Runs `adapt` in the span of the training vectors and these `vectors`, if that leaves any dimensions out."""
        if self.span_ is None or self.span_.shape[1] + len(vectors) >= len(self.span_):
            return adapt(self, vectors)
        deviations = vectors - self.mean_
        span = principal_axes(np.vstack([self.span_.T * np.abs(deviations).max(), deviations]))[1]
        small = self.with_model(np.zeros(span.shape[1]), *self._seen_along(span.T @ self.span_))
        mean, within, between = adapt(small, (deviations @ span).astype(np.float32)).parameters
        scorer = self.with_model(self.mean_ + span @ mean, within, between)
        scorer.span_ = span
        return scorer

    @property
    def _shrinkages(self) -> tuple[float, float]:
        return self.within_shrinkage or 0, self.between_shrinkage or 0

    @property
    def covariances(self) -> Covariances:
        return Covariances(*map(linalg.shrink, self.parameters[1:], self._shrinkages))

    @derived
    def _basis(self) -> tuple[np.ndarray, np.ndarray]:
        """With a span, its R directions come first, and then D that share one ψ: see `_projected`."""
        definite = self._shrinkages[0] >= _DEFINITE
        if self.span_ is None:
            psi, basis = linalg.diagonalize(*self.covariances, definite=definite)
            return psi, basis.astype(np.float32)
        pairs = zip((self.within_, self.between_), self._shrinkages, self._spheres, strict=True)
        shrunk = ((1 - amount) * matrix + sphere * np.eye(len(matrix)) for matrix, amount, sphere in pairs)
        psi, basis = linalg.diagonalize(*shrunk, definite=definite)
        return np.r_[psi, np.full(len(self.span_), self._spheres[1] / self._spheres[0])], basis.astype(np.float32)

    @property
    def _spheres(self) -> tuple[float, float]:
        """The variance that shrinking adds to W and to B in every direction."""
        traces = np.trace(self.within_), np.trace(self.between_)
        within, between = np.multiply(self._shrinkages, traces) / len(self.mean_)
        return max(within, self._floor), between

    def _projected(self, vectors: np.ndarray) -> np.ndarray:
        """With a span, the part in it and then the rest. Both covariances are spheres there, so any axes serve."""
        if self.span_ is None:
            return super()._projected(vectors)
        span, deviations = self.span_.astype(np.float32), vectors - self.mean_.astype(np.float32)
        inside = deviations @ span
        return np.hstack([inside @ self._basis[1], (deviations - inside @ span.T) / float(np.sqrt(self._spheres[0]))])


@register(short="diagonal-plda")
@dataclass(eq=False)
class DiagonalPLDA(GaussianScorer):
    """The two-covariance model with a diagonal W, fitted in at most `iterations` EM steps.

    Wang and others, "Scoring of large-margin embeddings for speaker verification: cosine or PLDA?", arXiv:2204.03965.
    """

    iterations: Count = 10

    def _constrain(self, model: Covariances) -> Covariances:
        return model._replace(within=np.diag(np.diag(model.within)))

    def _estimate(self, stats: SpeakerStats) -> tuple[Covariances, np.ndarray]:
        def step(model: Covariances) -> tuple[Covariances, float]:
            model, log_likelihood = two_covariance.em_step(model, stats)
            return self._constrain(model), log_likelihood

        return run_em(step, self._constrain(two_covariance.moments(stats)), self.iterations, tolerance=_CONVERGED)


@register(short="spherical-plda")
@dataclass(eq=False)
class SphericalPLDA(DiagonalPLDA):
    """The two-covariance model with B and W both multiples of the identity, in at most `iterations` EM steps."""

    def _constrain(self, model: Covariances) -> Covariances:
        return Covariances(linalg.shrink(model.within, 1), linalg.shrink(model.between, 1))


@register(short="kaldi-plda")
@dataclass(eq=False)
class KaldiPLDA(GaussianScorer):
    """The two-covariance model as Kaldi's ivector-compute-plda trains it: `iterations` EM steps from B = W = I.

    As in ivector-plda-scoring, the mean u of a side's n vectors is first scaled so that Σ_k u_k²/(ψ_k + 1/n) = D.
    See Povey and others, "The Kaldi speech recognition toolkit", ASRU 2011, and its src/ivector/plda.cc.
    """

    iterations: Count = 10

    kaldi_rescaling: ClassVar[bool] = True

    def _estimate(self, stats: SpeakerStats) -> tuple[Covariances, np.ndarray]:
        identity = np.eye(len(stats.scatter))
        return run_em(partial(two_covariance.em_step, stats=stats), Covariances(identity, identity), self.iterations)

    def _prepare(self, sets: Sets) -> Side:
        psi, counts = self._basis[0].astype(np.float32), sets.counts[:, None].astype(np.float32)
        deviations = np.sqrt(psi + 1 / counts)  # of the mean of n vectors, under the model
        means = unit_rows(self._projected(sets.means()) / deviations, np.sqrt(len(psi))) * deviations
        return Side(means * counts, sets.counts)
