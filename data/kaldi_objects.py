"""Kaldi's binary and text objects, as bytes. Nothing here unpickles, and no command runs unasked."""

import math
import mmap
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from voxbayes.compute.linalg import triangle, untriangle
from voxbayes.core.files import reading
from voxbayes.data.audio import command_output, refuse_command
from voxbayes.errors import InputError

_TOKEN = re.compile(rb"\s*(\S{1,4096})[ \t\r\n]?")
_TEXT_ARRAY = re.compile(rb"\s*\[([^\]]*)\]")
_PRECISION = {"F": "<f4", "D": "<f8"}
_CODE_KNOTS = (0, 64, 192, 255)  # the bytes at which a compressed column has its quartiles


class Decoder:
    """Reads objects in turn from the bytes of a file. Every declared size is checked against what is left."""

    def __init__(self, data: bytes | mmap.mmap, position: int = 0) -> None:
        self.data, self.position, self.binary = data, position, False

    @classmethod
    def open(cls, path: Path) -> Self:
        """At the start of a file, which is mapped and not read."""
        with path.open("rb") as file:
            if not path.stat().st_size:
                raise InputError("is empty.")
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return cls(data, 3 if data[:3] == b"\xef\xbb\xbf" else 0)

    def damaged(self, cause: str) -> InputError:
        """The error to raise for a fault at the present position."""
        return InputError(f"at byte {self.position:,}, {cause}: the file is damaged, cut short or not Kaldi's.")

    def begin(self) -> Self:
        """Read the mark that starts a binary object."""
        self.binary = self.data[self.position : self.position + 2] == b"\0B"
        if self.binary:
            self.position += 2
        return self

    def at_end(self) -> bool:
        """Whether only white space is left."""
        return not _TOKEN.match(self.data, self.position)

    def peek(self) -> str:
        """The next token, or "" at the end."""
        found = _TOKEN.match(self.data, self.position)
        return found[1].decode(errors="replace") if found else ""

    def token(self, expected: str | None = None) -> str:
        """The next word, which must be `expected` if that is given."""
        found = _TOKEN.match(self.data, self.position)
        with suppress(UnicodeDecodeError):
            if found and expected in (None, found[1].decode()):
                self.position = found.end()
                return found[1].decode()
        raise self.damaged(f"expected {expected or 'a name'}")

    def raw(self, dtype: np.dtype | str, *shape: int) -> np.ndarray:
        """The next bytes as a read-only array of this type and shape."""
        count = math.prod(shape)
        dtype = np.dtype(dtype)
        if min(shape) < 0 or count * dtype.itemsize > len(self.data) - self.position:
            raise self.damaged(f"an array of shape {shape} does not fit")
        start = self.position
        self.position = self.position + count * dtype.itemsize
        return np.frombuffer(self.data, dtype, count, start).reshape(shape)

    def number(self, kind: str = "i") -> float:
        """An integer ("i") or a real number ("f")."""
        if not self.binary:
            try:
                return (int if kind == "i" else float)(self.token())
            except ValueError:
                raise self.damaged("expected a number") from None
        size = int(self.raw("u1", 1)[0])
        if size not in (4, 8):
            raise self.damaged("expected a number")
        return self.raw(f"<{kind}{size}", 1)[0].item()

    def array(self) -> np.ndarray:
        """A vector or a matrix; a packed triangle comes back as the whole symmetric matrix."""
        if not self.binary:
            return self._text_array()
        tag = self.token()
        if tag in ("CM", "CM2", "CM3"):
            return self._compressed(tag)
        if not re.fullmatch("[FD][VMP]", tag):
            raise self.damaged("expected a vector or a matrix of real numbers")
        shape = [int(self.number()) for _ in range(2 if tag[1] == "M" else 1)]
        if tag[1] != "P":
            return self.raw(_PRECISION[tag[0]], *shape)
        size = max(shape[0], 0)
        return self.raw(_PRECISION[tag[0]], size * (size + 1) // 2)[untriangle(size)].reshape(size, size)

    def _text_array(self) -> np.ndarray:
        found = _TEXT_ARRAY.match(self.data, self.position)
        if not found:
            raise self.damaged("expected numbers in square brackets")
        try:
            values = np.array(found[1].split(), dtype=np.float64)
        except ValueError:
            raise self.damaged("something in square brackets is not a number") from None
        self.position = found.end()
        if b"\n" not in found[1]:
            return values
        widths = [len(line.split()) for line in found[1].splitlines() if line.strip()]
        if len(set(widths)) <= 1:
            return values.reshape(len(widths), max(widths, default=0))
        if widths != list(range(1, len(widths) + 1)):
            raise self.damaged("the rows of a matrix differ in length")
        return values[untriangle(len(widths))].reshape(len(widths), -1)

    def _compressed(self, tag: str) -> np.ndarray:
        (least, span), (rows, columns) = self.raw("<f4", 2).tolist(), self.raw("<i4", 2).tolist()
        if not np.isfinite(least + span):
            raise self.damaged("a compressed matrix has no finite range")
        if tag != "CM":
            dtype, top = ("<u2", 65535) if tag == "CM2" else ("u1", 255)
            return least + span / top * self.raw(dtype, rows, columns)
        quartiles = least + span / 65535 * self.raw("<u2", columns, 4)
        codes = self.raw("u1", columns, rows)
        weights = np.stack([np.interp(np.arange(256), _CODE_KNOTS, unit) for unit in np.eye(4)])
        return np.take_along_axis(quartiles @ weights, codes, axis=1).T


class Encoder:
    """Collects the bytes of objects in turn."""

    def __init__(self, binary: bool) -> None:
        self.binary, self.parts = binary, [b"\0B" if binary else b""]

    def token(self, token: str) -> Self:
        """Add a word."""
        self.parts.append(f"{token} ".encode())
        return self

    def number(self, value: float) -> Self:
        """Add an integer or a real number."""
        if not self.binary:
            return self.token(repr(value))
        self.parts.append(struct.pack("<Bi", 4, value) if isinstance(value, int) else struct.pack("<Bd", 8, value))
        return self

    def array(self, array: np.ndarray, precision: str = "F", *, packed: bool = False) -> Self:
        """Add a vector or a matrix in float ("F") or double ("D"); if `packed`, only its lower triangle."""
        array = array.astype(_PRECISION[precision])
        if self.binary:
            self.token(precision + ("P" if packed else "VM"[array.ndim - 1]))
            for size in array.shape[: 1 if packed else 2]:
                self.number(size)
            self.parts.append((array.ravel()[triangle(len(array))] if packed else array).tobytes())
        else:
            cells, before_row = np.atleast_2d(array).astype(str), "\n  " if array.ndim == 2 else " "
            rows = [before_row + " ".join(row[: k + 1 if packed else None]) for k, row in enumerate(cells)]
            self.parts.append(f" [{''.join(rows)} ]\n".encode())
        return self

    def compressed(self, matrix: np.ndarray) -> Self:
        """One byte per value, on a scale that runs through each column's quartiles. Text has no such form."""
        if not self.binary:
            return self.array(matrix)
        least, span = np.float32(matrix.min()), np.float32(np.ptp(matrix) or 1)
        steps = np.arange(4)  # keeps the four knots apart
        knots = (np.quantile(matrix, [0, 0.25, 0.75, 1], axis=0).T - least) / span * 65535
        knots = np.maximum.accumulate((knots.round() - steps).clip(0, 65532), axis=1) + steps
        codes = [
            np.interp(column, least + span / 65535 * own, _CODE_KNOTS)
            for column, own in zip(matrix.T, knots, strict=True)
        ]
        self.token("CM").parts += [struct.pack("<ffii", least, span, *matrix.shape), knots.astype("<u2").tobytes()]
        self.parts.append(np.round(codes).astype(np.uint8).tobytes())
        return self

    def bytes(self) -> bytes:
        """All that was added."""
        return b"".join(self.parts)


def content(name: str, run_commands: bool) -> bytes | mmap.mmap:
    """The bytes of a file, or those that a `command |` prints."""
    if name.endswith("|") and not run_commands:
        raise refuse_command(name)
    with reading(name) as path:
        return command_output(name) if name.endswith("|") else Decoder.open(path).data


def part_of(matrix: np.ndarray, ranges: str) -> np.ndarray:
    """The rows, and any columns, of a range such as "0:99" or ":,0:12". Both ends are included."""
    if not ranges:
        return matrix
    slices = []
    # As in Kaldi, the rows may run up to three past the matrix, since times are rounded.
    for text, size, slack in zip(ranges.split(","), matrix.shape, (3, 0), strict=False):
        first, last = (0, size - 1) if text == ":" else map(int, text.split(":"))
        if not first <= last < size + slack or first >= size:
            raise InputError(f"the range [{ranges}] does not lie within the entry's shape, {matrix.shape}.")
        slices.append(slice(first, last + 1))
    return matrix[tuple(slices)]
