"""Writing records as other tools' files. The models' exporters are in `system.export`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, TypeVar, cast

from voxbayes.core.registry import register
from voxbayes.core.stored import Stored
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.formats import kaldi, sidekit, trial_lists
from voxbayes.data.formats.export_folder import exporting
from voxbayes.data.formats.kaldi_directory_writer import DATA_FILES, write_data_directory
from voxbayes.data.formats.labels import write_labels
from voxbayes.data.formats.vectors import write_embeddings
from voxbayes.data.frames import Frames
from voxbayes.data.scores import Scores
from voxbayes.data.stats import Stats
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.data.utterances import Utterances

Item = TypeVar("Item", bound=Stored)


@dataclass(frozen=True)
class Exporter(ABC, Generic[Item]):
    """A layout that can be written. Once registered with a short name, it serves `export`.

    Its fields are the options of `export`: `tool` (there `to`), `text` and `compress`.
    """

    takes: ClassVar[tuple[type[Stored], ...]]
    tools: ClassVar[tuple[str | None, ...]] = (None,)  # the values of `to` that it serves
    suffixes: ClassVar[tuple[str, ...]] = ()  # if it has any, the name must end in one, and it goes before the others

    tool: str | None = None
    text: bool = False
    compress: bool = False

    def accepts(self, item: Stored, path: Path) -> bool:
        """Whether it is the exporter for this `item`, for the ending of `path` and for the tool that was asked for."""
        name_fits = not self.suffixes or path.suffix.lower() in self.suffixes
        return isinstance(item, self.takes) and self.tool in self.tools and name_fits

    @abstractmethod
    def write(self, item: Item, path: Path) -> None:
        """Write `item`, which is one of `takes`, to `path`; or raise an InputError before anything is written."""


@register(short="hdf5")
class Hdf5Exporter(Exporter[Stored]):
    takes = (Stored,)
    suffixes = (".h5", ".hdf5")

    def write(self, item: Stored, path: Path) -> None:
        item.save(path)


@register(short="score-list")
class ScoreListExporter(Exporter[Scores]):
    takes = (Scores,)
    tools = (None, "kaldi", "nist", "voxsrc")

    def write(self, item: Scores, path: Path) -> None:
        trial_lists.write_scores(path, item, cast(trial_lists.ScoreFormat, self.tool or "kaldi"))


@register(short="trial-list")
class TrialListExporter(Exporter[Trials]):
    takes = (Trials,)
    tools = (None, "kaldi")

    def write(self, item: Trials, path: Path) -> None:
        without_conditions = Trials(item.enroll, item.test, item.i, item.j, item.target)
        trial_lists.write_trials(path, without_conditions if self.tool else item)


@register(short="enrollment-list")
class EnrollmentListExporter(Exporter[Enrollment]):
    takes = (Enrollment,)
    tools = (None, "nist")

    def write(self, item: Enrollment, path: Path) -> None:
        trial_lists.write_enrollment(path, item)


@register(short="vectors")
class VectorExporter(Exporter[Embeddings]):
    takes = (Embeddings,)
    tools = (None, "kaldi")
    suffixes = (".ark", ".scp", ".npz")

    def write(self, item: Embeddings, path: Path) -> None:
        write_embeddings(path, item, text=self.text)


@register(short="kaldi-features")
class KaldiFeatureExporter(Exporter[Frames]):
    takes = (Frames,)
    tools = (None, "kaldi")
    suffixes = (".ark", ".scp")

    def write(self, item: Frames, path: Path) -> None:
        entries = zip(item.ids, map(item.matrix, range(len(item))), strict=True)
        kaldi.write_archive(path, entries, binary=not self.text, compress=self.compress)


@register(short="audio-list")
class AudioListExporter(Exporter[Utterances]):
    takes = (Utterances,)

    def write(self, item: Utterances, path: Path) -> None:
        write_labels(path, item.facts)


@register(short="kaldi-directory")
class DataDirectoryExporter(Exporter[Utterances]):
    takes = (Utterances,)
    tools = ("kaldi",)

    def write(self, item: Utterances, path: Path) -> None:
        with exporting(path, DATA_FILES) as folder:
            write_data_directory(folder, item)


@register(short="trial-matrix")
class TrialMatrixExporter(Exporter[Trials | Scores]):
    takes = (Trials, Scores)
    tools = ("sidekit", "bosaris")

    def write(self, item: Trials | Scores, path: Path) -> None:
        sidekit.write_trials(path, item, bosaris=self.tool == "bosaris")


@register(short="stat-server")
class StatServerExporter(Exporter[Stats | Embeddings]):
    takes = (Stats, Embeddings)
    tools = ("sidekit",)

    def write(self, item: Stats | Embeddings, path: Path) -> None:
        sidekit.write_stat_server(path, item)


@register(short="id-map")
class IdMapExporter(Exporter[Enrollment]):
    takes = (Enrollment,)
    tools = ("sidekit",)

    def write(self, item: Enrollment, path: Path) -> None:
        sidekit.write_id_map(path, item)
