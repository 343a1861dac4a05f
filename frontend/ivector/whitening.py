"""SIDEKIT centres and whitens statistics in place and records nothing. This tells what was done, and undoes it."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxbayes.data.stats import Stats
from voxbayes.errors import InputError
from voxbayes.frontend.ivector.mixture import Mixture

log = logging.getLogger(__name__)
_SAMPLE = 256
_FARTHEST = 2.0  # mean squared deviations between the statistics' means and where they should lie


def coloring(covariances: np.ndarray) -> np.ndarray:
    """(C, F, F): the inverse of SIDEKIT's whitening, which is by the lower Cholesky factor of each precision."""
    if covariances.ndim == 2:
        return np.sqrt(covariances)[:, :, None] * np.eye(covariances.shape[1])
    return np.linalg.inv(np.linalg.cholesky(np.linalg.inv(covariances))).mT


@dataclass(frozen=True)
class _Restored:
    stats: Stats
    means: np.ndarray
    coloring: np.ndarray | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stats.first.shape

    def __len__(self) -> int:
        return len(self.stats)

    def __getitem__(self, rows: slice) -> np.ndarray:
        first = self.stats.first[rows]
        if self.coloring is not None:
            first = (first.swapaxes(0, 1) @ self.coloring.mT).swapaxes(0, 1)
        return first + self.stats.zeroth[rows][:, :, None] * self.means


def raw_first_order(stats: Stats, mixture: Mixture) -> Any:
    """Raw statistics average to the UBM's means and centred ones to zero; whitened ones also lose its variances."""
    sample = stats.take(np.unique(np.linspace(0, len(stats) - 1, _SAMPLE).astype(int)))
    zeroth, first = sample.read(slice(None))
    counts = zeroth.sum(axis=0, dtype=np.float64).clip(1e-9)
    variances = mixture.diagonal().covariances
    averages = first.sum(axis=0, dtype=np.float64) / counts[:, None]

    def distance(offsets: np.ndarray, scale: np.ndarray | float) -> float:
        return np.average((offsets**2 / scale).mean(axis=1), weights=counts)

    raw = distance(averages - mixture.means, variances)
    # Unwhitened, the spread of each component's sums follows the UBM's variances, in log with slope one.
    spread = np.log((first.astype(np.float64) ** 2).sum(axis=0).clip(1e-30))
    spread, expected = (values - values.mean(axis=1, keepdims=True) for values in (spread, np.log(variances)))
    whitened = counts @ ((spread - expected) ** 2 - spread**2).sum(axis=1) >= 0
    centred = distance(averages, 1.0 if whitened else variances)
    if min(raw, centred) > _FARTHEST:
        raise InputError(
            "the statistics, raw or whitened, do not lie around this UBM's means. Use the UBM that made them."
        )
    if raw <= centred:
        return stats.first
    log.info(f"These statistics were {'centred and whitened' if whitened else 'centred'} by the UBM; that is undone.")
    return _Restored(stats, mixture.means, coloring(mixture.covariances) if whitened else None)
