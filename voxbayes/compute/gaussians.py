"""What follows from a mixture's covariances, which are (C, F) if diagonal and (C, F, F) if full."""

from typing import Any

import numpy as np

from voxbayes.compute.device import Array


def inverse(covariances: np.ndarray) -> np.ndarray:
    """The precisions, in the same form; and so also the covariances of given precisions."""
    return 1 / covariances if covariances.ndim == 2 else np.linalg.inv(covariances)


def log_determinants(covariances: np.ndarray) -> np.ndarray:
    """(C,): ln|Σ_c|."""
    return np.log(covariances).sum(axis=1) if covariances.ndim == 2 else np.linalg.slogdet(covariances)[1]


def times_precision(covariances: np.ndarray, columns: Array, xp: Any = np) -> Array:
    """Σ_c⁻¹·columns[c], for columns of (C, F, any) in the array library `xp`."""
    if covariances.ndim == 2:
        return columns / xp.asarray(covariances[:, :, None])
    return xp.asarray(inverse(covariances)) @ columns


def natural_parameters(
    weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The g, b and P of ln w_c N(x | μ_c, Σ_c) = g_c + b_cᵀx − xᵀP_c·x/2. Kaldi calls g the "gconsts"."""
    precisions = inverse(covariances)
    linear = means * precisions if covariances.ndim == 2 else np.einsum("cfg,cg->cf", precisions, means)
    normalizers = means.shape[1] * np.log(2 * np.pi) + log_determinants(covariances) + (linear * means).sum(axis=1)
    return np.log(np.maximum(weights, 1e-30)) - normalizers / 2, linear, precisions
