"""A large array that is written once, where it will lie in its HDF5 file.

Threads and machines write its rows into one file, in any order, behind some empty room. The rest of the HDF5 file is
put around them at the end. Nothing overwrites the rows until then, so a job that is killed can resume.
"""

import math
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import BinaryIO

import h5py
import numpy as np

from voxbayes.core.files import PathLike, reading, replacing
from voxbayes.core.hdf5 import created, read_rows, write_group
from voxbayes.core.tree import Node
from voxbayes.errors import InputError

_HEAD_BYTES = 4096  # more than HDF5 puts before a file's first array
_FLUSH_SECONDS = 0.1


@dataclass(frozen=True)
class Spool:
    """Float32 rows in the file `path`, which must exist."""

    path: Path
    shape: tuple[int, ...]
    dtype = np.dtype(np.float32)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        with reading(self.path), self.path.open("rb") as file:
            return read_rows(file, _HEAD_BYTES, self.shape, self.dtype, rows)

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        with self._at(rows.start) as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)

    def flush(self) -> None:
        """Wait until the rows are on the disk."""
        with self._at(0) as file:
            os.fsync(file.fileno())

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """What the block writes is on the disk when it ends. A thread sends it meanwhile, so little is left by then."""
        ended = Event()

        def keep_flushing() -> None:
            while not ended.wait(_FLUSH_SECONDS):
                self.flush()

        with ThreadPoolExecutor(1) as pool:
            sender = pool.submit(keep_flushing)
            try:
                yield
            finally:
                ended.set()
        sender.result()
        self.flush()

    def can_become(self, path: PathLike) -> bool:
        """HDF5 would put a shorter array into the head; and nothing may take the place of a device or a pipe."""
        return self._offset(len(self)) >= 2 * _HEAD_BYTES and (Path(path).is_file() or not Path(path).exists())

    def become(self, path: PathLike, node: Node, name: str) -> None:
        """Turn into the file `path` of this `node`, whose array `name` these rows are."""
        frame, node = self.path.with_suffix(".frame"), node.copy()
        del node.arrays[name]
        layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        with created(frame, page=_HEAD_BYTES) as file:  # the whole file, with a hole for the rows
            hole = file.create_dataset(name, self.shape, self.dtype, dcpl=layout)
            assert hole.id.get_offset() == _HEAD_BYTES
            write_group(file, node)
        with self._at(len(self)) as target, frame.open("rb") as source:
            head = source.read(_HEAD_BYTES)
            source.seek(target.tell())
            shutil.copyfileobj(source, target)
            target.truncate()
            target.seek(0)
            target.write(head)
        with replacing(path) as temporary:
            shutil.move(self.path, temporary)

    def _offset(self, row: int) -> int:
        return _HEAD_BYTES + row * math.prod(self.shape[1:]) * self.dtype.itemsize

    @contextmanager
    def _at(self, row: int) -> Iterator[BinaryIO]:
        try:
            with self.path.open("r+b") as file:
                file.seek(self._offset(row))
                yield file
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written ({error.strerror}). What is finished is kept.") from error
