"""The arithmetic of total variability: a recording's supervector is M = m + Tw, with w ~ N(0, I).

The model is that of Dehak, Kenny, Dehak, Dumouchel and Ouellet, "Front-end factor analysis for speaker verification",
IEEE TASLP 19, 2011. Its EM comes from Kenny, Boulianne and Dumouchel, "Eigenvoice modeling with sparse training data",
IEEE Transactions on Speech and Audio Processing 13, 2005.

The frames of component c are N(m_c + T_c·w, Σ_c). With the statistics N_c and F_c, and F̃_c = F_c − N_c·m_c, the log
likelihood of a recording is, apart from terms without w,

    wᵀb − ½·wᵀ(Σ_c N_c·T_cᵀΣ_c⁻¹T_c)w,    where b = Σ_c T_cᵀΣ_c⁻¹F̃_c.

The prior adds −½·wᵀw. So the posterior of w is Gaussian, and this is the E-step:

    P = I + Σ_c N_c·T_cᵀΣ_c⁻¹T_c,    E[w] = P⁻¹b,    E[wwᵀ] = P⁻¹ + E[w]·E[w]ᵀ.

E[w] is the i-vector. Integrating w out leaves ½·(bᵀE[w] − ln|P|), the part of the log likelihood that depends on T.
Each T_cᵀΣ_c⁻¹T_c is kept as a packed triangle, so that the precisions of a whole batch are one float32 product.
"""

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple, TypeAlias

import numpy as np

from voxbayes.compute import linalg, parallel
from voxbayes.compute.device import Array
from voxbayes.compute.gaussians import times_precision
from voxbayes.compute.products import add_product, deep_product, wide_product
from voxbayes.compute.resources import current
from voxbayes.errors import InputError

Batch: TypeAlias = tuple[Array, Array]  # zeroth (B, C) and first (B, CF), on the device

_COMPONENT_BLOCK = 8
_SOLVE_BLOCK = 16
_RIDGE = 1e-3  # in frames: holds a component that drew no frames where it was


class Subspace(NamedTuple):
    means: np.ndarray  # (C, F)
    loadings: np.ndarray  # (C, F, R), float32


class Posterior:
    """A subspace made ready for the current device."""

    def __init__(self, subspace: Subspace, covariances: np.ndarray) -> None:
        self.device = device = current().device
        xp = device.xp
        components, size, rank = subspace.loadings.shape
        self.projection = xp.empty((components * size, rank), dtype=xp.float32)  # Σ⁻¹T
        self.offsets = xp.empty((components, rank), dtype=xp.float32)  # m_cᵀΣ_c⁻¹T_c
        self.grams = xp.empty((components, rank * (rank + 1) // 2), dtype=xp.float32)
        triangle = xp.asarray(linalg.triangle(rank))

        def prepare(block: slice) -> None:
            loadings = device.put(subspace.loadings[block])
            weighted = times_precision(covariances[block], loadings, xp)
            self.offsets[block, :] = (xp.asarray(subspace.means[block, None]) @ weighted)[:, 0]
            weighted = xp.astype(weighted, xp.float32)
            self.projection[block.start * size : block.stop * size, :] = xp.reshape(weighted, (-1, rank))
            grams = loadings.mT @ weighted
            self.grams[block, :] = xp.take(xp.reshape(grams, (-1, rank * rank)), triangle, axis=1)

        row_bytes = 8 * rank * (rank + 2 * size)
        parallel.run(prepare, parallel.blocks(components, device.block_rows(_COMPONENT_BLOCK, row_bytes)))

    def infer(self, zeroth: Array, first: Array, *, moments: bool) -> tuple[Array, Array, float]:
        """E[w], the packed E[wwᵀ] if asked for, and the part of the log likelihood that depends on T."""
        xp, kernels = self.device.xp, self.device.kernels
        linear = deep_product(first, self.projection) - zeroth @ self.offsets
        packed = wide_product(zeroth, self.grams)
        row_bytes = 40 * packed.shape[1]  # five whole matrices
        blocks = parallel.blocks(zeroth.shape[0], self.device.block_rows(_SOLVE_BLOCK, row_bytes))
        solved = parallel.run(lambda rows: kernels.solve_packed(packed[rows, :], linear[rows, :], moments), blocks)
        means = xp.concat([mean for mean, _ in solved])
        objective = (float(xp.sum(means * linear, dtype=xp.float64)) - sum(part for _, part in solved)) / 2
        if not np.isfinite(objective):
            raise InputError("the statistics give no i-vector: they hold huge values, or belong to another UBM.")
        return means, packed, objective

    def ivectors(self, batch: Batch) -> np.ndarray:
        return self.device.to_host(self.infer(*batch, moments=False)[0])


class Accumulator:
    """The E-step's sums in float64. With v = [w, 1], the M-step finds T and m together."""

    def __init__(self, components: int, size: int, rank: int) -> None:
        xp = current().device.xp
        self.second = xp.zeros((components, rank * (rank + 1) // 2), dtype=xp.float64)  # Σ N_c·E[wwᵀ]
        self.counts = xp.zeros((components, rank + 1), dtype=xp.float64)  # Σ N_c·v
        self.cross = xp.zeros((components * size, rank + 1), dtype=xp.float64)  # Σ F·vᵀ
        self.prior_first = xp.zeros(rank + 1, dtype=xp.float64)  # Σ v
        self.prior_second = xp.zeros(rank * (rank + 1) // 2, dtype=xp.float64)  # Σ E[wwᵀ]
        self.objective = 0.0

    def __add__(self, other: "Accumulator") -> "Accumulator":
        total = copy(self)
        vars(total).update({name: value + getattr(other, name) for name, value in vars(self).items()})
        return total

    @property
    def frames(self) -> np.ndarray:
        """Σ N_c, on the host."""
        return current().device.to_host(self.counts[:, -1])

    def add(self, posterior: Posterior, batch: Batch) -> None:
        xp = posterior.device.xp
        zeroth, first = batch
        means, moments, objective = posterior.infer(zeroth, first, moments=True)
        ones = xp.ones_like(means[:, :1])
        extended = xp.concat([means, ones], axis=1)
        add_product(self.second, zeroth, moments)
        add_product(self.counts, zeroth, extended)
        add_product(self.cross, first, extended)
        self.prior_first += xp.sum(extended, axis=0, dtype=xp.float64)
        self.prior_second += (ones.T @ moments)[0, :]
        self.objective += objective


def e_step(subspace: Subspace, covariances: np.ndarray, batches: Iterable[Batch]) -> Accumulator:
    posterior = Posterior(subspace, covariances)
    sums = Accumulator(*subspace.loadings.shape)
    for batch in batches:
        sums.add(posterior, batch)
    return sums


def m_step(subspace: Subspace, covariances: np.ndarray, sums: Accumulator) -> tuple[Subspace, float]:
    """The next subspace, and this one's log likelihood per frame (less a constant).

    With v = [w, 1] and A_c = [T_c, m_c], the mean of component c is A_c·v. Over the recordings u, the expected log
    likelihood has the gradient Σ_c⁻¹ Σ_u (F_c(u)·E[v]ᵀ − N_c(u)·A_c·E[vvᵀ]), which is zero at

        A_c = (Σ_u F_c(u)·E[v]ᵀ)·(Σ_u N_c(u)·E[vvᵀ])⁻¹.

    The covariances Σ_c stay as they are. Minimum divergence then fits the prior too: N(h, LLᵀ), where h is the mean of
    E[w] and LLᵀ is the mean of E[wwᵀ] less hhᵀ. As w = h + Lw′ with w′ ~ N(0, I), the same model has the standard prior
    again after m ← m + Th and T ← TL. See Vestman, Lee, Kinnunen and Koshinaka, "Unleashing the unused potential of
    i-vectors enabled by GPU acceleration", arXiv:1906.08556.
    """
    device = current().device
    xp = device.xp
    components, size, rank = subspace.loadings.shape
    prior = device.to_host(sums.prior_first)
    prior_mean = prior[:rank] / prior[rank]
    prior_second = device.to_host(sums.prior_second)[linalg.untriangle(rank)].reshape(rank, rank) / prior[rank]
    prior_root = xp.asarray(np.linalg.cholesky(prior_second - np.outer(prior_mean, prior_mean)))
    updated = Subspace(np.empty_like(subspace.means), np.empty_like(subspace.loadings))
    untriangle = xp.asarray(linalg.untriangle(rank + 1))
    ridge = _RIDGE * xp.eye(rank + 1, dtype=xp.float64)

    def update(block: slice) -> None:
        # Σ N_c·v is the last row of the packed triangle of Σ N_c·E[vvᵀ].
        packed = xp.concat([sums.second[block, :], sums.counts[block, :]], axis=1)
        second = xp.reshape(xp.take(packed, untriangle, axis=1), (-1, rank + 1, rank + 1))
        cross = xp.reshape(sums.cross[block.start * size : block.stop * size, :], (-1, size, rank + 1))
        old = xp.concat([xp.asarray(subspace.loadings[block]), xp.asarray(subspace.means[block, :, None])], axis=2)
        solved = device.kernels.solve_positive(second + ridge, (cross + _RIDGE * old).mT).mT
        loadings = solved[:, :, :rank].copy()
        updated.means[block] = device.to_host(solved[:, :, rank] + loadings @ xp.asarray(prior_mean))
        updated.loadings[block] = device.to_host(xp.astype(loadings @ prior_root, xp.float32))

    row_bytes = 40 * (rank + 1) * (rank + 1 + size)  # five float64 copies of a system
    parallel.run(update, parallel.blocks(components, device.block_rows(_COMPONENT_BLOCK, row_bytes)))
    frames = sums.frames
    totals = device.to_host(sums.cross[:, rank]).reshape(components, size)
    offset = subspace.means - totals / np.maximum(frames, _RIDGE)[:, None]
    misfit = frames @ (offset * times_precision(covariances, offset[:, :, None])[:, :, 0]).sum(axis=1)
    return updated, (sums.objective - misfit / 2) / frames.sum()
