"""Trees as HDF5 files: a node is a group with the attributes `kind`, `version` and `settings`."""

import io
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from voxbayes.compute.parallel import blocks
from voxbayes.core import limits
from voxbayes.core.files import PathLike, is_hdf5, reading, replacing
from voxbayes.core.tree import VERSION, Node
from voxbayes.errors import InputError

_ON_DEMAND = {"Stats"}  # kinds whose arrays may not fit in memory
_COPY_BYTES = 64 << 20
_MAX_DEPTH = 12


class OpenFile(h5py.File):
    path: Path
    changed: int


@contextmanager
def opened(path: PathLike) -> Iterator[OpenFile]:
    """Read through a Python file, so that HDF5 takes no lock: network file systems may have none."""
    with reading(path) as source:
        if not is_hdf5(path):
            raise InputError("is not an HDF5 file. Give a file that voxbayes or SIDEKIT wrote.")
        try:
            with source.open("rb") as raw, OpenFile(raw, "r", rdcc_nbytes=0) as file:
                file.path = source.resolve()
                file.changed = os.fstat(raw.fileno()).st_mtime_ns
                yield file
        except InputError:
            raise
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"is damaged, cut short or lacks a part ({error}). Make or copy it again.") from error


@dataclass(frozen=True)
class StoredRows:
    """A dataset that stays on disk until a range of its rows is asked for."""

    path: Path
    changed: int
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int | None  # in the file, if the rows lie there in one piece

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self.offset is None:
            with opened(self.path) as file:
                self._check_unchanged(file.changed)
                return file[self.name][rows]
        with reading(self.path), self.path.open("rb") as raw:  # h5py would let only one thread read at a time
            self._check_unchanged(os.fstat(raw.fileno()).st_mtime_ns)
            return read_rows(raw, self.offset, self.shape, self.dtype, rows)

    def _check_unchanged(self, changed: int) -> None:
        if changed != self.changed:
            raise InputError("has changed since it was loaded. Load it again.")


def read_rows(file: io.BufferedIOBase, offset: int, shape: tuple[int, ...], dtype: np.dtype, rows: slice) -> np.ndarray:
    """A range of rows of the array that starts at this `offset`."""
    start, stop, _ = rows.indices(shape[0])
    array = np.empty((stop - start, *shape[1:]), dtype)
    file.seek(offset + start * math.prod(shape[1:]) * dtype.itemsize)
    if file.readinto(array.data) < array.nbytes:
        raise InputError("is cut short. Make or copy it again.")
    return array


def member(group: h5py.Group, name: str) -> Any:
    """A group or dataset, provided that it lies in this file: a link must not bring in a reader's other files."""
    if name not in group:
        raise InputError(f"lacks the dataset or group {name!r}.")
    found = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group[name]
    if found is None or (isinstance(found, h5py.Dataset) and (found.external or found.is_virtual)):
        raise InputError(f"{name!r} points to another file. Copy its data into this one.")
    return found


def read_array(file: OpenFile, name: str, *, on_demand: bool = False) -> Any:
    """A dataset as an array; text of either HDF5 kind becomes Python strings."""
    dataset, path = member(file, name), file.path
    limits.check_array(name, dataset.shape, dataset.dtype.itemsize, path.stat().st_size, in_memory=not on_demand)
    if h5py.check_string_dtype(dataset.dtype):
        return np.array([text.decode() for text in dataset[()].ravel().tolist()], dtype=object)
    if dataset.dtype.kind not in "biuf":
        raise InputError(f"{name!r} holds neither numbers nor text.")
    if on_demand:
        return StoredRows(path, file.changed, dataset.name, dataset.shape, dataset.dtype, dataset.id.get_offset())
    return np.asarray(dataset[()], dataset.dtype.newbyteorder("="))


def write_array(group: h5py.Group, name: str, array: Any) -> None:
    if not isinstance(array, np.ndarray):
        _write_rows(group, name, array)
        return
    if array.dtype == object:
        array = np.array([text.encode() for text in array], dtype=bytes)
    group.create_dataset(name, data=array, fletcher32=array.ndim > 0 and array.size > 0)


def _write_rows(group: h5py.Group, name: str, rows: Any) -> None:
    row_bytes = int(np.prod(rows.shape[1:])) * rows.dtype.itemsize
    dataset = group.create_dataset(name, rows.shape, rows.dtype)
    for block in blocks(len(rows), max(1, _COPY_BYTES // row_bytes)):
        dataset[block] = rows[block]


class _Sink(io.FileIO):
    """HDF5 crashes when a write fails, as on a full disk. So the failure is kept from it until it has closed."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


@contextmanager
def created(path: PathLike, libver: str = "v110", page: int = 1) -> Iterator[h5py.File]:
    """The layout of HDF5 1.10 puts checksums on the file's own structure.

    Whatever is as long as a `page`, in bytes, starts at a multiple of that.
    """
    aligning = {"alignment_threshold": page, "alignment_interval": page}
    with replacing(path) as temporary, _Sink(temporary, "w+") as sink:
        try:
            with h5py.File(sink, "w", libver=(libver, "v110"), track_order=True, **aligning) as file:
                yield file
        finally:
            if sink.failure:
                raise sink.failure


def write_group(group: h5py.Group, node: Node) -> None:
    if node.refusal:
        raise InputError(node.refusal)
    group.attrs["kind"] = np.bytes_(node.kind.encode())
    group.attrs["version"] = node.version
    group.attrs["settings"] = np.bytes_(json.dumps(node.settings))
    for name, words in (("unhashed", node.unhashed), ("alias", node.alias)):
        if words:
            group.attrs[name] = np.bytes_(" ".join(words))
    for name, array in node.arrays.items():
        write_array(group, quote(name, safe=" "), array)
    for name, child in node.children.items():
        write_group(group.create_group(name, track_order=True), child)


def write_tree(path: PathLike, node: Node) -> None:
    with created(path) as file:
        write_group(file, node)


def read_tree(path: PathLike) -> Node:
    with opened(path) as file:
        return read_group(file)


def read_if_ours(path: PathLike) -> Node | None:
    if not Path(path).is_file() or not is_hdf5(path):
        return None
    with opened(path) as file:
        return read_group(file) if "kind" in file.attrs else None


def read_group(file: OpenFile, place: str = "/") -> Node:
    group = file[place]

    def text(name: str, default: str) -> str:
        value = group.attrs.get(name, default)
        return value.decode() if isinstance(value, bytes) else str(value)

    if place.count("/") > _MAX_DEPTH:
        raise InputError("has groups that contain themselves: the file is damaged.")
    version = int(group.attrs.get("version", 1))
    if version > VERSION:
        raise InputError(f"has format version {version}, and this voxbayes reads up to {VERSION}. Upgrade voxbayes.")
    node = Node(text("kind", ""), dict(json.loads(text("settings", "{}"))), version=version)
    node.unhashed, node.alias = text("unhashed", "").split(), text("alias", "").split()
    for name in group:
        if isinstance(member(group, name), h5py.Group):
            node.children[name] = read_group(file, f"{place}{name}/")
        else:
            node.arrays[unquote(name)] = read_array(file, place + name, on_demand=node.kind in _ON_DEMAND)
    return node
