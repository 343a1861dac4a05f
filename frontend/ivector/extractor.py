"""The i-vector extractor."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from voxbayes.compute import cluster, parallel, progress
from voxbayes.compute.device import Array
from voxbayes.compute.em import Checkpoint, run_em
from voxbayes.compute.resources import current
from voxbayes.core.component import Count, Fitted, Natural, NonNegative, Positive, derived, register
from voxbayes.core.work import Work
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.stats import Stats
from voxbayes.data.utterances import Recordings
from voxbayes.errors import InputError
from voxbayes.frontend import recordings
from voxbayes.frontend.extractor import Extractor
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.ivector.principal import principal_start
from voxbayes.frontend.ivector.smoothing import smoothed
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.frontend.ivector.variability import Accumulator, Batch, Posterior, Subspace, e_step, m_step
from voxbayes.frontend.ivector.whitening import coloring
from voxbayes.frontend.recordings import Skipped

_USUAL_RANK = 200
_USUAL_SCALE, _USUAL_SMOOTHING = 0.4, 1.5
_RECORDINGS_PER_RANK = 2  # at least, if the rank is left open
_BATCH = 512
_START_SCALE = 0.1  # deviations by which a random start moves each mean


@register
@dataclass(eq=False)
class IVectorExtractor(Extractor):
    """Turns each recording into an i-vector: its place in the subspace along which recordings move a UBM's means.

    Dehak, Kenny, Dehak, Dumouchel and Ouellet, "Front-end factor analysis for speaker verification", IEEE TASLP 19,
    2011. It is trained by EM with minimum divergence, from the principal directions of the statistics. For C components
    and F features, `fit` sets `means_` (C, F) and `loadings_` (C, F, rank).

    Args:
        rank: The length of an i-vector: by default 200, or less if there are few recordings.
        iterations: Of EM.
        posterior_scale: What a frame counts for, since neighbouring frames are not independent. The paper has 1.
        seed: Of the random start.
        smoothing: How strongly each component's loadings are drawn toward those of similar components. By default it is
            1.5, or less with a lower `posterior_scale`. Its effect fades as the corpus grows. The paper has 0.

    Examples:
        >>> recordings = list(np.random.default_rng(0).normal(size=(20, 200, 6)))  # (frames, features) each
        >>> stats = UBM(4).fit(np.concatenate(recordings)).transform(recordings)
        >>> IVectorExtractor(rank=5).fit(stats).transform(stats).vectors.shape
        (20, 5)
    """

    rank: Count | None = None
    iterations: Count = 2
    posterior_scale: Positive = _USUAL_SCALE
    seed: Natural = 0
    smoothing: NonNegative | None = None

    ubm_ = Fitted[UBM | None]()  # an imported extractor lacks it until `with_ubm`
    means_ = Fitted[np.ndarray]()
    loadings_ = Fitted[np.ndarray]()
    covariances_ = Fitted[np.ndarray]()
    log_likelihoods_ = Fitted[np.ndarray]()

    implied_by_format_1: ClassVar[Mapping[str, object]] = {"smoothing": 0}

    def fit(
        self,
        data: Stats | Recordings,
        ubm: UBM | None = None,
        *,
        start: "IVectorExtractor | None" = None,
        checkpoint: Checkpoint | None = None,
    ) -> Self:
        """Train the subspace. It needs no speaker labels.

        Args:
            data: Statistics; or audio, which is aligned afresh in each pass so that no statistics are stored.
            ubm: By default, the one that the statistics carry.
            start: A trained extractor of the same shape, to go on from.
            checkpoint: Keeps each iteration, so that the call can resume.
        """
        if ubm is None:
            if not isinstance(data, Stats) or data.ubm is None:
                raise InputError("the training data carries no UBM. Give one as `ubm=`.")
            ubm = UBM.from_node(data.ubm)
        self.ubm_ = ubm
        self.covariances_ = ubm.mixture.covariances / self.posterior_scale
        data = self._checked(data)
        rank = start.dim if start else self.rank_for(len(data), ubm)
        if rank > ubm.means_.size or len(data) < 2:
            raise InputError(
                f"rank {rank} needs a supervector at least that long (this UBM's has {ubm.means_.size}) "
                f"and two recordings or more (there are {len(data)}). Lower ivector.rank, or add data."
            )

        covariances = self.covariances_
        blocks = batch_rows(len(data), (*ubm.means_.shape, rank))

        def smooth(subspace: Subspace, counts: np.ndarray) -> Subspace:
            variances = ubm.mixture.diagonal().covariances / self.posterior_scale
            return subspace._replace(loadings=smoothed(subspace.loadings, variances, counts, self._smoothing))

        def step(subspace: Subspace) -> tuple[Subspace, float]:
            def accumulate(blocks: Sequence[slice]) -> Accumulator:
                return e_step(subspace, covariances, batches(data, ubm, blocks, "E-step"))

            sums = cluster.sum_shards(accumulate, blocks)
            updated, log_likelihood = m_step(subspace, covariances, sums)
            return smooth(updated, sums.frames), log_likelihood

        def first_subspace() -> Subspace:
            if start:
                return start.subspace
            if checkpoint and checkpoint.exists():  # EM takes its own from there
                return self._random_start(rank)
            read = partial(batches, data, ubm, label="Principal directions")
            return smooth(*principal_start(self._random_start(rank), ubm.mixture, read, blocks))

        subspace, self.log_likelihoods_ = run_em(
            step,
            first_subspace(),
            self.iterations,
            checkpoint=checkpoint,
            label="Total variability",
        )
        self.means_, self.loadings_ = subspace
        return self

    @parallel.serial_blas()
    def transform(
        self, data: Stats | Recordings, *, work: Work | None = None, skipped: Skipped | None = None
    ) -> Embeddings:
        """(recordings, rank) i-vectors of `data`, audio or statistics. `work` and `skipped` are as in `Extractor`."""
        self.require_fitted()
        data = self._checked(data)

        def embed(stats: Stats, advance: progress.Advance = progress.ignore) -> Embeddings:
            posterior, vectors = self._posterior, []
            for batch in batches(stats, self._ubm, batch_rows(len(stats), self.loadings_.shape)):
                vectors.append(posterior.ivectors(batch))
                advance(len(vectors[-1]))
            return Embeddings(np.concatenate(vectors), stats.facts, extractor=self.origin)

        def embed_audio(shard: Recordings, advance: progress.Advance) -> Embeddings | None:
            stats = self._ubm.shard_stats(shard, advance)
            return None if stats is None else embed(stats)

        if isinstance(data, Stats):
            shards = map(data.take, parallel.blocks(len(data), 16 * _BATCH))
            with progress.task("I-vectors", len(data)) as advance:
                return Embeddings.concat(list(cluster.map_shards(embed, shards, advance)))
        features = self._ubm.front_end(data)
        return recordings.in_shards(
            Embeddings, embed_audio, data, features, model=self, label="I-vectors", work=work, skipped=skipped
        )

    @property
    def front_end(self) -> Features | None:
        return self._ubm.features_

    def embed_frames(self, pieces: Sequence[np.ndarray]) -> np.ndarray:
        with progress.showing(None):
            return self.transform(self._ubm.transform(pieces)).vectors

    def rank_for(self, recordings: int, ubm: UBM) -> int:
        """The rank that training on so many `recordings` with this `ubm` would give."""
        return self.rank or min(_USUAL_RANK, max(10, recordings // _RECORDINGS_PER_RANK), ubm.means_.size)

    @property
    def dim(self) -> int:
        """The length of an i-vector."""
        return self.loadings_.shape[-1]

    @property
    def subspace(self) -> Subspace:
        """The trained m, (C, F), and T, (C, F, rank)."""
        return Subspace(self.means_, self.loadings_)

    def with_ubm(self, ubm: UBM) -> Self:
        """An imported extractor, completed by the UBM that aligns its frames."""
        extractor, (_, means, covariances) = copy(self), ubm.mixture
        if self.loadings_.shape[:-1] not in (means.shape, (means.size,)):
            raise InputError(f"the extractor's shape {self.loadings_.shape} does not fit the UBM's {means.shape}.")
        if self.loadings_.ndim == 2:  # SIDEKIT's, in the UBM's whitened space
            extractor.loadings_ = (coloring(covariances) @ self.loadings_.reshape(*means.shape, -1)).astype(np.float32)
            extractor.means_, extractor.covariances_ = means, covariances
        extractor.ubm_ = ubm
        return extractor

    @property
    def _ubm(self) -> UBM:
        if self.ubm_ is None:
            raise InputError("this extractor came without its UBM. Convert the two files together into one extractor.")
        return self.ubm_

    @property
    def _smoothing(self) -> float:
        """With a lower scale, EM shrinks the weak loadings by itself. The cube follows the best values on speech."""
        usual = _USUAL_SMOOTHING * min(1, self.posterior_scale / _USUAL_SCALE) ** 3
        return usual if self.smoothing is None else self.smoothing

    @derived
    def _posterior(self) -> Posterior:
        return Posterior(self.subspace, self.covariances_)

    def _random_start(self, rank: int) -> Subspace:
        shape = (*self._ubm.means_.shape, rank)
        loadings = np.random.default_rng(self.seed).standard_normal(shape, dtype=np.float32)
        loadings *= _START_SCALE * np.sqrt(self._ubm.mixture.diagonal().covariances / rank)[:, :, None]
        return Subspace(self._ubm.means_, loadings)

    def _checked(self, data: Stats | Recordings) -> Stats | Recordings:
        if not isinstance(data, Stats | Recordings):
            raise InputError(f"an i-vector extractor takes audio or statistics, not {type(data).__name__}.")
        return self._ubm.adopt(data) if isinstance(data, Stats) else data


def batch_rows(count: int, shape: tuple[int, ...]) -> list[slice]:
    """For loadings of this shape. A row has one packed triangle, and its statistics may be in memory three times."""
    device, (components, size, rank) = current().device, shape
    row_bytes = 4 * max(3 * components * size, rank * (rank + 1) // 2)
    return parallel.blocks(count, device.block_rows(max(1, min(_BATCH, device.batch_bytes // row_bytes)), row_bytes))


def batches(data: Stats | Recordings, ubm: UBM, blocks: Sequence[slice], label: str | None = None) -> Iterator[Batch]:
    """Statistics on the device. Stored ones are read and copied there while the batch before is at work."""

    def load(rows: slice) -> list[Array]:
        stats = data.take(rows) if isinstance(data, Stats) else ubm.transform(data.take(rows), label=None)
        return current().device.put_rows(stats.read, len(stats))

    with progress.task(label, blocks[-1].stop - blocks[0].start) as advance:
        for zeroth, first in parallel.prefetch(load, blocks) if isinstance(data, Stats) else map(load, blocks):
            yield zeroth, first.reshape(len(first), -1)
            advance(len(first))
