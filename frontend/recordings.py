"""Running a function over the recordings of a list: on the pool, in resumable shards, and past bad files."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from voxbayes.compute import cluster, parallel, progress
from voxbayes.core.component import Component
from voxbayes.core.work import Work, stamp
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.quality import Quality
from voxbayes.data.stats import Stats
from voxbayes.data.utterances import LOCATION, Recordings
from voxbayes.errors import InputError
from voxbayes.frontend.analysis import Recording, analyse, joined
from voxbayes.frontend.features.pipeline import Features

log = logging.getLogger(__name__)

Skipped: TypeAlias = dict[str, str]  # id → why it was left out
Output = TypeVar("Output", Stats, Embeddings)
Listed = TypeVar("Listed", bound=Recordings)
SHARD = 512
_FAULTS_SHOWN = 50


def facts_of(listed: Facts, recordings: Sequence[Recording]) -> Facts:
    """What a record keeps of each recording: the list's facts less its location, and what was measured on it."""
    measured = {
        "duration": np.array([recording.duration for recording in recordings], float),
        "sample_rate": np.array([recording.rate for recording in recordings], float),
    }
    if recordings and recordings[0].quality:
        listed = listed.beside_measured()
        measured |= zip(
            Quality._fields, np.array([recording.quality for recording in recordings]).T.copy(), strict=True
        )
    return listed.without(*LOCATION).assign(**measured)


def each(
    utterances: Recordings, features: Features | None, use: Callable[[int, np.ndarray], None], advance: progress.Advance
) -> tuple[np.ndarray, Facts]:
    """Call `use(row, frames)` on the CPU's pool: once for a recording, or for each part of a long one in turn.

    Returns which rows were usable, and their facts as `facts_of` has them.
    """
    survey = _Survey(utterances, features)

    def work(rows: slice) -> int:
        for row in range(rows.start, rows.stop):
            for frames in survey.frames(row):
                use(row, frames)
        return rows.stop - rows.start

    for done in parallel.imap(work, parallel.blocks(len(utterances), min(8, 1 + len(utterances) // 32)), on_host=True):
        advance(done)
    return survey.outcome()


def each_batch(
    utterances: Recordings,
    features: Features | None,
    use: Callable[[list[int], list[np.ndarray]], None],
    advance: progress.Advance,
    batch_bytes: int,
) -> tuple[np.ndarray, Facts]:
    """Like `each`, but the calling thread gets about `batch_bytes` of frames at a time, as `use(rows, frames)`.

    The pool goes on computing features meanwhile. A long recording's row comes once for each of its parts.
    """
    survey = _Survey(utterances, features)

    def begin(row: int) -> Iterator[np.ndarray]:
        """The pool computes the first part, and leaves any others until there is room for them."""
        parts = survey.frames(row)
        return chain(list(islice(parts, 1)), parts)

    rows, batch, held, reported = [], [], 0, 0
    for row, parts in enumerate(parallel.imap(begin, range(len(utterances)), on_host=True)):
        for frames in parts:
            rows.append(row)
            batch.append(frames)
            held += frames.nbytes
            if held >= batch_bytes:
                use(rows, batch)
                advance(row - reported)
                rows, batch, held, reported = [], [], 0, row
    if rows:
        use(rows, batch)
    advance(len(utterances) - reported)
    return survey.outcome()


class _Survey:
    """Gives the recordings' frames, and keeps what was measured on each, or what is wrong with it."""

    def __init__(self, utterances: Recordings, features: Features | None) -> None:
        self.utterances, self.features = utterances, features
        self.found: dict[int, Recording] = {}
        self.faults: dict[int, str] = {}

    def frames(self, row: int) -> Iterator[np.ndarray]:
        parts = []
        try:
            for part in analyse(self.utterances, row, self.features):
                parts.append(part.without_frames())
                if len(part.frames):
                    yield part.frames
        except InputError as error:
            self.faults[row] = str(error)
        else:
            self.found[row] = joined(parts)

    def outcome(self) -> tuple[np.ndarray, Facts]:
        usable = np.array([row in self.found for row in range(len(self.utterances))])
        return usable, facts_of(self.utterances.facts.take(usable), [self.found[row] for row in sorted(self.found)])


class MeanVectors:
    """Each row's mean over the vectors of its pieces, which count by their frames."""

    def __init__(self) -> None:
        self.sums: dict[int, np.ndarray] = {}
        self.frames: dict[int, float] = {}

    def add(self, row: int, vector: np.ndarray, frames: float) -> None:
        """Count a piece's (dimensions,) vector toward its row."""
        self.sums[row] = self.sums.get(row, 0) + frames * vector.astype(np.float64)
        self.frames[row] = self.frames.get(row, 0) + frames

    def of(self, usable: np.ndarray) -> np.ndarray:
        """(usable rows, dimensions), for a mask of the rows."""
        return np.stack([self.sums[row] / self.frames[row] for row in np.flatnonzero(usable).tolist()])


def report_bad(suspects: Recordings, features: Features | None, skipped: Skipped | None) -> None:
    """Find out what is wrong with these recordings, and report it."""
    survey = _Survey(suspects, features)
    list(parallel.imap(lambda row: sum(1 for _ in survey.frames(row)), range(len(suspects)), on_host=True))
    report_faults({suspects.ids[row]: why for row, why in sorted(survey.faults.items())}, skipped)


def report_faults(faults: Skipped, skipped: Skipped | None) -> None:
    """Note the unusable recordings in `skipped` or, without it, raise one error that lists them all."""
    if skipped is not None:
        skipped.update(faults)
    elif faults:
        lines = [f"  {name}: {why}" for name, why in list(faults.items())[:_FAULTS_SHOWN]]
        if len(faults) > _FAULTS_SHOWN:
            lines.append(f"  and {len(faults) - _FAULTS_SHOWN:,} more")
        head = "1 recording" if len(faults) == 1 else f"{len(faults):,} recordings"
        remedy = "Mend or remove them. To go on without them, pass `skip_bad=True`."
        raise InputError("\n".join([f"{head} cannot be used:", *lines, remedy]))


def in_shards(
    kind: type[Output],
    make: Callable[[Listed, progress.Advance], Output | None],
    utterances: Listed,
    features: Features | None,
    *,
    model: Component,
    label: str | None,
    work: Work | None,
    skipped: Skipped | None,
) -> Output:
    """Join what `make(shard, advance)` gives for each shard of the list: a `kind`, without any bad recordings.

    Those are reported at the end, as an error or in `skipped`. `label` names the progress bar. With `work`, finished
    shards are kept there under the fingerprint of `model`, so that the same call resumes.
    """
    folder = work if len(utterances) > SHARD else None
    fingerprint = folder and model.fingerprint

    def finish(shard: Listed, advance: progress.Advance) -> Output | Path | None:
        if folder is None:
            return make(shard, advance)
        place = stamp(fingerprint, Facts(shard.ids))
        path = folder.folder / f"{place}-{stamp(shard)}.h5"
        if path.exists():
            advance(len(shard))
            return path
        for outdated in folder.folder.glob(f"{place}-*.h5"):  # `make` may write over rows that it describes
            outdated.unlink(missing_ok=True)
        if (output := make(shard, advance)) is not None:
            output.save(path)
        return path if path.exists() else None

    shards = (utterances.take(slice(start, start + SHARD)) for start in range(0, len(utterances), SHARD))
    with progress.task(label, len(utterances)) as advance:
        results = cluster.map_shards(finish, shards, advance)
        parts = [kind.load(part) if isinstance(part, Path) else part for part in results if part is not None]
    done = {name for part in parts for name in part.ids}
    if len(done) < len(utterances):
        report_bad(utterances.take([name not in done for name in utterances.ids]), features, skipped if parts else None)
        if skipped is None or not parts:
            raise InputError("Some recordings could not be read at first, but can now. Run this again.")
    output = kind.concat(parts)
    if label and features:
        warn_of_low_rates(output.ids, output.facts["sample_rate"], features)
        for name in Quality._fields:
            if name in utterances.facts and f"listed_{name}" in output.facts:
                log.info(f"The list's column {name!r} is kept as 'listed_{name}', because it is measured on the audio.")
    return output


def warn_of_low_rates(ids: np.ndarray, rates: np.ndarray, features: Features) -> None:
    """One remark for all recordings whose sample rate cuts into the features' band. A calibration allows for it."""
    narrow = rates < min(features.rate, 2 * features.high_hz)
    if narrow.any():
        log.info(
            f"Recordings with a lower sample rate than the model's {features.rate:,} Hz: {narrow.sum():,}, such as "
            f"{ids[narrow][0]!r}. They lack its upper band, which costs accuracy."
        )
