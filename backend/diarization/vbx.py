"""VBx: a Bayesian hidden Markov model whose states are speakers.

Landini, Profant, Diez and Burget 2022, "Bayesian HMM clustering of x-vector sequences (VBx) in speaker diarization:
theory, implementation and analysis on standard tasks".
With W = I and B = diag(ψ), speaker s gives x ~ N(√ψ ⊙ y_s, I), where y_s ~ N(0, I). Variational Bayes alternates:

    q(y_s) = N(α_s, diag(λ_s)),   λ_s = 1/(1 + (F_A/F_B)·ψ·Σ_t γ_ts),   α_s = (F_A/F_B)·λ_s ⊙ Σ_t γ_ts·√ψ ⊙ x_t
    ln p(x_t | s) = F_A·(α_sᵀ(√ψ ⊙ x_t) − ½ψᵀ(λ_s + α_s²)) + a constant

and γ by forward-backward. A speaker's prior follows how often the chain draws it, so spare speakers die out.
"""

from typing import NamedTuple

import numpy as np

_ITERATIONS = 40
_CONVERGED = 1e-4  # gain in the bound
_DEAD = 1e-4  # windows that a speaker is expected to hold


class Weights(NamedTuple):
    """F_A, which scales the evidence of a window; F_B, which scales the cost of a speaker; and P for each window."""

    evidence: float
    speaker_cost: float
    stay: np.ndarray


def vbx(points: np.ndarray, psi: np.ndarray, labels: np.ndarray, weights: Weights) -> np.ndarray:
    """Each window's speaker, as a code from 0, from the (windows, D) points and first labels with too many speakers."""
    scaled = points * np.sqrt(psi).astype(points.dtype)
    posteriors = np.eye(labels.max() + 1)[labels]
    priors = np.full(posteriors.shape[1], 1 / posteriors.shape[1])
    ratio, bound = weights.evidence / weights.speaker_cost, -np.inf
    for _ in range(_ITERATIONS):
        variances = 1 / (1 + ratio * np.outer(posteriors.sum(axis=0), psi))
        means = ratio * variances * (posteriors.T.astype(points.dtype) @ scaled)
        log_likelihoods = scaled @ means.T.astype(points.dtype) - (variances + means**2) @ psi / 2
        posteriors, draws, evidence = smoothed(weights.evidence * log_likelihoods, priors, weights.stay)
        alive = posteriors.sum(axis=0) > _DEAD
        posteriors, priors = posteriors[:, alive], draws[alive] / draws[alive].sum()
        divergence = (variances + means**2 - np.log(variances) - 1).sum() / 2
        before, bound = bound, evidence - weights.speaker_cost * divergence
        if bound - before < _CONVERGED:
            break
    return np.unique(posteriors.argmax(axis=1), return_inverse=True)[1]


def smoothed(log_likelihoods: np.ndarray, priors: np.ndarray, stay: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """From (steps, speakers): the posteriors, how often each speaker is drawn, and the log evidence."""
    from voxbayes.compute.kernels.cpu.markov import forward_backward  # late, so that scoring loads no Numba

    peaks = log_likelihoods.max(axis=1, keepdims=True)
    likelihoods = np.exp(log_likelihoods - peaks, dtype=np.float64, order="C")
    posteriors, draws, evidence = forward_backward(likelihoods, priors.clip(1e-100), stay)
    return posteriors, draws, evidence + peaks.sum()
