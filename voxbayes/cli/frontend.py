"""Commands that take audio to vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import voxbayes as vb
from voxbayes.cli.options import AUDIO, HEAVY, Audio, Output, Set, SkipBad, argument, command, option

if TYPE_CHECKING:
    from voxbayes.core.work import Work
    from voxbayes.data.formats.reader import Reader

Family = Annotated[
    str | None,
    option(
        "The family of an ONNX model that does not tell it: wespeaker, wespeaker-8k, 3d-speaker, waveform or "
        "waveform-8k.",
        metavar="NAME",
    ),
]


@contextmanager
def job(output: Path, skip_bad: bool = False) -> Iterator[tuple["Work", dict[str, str] | None]]:
    """The work folder of a job that can resume, and the record of what it skips."""
    from voxbayes.core.work import work_folder
    from voxbayes.data.formats.labels import write_skipped

    skipped: dict[str, str] | None = {} if skip_bad else None
    with work_folder(output) as work:
        yield work, skipped
        write_skipped(output.with_name(f"{output.stem}.skipped.tsv"), skipped)


@command("train-ubm", *AUDIO, *HEAVY)
def train_ubm(read: "Reader", audio: Audio, output: Output, changes: Set = None, skip_bad: SkipBad = False) -> None:
    """Train a universal background model. Settings: features.*, ubm.*."""
    settings = vb.Settings.of_recipe("ivector").override(changes or (), ("features", "ubm"))
    utterances = read.of_kind(vb.Recordings, audio)
    ubm = settings.ubm(utterances)
    with job(output, skip_bad) as (work, skipped):
        ubm.fit(utterances, checkpoint=work.checkpoint(ubm, utterances), skipped=skipped).save(output)


@command("stats", *AUDIO, *HEAVY)
def stats(
    read: "Reader",
    ubm: Annotated[Path, argument("UBM", "A UBM, or an extractor or system that holds one.")],
    audio: Audio,
    output: Output,
    skip_bad: SkipBad = False,
) -> None:
    """Compute each recording's Baum-Welch statistics."""
    from voxbayes.core.work import deliver
    from voxbayes.system.loading import load_part

    model = load_part(vb.UBM, ubm)
    utterances = read.of_kind(vb.Recordings, audio)
    with job(output, skip_bad) as (work, skipped):
        deliver(model.transform(utterances, work=work, skipped=skipped), output)


@command("train-ivector", *AUDIO, *HEAVY)
def train_ivector(
    read: "Reader",
    data: Annotated[
        list[Path], argument("STATS...", "Statistics; or audio, which is then aligned afresh in each pass.")
    ],
    output: Output,
    ubm: Annotated[Path | None, option("The UBM, if the data carries none.", metavar="FILE")] = None,
    changes: Set = None,
) -> None:
    """Train an i-vector extractor. Settings: ivector.*."""
    from voxbayes.experiments.datasets import read_stamped
    from voxbayes.system.loading import load_part

    settings = vb.Settings.of_recipe("ivector").override(changes or (), ["ivector"])
    extractor = settings.build(vb.IVectorExtractor, "ivector")
    training = read_stamped(data, read, vb.Stats, vb.Recordings)
    assert isinstance(training.value, vb.Stats | vb.Recordings)
    model = load_part(vb.UBM, ubm) if ubm else None
    with job(output) as (work, _):
        extractor.fit(training.value, model, checkpoint=work.checkpoint(extractor, training, model)).save(output)


@command("embed", *AUDIO, *HEAVY)
def embed(
    read: "Reader",
    extractor: Annotated[Path, argument("EXTRACTOR", "An extractor, a system, an ONNX file or a Hugging Face name.")],
    data: Annotated[list[Path], argument("DATA...", "Audio or statistics; for a ladder network, embeddings.")],
    output: Output,
    family: Family = None,
    skip_bad: SkipBad = False,
) -> None:
    """Extract one vector per recording. The output's name may end in .h5, .ark, .scp or .npz."""
    from voxbayes.system.loading import load_part

    model = load_part(vb.Extractor, extractor, family=family)  # type: ignore[type-abstract]
    recordings = read.data(data)
    with job(output, skip_bad) as (work, skipped):
        vectors = model.transform(recordings, work=work, skipped=skipped)  # type: ignore[arg-type]  # a ladder takes vectors
        vb.write_embeddings(output, vectors)
