"""Commands that look into files and convert them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import voxbayes as vb
from voxbayes.cli.options import argument, command

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader


@command("info")
def info(
    read: "Reader", file: Annotated[Path, argument("FILE", "A model or a record, ours or another tool's.")]
) -> None:
    """Say what a file holds."""
    from voxbayes.cli.terminal import show
    from voxbayes.system.description import describe

    show(describe(vb.load(file)))
