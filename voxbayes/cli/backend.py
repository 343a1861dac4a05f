"""Commands that take vectors to scores."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

import voxbayes as vb
from voxbayes.cli import options
from voxbayes.cli.diarization import TestRule, write_stretches
from voxbayes.cli.options import AUDIO, HEAVY, LISTS, VECTORS, Output, Vectors, argument, command, option
from voxbayes.cli.terminal import show, show_table

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader

BackendFile = Annotated[Path, argument("BACKEND", "A back end; or a system, whose calibration is then applied.")]
Where = Annotated[
    list[str] | None, option("Draw this side only from the recordings with this fact.", metavar="FACT=VALUE")
]


def _settings(changes: list[str] | None, scorer: str | None) -> "vb.Settings":
    from voxbayes.experiments.sections import BACKEND_SECTIONS

    return vb.Settings().update("backend", scorer=scorer or "auto").override(changes or (), BACKEND_SECTIONS)


class SideData(NamedTuple):
    """The options for what a back end may learn from besides its training vectors."""

    unlabeled: options.Unlabeled = None
    cohort: Annotated[list[Path] | None, option("The cohort for score normalisation.", metavar="EMB")] = None
    dev: options.DevData = None
    dev_key: options.DevKey = None
    dev_enroll: options.DevEnroll = None
    allow_shared: options.AllowShared = False

    def arguments(self, read: "Reader", settings: "vb.Settings", train: "vb.Embeddings") -> dict[str, Any]:
        """As `Backend.fit` and `compare` take them."""
        from voxbayes.experiments import idle
        from voxbayes.experiments.datasets import check_disjoint, read_trial_set

        unlabeled, cohort = (read.embeddings(paths) if paths else None for paths in (self.unlabeled, self.cohort))
        is_drawn = idle.may_draw_cohort(settings.backend().normalization, [cohort] if cohort else [train, unlabeled])
        settings.acting_under({idle.DRAWN_COHORT: is_drawn})
        dev = read_trial_set("dev", self.dev or (), self.dev_key, self.dev_enroll, read, vb.Embeddings)
        if dev and not self.allow_shared:
            check_disjoint("training", train.facts, "dev", dev.data.value.facts)
        return {"unlabeled": unlabeled, "cohort": cohort, "dev": dev and (dev.data.value, dev.trials, dev.enrollment)}


@command("train-backend", *VECTORS, *LISTS, *HEAVY)
def train_backend(
    read: "Reader",
    embeddings: Vectors,
    output: Output,
    scorer: Annotated[
        str | None,
        option(
            "jb (the default), cosine, plda, diagonal-plda, spherical-plda, kaldi-plda, heavy-tailed-plda, psda, "
            "or your own as MODULE:CLASS.",
            metavar="NAME",
        ),
    ] = None,
    *,
    side: SideData,
    changes: options.Set = None,
) -> None:
    """Train a back end, which tunes itself. Settings: backend.*, scorer.*, adaptation.*, normalization.*."""
    from voxbayes.backend.sets import labelled_only, speaker_codes

    settings = _settings(changes, scorer)
    settings.check_backend_data(unlabeled=side.unlabeled, cohort=side.cohort, dev=side.dev)
    backend = settings.backend()
    train = read.embeddings(embeddings)
    backend.fit(train, **side.arguments(read, settings, train)).save(output)
    show(backend.summary())
    reference = backend.scorer_.em_reference()
    if reference:
        train = labelled_only(train)
        reference.fit(backend.transform(train), speaker_codes(train))
        for model in (backend.scorer_, reference):
            curve = " ".join(f"{value:.3f}" for value in model.em_curve())
            show(f"{type(model).__name__}, EM log likelihoods: {curve}")


@command("score", *AUDIO, *LISTS, *HEAVY)
def score(
    read: "Reader",
    model: BackendFile,
    data: Annotated[list[Path], argument("EMB...", "Embeddings in any format; for a whole system, also audio.")],
    trials: Annotated[Path, option("The trials, or a key.", metavar="FILE")],
    output: Output,
    enroll: options.Enroll = None,
    format: options.Format = options.ScoreFormat.kaldi,
    multi_speaker: Annotated[
        TestRule, option("With test, score whether the model is any of the voices in the test audio.")
    ] = TestRule.ignore,
    stretches: Annotated[
        Path | None, option("With that, also list the stretches on which each score rests.", metavar="FILE")
    ] = None,
) -> None:
    """Score a trial list."""
    from voxbayes.system.loading import load_scorer

    if stretches and multi_speaker != "test":
        raise vb.InputError("--stretches lists what --multi-speaker test finds. Give both, or neither.")
    scorer = load_scorer(model)
    if isinstance(scorer, vb.System):
        recordings, listed = read.data(data), read.trials(trials)
        scores = scorer.score(recordings, listed, read.enrollment(enroll), multi_speaker=multi_speaker.value)
    elif multi_speaker == "test":
        raise vb.InputError(f"{model} is a back end, and --multi-speaker test takes a whole system and audio.")
    else:
        scores = scorer.score(read.embeddings(data), read.trials(trials), read.enrollment(enroll))
    vb.write_scores(output, scores, format.value)
    if stretches:
        write_stretches(stretches, scores)


@command("identify", *VECTORS, *HEAVY)
def identify(
    read: "Reader",
    model: BackendFile,
    embeddings: Vectors,
    enroll: Annotated[Path, option("The segments of each model; all other vectors are identified.", metavar="FILE")],
    top: Annotated[int, typer.Option(help="How many models to list for each recording.", metavar="N")] = 5,
    threshold: Annotated[
        float | None, option("Open set: reject a recording whose best score is lower.", metavar="SCORE")
    ] = None,
    output: Annotated[
        Path | None, option("Write the ranking here, and print only the summary.", "-o", "--output", metavar="FILE")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Rank the enrolled speakers for each recording."""
    from voxbayes.data.formats.table_writer import write_columns
    from voxbayes.system.loading import load_scorer

    result = load_scorer(model).identify(
        read.embeddings(embeddings), vb.read_enrollment(enroll), top=top, threshold=threshold
    )
    columns, summary = result.columns(), result.summary()
    if output:
        write_columns(output, columns)
    if as_json:
        ranking = {} if output else {"ranking": {name: column.tolist() for name, column in columns.items()}}
        print(json.dumps(summary | ranking))
        return
    if not output:
        show_table([list(columns), *map(list, zip(*(column.astype(str) for column in columns.values()), strict=True))])
    titles = {"top1": "Top-1 accuracy", "top5": "Top-5 accuracy"}
    if threshold is not None:
        titles |= {
            "rejected": "Rejected",
            "identified": "Enrolled speakers accepted and named",
            "strangers_accepted": "Strangers accepted",
        }
    for name in filter(summary.__contains__, titles):
        show(f"{titles[name]}: {summary[name]:.2%}")


@command("compare", *VECTORS, *LISTS, *HEAVY)
def compare(
    read: "Reader",
    embeddings: Vectors,
    output: options.Folder,
    scorer: Annotated[
        str | None,
        option("The scorer that scorer.* sets, jb by default; or your own, as MODULE:CLASS.", metavar="NAME"),
    ] = None,
    *,
    side: SideData,
    changes: options.Set = None,
) -> None:
    """Train and rank every back end; write report.html, and the winner as backend.h5."""
    from voxbayes.experiments.comparison import FILES
    from voxbayes.experiments.folder import OutputFolder

    settings = _settings(changes, scorer)
    base = settings.backend()
    OutputFolder(output).claim(*FILES)  # before the long work
    train = read.embeddings(embeddings)
    comparison = vb.compare(train, base=base, **side.arguments(read, settings, train))
    comparison.save(output)
    show_table(comparison.rows())
    show(f"\nJudged on {comparison.judged_on}. {' '.join(comparison.entries[0].evaluation.notes()[:-1])}")
    show(f"Saved {comparison.entries[0].name} as {output / 'backend.h5'}, with {output / 'report.html'}.")


@command("draw-trials", *AUDIO)
def draw_trials(
    read: "Reader",
    data: Annotated[list[Path], argument("DATA...", "Labelled audio, statistics or embeddings.")],
    output: Output,
    targets: Annotated[int, typer.Option(min=1, help="The most target trials.", metavar="N")] = 20_000,
    nontargets: Annotated[int, typer.Option(min=1, help="The most non-target trials.", metavar="N")] = 100_000,
    balance_durations: Annotated[
        bool, option("Draw evenly from short, middle and long recordings.", "--balance-durations")
    ] = False,
    enroll_where: Where = None,
    test_where: Where = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N")] = 0,
) -> None:
    """Draw a key from labelled data: targets across sessions, and non-targets within a gender."""
    from voxbayes.experiments.datasets import warn_of_easy_trials

    facts = read.data(data).facts
    trials = vb.draw_trials(
        facts,
        targets=targets,
        nontargets=nontargets,
        balance_durations=balance_durations,
        enroll_where=_conditions("--enroll-where", enroll_where),
        test_where=_conditions("--test-where", test_where),
        seed=seed,
    )
    warn_of_easy_trials(facts)
    vb.write_trials(output, trials)


def _conditions(flag: str, texts: list[str] | None) -> dict[str, str]:
    conditions = {}
    for text in texts or ():
        fact, equals, value = text.partition("=")
        if not equals or fact in conditions:
            raise vb.InputError(f"{flag} {text}: the form is FACT=VALUE, such as channel=phone, once for each fact.")
        conditions[fact] = value
    return conditions
