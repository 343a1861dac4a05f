"""The command that says who speaks when, and the options by which others choose among a recording's voices."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import voxbayes as vb
from voxbayes.cli.options import AUDIO, Output, SkipBad, argument, command, option
from voxbayes.cli.pretrained import Weights
from voxbayes.cli.terminal import show

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader


class Rule(StrEnum):
    ask = "ask"
    test = "test"
    ignore = "ignore"


class TestRule(StrEnum):
    test = "test"
    ignore = "ignore"


MultiSpeaker = Annotated[
    Rule,
    option(
        "For a recording with several voices: ask which is meant (the default), test whether the person is any of "
        "those in the questioned one, or ignore it."
    ),
]
_ROW_INCHES = 0.3
_SHOWN = 20  # speakers


class VoiceOptions(NamedTuple):
    """The options that say which voice is meant, under the names of the library's arguments."""

    multi_speaker: MultiSpeaker = Rule.ask
    turns: Annotated[Path | None, option("Use only these stretches of the recordings.", metavar="FILE.rttm")] = None
    speaker: Annotated[
        list[str] | None,
        option("The voice that is meant, as --turns or `diarize` names it; repeatable.", metavar="NAME"),
    ] = None


def write_stretches(path: Path, scores: "vb.Scores") -> None:
    """For each trial, the number of voices in its test recording, and where the best of them speaks."""
    from voxbayes.data.formats.table_writer import write_columns

    trials = scores.trials
    sides = {"enroll": trials.enroll.ids[trials.i], "test": trials.test.ids[trials.j]}
    found = {"voices": trials.test["voices"][trials.j], "stretches": trials.conditions["stretches"].values()}
    write_columns(path, {**sides, "score": scores.values, **found})


@command("diarize", *AUDIO, "device", "jobs")
def diarize(
    read: "Reader",
    system: Annotated[
        Path,
        argument("SYSTEM", "A system, or a ready-made one such as campplus; for vectors, also a back end or PLDA."),
    ],
    audio: Annotated[list[Path], argument("AUDIO...", "Recordings, lists or folders; or the vectors of windows.")],
    output: Output,
    speakers: Annotated[int | None, option("How many speak in each recording, if you know.", metavar="N")] = None,
    segments: Annotated[
        Path | None,
        option("Kaldi's segments or RTTM: the times of the vectors, or where the audio has speech.", metavar="FILE"),
    ] = None,
    plot: Annotated[Path | None, option("Also draw a timeline, as PNG, SVG or PDF.", metavar="FILE")] = None,
    window: Annotated[float | None, option("A window's length; by default 1.5.", metavar="SECONDS")] = None,
    hop: Annotated[float | None, option("From one window to the next; by default 1.", metavar="SECONDS")] = None,
    likeness: Annotated[float | None, option("Raise it from 0.6 to find more speakers.", metavar="SHARE")] = None,
    fa: Annotated[float | None, option("VBx's F_A; by default it follows the recording.", metavar="X")] = None,
    fb: Annotated[float | None, option("VBx's F_B, which then alone sets the number of speakers.", metavar="X")] = None,
    stay: Annotated[float | None, option("VBx's probability that a speaker goes on.", metavar="P")] = None,
    weights: Weights = None,
    skip_bad: SkipBad = False,
) -> None:
    """Say who speaks when, as RTTM."""
    from voxbayes.data.formats.labels import write_skipped
    from voxbayes.system.loading import load_scorer, load_system

    given = {"window": window, "hop": hop, "likeness": likeness, "fa": fa, "fb": fb, "stay": stay}
    settings = vb.Diarization.from_settings({name: value for name, value in given.items() if value is not None})
    data = read.data(audio, vb.Utterances, vb.Embeddings)
    model = load_system(system, weights=weights) if weights or isinstance(data, vb.Utterances) else load_scorer(system)
    model = model if isinstance(model, vb.System) else vb.System(None, model)
    skipped: dict[str, str] | None = {} if skip_bad else None
    turns = model.diarize(data, speakers=speakers, segments=segments, settings=settings, skipped=skipped)
    vb.write_turns(output, turns)
    write_skipped(output.with_name(f"{output.stem}.skipped.tsv"), skipped)
    count = len(set(turns.speaker))
    show(turns if count <= _SHOWN else f"{count:,} speakers in {len(set(turns.recording)):,} recordings")
    if plot:
        from voxbayes.reporting.plots import save_plot

        save_plot(plot, lambda axis: vb.plot_timeline(turns, axis=axis), (9, 1 + _ROW_INCHES * min(max(count, 2), 60)))
