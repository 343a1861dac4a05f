"""NIST's RTTM, and Kaldi's `segments`: lists of times in recordings."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from voxbayes.core.files import PathLike, is_hdf5, names_hdf5, reading
from voxbayes.core.registry import register
from voxbayes.core.stored import Stored
from voxbayes.data.facts import Facts
from voxbayes.data.formats.base import Format
from voxbayes.data.formats.table import first_text, open_text, plain_name, read_table
from voxbayes.data.formats.table_writer import write_table
from voxbayes.data.ids import as_text
from voxbayes.data.turns import Turns
from voxbayes.errors import InputError, about

_OTHER_TYPES = {
    *("SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT", "IP", "SU", "CB"),
    *("A/P", "SPKR-INFO"),
}
_BEGINNING = re.compile(r"(?i)((;;|#).*\n|\s)*(SPEAKER|SPKR-INFO)([ \t]+\S+){4}[ \t]+<NA>")
_LAYOUT = "A turn reads: SPEAKER recording 1 start duration <NA> <NA> speaker <NA> <NA>, with no spaces in names."


def read_turns(path: PathLike) -> Turns:
    """The speakers' turns in the RTTM file at `path`. Other types of line, and channel numbers, are passed over."""
    return Turns.load(path) if is_hdf5(path) else Rttm().read(Path(path))


def as_turns(turns: Turns | PathLike) -> Turns:
    """Accept a file wherever turns are asked for."""
    return turns if isinstance(turns, Turns) else read_turns(turns)


def is_rttm(path: PathLike) -> bool:
    """By its name or its beginning."""
    return Path(path).is_file() and (
        plain_name(path).suffix == ".rttm" or bool(_BEGINNING.match(first_text(Path(path))))
    )


def write_turns(path: PathLike, turns: Turns) -> None:
    """Write `turns` as RTTM, to the millisecond, with `_` for any space in a name; or as HDF5 if `path` ends in .h5."""
    if names_hdf5(path):
        turns.save(path)
        return
    start, end = turns.start.round(3), turns.end.round(3)
    columns: list[str | np.ndarray]
    columns = ["SPEAKER", rttm_names(turns.recording), "1", np.char.mod("%.3f", start)]
    columns += [np.char.mod("%.3f", end - start), "<NA>", "<NA>", rttm_names(turns.speaker), "<NA>", "<NA>"]
    write_table(path, [as_text(np.broadcast_to(column, len(turns))) for column in columns], delimiter=" ")


def rttm_names(names: Iterable[str]) -> np.ndarray:
    """The names as an RTTM file can hold them."""
    return as_text(re.sub(r'[\s,;"]', "_", name) for name in names)


def read_segments(path: PathLike) -> Facts:
    """Kaldi's `segments`, or the turns of an RTTM file, as the facts `recording`, `start` and `end`."""
    with about(path):
        if is_rttm(path):
            turns = read_turns(path)
            return Facts(range(len(turns)), recording=turns.recording, start=turns.start, end=turns.end)
        table = read_table(path, least=4)
        start, end = table.numbers(2), table.numbers(3)
        valid = (start >= 0) & (start < end) & np.isfinite(end)
        if not valid.all():
            raise table.error(int(valid.argmin()), "expected an id, a recording, a start and a later end, in seconds.")
        return Facts(table.text(0), recording=table.text(1), start=start, end=end)


@register(short="rttm")
class Rttm(Format):
    holds = (Stored,)  # so that it is named for what it is, wherever it is given by mistake
    order = 2

    def recognizes(self, path: Path) -> bool:
        return is_rttm(path)

    def read(self, path: Path) -> Turns:
        rows = []
        with reading(path), open_text(path) as file:
            for number, line in enumerate(file, 1):
                cells = line.split()
                if cells and not cells[0].startswith((";;", "#")) and cells[0].upper() not in _OTHER_TYPES:
                    with about(f"{path}, line {number}"):
                        rows.append(_turn(cells))
        return Turns(*zip(*rows, strict=True)) if rows else Turns.concat([])


def _turn(cells: list[str]) -> tuple[str, float, float, str]:
    """After the speaker stand at most a confidence and a look-ahead, so a word there is part of a name."""
    unnamed = len(cells) < 8 or cells[7] == "<NA>"
    ends_well = len(cells) <= 10 and all(re.fullmatch(r"(?i)<?NA>?|[-+\d.,e]+", cell) for cell in cells[8:])
    if cells[0].upper() != "SPEAKER" or unnamed or not ends_well:
        raise InputError(f"{' '.join(cells)[:120]!r} is no turn of an RTTM file. {_LAYOUT}")
    try:
        start, duration = (float(cell.replace(",", ".")) for cell in cells[3:5])
    except ValueError:
        start = duration = math.nan
    if not (0 <= start < math.inf and 0 <= duration < math.inf):
        raise InputError(f"the start and the duration must be seconds, not {cells[3]!r} and {cells[4]!r}. {_LAYOUT}")
    return cells[1], start, start + duration, cells[7]
