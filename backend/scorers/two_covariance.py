"""EM for the two-covariance model, which is at once exact Joint Bayesian EM and Kaldi's PLDA training.

Wang, Xu and Ou, "Joint Bayesian Gaussian discriminant analysis for speaker verification", arXiv:1612.04056.
The model is that of Chen, Cao, Wang, Wen and Sun, "Bayesian face revisited: a joint formulation", ECCV 2012.

Recording j of speaker i is x_ij = μ_i + ε_ij, with a voice μ_i ~ N(0, B) and a residual ε_ij ~ N(0, W). There are K
speakers with N vectors in all, and speaker i has n_i vectors of mean x̄_i.
"""

from typing import NamedTuple

import numpy as np

from voxbayes.backend.sets import SpeakerStats
from voxbayes.compute import linalg, parallel

FLOOR = 1e-7  # of the mean variance: keeps W invertible where the vectors do not vary


class Covariances(NamedTuple):
    """W and B, each (D, D)."""

    within: np.ndarray
    between: np.ndarray


def centred(stats: SpeakerStats) -> tuple[np.ndarray, SpeakerStats]:
    """The mean of the speakers' means, and the statistics about it with a floor under the scatter."""
    mean = stats.means.mean(axis=0)
    values, directions = np.linalg.eigh(stats.scatter)
    floor = FLOOR * (values.mean() + stats.counts.sum() * stats.means.var(axis=0).mean())
    return mean, SpeakerStats(stats.counts, stats.means - mean, (directions * values.clip(floor)) @ directions.T)


def moments(stats: SpeakerStats) -> Covariances:
    """A start close to the optimum: the unbiased W, and the covariance of the means."""
    return Covariances(stats.scatter / (stats.counts - 1).sum(), stats.means.T @ stats.means / len(stats.counts))


def em_step(model: Covariances, stats: SpeakerStats) -> tuple[Covariances, float]:
    """The next covariances, and the log likelihood of these per vector.

    E-step. Since x̄_i ~ N(μ_i, W/n_i), the posterior of μ_i is N(m_i, C_i), where

        G_i = B(B + W/n_i)⁻¹,    m_i = G_i x̄_i,    C_i = B − G_i B.

    M-step. Each covariance becomes its expected scatter. With S the scatter about the speakers' own means,

        B ← Σ_i (m_i m_iᵀ + C_i) / K
        W ← (S + Σ_i n_i [(x̄_i − m_i)(x̄_i − m_i)ᵀ + C_i]) / N.

    In the basis Φ with ΦᵀWΦ = I and ΦᵀBΦ = diag(ψ), no speaker needs an inverse. For u = Φᵀx̄_i, G_i is the diagonal
    g = nψ/(1 + nψ), m_i is g·u, and C_i is diag(g/n). The deviance, which is −2 ln p less its constant, is
    Σ_i [n(1 − g)·u² − ln(1 − g)] + tr(W⁻¹S) + N ln|W|.
    """
    psi, basis = linalg.diagonalize(*model, definite=True)
    # g depends on a speaker only through n, so it has one row for each distinct count.
    counts, count_row, speakers_with = np.unique(stats.counts, return_inverse=True, return_counts=True)
    prior_share = 1 / (1 + counts[:, None] * psi)  # 1 − g; also g/n = ψ·(1 − g)
    gain = (1 - prior_share).astype(np.float32)
    residual_gain = (prior_share * np.sqrt(counts)[:, None]).astype(np.float32)
    rotation = basis.astype(np.float32)

    def speakers(rows: slice) -> tuple[np.ndarray, np.ndarray, float]:
        """In this basis rounding is relative to each direction's own scale, so float32 serves."""
        u = stats.means[rows].astype(np.float32) @ rotation
        means, residuals = u * gain[count_row[rows]], u * residual_gain[count_row[rows]]
        deviance = np.vecdot(u, residuals) @ np.sqrt(stats.counts[rows])
        return (residuals.T @ residuals).astype(np.float64), (means.T @ means).astype(np.float64), deviance

    within, between, deviance = parallel.total(speakers, parallel.blocks(len(stats.counts), 768))
    within += np.diag(psi * ((speakers_with * counts) @ prior_share))
    between += np.diag(psi * (speakers_with @ prior_share))
    deviance -= speakers_with @ np.log(prior_share).sum(axis=1)
    deviance += ((stats.scatter @ basis) * basis).sum()
    back, total = model.within @ basis, stats.counts.sum()  # Φ⁻ᵀ = WΦ
    log_likelihood = -(deviance / total + np.linalg.slogdet(2 * np.pi * model.within)[1]) / 2
    within = (stats.scatter + back @ within @ back.T) / total
    between = back @ between @ back.T / len(stats.counts)
    return Covariances(linalg.symmetric(within), linalg.symmetric(between)), log_likelihood
