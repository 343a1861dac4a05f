"""The command for ready-made systems."""

from pathlib import Path
from typing import Annotated

import voxbayes as vb
from voxbayes.cli.options import argument, command, option
from voxbayes.cli.terminal import show

Weights = Annotated[
    Path | None, option("The pretrained model's ONNX file, in place of a download.", metavar="FILE.onnx")
]


@command("pretrained")
def pretrained(
    name: Annotated[str | None, argument("[NAME]", "A ready-made system; without it, they are listed.")] = None,
    output: Annotated[Path | None, option("The file to write.", "-o", "--output", metavar="FILE")] = None,
    weights: Weights = None,
) -> None:
    """List the ready-made systems, or save one whole, so that it needs no download again."""
    from voxbayes.core.checks import check_choice
    from voxbayes.system.pretrained import DEFAULT, MODELS, ReadyMade, shipped

    if name:
        check_choice("pretrained system", name, MODELS)
    if output:
        name = name or DEFAULT
        vb.pretrained(name, weights=weights).save(output)
    elif weights:
        raise vb.InputError("--weights is for saving a system. Name the file to write with -o.")
    for own in [name] if name else MODELS:
        model, population = MODELS[own], ReadyMade.load(shipped(own)).calibration_.population_
        show(f"{own}: {model.description}\n  Weights: {model.file}, from {model.repository} on Hugging Face")
        show(f"  Calibrated on {population}\n  Limits: {population.caveat}\n  Data: {population.credits}")
