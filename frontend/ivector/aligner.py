"""Aligning frames to a Gaussian mixture.

A Gaussian's log density is linear in the expanded frame [1, x, x²] (or [1, x, xxᵀ] for a full covariance), and its
sufficient statistics are sums of that same vector. So one product aligns a block, and one scatter accumulates it.

Reynolds, Quatieri and Dunn, "Speaker Verification Using Adapted Gaussian Mixture Models", Digital Signal Processing 10,
2000: the background model, its posteriors and statistics, and scoring only a frame's best components.
"""

import math
from collections.abc import Sequence

import numpy as np

from voxbayes.compute import parallel
from voxbayes.compute.kernels.arrays import Pruning
from voxbayes.compute.resources import current
from voxbayes.frontend.ivector.groups import groups_of
from voxbayes.frontend.ivector.mixture import Mixture

_BLOCK_FRAMES = 400  # their logits stay in a core's cache
_LEAST_GROUPED = 384  # components; with fewer, a frame fits most groups
_GROUP_BEAM = 13  # nats, plus the temperature. On speech, about 0.5% of the posterior mass lies beyond it.


class Aligner:
    """A mixture made ready for the current device, to align by its `leading` features, or by all.

    With `sketch`, a large mixture scores only the groups of components that a frame fits. With full covariances, the
    diagonals then pick at most `preselect` components to be scored truly; with 0, they are taken as the truth.
    The logits are divided by `temperature`, and posteriors under `floor` are dropped.
    """

    def __init__(
        self,
        mixture: Mixture,
        preselect: int,
        floor: float,
        sketch: bool = True,
        temperature: float = 1,
        leading: int | None = None,
    ) -> None:
        self.device = device = current().device
        self.origin, self.leading = device.put(mixture.center), leading or len(mixture.center)
        mixture = mixture.leading(self.leading)
        origin, self.components = mixture.center, len(mixture.weights)
        self.full = mixture.full and preselect > 0
        if self.full:  # so that a copy which was exported as this mixture preselects the same components
            mixture, temperature = mixture.tempered(temperature), 1
        grouped = sketch and floor > 0 and self.components >= _LEAST_GROUPED
        groups = groups_of(mixture.diagonal(), origin, _GROUP_BEAM + temperature if grouped else math.inf)
        rough = mixture.diagonal().natural(origin) / temperature
        self.rough = device.kernels.arrange_weights(rough.T, groups)
        self.true = device.put(mixture.natural(origin) if self.full else rough[:0])
        margin = (6.5 if self.full else 4) / temperature**2  # wider where the rough logits are not the true ones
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
        width = max(widths[moments], self.true.shape[1])
        block = device.block_rows(_BLOCK_FRAMES, 4 * (7 * self.components + 3 * width))
        log_likelihood = 0.0
        for rows in parallel.blocks(frames.shape[0], block):
            own = frames[rows, :]
            rough = kernels.expand(own, self.origin[: self.leading], False)
            true = kernels.expand(own, self.origin[: self.leading], True) if self.full else rough
            if moments == "first":
                values = own
            elif self.leading == size and self.full == (moments == "full"):  # the expansion that aligns is summed too
                values = true
            else:
                values = kernels.expand(own, self.origin, moments == "full")
            own_starts = starts.clip(rows.start, rows.stop) - rows.start
            log_likelihood += kernels.add_posteriors(
                rough, self.rough, true, self.true, self.pruning, values, own_starts, zeroth, first
            )
        return device.to_host(zeroth), device.to_host(first), float(log_likelihood)
