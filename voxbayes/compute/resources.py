"""The device and the number of threads that the current block of code may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from voxbayes.compute.device import CPU, Device, find_device
from voxbayes.errors import InputError


@dataclass(frozen=True)
class Resources:
    device: Device
    jobs: int


_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_DEFAULT = Resources(CPU, _CORES)
_current = ContextVar("resources", default=_DEFAULT)


def current() -> Resources:
    return _current.get()


@contextmanager
def using(device: str | Device | None = None, jobs: int | None = None) -> Iterator[None]:
    """Run the enclosed code on `device` ("cpu" or "cuda") with `jobs` threads. Results do not depend on `jobs`."""
    resources = current()
    if device is not None:
        resources = replace(resources, device=find_device(device) if isinstance(device, str) else device)
    if jobs is not None:
        if jobs < 1:
            raise InputError(f"jobs must be at least 1, not {jobs}.")
        resources = replace(resources, jobs=jobs)
    token = _current.set(resources)
    try:
        yield
    finally:
        _current.reset(token)
