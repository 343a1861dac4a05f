"""The one EM loop."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from voxbayes.compute import progress
from voxbayes.compute.parallel import serial_blas
from voxbayes.errors import InputError

Parameters = TypeVar("Parameters", bound=tuple[Any, ...])  # a NamedTuple of arrays


class Checkpoint(Protocol):
    """Keeps named arrays between runs."""

    def save(self, arrays: dict[str, np.ndarray]) -> None: ...

    def exists(self) -> bool: ...

    def load(self) -> dict[str, np.ndarray]: ...


def run_em(
    step: Callable[[Parameters], tuple[Parameters, float]],
    start: Parameters,
    iterations: int,
    *,
    tolerance: float | None = None,
    checkpoint: Checkpoint | None = None,
    label: str | None = None,
) -> tuple[Parameters, np.ndarray]:
    """The parameters after `iterations` steps, or after the first that gains under `tolerance`, and the EM curve.

    A step returns new parameters, and the objective of those that it was given.
    """
    parameters, history = start, []
    if checkpoint and checkpoint.exists():
        saved = checkpoint.load()
        history = list(saved.pop("history"))
        parameters = type(start)(**saved)
    del start  # a total-variability matrix is large
    with progress.task(label, iterations) as advance, serial_blas():
        advance(len(history))
        while len(history) < iterations:
            if tolerance is not None and len(history) > 1 and history[-1] - history[-2] < tolerance:
                break
            parameters, objective = step(parameters)
            if not np.isfinite(objective):
                raise InputError("Training reached a likelihood that is not finite. Check the data for huge values.")
            history.append(objective)
            if checkpoint:
                checkpoint.save({**parameters._asdict(), "history": np.array(history)})  # type: ignore[attr-defined]
            advance(1)
    return parameters, np.array(history)
