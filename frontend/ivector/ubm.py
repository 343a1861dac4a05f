"""The universal background model, and the Baum-Welch statistics that it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import msgspec
import numpy as np

from voxbayes.compute import cluster, parallel, progress
from voxbayes.compute.em import Checkpoint, run_em
from voxbayes.compute.resources import current
from voxbayes.core.component import Component, Count, Fitted, Fraction, Natural, derived, register
from voxbayes.core.tree import Node
from voxbayes.core.work import Work
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.frames import Frames
from voxbayes.data.ids import exact_rows
from voxbayes.data.rows import Rows
from voxbayes.data.stats import Stats
from voxbayes.data.utterances import Recordings, Utterances
from voxbayes.errors import InputError
from voxbayes.frontend import recordings
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.ivector.aligner import Aligner
from voxbayes.frontend.ivector.mixture import Mixture
from voxbayes.frontend.ivector.sums import Sums
from voxbayes.frontend.ivector.ubm_training import em_step, frame_shards, split
from voxbayes.frontend.ivector.whitening import as_raw
from voxbayes.frontend.recordings import Skipped

_USUAL_COMPONENTS = 512
_USUAL_FRAMES = 500  # per component, at least, if the size is left open
_GROWTH_FRAMES = 300  # per component, while the mixture grows
_GROWTH_ITERATIONS = 4
_LEAST_FRAMES = 5  # per component
_FEATURES_PER_DEGREE = 20  # of temperature
_ALIGNING_DELTAS = 0.6  # the share of the first deltas


@register
@dataclass(eq=False)
class UBM(Component):
    """A Gaussian mixture over the frames of all speakers, to which each recording's frames are aligned.

    It grows by splitting, and is then refined by EM. For C components and F features, `fit` sets `weights_` (C,),
    `means_` (C, F), `covariances_` (C, F) or (C, F, F), and `log_likelihoods_`, per frame, for each iteration.

    Args:
        components: By default 512, or fewer if there is little speech.
        covariance: The form of each component's.
        iterations: Of EM, after the growth.
        frames_per_component: The most that training samples.
        preselect: With full covariances, so many components are scored for each frame. 0 aligns by the diagonals alone.
        min_posterior: Smaller posteriors are dropped.
        features: By default, the preset for the audio's sample rate.
        seed: Of the sample and of the splits.
        sketch: Whether a large mixture scores only the groups of components that a frame fits, which is nearly exact.
        temperature: Alignment divides the log densities by it; by default 1 for every 20 features, of which those
            that do not align count half. With many features nearly every frame falls to one component, and a little
            noise moves it to another. This shares each frame among its neighbours.
        aligning_features: So many leading features decide the alignment; the statistics hold all. By default, of
            features with deltas, they are the coefficients and the first 60% of their deltas. The rest are too noisy.

    Examples:
        >>> frames = np.random.default_rng(0).normal(size=(1000, 6))
        >>> stats = UBM(4).fit(frames).transform([frames[:300], frames[300:]])
        >>> stats.first.shape  # (recordings, components, features)
        (2, 4, 6)
    """

    components: Count | None = None
    covariance: Literal["diagonal", "full"] = "diagonal"
    iterations: Count = 3
    frames_per_component: Count = 500
    preselect: Natural = 20
    min_posterior: Fraction = 0.025
    features: Features | None = None
    seed: Natural = 0
    sketch: bool = True
    temperature: Annotated[float, msgspec.Meta(ge=1)] | None = None
    aligning_features: Count | None = None

    weights_ = Fitted[np.ndarray]()
    means_ = Fitted[np.ndarray]()
    covariances_ = Fitted[np.ndarray]()
    features_ = Fitted[Features | None](None)  # unknown in a UBM that another program wrote
    log_likelihoods_ = Fitted[np.ndarray]()
    temperature_ = Fitted[float](1.0)
    aligning_features_ = Fitted[int | None](None)  # None is all

    implied_by_format_1: ClassVar[Mapping[str, object]] = {"temperature": None, "aligning_features": None}

    @classmethod
    def _build(cls, node: Node) -> Self:
        ubm = super()._build(node)
        if node.arrays:
            Mixture(*(node.arrays[f"{name}_"] for name in Mixture._fields)).check()
        return ubm

    @parallel.serial_blas()
    def fit(
        self, data: Recordings | np.ndarray, *, checkpoint: Checkpoint | None = None, skipped: Skipped | None = None
    ) -> Self:
        """Train the mixture. It needs no speaker labels.

        Args:
            data: Audio, another tool's Frames, or a (frames, F) array.
            checkpoint: Keeps each iteration, so that the call can resume.
            skipped: If it is given, bad recordings are noted there and left out.
        """
        rng = np.random.default_rng(self.seed)
        wanted = (self.components or _USUAL_COMPONENTS) * self.frames_per_component
        self.features_ = None if isinstance(data, Frames) else self.features
        if isinstance(data, Utterances) and not isinstance(data, Frames):
            self.features_ = self.features or Features.for_audio(data)
        if isinstance(data, Recordings):
            data = _sample_frames(data, self.features_, wanted, rng, skipped)
        frames = _checked(data)
        components = self.components or int(np.clip(len(frames) // _USUAL_FRAMES, 1, _USUAL_COMPONENTS))
        if len(frames) < _LEAST_FRAMES * components:
            raise InputError(
                f"{len(frames):,} frames of speech are too few for {components} components. "
                "Add audio, or lower ubm.components."
            )
        frames = frames[rng.permutation(len(frames))[:wanted]]  # any first part is then a fair sample
        sample = frames[:100_000].astype(np.float64)
        variances = np.maximum(sample.var(axis=0), 1e-8 * sample.var(axis=0).max() or 1)
        means, leading = sample.mean(axis=0), self._leading(frames.shape[1])
        step = partial(em_step, preselect=self.preselect, sketch=self.sketch, leading=leading)

        mixture = Mixture(np.ones(1), means[None], variances[None]).leading(leading)
        sizes = [-(-components >> shift) for shift in reversed(range((components - 1).bit_length()))]
        with progress.task("Growing the UBM", sum(size**2 for size in sizes)) as advance:
            for size in [] if checkpoint and checkpoint.exists() else sizes:
                shards = frame_shards(frames[: max(_GROWTH_FRAMES * size, 20_000), :leading].copy())
                grow = partial(step, shards=shards, variances=variances[:leading], full=False)
                mixture, _ = run_em(grow, split(mixture, size, rng), _GROWTH_ITERATIONS)
                advance(size**2)
        mixture = mixture.widened(means, variances)
        refine = partial(step, shards=frame_shards(frames), variances=variances, full=self.covariance == "full")
        mixture, self.log_likelihoods_ = run_em(refine, mixture, self.iterations, checkpoint=checkpoint, label="UBM")
        self.weights_, self.means_, self.covariances_ = mixture
        self.temperature_ = self.temperature or max(1, (leading + frames.shape[1]) / 2 / _FEATURES_PER_DEGREE)
        self.aligning_features_ = leading
        return self

    @property
    def mixture(self) -> Mixture:
        """The trained weights, means and covariances."""
        self.require_fitted()
        return Mixture(self.weights_, self.means_, self.covariances_)

    @property
    def aligning_mixture(self) -> Mixture:
        """The mixture whose plain posteriors, over all features, are this UBM's."""
        size = self.mixture.means.shape[1]
        leading = self.mixture.leading(self.aligning_features_ or size).tempered(self.temperature_)
        return leading.widened(self.mixture.center, self.weights_ @ self.mixture.diagonal().covariances)

    def front_end(self, data: Recordings) -> Features | None:
        """The features to compute for this data, unless it is features already."""
        self.require_fitted()
        if isinstance(data, Frames):
            return None
        if self.features_ is None:
            raise InputError(
                "this UBM does not say which features it was trained on, so it cannot read audio. "
                "Give statistics, or convert the UBM with its features named, such as features.preset=kaldi-16k."
            )
        return self.features_

    @derived
    def aligner(self) -> Aligner:
        """The mixture, made ready for the current device."""
        return Aligner(
            self.mixture, self.preselect, self.min_posterior, self.sketch, self.temperature_, self.aligning_features_
        )

    def score(self, frames: np.ndarray) -> float:
        """The mean log likelihood of (frames, F) features."""
        frames = _checked(frames, self.mixture.means.shape[1])
        return Aligner(self.mixture, self.preselect, 0).sums([frames])[2] / len(frames)

    @parallel.serial_blas()
    def transform(
        self,
        data: Recordings | Sequence[np.ndarray],
        *,
        work: Work | None = None,
        skipped: Skipped | None = None,
        label: str | None = "Statistics",
    ) -> Stats:
        """The statistics of each recording.

        Args:
            data: Audio, another tool's Frames, or a list of (frames, F) arrays.
            work: A folder to which the statistics go, so that a long job can resume.
            skipped: If it is given, bad recordings are noted there and left out.
            label: Of the progress bar.
        """
        self.require_fitted()
        if isinstance(data, Recordings):
            if work and len(data) > recordings.SHARD:
                return self._spooled_stats(data, work, skipped, label)
            return recordings.in_shards(
                Stats, self.shard_stats, data, self.front_end(data), model=self, label=label, work=None, skipped=skipped
            )
        first, size = np.empty((len(data), *self.means_.shape), np.float32), self.means_.shape[1]
        sums = Sums(self.aligner, first, len(data))
        rows = current().device.block_rows(1, 4 * (self.means_.size + max(map(np.size, data), default=0)))
        batches = [list(range(len(data))[batch]) for batch in parallel.blocks(len(data), rows)]
        parallel.run(lambda batch: sums.add(batch, [_checked(data[row], size) for row in batch]), batches)
        return Stats(sums.zeroth, first, ubm=self.to_node())

    def adopt(self, stats: Stats) -> Stats:
        """Statistics as this UBM's. Those that name no UBM are checked against it, and un-whitened if need be."""
        if stats.first.row_shape != self.mixture.means.shape:
            raise InputError(
                f"the statistics have (components, features) = {stats.first.row_shape}, "
                f"but the UBM has {self.means_.shape}. Use the UBM that made them."
            )
        if stats.ubm is None:
            raw = as_raw(stats, self.mixture)
            return Stats(raw.zeroth, raw.first, raw.facts, self.to_node())
        theirs = UBM.from_node(stats.ubm)
        if not np.allclose(self.means_, theirs.means_, rtol=1e-4, atol=1e-4):  # an exported copy has been rounded
            raise InputError(
                f"the statistics come from UBM {theirs.fingerprint}, but this model has UBM {self.fingerprint}. "
                "Make them again with the right UBM."
            )
        return stats

    def shard_stats(self, utterances: Recordings, advance: progress.Advance) -> Stats | None:
        """The statistics of the usable ones among a few `utterances`, in memory. Progress is told to `advance`."""
        first = np.empty((len(utterances), *self.means_.shape), np.float32)
        sums = Sums(self.aligner, first, len(utterances))
        usable, facts = sums.add_all(utterances, self.front_end(utterances), advance)
        rows = slice(None) if usable.all() else usable
        return Stats(sums.zeroth[rows], first[rows], facts, self.to_node()) if usable.any() else None

    def _leading(self, size: int) -> int:
        """How many of `size` features will decide the alignment."""
        features = self.features_
        usual = round(features.coefficients * (1 + _ALIGNING_DELTAS)) if features and features.deltas else size
        return min(self.aligning_features or usual, size)

    def _spooled_stats(self, data: Recordings, work: Work, skipped: Skipped | None, label: str | None) -> Stats:
        """The statistics go straight to their place on disk. A finished shard notes its facts and its frame counts."""
        zeroth, _ = work.spool((len(data), len(self.means_)), self, Facts(data.ids))
        first, notes = work.spool((len(data), *self.means_.shape), self, Facts(data.ids))
        features, starts = self.front_end(data), {data.ids[row]: row for row in range(0, len(data), recordings.SHARD)}

        def write(shard: Recordings, advance: progress.Advance) -> Embeddings | None:
            start = starts[shard.ids[0]]
            sums = Sums(self.aligner, first, len(shard), start)
            with first.flushing():
                usable, facts = sums.add_all(shard, features, advance)
            zeroth[start : start + len(shard)] = sums.zeroth
            zeroth.flush()
            return Embeddings(sums.zeroth[usable].sum(axis=1, keepdims=True), facts) if usable.any() else None

        done = recordings.in_shards(
            Embeddings, write, data, features, model=self, label=label, work=notes, skipped=skipped
        )
        rows = exact_rows(done.ids, data.ids)
        return Stats(Rows.of(zeroth).take(rows), Rows.of(first).take(rows), done.facts, self.to_node())


def _checked(frames: np.ndarray, size: int | None = None) -> np.ndarray:
    frames = np.asarray(frames, np.float32)
    if frames.ndim != 2 or not frames.size or frames.shape[1] != (size or frames.shape[1]):
        raise InputError(f"frames must have the shape (frames, {size or 'features'}), not {frames.shape}.")
    if not np.isfinite([frames.min(), frames.max()]).all():
        raise InputError(f"frame {np.isfinite(frames).all(axis=1).argmin()} holds NaN or infinity.")
    return frames


def _sample_frames(
    utterances: Recordings, features: Features | None, wanted: int, rng: np.random.Generator, skipped: Skipped | None
) -> np.ndarray:
    """About `wanted` frames from recordings in random order. A long one gives a share only, so that many are heard."""
    shuffled = utterances.take(rng.permutation(len(utterances)))
    share = max(wanted // min(len(utterances), 1000), 1) * 2

    def thinned(frames: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(frames[:: -(-len(frames) // share)])

    def sample(shard: Recordings, advance: progress.Advance) -> tuple[list[np.ndarray], Recordings]:
        kept: dict[int, list[np.ndarray]] = {}
        usable, _ = recordings.each(
            shard, features, lambda row, frames: kept.setdefault(row, []).append(thinned(frames)), advance
        )
        return [thinned(np.concatenate(kept[row])) for row in np.flatnonzero(usable).tolist()], shard.take(~usable)

    parts, count = list[np.ndarray](), 0
    with progress.task("Features", wanted) as advance:
        for found, bad in cluster.map_shards(
            sample, map(shuffled.take, parallel.blocks(len(shuffled), 128)), progress.ignore
        ):
            if len(bad):
                recordings.report_bad(utterances if skipped is None else bad, features, skipped)
            parts += found
            gained = sum(map(len, found))
            advance(gained)
            count += gained
            if count >= wanted:
                break
    if not parts:
        recordings.report_bad(utterances, features, None)
    if len({part.shape[1] for part in parts}) > 1:
        raise InputError("the feature matrices differ in their number of columns.")
    return np.concatenate(parts)
