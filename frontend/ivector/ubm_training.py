"""Training a Gaussian mixture: one step of EM, and growth by splitting.

Dempster, Laird and Rubin, "Maximum Likelihood from Incomplete Data via the EM Algorithm", JRSS B 39, 1977. The missing
datum is the component that drew each frame x_t. The E-step finds its posteriors γ_tc ∝ w_c·N(x_t | μ_c, Σ_c), whose
sums over the frames are N_c. The M-step maximises the expected log likelihood

    Q = Σ_t Σ_c γ_tc·[ln w_c − ½·ln|Σ_c| − ½·(x_t − μ_c)ᵀΣ_c⁻¹(x_t − μ_c)].

Under Σ_c w_c = 1, its gradients vanish where N_c/w_c is the same for all c, Σ_t γ_tc·(x_t − μ_c) = 0, and
N_c·Σ_c = Σ_t γ_tc·(x_t − μ_c)(x_t − μ_c)ᵀ. So

    w_c = N_c / Σ_c N_c,    μ_c = Σ_t γ_tc·x_t / N_c,    Σ_c = Σ_t γ_tc·x_t·x_tᵀ / N_c − μ_c·μ_cᵀ.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from voxbayes.compute import cluster, linalg, parallel
from voxbayes.compute.resources import current
from voxbayes.frontend.ivector.aligner import Aligner
from voxbayes.frontend.ivector.mixture import Mixture

_SHARD = 1 << 14  # frames summed in float32 before they join the float64 totals
_LARGEST_SHARD = 1 << 20  # on a GPU, whose products sum in a tree and so lose fewer digits
_TRAINING_FLOOR = 1e-3  # posteriors under this are pruned in training
_VARIANCE_FLOOR = 1e-3  # of the variance of all frames


def frame_shards(frames: np.ndarray) -> Sequence[Any]:
    """(frames, F) in the shards that `em_step` takes. On a cluster they are sent to the workers, once."""
    size = min(current().device.block_rows(_SHARD, frames[0].nbytes), _LARGEST_SHARD)
    return cluster.place([frames[rows] for rows in parallel.blocks(len(frames), size)])


def em_step(
    mixture: Mixture,
    shards: Sequence[Any],
    variances: np.ndarray,
    *,
    full: bool,
    preselect: int,
    sketch: bool,
    leading: int,
) -> tuple[Mixture, float]:
    """The next mixture, and this one's log likelihood per frame.

    `shards` come from `frame_shards`. The (F,) `variances` of all frames set a floor for the components' own. `full`
    asks for full covariances; `preselect`, `sketch` and `leading` are the Aligner's. The likelihood is that of the
    leading features, whose posteriors also give the moments of the others.
    """

    def e_step(shards: Sequence[np.ndarray]) -> np.ndarray:
        aligner = Aligner(mixture, preselect, _TRAINING_FLOOR, sketch, leading=leading)

        def one(frames: np.ndarray) -> tuple[np.ndarray]:
            _, sums, log_likelihood = aligner.sums([frames], "full" if full else "diagonal")
            return (np.append(sums, np.float64(log_likelihood)),)

        return parallel.total(one, shards)[0]

    totals = cluster.sum_shards(e_step, shards)
    size = len(variances)
    sums = totals[:-1].reshape(len(mixture.weights), -1)
    log_likelihood = totals[-1]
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
    while len(weights) < components:
        scatter = weights * (covariances / covariances.mean(axis=0)).mean(axis=1)
        parents = np.argsort(-scatter, kind="stable")[: min(components - len(weights), max(1, len(weights) // 4))]
        nudge = rng.standard_normal(means[parents].shape) * np.sqrt(covariances[parents] / means.shape[1])
        weights[parents] /= 2
        means[parents] += nudge
        weights = np.append(weights, weights[parents])
        means = np.vstack([means, means[parents] - 2 * nudge])
        covariances = np.vstack([covariances, covariances[parents]])
    return Mixture(weights, means, covariances)
