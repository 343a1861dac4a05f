"""Opening and replacing files, with errors that name them."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TypeAlias

from voxbayes.errors import InputError, about

PathLike: TypeAlias = str | os.PathLike[str]
WORK_SUFFIX = ".work"
_inputs: ContextVar[set[str] | None] = ContextVar("inputs", default=None)
_listed: ContextVar[list[Callable[[], Iterable[str]]] | None] = ContextVar("listed", default=None)


@contextmanager
def protecting_inputs(paths: Iterable[PathLike] = ()) -> Iterator[None]:
    """Inside, neither these files nor any that is read can be written over."""
    token = _inputs.set({*(_inputs.get() or ()), *map(os.path.realpath, paths)})
    listed_token = _listed.set(list(_listed.get() or ()))
    try:
        yield
    finally:
        _inputs.reset(token)
        _listed.reset(listed_token)


def protect(paths: Callable[[], Iterable[str]]) -> None:
    """Count the files that a list names as inputs. They may be millions, so they are looked up only if need be."""
    listed = _listed.get()
    if listed is not None:
        listed.append(paths)


def _is_scratch(path: PathLike) -> bool:
    """Whether it lies in a job's work folder, or in a spool's folder there."""
    return any(name.startswith(".") and name.endswith(WORK_SUFFIX) for name in Path(path).parts[-3:-1])


def check_output(path: PathLike) -> None:
    inputs, listed = _inputs.get(), _listed.get()
    while inputs is not None and listed and Path(path).is_file() and not _is_scratch(path):
        inputs.update(map(os.path.realpath, listed.pop()()))
    if os.path.realpath(path) in (inputs or ()):
        raise InputError(f"{path} is also an input of this command, and would be lost. Choose another output name.")


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Any failure to read inside the block becomes an InputError that names the file."""
    inputs = _inputs.get()
    if inputs is not None and not _is_scratch(path):
        inputs.add(os.path.realpath(path))
    with about(path):
        try:
            yield Path(path)
        except FileNotFoundError as error:
            raise InputError("no such file. Check the path.") from error
        except OSError as error:
            raise InputError(f"cannot be read ({error.strerror or error}).") from error


def first_bytes(path: PathLike, count: int = 4096) -> bytes:
    with reading(path) as source, source.open("rb") as file:
        if not file.seekable():
            raise InputError("is a pipe, and voxbayes reads its inputs more than once. Save it as a file.")
        return file.read(count)


def sha256_of(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_hdf5(path: PathLike) -> bool:
    return first_bytes(path, 8) == b"\x89HDF\r\n\x1a\n"


def names_hdf5(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".h5", ".hdf5")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary name that takes the place of `path` once the block succeeds: readers see the old file or the new."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # such as /dev/stdout, which must not be renamed over
        yield Path(path)
        return
    check_output(path)
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:200]}.{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())  # a network file system may report a full disk only now
            if target.is_file():
                shutil.copymode(target, temporary)  # a private file stays private
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"{path}: cannot be written ({cause}). Any earlier file of that name is intact.") from error


def write_bytes(path: PathLike, data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())
