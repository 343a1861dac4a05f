"""A Gaussian mixture's arithmetic: alignment, and one step of EM.

A Gaussian's log density is linear in the expanded frame [1, x, x²] (or [1, x, xxᵀ] for a full covariance), and its
sufficient statistics are sums of that same vector. So one product aligns a block, and one scatter accumulates it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from voxbayes.compute import cluster, linalg, parallel
from voxbayes.compute.device import Array
from voxbayes.compute.resources import current

_BLOCK_LOGITS = 1 << 17  # logits that stay in a core's cache
_SHARD = 1 << 14  # frames summed in float32 before they join the float64 totals
_TRAINING_FLOOR = 1e-3  # posteriors under this are pruned in training
_VARIANCE_FLOOR = 1e-3  # of the variance of all frames


class Mixture(NamedTuple):
    weights: np.ndarray  # (C,)
    means: np.ndarray  # (C, F)
    covariances: np.ndarray  # (C, F), or (C, F, F)

    @property
    def full(self) -> bool:
        return self.covariances.ndim == 3

    @property
    def center(self) -> np.ndarray:
        """Frames are expanded about this, which keeps float32 accurate."""
        return self.weights @ self.means

    def diagonal(self) -> "Mixture":
        return self._replace(covariances=np.diagonal(self.covariances, axis1=1, axis2=2)) if self.full else self

    def natural(self, origin: np.ndarray) -> np.ndarray:
        """(C, expanded size): the rows whose product with an expanded frame is ln w_c N(x | μ_c, Σ_c)."""
        means, size = self.means - origin, len(origin)
        if self.full:
            precisions = np.linalg.inv(self.covariances)
            linear, log_determinants = (
                np.einsum("cfg,cg->cf", precisions, means),
                np.linalg.slogdet(self.covariances)[1],
            )
            quadratic = (precisions * (np.eye(size) / 2 - 1)).reshape(len(means), -1)[:, linalg.triangle(size)]
        else:
            linear, log_determinants = means / self.covariances, np.log(self.covariances).sum(axis=1)
            quadratic = -0.5 / self.covariances
        spread = size * np.log(2 * np.pi) + log_determinants + (linear * means).sum(axis=1)
        return np.column_stack([np.log(np.maximum(self.weights, 1e-30)) - spread / 2, linear, quadratic])


class Aligner:
    """A mixture made ready for the current device. Full covariances rescore the `preselect` best diagonal ones."""

    def __init__(self, mixture: Mixture, preselect: int) -> None:
        self.device = device = current().device
        self.components, self.preselect = len(mixture.weights), min(preselect, len(mixture.weights))
        self.origin = device.put(mixture.center)
        self.diagonal = device.put(mixture.diagonal().natural(mixture.center).T)
        self.full = device.put(mixture.natural(mixture.center)) if mixture.full and preselect else None

    def expand(self, frames: Array, full: bool) -> Array:
        xp, x = self.device.xp, frames - self.origin
        return xp.concat([xp.ones_like(x[:, :1]), x, self.device.kernels.packed_outer(x) if full else x * x], axis=1)

    def sums(self, frames: Array, floor: float, moments: str = "first") -> tuple[np.ndarray, np.ndarray, float]:
        """Σ_t γ_tc, Σ_t γ_tc·v_t and the log likelihood; v is the frame ("first") or its "diagonal" or "full" expansion."""
        xp, kernels, size = self.device.xp, self.device.kernels, frames.shape[1]
        width = {"first": size, "diagonal": 1 + 2 * size, "full": 1 + size + size * (size + 1) // 2}[moments]
        zeroth, first = (
            xp.zeros(self.components, dtype=xp.float32),
            xp.zeros((self.components, width), dtype=xp.float32),
        )
        log_likelihood = 0.0
        for rows in parallel.blocks(
            frames.shape[0], max(256, _BLOCK_LOGITS // self.components) * self.device.tile_scale
        ):
            values = {"first": frames[rows, :], "diagonal": self.expand(frames[rows, :], False)}
            if self.full is not None or moments == "full":
                values["full"] = self.expand(frames[rows, :], True)
            logits = values["diagonal"] @ self.diagonal
            if self.full is not None:
                kernels.rescore_top(logits, self.preselect, values["full"], self.full)
            log_likelihood += kernels.add_posteriors(logits, values[moments], float(floor), zeroth, first)
        return self.device.to_host(zeroth), self.device.to_host(first), log_likelihood


def frame_shards(frames: np.ndarray) -> Sequence[Any]:
    return cluster.place([frames[rows] for rows in parallel.blocks(len(frames), _SHARD * current().device.tile_scale)])


def em_step(
    mixture: Mixture, shards: Sequence[Any], variances: np.ndarray, *, full: bool, preselect: int
) -> tuple[Mixture, float]:
    """The next mixture, and this one's log likelihood per frame. `variances`, those of all frames, set the floor."""

    def e_step(shards: Sequence[np.ndarray]) -> np.ndarray:
        aligner = Aligner(mixture, preselect)

        def one(frames: np.ndarray) -> tuple[np.ndarray]:
            _, sums, log_likelihood = aligner.sums(
                aligner.device.put(frames), _TRAINING_FLOOR, "full" if full else "diagonal"
            )
            return (np.append(sums, np.float64(log_likelihood)),)

        return parallel.total(one, shards)[0]

    totals, size = cluster.sum_shards(e_step, shards), len(variances)
    sums, log_likelihood = totals[:-1].reshape(len(mixture.weights), -1), totals[-1]
    counts = sums[:, :1]
    alive = counts > 1e-3  # a component that drew no frames stays as it was
    moments = sums[:, 1:] / np.where(alive, counts, 1)
    means, second = moments[:, :size], moments[:, size:]
    squares = second[:, linalg.untriangle(size)[:: size + 1]] if full else second
    covariances = np.where(alive, squares - means**2, mixture.diagonal().covariances).clip(_VARIANCE_FLOOR * variances)
    if full:
        scatter = second[:, linalg.untriangle(size)].reshape(-1, size, size) - means[:, :, None] * means[:, None, :]
        # A prior worth `size` uncorrelated frames keeps a rarely used component's covariance invertible.
        trust = (counts / (counts + size))[:, :, None]
        covariances = np.where(np.eye(size), covariances[:, :, None], trust * scatter)
    means = np.where(alive, means + mixture.center, mixture.means)
    return Mixture(counts[:, 0] / counts.sum(), means, covariances), log_likelihood / counts.sum()


def split(mixture: Mixture, components: int, rng: np.random.Generator) -> Mixture:
    """Grow a diagonal mixture by halving the components with the most scatter, each along a random direction."""
    weights, means, covariances = (np.copy(part) for part in mixture)
    while (missing := components - len(weights)) > 0:
        scatter = weights * (covariances / covariances.mean(axis=0)).mean(axis=1)
        parents = np.argsort(-scatter, kind="stable")[: min(missing, max(1, len(weights) // 4))]
        nudge = rng.standard_normal(means[parents].shape) * np.sqrt(covariances[parents] / means.shape[1])
        weights[parents] /= 2
        means[parents] += nudge
        weights, means = np.append(weights, weights[parents]), np.vstack([means, means[parents] - 2 * nudge])
        covariances = np.vstack([covariances, covariances[parents]])
    return Mixture(weights, means, covariances)
