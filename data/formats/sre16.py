"""NIST's SRE16 dev and evaluation releases as they lie on disk: data/, docs/ and metadata/."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from voxbayes.core.files import PathLike
from voxbayes.core.registry import register
from voxbayes.data.facts import Facts
from voxbayes.data.formats.base import Format
from voxbayes.data.formats.table import Table, read_table
from voxbayes.data.formats.trial_lists import read_enrollment
from voxbayes.data.ids import Categories, as_text, categorize, exact_rows, locate
from voxbayes.data.trials import Trials
from voxbayes.data.utterances import Utterances
from voxbayes.errors import InputError, some

_HEADER = ("segment", "call_id", "language_id", "subject_id", "sex")


@dataclass(frozen=True)
class Release:
    root: Path
    part: str  # dev or eval

    @classmethod
    def find(cls, path: PathLike) -> "Release | None":
        """The release that this folder is, or whose trial list or key this file is."""
        path = Path(path)
        if path.is_dir():
            lists = sorted(path.glob("docs/sre16_*_*.tsv"))
            return cls(path.absolute(), lists[0].name.split("_")[1]) if lists else None
        named = re.fullmatch(r"sre16_(\w+?)_trial(s|_key)\.tsv", path.name)
        if not named:
            return None
        release = cls(path.absolute().parent.parent, named[1])
        return release if release.segment_keys and (release.root / "metadata").is_dir() else None

    def document(self, name: str) -> Path:
        """Some releases spell a name in the plural, as in sre16_dev_enrollments.tsv."""
        singular, plural = (self.root / "docs" / f"sre16_{self.part}_{name}{ending}.tsv" for ending in ("", "s"))
        return plural if plural.exists() and not singular.exists() else singular

    @property
    def segment_keys(self) -> list[Path]:
        """One for all segments, or one each for enrolment and test."""
        keys = (self.document(f"{side}segment_key") for side in ("", "enrollment_", "test_"))
        return [key for key in keys if key.exists()]

    @property
    def trial_list(self) -> Path:
        """The key, or the blind list if the release has none."""
        return self.document("trial_key") if self.document("trial_key").exists() else self.document("trials")

    def recordings(self) -> Facts:
        """The enrolment and test segments, with what the metadata says of them."""
        files = sorted(file for side in ("enrollment", "test") for file in (self.root / "data" / side).rglob("*.sph"))
        if not files:
            raise InputError("has SRE16's lists, but no .sph files under data/enrollment or data/test.")
        facts = Facts([file.stem for file in files], path=list(map(str, files)))
        return facts.join(self.segments()) if self.segment_keys else facts

    def segments(self) -> Facts:
        """Each segment's call (as its session), language, speaker, gender and, if given, phone."""
        parts = [self._segments_of(read_table(path, _HEADER)) for path in self.segment_keys]
        ids = categorize(np.concatenate([part.ids for part in parts])).levels
        return Facts(ids).join(*parts)

    def _segments_of(self, key: Table) -> Facts:
        calls, sides, subjects = (
            read_table(self.root / "metadata" / f"{name}.tsv", _HEADER) for name in ("calls", "call_sides", "subjects")
        )
        call = _column(key, "call_id")
        is_named = "subject_id" in key.names
        speaker = _column(key, "subject_id") if is_named else _look_up(sides, {"call_id": call}, "subject_id")
        columns = {"speaker": speaker, "session": call, "language": _look_up(calls, {"call_id": call}, "language_id")}
        columns["gender"] = _look_up(subjects, {"subject_id": speaker}, "sex")
        if phone := next((name for name in sides.names if "phone" in name), None):
            columns["phone"] = _look_up(sides, {"call_id": call, "subject_id": speaker}, phone)
        return Facts(_column(key, "segment"), **columns)

    def partitioned(self, trials: Trials) -> Trials:
        """The trials with the columns that SRE16 equalizes over, and their sides' speakers."""
        enrollment = read_enrollment(self.document("enrollment"))
        segments = self.segments()
        group, names = categorize(enrollment.models)
        models = Facts.unchecked({"id": enrollment.segments}).join(segments).by_group(names, group)
        enroll = trials.enroll.join(models.assign(count=as_text(np.bincount(group))))
        absent = locate(trials.test.ids, segments.ids) < 0
        if absent.any():
            raise InputError(f"the segment key lacks {some(trials.test.ids[absent])}.")
        test = trials.test.join(segments)
        conditions = {"num_enroll_segs": enroll.categories("count").take(trials.i)}
        conditions |= {name: test.categories(name).take(trials.j) for name in ("language", "gender")}
        if "phone" in segments:
            phones = categorize(np.r_[enroll["phone"], test["phone"]]).codes
            same = phones[trials.i] == phones[len(enroll) + trials.j]
            conditions["phone_num_match"] = Categories(same.view(np.int8), as_text("NY"))
        return replace(
            trials, enroll=enroll.without("count"), test=test, conditions=conditions | dict(trials.conditions)
        )


@register(short="sre16")
class Sre16Folder(Format):
    holds = (Utterances,)
    is_folder = True
    order = 2

    def recognizes(self, path: Path) -> bool:
        return bool(Release.find(path) or _inner_releases(path))

    def read(self, path: Path) -> Utterances:
        release = Release.find(path)
        if release is None:
            raise InputError(f"holds SRE16's releases in {some(_inner_releases(path))}. Give one of those folders.")
        return Utterances(release.recordings())


def _inner_releases(folder: Path) -> list[Path]:
    """The LDC's package has them in data/dev/R148_0_0 and data/eval/R149_0_1."""
    return [
        inner for part in ("dev", "eval") for inner in sorted(folder.glob(f"data/{part}/R*")) if Release.find(inner)
    ]


def _column(table: Table, name: str) -> np.ndarray:
    column = table.find([name])
    if column is None:
        raise table.header_error(f"the header lacks the column {name}.")
    return table.text(column)


def _look_up(table: Table, keys: dict[str, np.ndarray], name: str) -> np.ndarray:
    wanted, held = (
        np.sum([column + " " for column in side], axis=0)
        for side in (keys.values(), [_column(table, key) for key in keys])
    )
    rows, values = exact_rows(wanted, held), _column(table, name)
    unclear = (rows < 0) | np.isin(wanted, held[values != values[exact_rows(held, held)]])
    if unclear.any():
        raise InputError(
            f"{table.path} gives no {name}, or more than one, for {some(map(str.strip, set(wanted[unclear])))}."
        )
    return values[rows]
