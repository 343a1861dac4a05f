"""Printing: results go to standard output, and progress and remarks to standard error."""

import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from voxbayes.compute import progress
from voxbayes.errors import with_options

if TYPE_CHECKING:
    from rich.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOG_SECONDS = 10


def _plain(text: object) -> str:
    """An id or a file name must not steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def show(text: object = "") -> None:
    """Print a result."""
    print(_plain(text))


def say(text: object) -> None:
    """Print a remark or an error."""
    print(_plain(text), file=sys.stderr, flush=True)


def show_table(rows: list[list[str]]) -> None:
    """Print rows of cells in aligned columns."""
    from voxbayes.backend.metrics.results import aligned

    show(aligned(rows))


class _Remarks(logging.Handler):
    def __init__(self, options: Mapping[str, str]) -> None:
        super().__init__()
        self.options = options
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        remark = with_options(record.getMessage(), self.options)
        if remark not in self.said:
            self.said.add(remark)
            say(f"Warning: {remark}" if record.levelno >= logging.WARNING else remark)


class _Bars:
    """Live bars, for a terminal."""

    def __init__(self) -> None:
        self.bars: Progress | None = None

    @contextmanager
    def __call__(self, label: str, total: int) -> Iterator[progress.Advance]:
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        self.bars = bars = self.bars or Progress(
            *Progress.get_default_columns(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bars.start()
        task = bars.add_task(label, total=total)
        try:
            yield lambda steps: bars.advance(task, steps)
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()


class _Lines:
    """For a log file: a line when a kind of task first starts, and every few seconds one that says something new."""

    def __init__(self) -> None:
        self.last = time.monotonic()
        self.runs = Counter[str]()  # of each outermost task
        self.open: dict[object, str] = {}  # how far each task is, the outermost first
        self.said: set[str] = set()

    @contextmanager
    def __call__(self, label: str, total: int) -> Iterator[progress.Advance]:
        done, name, task = 0, label, object()

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            self.open[task] = f"{name}: {min(done / max(total, 1), 1):.0%}"
            if time.monotonic() - self.last > _LOG_SECONDS:
                self._say_once("  " + "; ".join(self.open.values()))

        if not self.open:
            self._say_once(f"{label}...")
            self.runs[label] += 1
            name = f"{label} ({self.runs[label]})" if self.runs[label] > 1 else label
        self.open[task] = f"{name}: 0%"
        try:
            yield advance
        finally:
            del self.open[task]

    def _say_once(self, line: str) -> None:
        if line not in self.said:
            self.said.add(line)
            self.last = time.monotonic()
            say(line)


@contextmanager
def reporting(quiet: bool, options: Mapping[str, str]) -> Iterator[None]:
    """Inside, the library's progress and remarks are printed. `options` are the flags that stand for its arguments."""
    logger, handler = logging.getLogger("voxbayes"), _Remarks(options)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with progress.showing(None if quiet else _Bars() if sys.stderr.isatty() else _Lines()):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
