"""The stages of a run, each redone only when its inputs or settings change."""

import inspect
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from voxbayes.core.component import Component
from voxbayes.core.files import replacing
from voxbayes.core.registry import is_ours
from voxbayes.core.stored import Stored
from voxbayes.core.work import Work, deliver, stamp, work_folder
from voxbayes.experiments.folder import OutputFolder
from voxbayes.version import __version__

log = logging.getLogger(__name__)
Made = TypeVar("Made", bound=Stored)
Value = TypeVar("Value", covariant=True)


@dataclass(frozen=True)
class Stamped(Generic[Value]):
    """A value, and a stamp of everything that went into it."""

    value: Value
    stamp: str

    def __repr__(self) -> str:
        return self.stamp


@dataclass(frozen=True)
class Stages:
    """`skipped`, unless it is None, collects the recordings that any stage left out, now or in an earlier run."""

    folder: OutputFolder
    skipped: dict[str, str] | None = None
    others: Sequence[OutputFolder] = ()  # other runs, whose stages serve if their inputs were the same

    def run(
        self, name: str, kind: type[Made], make: Callable[[Work], Made], *inputs: object, precious: bool = False
    ) -> Stamped[Made]:
        """The contents of `name`.h5, made first unless the record shows it made from these inputs and untouched."""
        file = f"{name}.h5"
        wanted = stamp(__version__, *inputs, *outside_code(inputs))
        holder = next((folder for folder in (self.folder, *self.others) if self._holds(folder, file, wanted)), None)
        if holder is self.folder:
            log.info(f"{file} is up to date.")
        elif holder:
            log.info(f"{file} is that of {holder.path}.")
            skipped = holder.record[file].skipped
            with self.folder.writing(file, precious=precious, stamp=wanted, skipped=skipped) as path:
                _share(holder.path / file, path)
        else:
            self.folder.claim(file)
            before = set(self.skipped or ())
            with work_folder(self.folder.path / file) as work:
                made = make(work)
                skipped = {key: why for key, why in (self.skipped or {}).items() if key not in before}
                with self.folder.writing(file, precious=precious, stamp=wanted, skipped=skipped) as path:
                    deliver(made, path)
                del made  # it is loaded below, so that a resumed run computes the same
        if self.skipped is not None:
            self.skipped.update(self.folder.record[file].skipped)
        return Stamped(kind.load(self.folder.path / file), wanted)

    def _holds(self, folder: OutputFolder, file: str, wanted: str) -> bool:
        written = folder.record.get(file)
        if written is None or written.stamp != wanted or not folder.is_intact(file):
            return False
        return self.skipped is not None or not written.skipped


def outside_code(value: object) -> Iterator[str]:
    """The source of each user's component within this value, so that an edit to it redoes its stages."""
    if isinstance(value, Component):
        if not is_ours(type(value)):
            with suppress(OSError, TypeError):  # a class that was typed at a prompt has no file
                yield repr(Path(inspect.getfile(type(value))).read_bytes())
        value = list(value.get_params(deep=False).values())
    if isinstance(value, list | tuple):
        for part in value:
            yield from outside_code(part)


def _share(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        try:
            temporary.hardlink_to(source)
        except OSError:
            shutil.copy2(source, temporary)
