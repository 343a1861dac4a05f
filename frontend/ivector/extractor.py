"""The i-vector extractor."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from voxbayes.compute import parallel, progress
from voxbayes.compute.em import Checkpoint, run_em
from voxbayes.compute.resources import current
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.model import Count, Natural
from voxbayes.data.stats import Stats
from voxbayes.data.utterances import Utterances
from voxbayes.data.work import Work
from voxbayes.errors import InputError
from voxbayes.frontend import recordings
from voxbayes.frontend.extractor import Extractor
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.frontend.ivector.variability import Batch, Posterior, Subspace, e_step, m_step
from voxbayes.frontend.ivector.whitening import coloring
from voxbayes.frontend.recordings import Skipped

_BATCH = 512
_BATCH_BYTES = 256 << 20
_START_SCALE = 0.1  # deviations by which a random start moves each mean


@dataclass(eq=False)
class IVectorExtractor(Extractor):
    """A total-variability model, trained by EM with minimum divergence."""

    rank: Count = 200
    iterations: Count = 5
    seed: Natural = 0

    def fit(
        self,
        data: Stats | Utterances,
        ubm: UBM | None = None,
        *,
        start: "IVectorExtractor | None" = None,
        checkpoint: Checkpoint | None = None,
    ) -> Self:
        """Train on statistics, which carry their UBM; or on audio, aligned afresh in each pass so that none is stored.

        `start` is a trained extractor of the same shape to go on from.
        """
        if ubm is None:
            if not isinstance(data, Stats) or data.ubm is None:
                raise InputError("the training data carries no UBM. Give one with --ubm.")
            ubm = UBM.from_node(data.ubm)
        self.ubm_, self.covariances_ = ubm, ubm.mixture.covariances
        data = self._checked(data)
        if self.rank > ubm.means_.size or len(data) < 2:
            raise InputError(
                f"rank {self.rank} needs a supervector at least that long (this UBM's has {ubm.means_.size}) "
                f"and two recordings or more (there are {len(data)}). Lower ivector.rank, or add data."
            )

        def step(subspace: Subspace) -> tuple[Subspace, float]:
            sums = e_step(subspace, self.covariances_, self._batches(data, "E-step"))
            return m_step(subspace, self.covariances_, sums)

        subspace, self.log_likelihoods_ = run_em(
            step,
            Subspace(start.means_, start.loadings_) if start else self._random_start(),
            self.iterations,
            checkpoint=checkpoint,
            label="Total variability",
        )
        self.means_, self.loadings_ = subspace
        return self

    def transform(
        self, data: Stats | Utterances, *, work: Work | None = None, skipped: Skipped | None = None
    ) -> Embeddings:
        """One i-vector per recording. With `skipped`, bad recordings are noted there and left out."""
        self.require_fitted()
        data = self._checked(data)
        posterior, fingerprint = self._posterior()

        def embed(stats: Stats, label: str | None = None) -> Embeddings:
            vectors = [posterior.ivectors(batch) for batch in self._batches(stats, label)]
            return Embeddings(np.concatenate(vectors), stats.facts, extractor=fingerprint)

        def embed_audio(shard: Utterances, advance: progress.Advance) -> Embeddings | None:
            stats = self.ubm_.shard_stats(shard, advance)
            return None if stats is None else embed(stats)

        if isinstance(data, Stats):
            return embed(data, "I-vectors")
        features = self.ubm_.front_end(data)
        return recordings.in_shards(
            Embeddings, embed_audio, data, features, model=self, label="I-vectors", work=work, skipped=skipped
        )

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

    def _posterior(self) -> tuple[Posterior, str]:
        if not hasattr(self, "_cached") or self._cached[0].device is not current().device:
            self._cached: tuple[Posterior, str] = (
                Posterior(Subspace(self.means_, self.loadings_), self.covariances_),
                self.fingerprint,
            )
        return self._cached

    def _random_start(self) -> Subspace:
        shape = (*self.ubm_.means_.shape, self.rank)
        loadings = np.random.default_rng(self.seed).standard_normal(shape, dtype=np.float32)
        loadings *= _START_SCALE * np.sqrt(self.ubm_.mixture.diagonal().covariances / self.rank)[:, :, None]
        return Subspace(self.ubm_.means_, loadings)

    def _checked(self, data: Stats | Utterances) -> Stats | Utterances:
        if self.ubm_ is None:
            raise InputError(
                "this extractor came without its UBM. Join them: voxbayes convert UBM EXTRACTOR -o extractor.h5"
            )
        if not isinstance(data, Stats | Utterances):
            raise InputError(f"an i-vector extractor takes audio or statistics, not {type(data).__name__}.")
        return self.ubm_.adopt(data) if isinstance(data, Stats) else data

    def _batches(self, data: Stats | Utterances, label: str | None) -> Iterator[Batch]:
        row_bytes = 4 * max(self.ubm_.means_.size, self.rank * (self.rank + 1) // 2)
        blocks = parallel.blocks(len(data), max(1, min(_BATCH, _BATCH_BYTES // row_bytes)))
        if isinstance(data, Stats):
            batches = parallel.prefetch(data.read, blocks)
        else:
            batches = (self.ubm_.transform(data.take(rows), label=None).read(slice(None)) for rows in blocks)
        with progress.task(label, len(data)) as advance:
            for batch in batches:
                yield batch
                advance(len(batch[0]))
