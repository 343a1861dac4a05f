"""The folder in which a long job keeps what it has finished, so that it can resume after a kill."""

import glob
import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxbayes.core.files import WORK_SUFFIX, PathLike, write_bytes
from voxbayes.core.hdf5 import read_tree, write_tree
from voxbayes.core.spool import Spool
from voxbayes.core.stored import Stored
from voxbayes.core.tree import Node

log = logging.getLogger(__name__)


def stamp(*inputs: object) -> str:
    """A name that changes whenever any input does."""
    parts = [part.fingerprint if isinstance(part, Stored) else repr(part) for part in inputs]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class CheckpointFile:
    path: Path

    def save(self, arrays: dict[str, np.ndarray]) -> None:
        write_tree(self.path, Node("Checkpoint", arrays=arrays))

    def exists(self) -> bool:
        return self.path.exists()

    def load(self) -> dict[str, np.ndarray]:
        log.info("Resuming from the last finished iteration.")
        return read_tree(self.path).arrays


@dataclass(frozen=True)
class Work:
    """Everything in the folder is named by a stamp of its inputs, so a stale piece is never used."""

    folder: Path

    def path(self, *inputs: object) -> Path:
        return self.folder / f"{stamp(*inputs)}.h5"

    def checkpoint(self, *inputs: object) -> CheckpointFile:
        return CheckpointFile(self.path(*inputs))

    def spool(self, shape: tuple[int, ...], *inputs: object) -> tuple[Spool, "Work"]:
        """Rows on disk, and a folder for the notes of which ones are written. The notes never outlive the rows."""
        notes = Work(self.folder / stamp(shape, *inputs))
        spool = Spool(notes.folder / "rows", shape)
        if not spool.path.exists():
            shutil.rmtree(notes.folder, ignore_errors=True)
            write_bytes(spool.path, b"")
        return spool, notes


def deliver(made: Stored, path: PathLike) -> None:
    """Save what a job has made, as the last use of it: a spool in it is moved into place, and not copied."""
    node = made.to_node()
    for name, array in node.arrays.items():
        if isinstance(array, Spool) and array.can_become(path):
            array.become(path, node, name)
            return
    made.save(path)


@contextmanager
def work_folder(output: PathLike) -> Iterator[Work]:
    """A hidden folder beside the output, removed once the block succeeds."""
    folder = Path(output).absolute().with_name(f".{Path(output).name}{WORK_SUFFIX}")
    try:
        yield Work(folder)
    except BaseException:
        with suppress(OSError):
            folder.rmdir()  # only if nothing was finished
        raise
    shutil.rmtree(folder, ignore_errors=True)
    for leftover in folder.parent.glob(f".{glob.escape(Path(output).name)}.????????.partial"):  # from a killed run
        leftover.unlink(missing_ok=True)
