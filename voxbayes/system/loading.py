"""Opening a file without knowing what it holds."""

from pathlib import Path
from typing import TypeVar, overload

from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.pipeline import Backend
from voxbayes.backend.scorers.base import Scorer
from voxbayes.backend.scorers.bilinear import Cosine
from voxbayes.core.files import PathLike, is_hdf5
from voxbayes.core.stored import Stored
from voxbayes.data.formats.onnx import file_or_hub, names_onnx
from voxbayes.data.formats.reader import Reader
from voxbayes.data.ids import AUDIO_SUFFIXES
from voxbayes.errors import InputError
from voxbayes.frontend.extractor import Extractor
from voxbayes.system.system import System

Part = TypeVar("Part", bound=Stored)


@overload
def load(path: PathLike, kind: type[Part], *, family: str | None = ...) -> Part: ...
@overload
def load(path: PathLike, *, family: str | None = ...) -> Stored: ...


def load(path: PathLike, kind: type[Stored] | None = None, *, family: str | None = None) -> Stored:
    """The model, record or list that a file holds.

    Args:
        path: One of our files, or a Kaldi, SIDEKIT, BOSARIS, ONNX or npz file.
        kind: The class that is wanted, as in `load("system.h5", System)`. It is checked, and tells type checkers
            what the result is. It may be that of a part, such as a system's Backend.
        family: That of an ONNX model which does not tell it, such as "wespeaker".
    """
    found = _of_family(Reader().anything(path), family, path)
    return found if kind is None else _part(kind, found, path)


def load_scorer(path: PathLike) -> Backend | System:
    """A back end or a system, which both score trials; a bare PLDA model becomes a back end."""
    found = _stored(path)
    if isinstance(found, Scorer):
        from voxbayes.system.assembly import assemble  # `score` has no use for the front end that this imports

        found = assemble([found])
    return found if isinstance(found, System) else _part(Backend, found, path)


def load_calibrator(path: PathLike) -> Calibration | System:
    """A calibration or a calibrated system, which both turn scores into ratios."""
    found = _stored(path)
    return found if isinstance(found, System) and found.calibration else _part(Calibration, found, path)


def load_system(path: PathLike | None, *, family: str | None = None, weights: PathLike | None = None) -> System:
    """A system, by default the ready-made one; or an extractor alone, which then gives the cosine of its vectors."""
    from voxbayes.frontend.neural.embedding import FrameExtractor
    from voxbayes.system.assembly import assemble
    from voxbayes.system.pretrained import DEFAULT, pretrained

    if path is None or _names_pretrained(path):
        if family:
            raise InputError("a ready-made system knows its family. Leave out `family=`.")
        return pretrained(str(path or DEFAULT), weights=weights)
    if weights:
        raise InputError(f"{path} holds its own weights. Leave out `weights=`.")
    found = _of_family(Stored.load(file_or_hub(path)), family, path)
    return _part(System, assemble([found, Cosine()]) if isinstance(found, FrameExtractor) else found, path)


def names_system(path: Path) -> bool:
    """Whether a word that may also be a recording stands for a system."""
    return names_onnx(path) or is_hdf5(path) if path.is_file() else path.suffix.lower() not in AUDIO_SUFFIXES


def load_part(kind: type[Part], path: PathLike, *, family: str | None = None) -> Part:
    """A model of this kind, from its own file or from the system or extractor that holds it."""
    return _part(kind, _of_family(_stored(file_or_hub(path) if kind is Extractor else path), family, path), path)


def _stored(path: PathLike) -> Stored:
    return load_system(path) if _names_pretrained(path) else Stored.load(path)


def _names_pretrained(path: PathLike) -> bool:
    if Path(path).is_file():
        return False
    from voxbayes.system.pretrained import MODELS  # `score` has no use for the front end that this imports

    return str(path) in MODELS


def _of_family(found: Stored, family: str | None, path: PathLike) -> Stored:
    if family is None:
        return found
    from voxbayes.frontend.neural.onnx import OnnxExtractor

    return _part(OnnxExtractor, found, path).with_family(family)


def _part(kind: type[Part], found: Stored, path: PathLike) -> Part:
    candidates = [found]
    for candidate in candidates:
        if isinstance(candidate, kind):
            return candidate
        inner = (getattr(candidate, name, None) for name in ("system", "extractor", "backend", "calibration", "ubm_"))
        candidates += [part for part in inner if isinstance(part, Stored)]
    if isinstance(found, System) and len(found.backends) > 1 and kind in (Extractor, Backend):
        raise InputError(
            f"{path} fuses several systems, so it holds no one {kind.__name__}. Take that part's own file."
        )
    raise InputError(
        f"{path} holds {type(found).__name__}, but {kind.__name__} is needed here. Check the order of the files."
    )
