"""Commands that keep a gallery of people, and ask it who speaks."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import voxbayes as vb
from voxbayes.cli import options
from voxbayes.cli.decisions import Channels, FalseAccept, Prior, each
from voxbayes.cli.diarization import VoiceOptions
from voxbayes.cli.options import AUDIO, app, argument, command, option
from voxbayes.cli.pretrained import Weights
from voxbayes.cli.terminal import show, show_table
from voxbayes.errors import InputError, about

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader

group = typer.Typer(help="Enrol people, and verify or identify recordings against them.", no_args_is_help=True)
app.add_typer(group, name="gallery")

# As text, because a command may not write over any of its Path arguments.
File = Annotated[str, argument("GALLERY", "The gallery's file, such as gallery.h5.")]
Name = Annotated[str, argument("NAME", "The person.")]
Questioned = Annotated[Path, argument("AUDIO", "The recording in question.")]
NewSystem = Annotated[
    Path | None, option("The system of a new gallery; by default, the ready-made one.", metavar="FILE")
]


def _opened(file: str) -> "vb.Gallery":
    from voxbayes.core.files import protecting_inputs

    with protecting_inputs():  # what is read in here may be written again afterwards
        return vb.Gallery.load(file)


@contextmanager
def _locked(file: str) -> Iterator[None]:
    """Commands that change one gallery take turns, so that none undoes another's change."""
    from filelock import FileLock

    path = Path(file).resolve()
    try:
        with FileLock(path.with_name(f".{path.name}.lock")):
            yield
    except OSError as error:
        raise InputError(f"{file}: cannot be changed ({error.strerror}).") from error


def _opened_or_new(file: str, system: Path | None, weights: Path | None) -> "vb.Gallery":
    from voxbayes.system.loading import load_system

    if not Path(file).exists():
        logging.getLogger(__name__).info(f"{file} is a new gallery.")
        return vb.Gallery(load_system(system, weights=weights))
    gallery = _opened(file)
    if (system or weights) and load_system(system, weights=weights).fingerprint != gallery.system.fingerprint:
        raise InputError(f"{file} holds another system. Leave that option out, or change it with `gallery use`.")
    return gallery


@command("add", "jobs", group=group)
def add(
    file: File,
    name: Name,
    audio: Annotated[list[Path], argument("AUDIO...", "The person's recordings.")],
    replace: Annotated[bool, option("Enrol a person anew, and forget the earlier recordings.", "--replace")] = False,
    channel: Channels = None,
    *,
    voice: VoiceOptions,
    system: NewSystem = None,
    weights: Weights = None,
) -> None:
    """Enrol a person. The first one makes the gallery."""
    if Path(name).is_file():
        raise InputError(f"{name} is a file, where the person's name belongs. Give the name before the recordings.")
    with _locked(file):
        gallery = _opened_or_new(file, system, weights)
        enrol = gallery.replace if replace else gallery.add
        enrol(name, audio, channel=each(channel), **voice._asdict())
        gallery.save(file)


@command("add-all", *AUDIO, "device", "jobs", group=group)
def add_all(
    read: "Reader",
    file: File,
    data: Annotated[list[Path], argument("DATA...", "Labelled audio or embeddings, such as a folder for each person.")],
    voice: VoiceOptions,
    system: NewSystem = None,
    weights: Weights = None,
) -> None:
    """Enrol every speaker of a list."""
    recordings = read.data(data)
    with _locked(file):
        gallery = _opened_or_new(file, system, weights)
        gallery.add_all(recordings, **voice._asdict())
        gallery.save(file)


@command("remove", group=group)
def remove(file: File, names: Annotated[list[str], argument("NAME...", "The people.")]) -> None:
    """Remove people, and all that the file holds of them."""
    with _locked(file), about(file):
        gallery = _opened(file)
        for name in dict.fromkeys(names):
            gallery.remove(name)
        gallery.save(file)


@command("use", group=group)
def use(file: File, system: Annotated[Path, argument("SYSTEM", "A system with the same extractor.")]) -> None:
    """Keep the people, and take another back end or calibration."""
    from voxbayes.system.loading import load_system

    with _locked(file):
        _opened(file).with_system(load_system(system)).save(file)


@command("list", group=group)
def list_people(file: File, as_json: options.Json = False) -> None:
    """List the people, with their numbers of recordings and seconds of speech."""
    facts = _opened(file).summary()
    speech = [None if math.isnan(seconds) else round(seconds, 1) for seconds in facts["net_speech"].tolist()]
    rows = sorted(zip(facts.ids, map(int, facts["recordings"]), speech, strict=True))
    if as_json:
        print(json.dumps({name: {"recordings": count, "net_speech": seconds} for name, count, seconds in rows}))
    else:
        body = [[name, str(count), "-" if seconds is None else f"{seconds} s"] for name, count, seconds in rows]
        show_table([["Person", "Recordings", "Speech"], *body])


@command("verify", group=group)
def verify(
    file: File,
    name: Name,
    audio: Questioned,
    false_accept: FalseAccept = None,
    p_target: Prior = None,
    channel: Channels = None,
    *,
    voice: VoiceOptions,
    as_json: options.Json = False,
) -> None:
    """Give the likelihood ratio that a recording is of this person."""
    verdict = _opened(file).verify(
        name, audio, p_target=p_target, false_accept=false_accept, channel=each(channel), **voice._asdict()
    )
    show(json.dumps(verdict.to_dict()) if as_json else verdict)


@command("identify", group=group)
def identify(
    file: File,
    audio: Questioned,
    top: Annotated[int, typer.Option(min=1, help="How many people to list.", metavar="N")] = 5,
    false_accept: Annotated[
        float | None, option("Decide so that this share of strangers is taken for someone.", metavar="RATE")
    ] = None,
    p_target: Annotated[float | None, option("Decide at this prior that the speaker is enrolled.", metavar="P")] = None,
    channel: Channels = None,
    *,
    voice: VoiceOptions,
    as_json: options.Json = False,
) -> None:
    """Rank the people by their likelihood ratios for a recording."""
    found = _opened(file).identify(
        audio, top=top, p_target=p_target, false_accept=false_accept, channel=each(channel), **voice._asdict()
    )
    show(json.dumps(found.to_dict()) if as_json else found)
