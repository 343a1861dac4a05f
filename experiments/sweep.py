"""One recipe under several values of its settings, as one table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

from voxbayes.backend.metrics.results import aligned
from voxbayes.compute import progress
from voxbayes.core.files import PathLike, protecting_inputs
from voxbayes.core.work import stamp
from voxbayes.data.formats.reader import Reader
from voxbayes.data.ids import import_pandas
from voxbayes.errors import InputError, about
from voxbayes.experiments.folder import RECORD, OutputFolder
from voxbayes.experiments.run import Run
from voxbayes.experiments.runner import Result, run_stages
from voxbayes.experiments.settings import Settings
from voxbayes.experiments.stages import Stages
from voxbayes.experiments.table import ResultTable

if TYPE_CHECKING:
    from pandas import DataFrame

_LONGEST_FOLDER_NAME = 80


@dataclass(frozen=True)
class Sweep:
    """Each run's result, under the values that it had, and the table that compares every run with the first."""

    results: dict[str, Result]
    table: list[list[str]]

    def __repr__(self) -> str:
        return aligned(self.table)

    def to_pandas(self) -> "DataFrame":
        """A row for each run, with every measure. There are none if the trials have no labels."""
        rows = [result.evaluation.flat() if result.evaluation else {} for result in self.results.values()]
        return import_pandas().DataFrame(rows, index=list(self.results))


def sweep(
    settings: Settings,
    values: Mapping[str, Sequence[object]],
    folder: PathLike,
    reader: Reader | None = None,
    *,
    skip_bad: bool = False,
) -> Sweep:
    """Run a recipe under every combination of some values. Stages that come out equal are computed once.

    Args:
        settings: The recipe and its data.
        values: A list of values for each SECTION.KEY, as in `{"backend.scorer": ["jb", "plda"]}`.
        folder: It gets the table, and a folder for each run.
        reader: The options for reading the data.
        skip_bad: Whether to go on past bad recordings.
    """
    if not values or any(isinstance(own, str) or not len(own) for own in values.values()):
        raise InputError('a sweep takes a list of values for each key, such as {"ivector.rank": [100, 200]}.')
    top, reader = OutputFolder(folder), reader or Reader()
    top.claim(*ResultTable.FILES)
    variants = {}
    for combination in product(*values.values()):
        changes = dict(zip(values, combination, strict=True))
        name = " ".join(f"{key}={_as_text(value)}" for key, value in changes.items())
        variants[name] = settings.with_values(changes)

    def stages(name: str) -> Stages:
        others = [top, *(OutputFolder(record.parent) for record in sorted(top.path.glob(f"*/{RECORD}")))]
        return Stages(OutputFolder(top.path / _folder_name(name)), {} if skip_bad else None, others)

    for name, variant in variants.items():  # a mistake in the last must not wait for the training of the first
        with about(name), protecting_inputs(), progress.quiet():
            Run.checked(variant, stages(name), reader)
    table, results = ResultTable(top), dict[str, Result]()
    for name, variant in variants.items():
        result = results[name] = run_stages(variant, stages(name), reader)
        first = next(iter(results.values()))
        paired = result is not first and result.scores.trials.fingerprint == first.scores.trials.fingerprint
        cllr = f"{result.evaluation.cllr:.3f}" if result.evaluation and result.scores.calibrated else "-"
        table.add(name, result.scores, 1 if paired else None, Cllr=cllr)
    return Sweep(results, table.rows)


def _as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _folder_name(name: str) -> str:
    """The name itself where any file system takes it, and else its end with a stamp of the whole."""
    plain = name.replace(" ", "+")
    safe = re.sub(r"[^\w.=+,-]", "_", plain)[-_LONGEST_FOLDER_NAME:]
    return safe if safe == plain else f"{safe}-{stamp(name)[:6]}"
