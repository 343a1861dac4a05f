"""The command that measures scores."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

import voxbayes as vb
from voxbayes.cli import options
from voxbayes.cli.options import LISTS, argument, command, numbers, option, words
from voxbayes.cli.terminal import show
from voxbayes.errors import InputError, about

if TYPE_CHECKING:
    from voxbayes.backend.metrics.measures import EerKind
    from voxbayes.data.formats.reader import Reader


def with_models(read: "Reader", trials: "vb.Trials", enroll: Path | None) -> "vb.Trials":
    from voxbayes.backend.metrics.conditions import with_enrollment

    return with_enrollment(trials, vb.read_enrollment(enroll), *read.tables) if enroll else trials


@command("eval", *LISTS, "jobs")
def evaluate(
    read: "Reader",
    scores: Annotated[Path, argument("SCORES", "A score file, from voxbayes or any other system; or RTTM.")],
    key: Annotated[
        Path | None,
        option("The trials with their labels, unless the scores hold those; or the true RTTM.", metavar="FILE"),
    ] = None,
    enroll: options.Enroll = None,
    by: Annotated[
        str | None, option("Equalize over these columns, and list each condition.", metavar="COLUMN,...")
    ] = None,
    p_target: Annotated[str | None, option("Target priors; by default 0.05,0.01,0.005.", metavar="P,...")] = None,
    false_accept: Annotated[
        str | None, option("False-accept rates to give thresholds for; by default 0.01,0.001.", metavar="RATE,...")
    ] = None,
    preset: Annotated[
        str | None, option("sre16, sre18, sre18-vast, sre19, sre21, sre24 or voxsrc.", metavar="NAME")
    ] = None,
    eer: Annotated[
        str, option("The kind of EER; by default, interpolated.", metavar="interpolated|hull")
    ] = "interpolated",
    intervals: Annotated[bool, option("Add 95% intervals, by bootstrap over speakers.", "--intervals")] = False,
    replicates: Annotated[int, typer.Option(min=20, help="Bootstrap replicates.", metavar="N")] = 1000,
    against: Annotated[Path | None, option("A second system, for a paired test.", metavar="SCORES")] = None,
    report: Annotated[
        Path | None, option("Write one self-contained page, with intervals.", metavar="FILE.html")
    ] = None,
    collar: Annotated[
        float, option("For RTTM: seconds left out on each side of a true boundary.", metavar="SECONDS")
    ] = 0,
    skip_overlap: Annotated[bool, option("For RTTM: leave out overlapped speech.", "--skip-overlap")] = False,
    as_json: options.Json = False,
) -> None:
    """Measure scores against a key: EER, minimum and actual costs, Cllr, and thresholds. For RTTM, the DER."""
    from voxbayes.backend.metrics.bootstrap import can_resample
    from voxbayes.backend.metrics.results import SIGN_HINT, aligned
    from voxbayes.backend.metrics.thresholds import FALSE_ACCEPT
    from voxbayes.data.formats.rttm import is_rttm

    if is_rttm(scores):
        if key is None or any((enroll, by, p_target, false_accept, preset, intervals, against, report)):
            raise InputError(
                f"{scores} holds turns. Give the true ones with --key, and none of the options for scores."
            )
        errors = vb.evaluate_turns(vb.read_turns(scores), vb.read_turns(key), collar=collar, skip_overlap=skip_overlap)
        show(json.dumps(errors.to_dict()) if as_json else errors)
        return
    if collar or skip_overlap:
        raise InputError(f"--collar and --skip-overlap are for an RTTM file, which {scores} is not.")
    given = read.scores(scores)
    if key is None and given.trials.target is None:
        raise InputError(f"{scores} does not say which trials are targets. Give the key with --key.")
    trials = with_models(read, read.key(key) if key else given.trials, enroll)
    with about(scores):
        systems = {str(scores): given.on(trials)}
    trials = systems[str(scores)].trials  # the first system's facts name the speakers for both
    if against:
        with about(against):
            systems[str(against)] = replace(read.scores(against).on(trials), trials=trials)
    resampled = intervals or against or (report and can_resample(trials))
    first, *others = (
        vb.evaluate(
            system,
            p_target=numbers("--p-target", p_target),
            by=words(by),
            preset=preset,
            eer=cast("EerKind", eer),
            replicates=replicates if resampled else 0,
            false_accept=numbers("--false-accept", false_accept) or FALSE_ACCEPT,
        )
        for system in systems.values()
    )
    tables = [(f"{scores} less {against}", first.difference_rows(other)) for other in others]
    if report:
        files = [path for path in (scores, against, key, enroll, *read.labels) if path and Path(path).is_file()]
        vb.write_report(report, systems, first, tables, files=files)
    if as_json:
        result = first.to_dict()
        for other in others:
            result["against"] = {name: difference._asdict() for name, difference in first.against(other).items()}
        print(json.dumps(result))
        if first.seems_reversed:
            logging.getLogger(__name__).warning(SIGN_HINT)
    else:
        show("\n\n".join([str(first), *(f"{title}:\n{aligned(rows)}" for title, rows in tables)]))
