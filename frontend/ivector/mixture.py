"""A Gaussian mixture, and aligning frames to it.

A Gaussian's log density is linear in the expanded frame [1, x, x²] (or [1, x, xxᵀ] for a full covariance), and its
sufficient statistics are sums of that same vector. So one product aligns a block, and one scatter accumulates it.

Reynolds, Quatieri and Dunn, "Speaker Verification Using Adapted Gaussian Mixture Models", Digital Signal Processing 10,
2000: the background model, its posteriors and statistics, and scoring only a frame's best components.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from voxbayes.compute import gaussians, linalg, parallel
from voxbayes.compute.kernels.arrays import Pruning
from voxbayes.compute.resources import current
from voxbayes.errors import InputError

_BLOCK_BYTES = 1 << 18  # of expanded frames, to stay in a core's cache
_SKETCH_COMPONENTS = 384  # under this, a dense product is as fast
_SKETCH_ERROR = 3.0  # the mean squared error of a rough logit, in nats²


class Mixture(NamedTuple):
    """C Gaussians over F features, with diagonal or full covariances."""

    weights: np.ndarray  # (C,)
    means: np.ndarray  # (C, F)
    covariances: np.ndarray  # (C, F), or (C, F, F)

    @property
    def full(self) -> bool:
        """Whether the covariances are full."""
        return self.covariances.ndim == 3

    @property
    def center(self) -> np.ndarray:
        """Frames are expanded about this, which keeps float32 accurate."""
        return self.weights @ self.means

    def check(self) -> None:
        """Refuse shapes and values that no mixture has: another program may have written it."""
        shape = self.means.shape
        if (
            len(shape) != 2
            or self.weights.shape != shape[:1]
            or self.covariances.shape not in (shape, (*shape, shape[1]))
        ):
            raise InputError(
                f"a UBM's weights, means and covariances have the shapes (C), (C, F), and (C, F) or (C, F, F), "
                f"not {self.weights.shape}, {shape} and {self.covariances.shape}."
            )
        if not all(part.dtype.kind == "f" and np.isfinite(part).all() for part in self):
            raise InputError("a UBM's weights, means and covariances must be finite floating-point numbers.")
        if abs(self.weights.sum() - 1) > 0.01 or self.weights.min() < 0:
            raise InputError("a UBM's weights must be positive and sum to one.")
        if self.diagonal().covariances.min() <= 0:
            raise InputError("a UBM's variances must be positive.")

    def diagonal(self) -> "Mixture":
        """With only the (C, F) diagonals of its covariances."""
        return self._replace(covariances=np.diagonal(self.covariances, axis1=1, axis2=2)) if self.full else self

    def tempered(self, temperature: float) -> "Mixture":
        """The mixture whose posteriors are those of this one's log densities divided by `temperature`, τ.

        (w·N(x | μ, Σ))^(1/τ) is a constant times w^(1/τ)·|Σ|^((1 − 1/τ)/2)·N(x | μ, τΣ).
        """
        volumes = np.linalg.slogdet(self.covariances)[1] if self.full else np.log(self.covariances).sum(axis=1)
        weights = self.weights ** (1 / temperature) * np.exp((volumes - volumes.max()) * (1 - 1 / temperature) / 2)
        return Mixture(weights / weights.sum(), self.means, temperature * self.covariances)

    def natural(self, origin: np.ndarray) -> np.ndarray:
        """(C, expanded size): the rows whose product with an expanded frame is ln w_c N(x | μ_c, Σ_c)."""
        constants, linear, precisions = gaussians.natural_parameters(
            self.weights, self.means - origin, self.covariances
        )
        if not self.full:
            return np.column_stack([constants, linear, -precisions / 2])
        size = len(origin)
        quadratic = precisions * (np.eye(size) / 2 - 1)  # the triangle holds each pair off the diagonal once
        return np.column_stack([constants, linear, quadratic.reshape(len(linear), -1)[:, linalg.triangle(size)]])


class Aligner:
    """A mixture made ready for the current device, to align in two steps: rough logits, then true ones for a few.

    The rough ones use the covariances' diagonals and, for a large mixture, a low-rank sketch of those. With full
    covariances, at most `preselect` components are scored truly; with 0, the diagonals are taken as the truth.
    The logits are divided by `temperature`, and posteriors under `floor` are dropped.
    """

    def __init__(
        self, mixture: Mixture, preselect: int, floor: float, sketch: bool = True, temperature: float = 1
    ) -> None:
        self.device = device = current().device
        self.components = len(mixture.weights)
        self.full = mixture.full and preselect > 0
        if self.full:  # so that a copy which was exported as this mixture preselects the same components
            mixture, temperature = mixture.tempered(temperature), 1
        diagonal = mixture.diagonal().natural(mixture.center)
        sketchy = sketch and floor > 0 and self.components >= _SKETCH_COMPONENTS and device is device.host
        *reductions, rough = _sketch(mixture.diagonal(), diagonal) if sketchy else [diagonal.T]
        true = diagonal if reductions else diagonal[:0]  # without a sketch, the rough logits are true
        if self.full:
            true = mixture.natural(mixture.center)
        self.origin = device.put(mixture.center)
        self.reductions = list(map(device.put, reductions))
        self.rough = device.kernels.arrange_weights(rough / temperature)
        self.true = device.put(true / temperature)
        # Rough logits get a wider beam. On speech, at temperature 3, under 1% of the posterior mass then moves.
        margin = (6.5 if len(true) else 4) / temperature**2
        beam = margin - math.log(max(floor, 0.025 if self.full else 0.01)) if floor else math.inf
        most = preselect if self.full else self.components
        self.pruning = Pruning(beam, most, float(floor), math.log(floor) - 4 if floor else -math.inf)

    def sums(self, recordings: Sequence[np.ndarray], moments: str = "first") -> tuple[np.ndarray, np.ndarray, float]:
        """For N host matrices of (frames, F): (N, C) of Σ_t γ_tc, (N, C, V) of Σ_t γ_tc·v_t, and the log likelihood.

        v is the frame itself if `moments` is "first", and else its "diagonal" or "full" expansion. Blocks of frames
        run across the recordings, and nothing comes back from the device until the end.
        """
        device = self.device
        xp, kernels = device.xp, device.kernels
        frames = device.put(recordings[0] if len(recordings) == 1 else np.concatenate(recordings))
        starts, size = np.cumsum([0, *map(len, recordings)]), frames.shape[1]
        widths = {"first": size, "diagonal": 1 + 2 * size, "full": 1 + size + size * (size + 1) // 2}
        zeroth = xp.zeros((len(recordings), self.components), dtype=xp.float32)
        first = xp.zeros((*zeroth.shape, widths[moments]), dtype=xp.float32)
        needs_full = self.full or moments == "full"
        width = widths["full" if needs_full else "diagonal"]
        block = device.block_rows(max(192, _BLOCK_BYTES // (4 * width)), 4 * (6 * self.components + 3 * width))
        log_likelihood = 0.0
        for rows in parallel.blocks(frames.shape[0], block):
            forms = {"first": frames[rows, :], "diagonal": kernels.expand(frames[rows, :], self.origin, False)}
            if needs_full:
                forms["full"] = kernels.expand(forms["first"], self.origin, True)
            rough = reduce(operator.matmul, self.reductions, forms["diagonal"]), self.rough
            true = forms["full" if self.full else "diagonal"], self.true
            own_starts = starts.clip(rows.start, rows.stop) - rows.start
            log_likelihood += kernels.add_posteriors(
                *rough, *true, self.pruning, forms[moments], own_starts, zeroth, first
            )
        return device.to_host(zeroth), device.to_host(first), float(log_likelihood)


def _sketch(mixture: Mixture, natural: np.ndarray) -> list[np.ndarray]:
    """Two thin factors whose product gives nearly the logits, up to a constant per frame, over the mixture's frames."""
    means = mixture.means - mixture.center
    variances = mixture.covariances
    weights = mixture.weights
    expected = np.hstack([means, means**2 + variances])  # of [x, x²] in each component
    mean = weights @ expected
    linear, cross, square = (
        np.diag(weights @ (variances * part)) for part in (1, 2 * means, 4 * means**2 + 2 * variances)
    )
    spread = ((expected - mean).T * weights) @ (expected - mean) + np.block([[linear, cross], [cross, square]])
    slopes = natural[:, 1:] - weights @ natural[:, 1:]
    errors, basis = linalg.diagonalize(spread, spread @ (slopes.T @ slopes / len(slopes)) @ spread)
    rank = np.count_nonzero(np.cumsum(errors[::-1]) > _SKETCH_ERROR)
    if rank > 0.7 * len(mean):
        return [natural.T]
    basis = basis[:, :rank]
    into = np.block([[np.ones(1), -mean @ basis], [np.zeros((len(mean), 1)), basis]])
    return [into, np.vstack([natural[:, 0] + slopes @ mean, (spread @ basis).T @ slopes.T])]
