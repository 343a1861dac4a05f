"""Sharing the loadings among a UBM's components, so that a small corpus goes further.

T has millions of entries, and each component sees only a few frames of a recording. But a voice moves similar sounds in
similar ways, and errors of estimation do not. With N_c frames in all, row c of the (C, F·R) matrix Z = √N_c·T_c/σ_c has
errors of variance about 1. An eigenvector of ZZᵀ/(F·R) is a pattern across the components, and its eigenvalue e is the
power along it. Keeping the share e/(e + 1) of each acts like a Wiener filter, which fades as the corpus and Z grow.
"""

import numpy as np

from voxbayes.compute import parallel
from voxbayes.compute.products import deep_product, wide_product
from voxbayes.compute.resources import current


@parallel.serial_blas()
def smoothed(loadings: np.ndarray, variances: np.ndarray, counts: np.ndarray, noise: float) -> np.ndarray:
    """The (C, F, R) loadings, for the model's (C, F) variances and (C,) frame counts. `noise` stands for the 1."""
    if not noise:
        return loadings
    device = current().device
    scales = np.sqrt((counts[:, None] + 1) / variances).astype(np.float32)[:, :, None]
    rows = device.put((loadings * scales).reshape(len(loadings), -1))
    powers, patterns = np.linalg.eigh(device.to_host(deep_product(rows, rows.T)) / rows.shape[1])
    gains = powers.clip(0) / (powers.clip(0) + noise)
    wiener = (patterns * gains / gains.max()) @ patterns.T  # the strongest stays whole, or EM could shrink all to zero
    return device.to_host(wide_product(device.put(wiener), rows)).reshape(loadings.shape) / scales
