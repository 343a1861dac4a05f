"""Commands that take scores to measures, likelihood ratios and decisions."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import voxbayes as vb
from voxbayes.cli import options
from voxbayes.cli.options import LISTS, Output, argument, command, numbers, option, words
from voxbayes.errors import about

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader

ScoreFiles = Annotated[list[Path], argument("SCORES...", "Score files, from voxbayes or any other system.")]


def _with_models(read: "Reader", trials: Any, enroll: Path | None) -> Any:
    from voxbayes.backend.metrics.conditions import with_enrollment

    return with_enrollment(trials, vb.read_enrollment(enroll), *read.tables) if enroll else trials


@command("eval", *LISTS, "jobs")
def evaluate(
    read: "Reader",
    scores: Annotated[Path, argument("SCORES", "A score file, from voxbayes or any other system.")],
    key: options.Key,
    enroll: options.Enroll = None,
    by: Annotated[
        str | None, option("Equalize over these columns, and list each condition.", metavar="COLUMN,...")
    ] = None,
    p_target: Annotated[str | None, option("Target priors; by default 0.05,0.01,0.005.", metavar="P,...")] = None,
    preset: Annotated[str | None, option("sre16, sre18, sre18-vast, sre19, sre21 or voxsrc.", metavar="NAME")] = None,
    eer: Annotated[
        str, option("The kind of EER; by default, interpolated.", metavar="interpolated|hull")
    ] = "interpolated",
    intervals: Annotated[bool, option("Add 95% intervals, by bootstrap over speakers.", "--intervals")] = False,
    replicates: Annotated[int, typer.Option(min=20, help="Bootstrap replicates.", metavar="N")] = 1000,
    against: Annotated[Path | None, option("A second system, for a paired test.", metavar="SCORES")] = None,
    report: Annotated[
        Path | None, option("Write one self-contained page, with intervals.", metavar="FILE.html")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure scores against a key: EER, minimum and actual costs, and Cllr."""
    from voxbayes.backend.metrics.bootstrap import can_resample
    from voxbayes.backend.metrics.results import aligned
    from voxbayes.cli.terminal import show

    trials = _with_models(read, read.key(key), enroll)
    systems = dict[str, Any]()
    for path in filter(None, (scores, against)):
        with about(path):
            joined = read.scores(path).on(trials)
        trials = trials if systems else joined.trials  # the first system's facts name the speakers for both
        systems[str(path)] = replace(joined, trials=trials)
    resampled = intervals or against or (report and can_resample(trials))
    settings = {"p_target": numbers("--p-target", p_target), "by": words(by), "preset": preset, "eer": eer}
    first, *others = (
        vb.evaluate(system, replicates=replicates if resampled else 0, **settings) for system in systems.values()
    )
    tables = [(f"{scores} less {against}", first.difference_rows(other)) for other in others]
    if report:
        vb.write_report(report, systems, first, tables)
    if as_json:
        paired = [
            {"against": {name: value._asdict() for name, value in first.against(other).items()}} for other in others
        ]
        print(json.dumps(first.to_dict() | (paired[0] if paired else {})))
    else:
        show("\n\n".join([str(first), *(f"{title}:\n{aligned(rows)}" for title, rows in tables)]))


@command("calibrate", *LISTS, "jobs")
def calibrate(
    read: "Reader",
    scores: ScoreFiles,
    key: options.Key,
    output: Output,
    quality: Annotated[
        str | None,
        option("duration, magnitude, magnitude-ratio, raw, cohort, segments or any column.", metavar="MEASURE,..."),
    ] = None,
    held_out: Annotated[
        Path | None, option("Also write cross-validated scores, for which neither speaker was seen.", metavar="SCORES")
    ] = None,
    enroll: options.Enroll = None,
    population: Annotated[
        str | None, option("What to call these speakers; by default, the key's name.", metavar="TEXT")
    ] = None,
    changes: options.Set = None,
) -> None:
    """Learn to turn scores into log likelihood ratios; several files are fused. Settings: calibration.*."""
    from voxbayes.cli.terminal import show, show_table

    settings = vb.Settings().update("calibration", quality=[word.lower() for word in words(quality)])
    calibration = settings.override(changes or (), ["calibration"]).build(vb.Calibration, "calibration")
    systems = [read.scores(path) for path in scores]
    trials = _with_models(read, read.key(key), enroll)
    names = list(map(str, scores))
    calibration.fit(systems, trials, names=names, population=population or key.name)
    validated = held_out and calibration.held_out(systems, trials, names=names)
    calibration.save(output)
    show_table([["Input", "Weight"], *([name, f"{weight:.5g}"] for name, weight in calibration.terms().items())])
    show(f"Calibrated on {calibration.population_}")
    if validated:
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
    from voxbayes.system.loading import load_part

    model = load_part(vb.Calibration, calibration)
    systems = [read.scores(path) for path in scores]
    if enroll:
        systems = [replace(system, trials=_with_models(read, system.trials, enroll)) for system in systems]
    vb.write_scores(
        output, model.apply(systems, trials and read.trials(trials), names=list(map(str, scores))), format.value
    )


@command("verify", "channel")
def verify(
    read: "Reader",
    system: Annotated[
        Path, argument("SYSTEM", "A system, as `run` or `convert` writes it; or a network, for its cosine.")
    ],
    audio: Annotated[
        list[Path], argument("ENROLL_AUDIO... TEST_AUDIO", "The known speaker's recordings, then the one in question.")
    ],
    calibration: Annotated[
        Path | None, option("Your own calibration, in place of the system's.", metavar="FILE")
    ] = None,
    p_target: Annotated[float | None, option("The prior of the same speaker, to get a decision.", metavar="P")] = None,
    as_json: options.Json = False,
) -> None:
    """Give the likelihood ratio that the recordings are of one speaker."""
    from voxbayes.cli.terminal import show
    from voxbayes.system.loading import load_part, load_system

    model = load_system(system)
    if calibration:
        with about(calibration):
            model = model.calibrated_by(load_part(vb.Calibration, calibration))
    verdict = model.verify(audio[:-1], audio[-1], p_target=p_target, channel=read.channel)
    show(json.dumps(verdict.to_dict()) if as_json else verdict)
