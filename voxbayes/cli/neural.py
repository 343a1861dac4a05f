"""Commands that train networks on audio."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import voxbayes as vb
from voxbayes.cli.frontend import Family
from voxbayes.cli.options import AUDIO, Audio, Folder, Set, SkipBad, argument, command, option
from voxbayes.cli.terminal import show

if TYPE_CHECKING:
    from voxbayes.core.work import Work
    from voxbayes.data.formats.reader import Reader
    from voxbayes.experiments.folder import OutputFolder

Config = Annotated[str, argument("CONFIG", "A shipped config, such as small, or a TOML file.")]


def _settings(config: str, changes: list[str] | None, sections: Collection[str]) -> "vb.Settings":
    return vb.Settings.of_config(config).overlaid(vb.Settings().override(changes or (), sections))


@contextmanager
def _training(
    path: Path, outputs: Collection[str], skip_bad: bool
) -> Iterator[tuple["OutputFolder", "Work", dict[str, str] | None]]:
    """The checkpoints stay, so that a run with other settings into the same folder loses no training."""
    from voxbayes.compute import progress
    from voxbayes.core.files import WORK_SUFFIX, write_text
    from voxbayes.core.work import Work
    from voxbayes.data.formats.labels import write_skipped
    from voxbayes.experiments.folder import OutputFolder
    from voxbayes.frontend.neural.distributed import ProcessGroup

    folder = OutputFolder(path)
    folder.claim(*outputs, *["skipped.tsv"] if skip_bad else [])
    work, is_main = Work(path / f"checkpoints{WORK_SUFFIX}"), ProcessGroup.current().is_main
    if is_main and not (work.folder / "README").exists():  # a folder that cannot be written shows now
        write_text(work.folder / "README", "Each file is the last good state of one training. Delete them when done.\n")
    skipped: dict[str, str] | None = {} if skip_bad else None
    with nullcontext() if is_main else progress.quiet():
        yield folder, work, skipped
    if is_main and skip_bad:
        with folder.writing("skipped.tsv") as file:
            write_skipped(file, skipped)


@command("train-neural", *AUDIO, "device", "jobs")
def train_neural(
    read: "Reader",
    config: Config,
    audio: Audio,
    output: Folder,
    start: Annotated[
        Path | None, option("Fine-tune this network, whose settings hold where CONFIG has none.", metavar="FILE")
    ] = None,
    family: Family = None,
    changes: Set = None,
    skip_bad: SkipBad = False,
) -> None:
    """Train a neural extractor into DIR/extractor.h5. Run again, it resumes. Settings: the config's tables."""
    from voxbayes.core.files import write_text
    from voxbayes.experiments.sections import NETWORK_SECTIONS
    from voxbayes.experiments.settings import config_text
    from voxbayes.frontend.neural.distributed import ProcessGroup
    from voxbayes.frontend.neural.importing import names_importable
    from voxbayes.system.loading import load_part

    earlier: vb.NeuralExtractor | None
    if start and names_importable(start):
        earlier = vb.import_network(start, family=family)
    elif family:
        raise vb.InputError("--family is for a --start that is an ONNX file or a PyTorch checkpoint.")
    else:
        earlier = load_part(vb.NeuralExtractor, start) if start else None
    network = _settings(config, changes, NETWORK_SECTIONS).network(earlier)
    with _training(output, ["extractor.h5", "settings.toml"], skip_bad) as (folder, work, skipped):
        network.fit(read.of_kind(vb.Utterances, audio), start=earlier, work=work, skipped=skipped)
        if ProcessGroup.current().is_main:
            with folder.writing("extractor.h5", precious=True, stamp=network.fingerprint) as file:
                network.save(file)
            with folder.writing("settings.toml", precious=True, stamp=network.fingerprint) as file:
                write_text(file, config_text(network))


@command("search-cells", *AUDIO, "device", "jobs")
def search_cells(
    read: "Reader", config: Config, audio: Audio, output: Folder, changes: Set = None, skip_bad: SkipBad = False
) -> None:
    """Search DARTS cells, draw them, and write DIR/genotype.toml for train-neural. Settings: the config's tables."""
    from voxbayes.experiments.papers.darts import SEARCH_FILES, save_cells
    from voxbayes.experiments.sections import CONFIG_SECTIONS

    settings = _settings(config, changes, CONFIG_SECTIONS)
    network, search = settings.network(), settings.build(vb.Search, "search")
    with _training(output, SEARCH_FILES, skip_bad) as (folder, work, skipped):
        search.fit(read.of_kind(vb.Utterances, audio), network, work=work, skipped=skipped)
        with folder.writing("search.h5", precious=True, stamp=search.fingerprint) as file:
            search.save(file)
        save_cells(folder, search, network)
    show(search.summary())
