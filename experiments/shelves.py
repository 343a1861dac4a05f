"""Recipes and network configs: TOML files, shipped or the user's own, each of which may build on another."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

from voxbayes.data.formats.files import reading
from voxbayes.data.model import check_choice
from voxbayes.errors import InputError

Tables: TypeAlias = dict[str, dict[str, Any]]
_FILE_SUFFIXES = (".toml", ".h5")


@dataclass(frozen=True)
class Shelf:
    """`default_base` is what a user's file builds on if it names no `base`."""

    noun: str
    package: str
    sections: Sequence[str]
    default_base: str | None = None

    @property
    def shipped(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted(Path(str(resources.files(self.package))).glob("*.toml"))}

    def read(self, name: str | Path, followers: Sequence[Path] = ()) -> Tables:
        shipped = self.shipped.get(str(name))
        if not shipped and not Path(name).suffix and not Path(name).is_file():
            check_choice(self.noun, str(name), self.shipped)
        with reading(shipped or name) as path:
            if path.resolve() in followers:
                raise InputError("is its own base.")
            try:
                own = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            except (tomllib.TOMLDecodeError, UnicodeError) as error:
                raise InputError(f"is not valid TOML in UTF-8 ({error}).") from None
            base = own.pop("base", None if shipped else self.default_base)
            tables = self.read(_beside(path, "", "base", str(base)), [*followers, path.resolve()]) if base else {}
            for section, table in own.items():
                check_choice("table", section, self.sections)
                if not isinstance(table, dict):
                    raise InputError(f"{section} must be a table: [{section}]")
                values = {key: _beside(path, section, key, value) for key, value in table.items()}
                tables[section] = tables.get(section, {}) | values
            return tables


def _beside(file: Path, section: str, key: str, value: Any) -> Any:
    """A path in a file is relative to that file."""
    if isinstance(value, list):
        return [_beside(file, section, key, item) for item in value]
    is_path = isinstance(value, str) and (section == "data" or key.endswith("_files") or value.endswith(_FILE_SUFFIXES))
    return str(file.absolute().parent / value) if is_path else value
