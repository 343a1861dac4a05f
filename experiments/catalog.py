"""Recipes and network configs: TOML files, shipped or the user's own, each of which may build on a `base`.

A base is another such file, or tables of its own, as in [base.pooling].
"""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TypeAlias

from voxbayes.core.checks import check_choice
from voxbayes.core.files import reading
from voxbayes.data.formats.onnx import HUB
from voxbayes.errors import InputError

Tables: TypeAlias = dict[str, dict[str, object]]
_FILE_SUFFIXES = (".toml", ".h5", ".onnx", ".pt", ".pth", ".bin", ".ckpt")


@dataclass(frozen=True)
class Catalog:
    """The shipped files of one kind, and the tables that a file of that kind may hold.

    Up to 0.2.0, the settings.toml of a run also listed keys that did not act. Such a file has no heading, and has all
    the SECTION.KEYs in `always_recorded`. No user wrote its keys, so it counts as a shipped file does.
    """

    noun: str
    package: str
    sections: Collection[str]
    always_recorded: frozenset[str]

    @property
    def shipped(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted(Path(str(resources.files(self.package))).glob("*.toml"))}

    def read(self, name: str | Path, followers: Sequence[Path] = ()) -> tuple[Tables, frozenset[str]]:
        """The tables of a shipped file by name, or of any by its path; and the SECTION.KEYs that a user wrote in it."""
        shipped = self.shipped.get(str(name))
        if not shipped and not Path(name).suffix and not Path(name).is_file():
            check_choice(self.noun, str(name), self.shipped)
        with reading(shipped or name) as path:
            if path.resolve() in followers:
                raise InputError("is its own base.")
            try:
                text = path.read_text(encoding="utf-8-sig")
                own = tomllib.loads(text)
            except (tomllib.TOMLDecodeError, UnicodeError) as error:
                raise InputError(f"is not valid TOML in UTF-8 ({error}).") from None
            base = own.pop("base", {})
            if isinstance(base, dict):
                tables = self._checked(base, path.parent)
            else:
                base = anchored(path.parent, "", "base", str(base))
                tables, _ = self.read(str(base), [*followers, path.resolve()])
            own = self._checked(own, path.parent)
            written = frozenset(f"{section}.{key}" for section, table in own.items() for key in table)
            is_early_record = text.startswith("[") and written >= self.always_recorded
            return overlaid(tables, own), frozenset() if shipped or is_early_record else written

    def _checked(self, given: Mapping[str, object], folder: Path) -> Tables:
        """With their paths taken from this folder."""
        tables: Tables = {}
        for section, table in given.items():
            check_choice("table", section, self.sections)
            if not isinstance(table, dict):
                raise InputError(f"{section} must be a table: [{section}]")
            tables[section] = {key: anchored(folder, section, key, value) for key, value in table.items()}
        return tables


def overlaid(base: Tables, changes: Tables) -> Tables:
    """Key by key, except that a preset of features starts that table afresh."""
    fresh: Tables = {"features": {}} if "preset" in changes.get("features", {}) else {}
    return base | {name: (base | fresh).get(name, {}) | table for name, table in changes.items()}


def anchored(folder: Path, section: str, key: str, value: object) -> object:
    """The value with any path in it taken from this folder."""
    if isinstance(value, list):
        return [anchored(folder, section, key, item) for item in value]
    if not isinstance(value, str) or value == "none" or value.startswith(HUB):
        return value
    names_data = section == "data" and key not in ("channel", "dialect")
    is_path = names_data or key.endswith("_files") or value.endswith(_FILE_SUFFIXES)
    return str(folder.absolute() / value) if is_path else value
