"""Commands that look into files and convert them."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import voxbayes as vb
from voxbayes.cli.frontend import Family
from voxbayes.cli.options import AUDIO, LISTS, Set, argument, command, option
from voxbayes.cli.terminal import show

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader


class ListKind(StrEnum):
    """What a text list may hold besides audio."""

    trials = "trials"
    scores = "scores"
    enrollment = "enrollment"


As = Annotated[ListKind | None, option("What a text list holds, unless it is audio.", "--as")]


@command("info", *AUDIO, *LISTS)
def info(
    read: "Reader",
    file: Annotated[Path, argument("FILE", "A model, a record or a list: ours or another tool's.")],
    kind: As = None,
) -> None:
    """Say what a file holds."""
    from voxbayes.system.description import describe

    show(describe(read.anything(file, kind.value if kind else None)))


@command("convert", *AUDIO, *LISTS)
def convert(
    read: "Reader",
    inputs: Annotated[list[Path], argument("IN...", "One file to convert, or the parts of a system.")],
    output: Annotated[
        Path, option("The file, or for Kaldi's models and audio lists the folder.", "-o", "--output", metavar="OUT")
    ],
    to: Annotated[
        str | None, option("kaldi, sidekit, bosaris, nist or voxsrc; by default, as the name ends.", metavar="TOOL")
    ] = None,
    kind: As = None,
    text: Annotated[bool, option("Write Kaldi's text form.", "--text")] = False,
    compress: Annotated[bool, option("Compress the matrices of a Kaldi archive.", "--compress")] = False,
    length_norm: Annotated[
        bool,
        option(
            "Whether length normalisation follows imported transforms; by default it does.",
            "--length-norm/--no-length-norm",
        ),
    ] = True,
    family: Family = None,
    changes: Set = None,
) -> None:
    """Import or export other tools' files, or assemble a system from its parts. Settings: features.*."""
    from voxbayes.data.formats.export_folder import RECORD
    from voxbayes.data.formats.onnx import file_or_hub

    settings = vb.Settings().override(changes or (), ["features"])
    parts = [read.anything(file_or_hub(path), kind.value if kind else None) for path in inputs if path.name != RECORD]
    features = None
    if family or changes:
        network = next((part for part in parts if isinstance(part, vb.OnnxExtractor)), None)
        if family:
            if network is None:
                raise vb.InputError("--family names the family of an ONNX model, and none of these files is one.")
            position = parts.index(network)
            parts[position] = network = network.with_family(family)
        if changes:
            features = settings.features(base=network.features if network else None)
    item = vb.assemble(parts, features, length_norm=length_norm)
    vb.export(item, output, to, text=text, compress=compress)
