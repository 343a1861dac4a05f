"""An output folder that knows which of its files we wrote, and so never loses one of the user's."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import msgspec

from voxbayes.core.files import PathLike, check_output, sha256_of, write_bytes
from voxbayes.errors import InputError, some

log = logging.getLogger(__name__)
RECORD = ".stages.json"
_EARLIER = "earlier"
_LARGEST_HASHED = 1 << 27  # bytes; a larger file is known by its size and date alone
_UNRECORDED_IN_VERSION_1 = (
    *("scores.txt", "scores.h5", "key.txt", "system.h5", "metrics.json", "settings.toml", "skipped.tsv", "table.txt"),
    *("nist/*.tsv", "rows/*.h5", "*.labels.tsv", "genotype.toml", "cells.png", "simulated"),
)


class Written(msgspec.Struct, omit_defaults=True):
    """One file as we left it. Without `file`, its size and date, we wrote it but cannot tell if it has changed."""

    file: list[int] | None = None
    digest: str | None = None
    stamp: str | None = None  # of everything that it was made from
    skipped: dict[str, str] = {}  # the bad recordings that it lacks


class OutputFolder:
    """Call `claim` before any long work, and write each file inside `writing`. Names are relative to the folder."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.record = self._read_record()

    def claim(self, *patterns: str) -> None:
        """Refuse if a file that matches one of these glob patterns is not ours to replace."""
        self._check([name for pattern in patterns for name in self._matches(pattern)])

    def is_intact(self, name: str) -> bool:
        """Whether the file is still as we wrote it. A copy of it counts, though its date is new."""
        written, path = self.record.get(name), self.path / name
        if written is None or written.file is None or not path.exists():
            return False
        return written.file == file_state(path) or (written.digest is not None and written.digest == _digest(path))

    @contextmanager
    def writing(
        self, name: str, *, precious: bool = False, stamp: str | None = None, skipped: dict[str, str] | None = None
    ) -> Iterator[Path]:
        """The path to write. A `precious` file, such as a trained network, is kept if its `stamp` is another."""
        path = self.path / name
        self._release(name, precious=precious and self.record.get(name, Written()).stamp != stamp)
        self._note(name, Written())  # should we be killed before the note below
        yield path
        self._note(name, Written(file_state(path), _digest(path), stamp, skipped or {}))

    def remove(self, pattern: str) -> None:
        """Delete those of our own files that match. The user's stay."""
        for name in self._matches(pattern):
            if self._is_ours(name):
                self._release(name)
                (self.path / name).unlink(missing_ok=True)

    def _matches(self, pattern: str) -> list[str]:
        return sorted(path.relative_to(self.path).as_posix() for path in self.path.glob(pattern))

    def _is_ours(self, name: str) -> bool:
        return name in self.record and (self.record[name].file is None or self.is_intact(name))

    def _check(self, names: list[str]) -> None:
        for name in names:
            check_output(self.path / name)
        theirs = [name for name in dict.fromkeys(names) if not self._is_ours(name)]
        if theirs:
            raise InputError(
                f"{self.path} holds {some(theirs)}, which this would replace, but which voxbayes did not write there "
                "or which changed since. Move that away, or choose another folder."
            )

    def _release(self, name: str, *, precious: bool = False) -> None:
        """Make sure that nothing is lost when this file goes."""
        path = self.path / name
        if not path.exists():
            return
        self._check([name])
        if precious or not self.is_intact(name):
            places = (self.path / _EARLIER / str(number) / name for number in count(1))
            kept = next(place for place in places if not place.exists())
            try:
                kept.parent.mkdir(parents=True, exist_ok=True)
                path.rename(kept)
            except OSError as error:
                raise InputError(f"{path}: cannot be moved to {kept} ({error.strerror}).") from error
            log.warning(f"The earlier {name} is kept as {kept}.")

    def _note(self, name: str, written: Written) -> None:
        self.record[name] = written
        write_bytes(self.path / RECORD, msgspec.json.encode([2, self.record]))

    def _read_record(self) -> dict[str, Written]:
        """Version 1 is an object that lists the stages alone, by their stems; later ones are [version, files]."""
        try:
            text = (self.path / RECORD).read_bytes()
            record = msgspec.json.decode(text, type=dict[str, Written] | tuple[int, dict[str, Written]])
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{self.path / RECORD} cannot be read ({error}). Choose another folder.") from None
        if isinstance(record, tuple):
            return record[1]
        results = {name: Written() for pattern in _UNRECORDED_IN_VERSION_1 for name in self._matches(pattern)}
        return results | {f"{stem}.h5": written for stem, written in record.items()}


def file_state(path: Path) -> list[int]:
    """A file's size and date; for a folder, the sums of those of its files."""
    states = [file.stat() for file in (path, *path.rglob("*")) if file.is_file()]
    return [sum(state.st_size for state in states), sum(state.st_mtime_ns for state in states) % 2**63]


def _digest(path: Path) -> str | None:
    return sha256_of(path) if path.is_file() and path.stat().st_size <= _LARGEST_HASHED else None
