"""The options that several commands share, and the setting in which every command runs."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

import voxbayes
from voxbayes.cli.startup import load_arrow_alone
from voxbayes.cli.terminal import reporting, say
from voxbayes.errors import InputError, with_options

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader

app = typer.Typer(
    help="Speaker verification: from audio or embeddings to scores, likelihood ratios and decisions.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        print(voxbayes.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


def option(help: str, *names: str, metavar: str | None = None) -> object:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def argument(metavar: str, help: str) -> object:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


class Dialect(StrEnum):
    kaldi = "kaldi"
    voxceleb = "voxceleb"


class ScoreFormat(StrEnum):
    kaldi = "kaldi"
    nist = "nist"
    voxsrc = "voxsrc"


Output = Annotated[Path, option("The file to write.", "-o", "--output", metavar="FILE")]
Folder = Annotated[Path, option("The folder to write into.", "-o", "--output", metavar="DIR")]
Audio = Annotated[list[Path], argument("AUDIO...", "Lists with a header, folder trees or Kaldi data directories.")]
Vectors = Annotated[list[Path], argument("EMB...", "Embeddings: HDF5, Kaldi ark or scp, npz or SIDEKIT.")]
Set = Annotated[list[str] | None, option("Change a setting; repeatable.", "--set", metavar="KEY=VALUE")]
Key = Annotated[Path, option("The trials with their labels.", metavar="FILE")]
Enroll = Annotated[Path | None, option("The segments of each model.", metavar="FILE")]
Format = Annotated[ScoreFormat, typer.Option("--format", help="The layout of a text file; a name in .h5 gives HDF5.")]
Labels = Annotated[list[Path] | None, option("Facts by id: a table, utt2spk or utt2dur; repeatable.", metavar="LIST")]
Json = Annotated[bool, option("Print one JSON object.", "--json")]
SkipBad = Annotated[bool, option("Go on past bad recordings, and write the list of them.", "--skip-bad")]
Unlabeled = Annotated[list[Path] | None, option("Unlabelled data from the target domain.", metavar="DATA")]
DevData = Annotated[list[Path] | None, option("Labelled data from the target domain.", metavar="DATA")]
DevKey = Annotated[Path | None, option("The dev trials; without it they are drawn.", metavar="FILE")]
DevEnroll = Annotated[Path | None, option("The segments of each dev model.", metavar="FILE")]
AllowShared = Annotated[
    bool, option("Allow training speakers in the dev or evaluation data.", "--allow-shared-speakers")
]


class Shared(NamedTuple):
    """The options that set up a command, of which each offers some."""

    labels: Labels = None
    dialect: Annotated[Dialect | None, option("Where ambiguous: the label or score is last (kaldi) or first.")] = None
    channel: Annotated[str | None, option("For audio with several channels.", metavar="a|b|mix")] = None
    run_commands: Annotated[bool, option("Run the shell commands in .scp files.", "--run-commands")] = False
    device: Annotated[str, option("Where to compute.", metavar="cpu|cuda")] = "cpu"
    jobs: Annotated[int | None, option("Threads; by default, one per core.", metavar="N")] = None
    scheduler: Annotated[
        str | None, option("A Dask scheduler, whose workers see the same files.", metavar="ADDRESS")
    ] = None
    modules: Annotated[
        list[str] | None,
        option(
            "Import your own module first, so that files which hold its classes open.", "--import", metavar="MODULE"
        ),
    ] = None
    quiet: Annotated[bool, option("Print no progress and no remarks, only warnings.", "-q", "--quiet")] = False


LISTS = ("labels", "dialect")
VECTORS = ("labels", "run_commands")
AUDIO = (*VECTORS, "channel")
HEAVY = ("device", "jobs", "scheduler")
_OUTPUTS = ("output", "report", "held_out", "plot", "stretches")  # all other paths are inputs
# The library's arguments whose option is not simply their name with dashes.
_NAMED_OTHERWISE = {"enrollment": "--enroll", "overrides": "--set"}


def command(name: str, *shared: str, group: typer.Typer = app) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function as a command, which also offers these `shared` options.

    A parameter named `read` gets a Reader that follows those options. A parameter whose type is a NamedTuple stands for
    several options, which are its fields.
    """
    added = [own for own in _parameters(Shared) if own.name in (*shared, "modules", "quiet")]

    def register(function: Callable[..., None]) -> Callable[..., None]:
        declared = inspect.signature(function).parameters
        bundles = {key: own.annotation for key, own in declared.items() if hasattr(own.annotation, "_fields")}

        def run(context: typer.Context, **arguments: Any) -> None:
            common = Shared(**{own.name: arguments.pop(own.name) for own in added})
            with _running(common, arguments, _option_names(context)) as read:
                for key, bundle in bundles.items():
                    arguments[key] = bundle(*map(arguments.pop, bundle._fields))
                if "read" in declared:
                    arguments["read"] = read
                function(**arguments)

        parameters = _parameters(run)[:1]
        for own in _parameters(function):
            if own.name != "read":
                parameters += _parameters(own.annotation) if own.name in bundles else [own]
        run.__signature__ = inspect.Signature([*parameters, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {own.name: own.annotation for own in (*parameters, *added)}
        group.command(name, help=function.__doc__)(run)
        return function

    return register


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """As keywords, which may stand in any order."""
    return [own.replace(kind=own.KEYWORD_ONLY) for own in inspect.signature(function).parameters.values()]


def _option_names(context: typer.Context) -> dict[str, str]:
    """The running command's options, by the name of the library's argument that each one sets."""
    flags = [flag for parameter in context.command.params for flag in parameter.opts if flag.startswith("--")]
    names = {flag.removeprefix("--").replace("-", "_"): flag for flag in flags}
    return names | {argument: flag for argument, flag in _NAMED_OTHERWISE.items() if flag in flags}


@contextmanager
def _running(shared: Shared, arguments: dict[str, Any], options: dict[str, str]) -> Iterator["Reader"]:
    """Inside, the shared options hold, no input can be written over, and a user's mistake ends the command."""
    from voxbayes.compute.parallel import serial_blas
    from voxbayes.core.files import check_output, protecting_inputs
    from voxbayes.core.registry import import_from_user
    from voxbayes.data.formats.reader import Reader

    load_arrow_alone()
    labels = shared.labels or []
    outputs = [arguments[name] for name in _OUTPUTS if arguments.get(name)]
    given = [value if isinstance(value, list) else [value] for name, value in arguments.items() if name not in _OUTPUTS]
    inputs = [path for path in chain(labels, *given) if isinstance(path, Path) and not path.is_dir()]
    try:
        with (
            reporting(shared.quiet, options),
            voxbayes.using(shared.device, shared.jobs, shared.scheduler),
            serial_blas(),
            protecting_inputs(inputs),
        ):
            if len({path.resolve() for path in outputs}) < len(outputs):
                raise InputError(f"{outputs[0]} is named for two outputs. Give each its own file.")
            for path in outputs:
                check_output(path)
            for module in shared.modules or ():
                import_from_user(module)
            yield Reader(labels, shared.dialect.value if shared.dialect else None, shared.channel, shared.run_commands)
    except InputError as error:
        say(f"Error: {with_options(str(error), options)}")
        raise typer.Exit(2) from None
    except MemoryError as error:
        say(f"Error: out of memory ({error}). Lower the model's size, or split the input.")
        raise typer.Exit(2) from None


def words(text: str | None) -> list[str]:
    return [word.strip() for word in (text or "").split(",") if word.strip()]


def numbers(name: str, text: str | None) -> list[float] | None:
    try:
        return [float(word) for word in words(text)] or None
    except ValueError:
        raise InputError(f"{name} takes numbers with commas between them, such as 0.01,0.05, not {text!r}.") from None
