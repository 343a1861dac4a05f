"""The device and the number of threads that the current block of code may use."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from voxbayes.compute.device import CPU, Device, find_device
from voxbayes.errors import InputError, import_extra


@dataclass(frozen=True)
class Resources:
    device: Device = CPU
    chosen_jobs: int | None = None
    cluster: Any = None  # a dask.distributed.Client

    @property
    def jobs(self) -> int:
        return self.chosen_jobs or _CORES


_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_DEFAULT = Resources()
_current = ContextVar("resources", default=_DEFAULT)


def current() -> Resources:
    return _current.get()


@contextmanager
def using(device: str | Device | None = None, jobs: int | None = None, scheduler: Any = None) -> Iterator[None]:
    """Run the enclosed code on `device` ("cpu" or "cuda") with `jobs` threads. Results do not depend on `jobs`.

    `scheduler` is the address of a Dask scheduler, or a Client; its workers then do the front end's work.
    """
    resources = current()
    if device is not None:
        resources = replace(resources, device=find_device(device) if isinstance(device, str) else device)
    if jobs is not None:
        if jobs < 1:
            raise InputError(f"jobs must be at least 1, not {jobs}.")
        resources = replace(resources, chosen_jobs=jobs)
    with ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(_connect(scheduler)) if isinstance(scheduler, str) else scheduler
            resources = replace(resources, cluster=client)
        stack.callback(_current.reset, _current.set(resources))
        yield


def _connect(address: str) -> Any:
    try:
        return import_extra("distributed", "dask", "A cluster").Client(address, set_as_default=False)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error}). Check the address.") from None
