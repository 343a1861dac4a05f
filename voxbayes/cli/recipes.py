"""Commands that run a whole experiment."""

import tempfile
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import voxbayes as vb
from voxbayes.cli import options
from voxbayes.cli.frontend import Family
from voxbayes.cli.options import AUDIO, HEAVY, LISTS, argument, command, option
from voxbayes.cli.terminal import show, show_table

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader


_RECIPES = sorted(file.stem for file in Path(str(resources.files("voxbayes.experiments.recipes"))).glob("*.toml"))


@command("demo", *HEAVY)
def demo(
    output: Annotated[
        Path | None, option("Keep the audio and the system here.", "-o", "--output", metavar="DIR")
    ] = None,
) -> None:
    """Run the whole pipeline on simulated voices, and compare the scorers."""
    from voxbayes.experiments.demo import EVAL_SPEAKERS, TRAIN_SPEAKERS, run_demo

    with tempfile.TemporaryDirectory() as scratch:
        results = run_demo(output or scratch)
    names = ("eer", "min_dcf(0.01)", "min_cllr")
    first = next(iter(results.values()))
    show(f"Simulated voices, not real speech: {TRAIN_SPEAKERS} for training and {EVAL_SPEAKERS} for these trials.\n")
    show_table(
        [["Scorer", *map(first.title, names)], *([name, *map(result.cell, names)] for name, result in results.items())]
    )
    show("\njb is Joint Bayesian, the default. For your own audio: voxbayes run ivector -o out --train FOLDER")


@command("run", *AUDIO, *LISTS, *HEAVY)
def run(
    read: "Reader",
    recipe: Annotated[str, argument("RECIPE", f"A TOML file, or one of: {', '.join(_RECIPES)}.")],
    output: options.Folder,
    train: Annotated[list[Path] | None, option("Labelled audio, statistics or embeddings.", metavar="DATA")] = None,
    unlabeled: options.Unlabeled = None,
    test: Annotated[
        list[Path] | None,
        option("The data to evaluate on; by default, held-out training speakers.", "--eval", metavar="DATA"),
    ] = None,
    key: Annotated[Path | None, option("The evaluation trials; without it they are drawn.", metavar="FILE")] = None,
    enroll: options.Enroll = None,
    dev: options.DevData = None,
    dev_key: options.DevKey = None,
    dev_enroll: options.DevEnroll = None,
    ubm: Annotated[Path | None, option("A trained UBM to use, as for SIDEKIT's statistics.", metavar="FILE")] = None,
    extractor: Annotated[
        str | None,
        option("A trained extractor: its file, its Hugging Face name, or MODULE:CLASS.", metavar="FILE|NAME"),
    ] = None,
    family: Family = None,
    allow_shared: options.AllowShared = False,
    changes: options.Set = None,
    skip_bad: options.SkipBad = False,
) -> None:
    """Train, calibrate and evaluate a system. Run again, it redoes only the stages that changed.

    Several values, as in --set 'ivector.rank=100|200', give a run for each and one table of their results.

    \b
    The recipes:
      ivector   I-vectors from audio or statistics, and a back end that tunes itself.
      backend   Only that back end, on your own vectors or on those of --extractor.
      neural    A small network, trained from audio.
      sre16     THU-SPMI's system for NIST SRE16: several back ends on i-vectors, and their fusion.
      bilibili  bilibili's system for VoxSRC 2023: large-margin fine-tuning and quality measures.
      dku       DKU-Tencent's system for VoxSRC 2022: networks that adapt to --unlabeled audio.
      graph     Graph attentive pooling, against the usual poolings.
      darts     An architecture search, against AutoSpeech's cells.

    The last four are large. With -small after the name, as in dku-small, each runs on two cores.
    """
    from voxbayes.experiments.settings import split_sweep

    lists = {"train": train, "unlabeled": unlabeled, "eval": test, "dev": dev}
    files = {"key": key, "enroll": enroll, "dev_key": dev_key, "dev_enroll": dev_enroll, "ubm": ubm}
    plain, swept = split_sweep(changes or ())
    settings = vb.Settings.of_recipe(recipe).override(plain)
    settings.update(
        "data", **{name: [str(Path(path).absolute()) for path in paths] for name, paths in lists.items() if paths}
    )
    settings.update("data", **{name: str(path.absolute()) for name, path in files.items() if path})
    if allow_shared:
        settings.update("data", allow_shared_speakers=True)
    if extractor:
        is_file = Path(extractor).is_file()
        settings.update("extractor", source=str(Path(extractor).absolute()) if is_file else extractor)
    if family:
        settings.update("extractor", family=family)
    if swept:
        show(vb.sweep(settings, swept, output, read, skip_bad=skip_bad))
    else:
        show(vb.run_recipe(settings, output, read, skip_bad=skip_bad))
