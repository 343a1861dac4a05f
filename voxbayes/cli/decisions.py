"""Commands that take scores to likelihood ratios and decisions."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import voxbayes as vb
from voxbayes.cli import options
from voxbayes.cli.diarization import VoiceOptions
from voxbayes.cli.evaluation import with_models
from voxbayes.cli.options import LISTS, Output, argument, command, option, words
from voxbayes.cli.pretrained import Weights
from voxbayes.cli.terminal import show, show_table
from voxbayes.errors import about

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader

Channels = Annotated[
    str | None,
    option("For audio with several channels: one for all recordings, or one for each.", metavar="a|b|mix,..."),
]
FalseAccept = Annotated[
    float | None, option("Decide so that this share of impostors passes, such as 0.001.", metavar="RATE")
]
Prior = Annotated[float | None, option("Decide at this prior of the same speaker.", metavar="P")]
OwnCalibration = Annotated[Path | None, option("Your own calibration, in place of the system's.", metavar="FILE")]
ScoreFiles = Annotated[list[Path], argument("SCORES...", "Score files, from voxbayes or any other system.")]


@command("calibrate", *LISTS, "jobs")
def calibrate(
    read: "Reader",
    scores: ScoreFiles,
    key: options.Key,
    output: Output,
    quality: Annotated[
        str | None,
        option(
            "duration, acoustics, magnitude, raw, cohort, segments and others, or any column.",
            metavar="MEASURE,...",
        ),
    ] = None,
    held_out: Annotated[
        Path | None, option("Also write cross-validated scores, for which neither speaker was seen.", metavar="SCORES")
    ] = None,
    enroll: options.Enroll = None,
    population: Annotated[
        str | None, option("What to call these speakers; by default, the key's name.", metavar="TEXT")
    ] = None,
    allow_shared: options.AllowShared = False,
    changes: options.Set = None,
) -> None:
    """Learn to turn scores into log likelihood ratios; several files are fused. Settings: calibration.*."""
    from voxbayes.experiments.idle import FUSION

    settings = vb.Settings().update("calibration", quality=[word.lower() for word in words(quality)])
    settings = settings.override(changes or (), ["calibration"]).acting_under({FUSION: len(scores) > 1})
    calibration = settings.build(vb.Calibration, "calibration")
    systems = [read.scores(path) for path in scores]
    trials = with_models(read, read.key(key), enroll)
    names = list(map(str, scores))
    calibration.fit(systems, trials, names=names, population=population or key.name, allow_shared_speakers=allow_shared)
    validated = held_out and calibration.held_out(systems, trials, names=names)
    calibration.save(output)
    show_table([["Input", "Weight"], *([name, f"{weight:.5g}"] for name, weight in calibration.terms().items())])
    show(f"Calibrated on {calibration.population_}")
    if held_out and validated:
        vb.write_scores(held_out, validated)
        measured = vb.evaluate(validated)
        show(f"Held out: EER {measured.eer:.3%}, Cllr {measured.cllr:.4f}, minCllr {measured.min_cllr:.4f}")


@command("apply", *LISTS, "jobs")
def apply(
    read: "Reader",
    calibration: Annotated[Path, argument("CALIBRATION", "A calibration, or a system that holds one.")],
    scores: ScoreFiles,
    output: Output,
    trials: Annotated[
        Path | None, option("The trials to write, with their ids, order and columns.", metavar="FILE")
    ] = None,
    enroll: options.Enroll = None,
    format: options.Format = options.ScoreFormat.kaldi,
) -> None:
    """Turn scores into natural-log likelihood ratios."""
    from voxbayes.system.loading import load_calibrator

    model = load_calibrator(calibration)
    systems = [read.scores(path) for path in scores]
    if enroll:
        systems = [replace(system, trials=with_models(read, system.trials, enroll)) for system in systems]
    llrs = model.apply(systems, read.trials(trials) if trials else None, names=list(map(str, scores)))
    vb.write_scores(output, llrs, format.value)


@command("verify")
def verify(
    read: "Reader",
    files: Annotated[
        list[Path],
        argument(
            "[SYSTEM] KNOWN_AUDIO... QUESTIONED_AUDIO",
            "A system, by default the ready-made one; the known speaker's recordings; and the one in question.",
        ),
    ],
    calibration: OwnCalibration = None,
    false_accept: FalseAccept = None,
    p_target: Prior = None,
    channel: Channels = None,
    *,
    voice: VoiceOptions,
    weights: Weights = None,
    family: Annotated[
        str | None, option("The family of an ONNX model that does not tell it, such as wespeaker.", metavar="NAME")
    ] = None,
    report: Annotated[
        Path | None, option("Write one page on the case, with the system's validation.", metavar="FILE.html")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Give the likelihood ratio that the recordings are of one speaker."""
    from voxbayes.compute.device import PLAIN_CPU
    from voxbayes.core.files import first_bytes
    from voxbayes.system.loading import load_system, names_system

    system, audio = (files[0], files[1:]) if names_system(files[0]) else (None, files)
    if len(audio) < 2:
        taken = f" {system} is no recording that can be read, so it is taken as the system." if system else ""
        raise vb.InputError(f"give the known speaker's recording and then the questioned one.{taken}")
    if system is None:
        for path in audio:  # a mistyped name should not wait for a download
            first_bytes(path)
    *known, questioned = audio
    with vb.using(PLAIN_CPU):
        model = recalibrated(load_system(system, family=family, weights=weights), calibration)
        verdict = model.verify(
            known, questioned, p_target=p_target, false_accept=false_accept, channel=each(channel), **voice._asdict()
        )
    if report:
        vb.write_case_report(report, model, verdict)
    show(json.dumps(vb.case_record(model, verdict)) if as_json else verdict)


def recalibrated(system: "vb.System", calibration: Path | None) -> "vb.System":
    from voxbayes.system.loading import load_part

    with about(calibration):
        return system.calibrated_by(load_part(vb.Calibration, calibration)) if calibration else system


def each(channel: str | None) -> str | list[str] | None:
    return [word.strip() for word in channel.split(",")] if channel and "," in channel else channel
