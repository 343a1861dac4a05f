"""EM for x = μ + ε, with a speaker's μ ~ N(0, B) and each recording's ε ~ N(0, W).

This is at once exact Joint Bayesian EM and Kaldi's PLDA training. In the basis Φ that makes W = I and B = diag(ψ),
a speaker with n vectors of mean u has the posterior μ ~ N(g·u, g/n), where g = nψ/(1 + nψ).
"""

from typing import NamedTuple

import numpy as np

from voxbayes.backend.sets import SpeakerStats
from voxbayes.compute import linalg, parallel

_FLOOR = 1e-7  # of the mean variance: keeps W invertible where the vectors do not vary


class Covariances(NamedTuple):
    within: np.ndarray
    between: np.ndarray


def centred(stats: SpeakerStats) -> tuple[np.ndarray, SpeakerStats]:
    """The mean of the speakers' means, and the statistics about it with a floor under the scatter."""
    mean = stats.means.mean(axis=0)
    values, directions = np.linalg.eigh(stats.scatter)
    floor = _FLOOR * (values.mean() + stats.counts.sum() * stats.means.var(axis=0).mean())
    return mean, SpeakerStats(stats.counts, stats.means - mean, (directions * values.clip(floor)) @ directions.T)


def moments(stats: SpeakerStats) -> Covariances:
    """A start close to the optimum: the unbiased W, and the covariance of the means."""
    return Covariances(stats.scatter / (stats.counts - 1).sum(), stats.means.T @ stats.means / len(stats.counts))


def em_step(model: Covariances, stats: SpeakerStats) -> tuple[Covariances, float]:
    """The next covariances, and the log likelihood of these per vector."""
    psi, basis = linalg.diagonalize(*model, definite=True)
    counts, kind, members = np.unique(stats.counts, return_inverse=True, return_counts=True)
    rest = 1 / (1 + counts[:, None] * psi)  # 1 − g, for each distinct count
    gain, scaled_rest, rotation = (
        part.astype(np.float32) for part in (1 - rest, rest * np.sqrt(counts)[:, None], basis)
    )

    def speakers(rows: slice) -> tuple[np.ndarray, np.ndarray, float]:
        """In this basis rounding is relative to each direction's own scale, so float32 serves."""
        u = stats.means[rows].astype(np.float32) @ rotation
        voices, residuals = u * gain[kind[rows]], u * scaled_rest[kind[rows]]
        misfit = np.vecdot(u, residuals) @ np.sqrt(stats.counts[rows])
        return (residuals.T @ residuals).astype(np.float64), (voices.T @ voices).astype(np.float64), misfit

    within, between, misfit = parallel.total(speakers, parallel.blocks(len(stats.counts), 768))
    within += np.diag(psi * ((members * counts) @ rest))
    between += np.diag(psi * (members @ rest))
    misfit -= members @ np.log(rest).sum(axis=1)
    back, total = model.within @ basis, stats.counts.sum()  # Φ⁻ᵀ = WΦ
    misfit += ((stats.scatter @ basis) * basis).sum()
    log_likelihood = -(misfit / total + np.linalg.slogdet(2 * np.pi * model.within)[1]) / 2
    within = (stats.scatter + back @ within @ back.T) / total
    between = back @ between @ back.T / len(stats.counts)
    return Covariances(linalg.symmetric(within), linalg.symmetric(between)), log_likelihood
