"""A start for total variability: the principal directions of the statistics, by subspace iteration.

z_c = (F_c − N_c·m_c)/√(σ_c²(N_c + 1)) is about √N_c·T_c·w/σ_c plus noise of one size, so the leading eigenvectors of
S = Σ zzᵀ span T. A pass multiplies a basis by S. That is what EM's first steps do, at a tenth of their cost.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from voxbayes.compute import cluster, linalg, parallel
from voxbayes.compute.device import Array
from voxbayes.compute.products import add_product, deep_product
from voxbayes.compute.resources import current
from voxbayes.frontend.ivector.mixture import Mixture
from voxbayes.frontend.ivector.variability import Batch, Subspace

_PASSES = 2
_CACHED_ROWS = 4
BatchSource = Callable[[Sequence[slice]], Iterable[Batch]]


@parallel.serial_blas()
def principal_start(
    random: Subspace, ubm: Mixture, read: BatchSource, blocks: Sequence[slice]
) -> tuple[Subspace, np.ndarray]:
    """The start, and each component's Σ (N_c + 1).

    `read` gives the statistics of these blocks of rows. A trace of `random` fills the directions that they lack.
    """
    device, (components, size, rank) = current().device, random.loadings.shape
    deviations = np.sqrt(ubm.diagonal().covariances).astype(np.float32)[:, :, None]
    basis = (random.loadings / deviations).reshape(-1, rank)
    for remaining in reversed(range(_PASSES)):
        sums = cluster.sum_shards(partial(_multiply, basis, ubm, read), blocks)
        product, counts = device.xp.asarray(sums)[:, :rank], sums[::size, rank]
        # With Y = SQ, Y(YᵀY)^−½ is the next orthonormal basis, and Y(YᵀY)^−¼ has the deviations along it.
        scaling = linalg.power(device.to_host(product.T @ product), -0.5 if remaining else -0.25)
        basis = device.to_host(device.xp.astype(product, np.float32) @ device.put(scaling))
    scales = deviations / np.sqrt(counts, dtype=np.float32)[:, None, None]
    loadings = basis.reshape(components, size, rank) * scales + np.float32(0.01) * random.loadings
    return random._replace(loadings=loadings), counts


def _multiply(basis: np.ndarray, ubm: Mixture, read: BatchSource, blocks: Sequence[slice]) -> np.ndarray:
    """S·basis over these blocks, and in a last column each row's Σ (N_c + 1)."""
    device = current().device
    xp, (components, size) = device.xp, ubm.means.shape
    deviations = xp.asarray(np.sqrt(ubm.diagonal().covariances).reshape(-1, 1))
    means, scaled = device.put(ubm.means), xp.astype(device.put(basis) / deviations, xp.float32)
    product, counts = xp.zeros(basis.shape, dtype=xp.float64), xp.zeros(components, dtype=xp.float64)
    for zeroth, first in read(blocks):
        centred = _centred(zeroth, first, means)
        add_product(product, centred, deep_product(centred, scaled))
        counts += xp.sum(zeroth + 1, axis=0, dtype=xp.float64)
    product /= deviations
    return device.to_host(xp.concat([product, xp.repeat(counts, size)[:, None]], axis=1))


def _centred(zeroth: Array, first: Array, means: Array) -> Array:
    """(B, CF): (F_c − N_c·m_c)/√(N_c + 1)."""
    device = current().device
    xp = device.xp
    centred = xp.empty(first.shape, dtype=xp.float32)

    def fill(rows: slice) -> None:
        counts = zeroth[rows, :, None]
        deviations = xp.reshape(first[rows, :], (-1, *means.shape)) - counts * means
        deviations /= xp.sqrt(counts + 1)
        centred[rows, :] = xp.reshape(deviations, (-1, first.shape[1]))

    parallel.run(fill, parallel.blocks(first.shape[0], device.block_rows(_CACHED_ROWS, 8 * first.shape[1])))
    return centred
