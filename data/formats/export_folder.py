"""Exporting a set of files that belong together into a folder, which may hold the user's own."""

import json
import logging
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from voxbayes.core.files import PathLike, check_output, sha256_of, write_text
from voxbayes.errors import InputError, some

log = logging.getLogger(__name__)
RECORD = ".voxbayes-export"  # the name and hash of each file that was exported here


@contextmanager
def exporting(path: PathLike, family: Collection[str]) -> Iterator[Path]:
    """A scratch folder, whose files move into `path` once the block succeeds.

    `family` names the files that other programs read together with these. Those of an earlier export are replaced or
    removed. One that is the user's stops the export, before anything has changed.
    """
    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export.", dir=folder) as scratch:
            yield Path(scratch)
            _move_in(Path(scratch), folder, family)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror or error}).") from error


def _move_in(scratch: Path, folder: Path, family: Collection[str]) -> None:
    new = {file.name: sha256_of(file) for file in scratch.iterdir()}
    present = {name: sha256_of(folder / name) for name in sorted({*family, *new}) if (folder / name).exists()}
    record = _read_record(folder)
    theirs = [name for name, digest in present.items() if digest not in (record.get(name), new.get(name))]
    if theirs:
        raise InputError(
            f"{folder} holds {some(theirs)}, which voxbayes did not export there or which changed since, and which "
            "this export would replace or outdate. Move that away, or choose another folder."
        )
    for name in present:
        check_output(folder / name)
    stale = [name for name in present if name not in new]
    for name in stale:
        (folder / name).unlink()
    for name in new:
        (scratch / name).replace(folder / name)
    write_text(folder / RECORD, json.dumps({name: record[name] for name in record if name not in stale} | new))
    if stale:
        log.info(f"{folder}: removed {some(stale)}, of an earlier export.")


def _read_record(folder: Path) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((folder / RECORD).read_bytes()))
    return {}
