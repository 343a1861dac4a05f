"""Map-reduce over shards, on the one level of threads that voxbayes uses.

Shards have fixed sizes and results are combined in order, so nothing depends on the number of threads.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from voxbayes.compute.resources import current, using

Shard = TypeVar("Shard")
Result = TypeVar("Result")
Other = TypeVar("Other")


def blocks(length: int, size: int) -> list[slice]:
    """Slices of at most `size` that cover range(length), as even as possible so that threads finish together."""
    count = -(-length // size)
    return [slice(k * length // count, (k + 1) * length // count) for k in range(count)]


def imap(function: Callable[[Shard], Result], shards: Iterable[Shard], *, on_host: bool = False) -> Iterator[Result]:
    """`function` of each shard, in the shards' order, with only a few held at a time. Calls inside it run serially.

    A lone shard stays on the calling thread, and leaves the pool to the calls inside it.
    A GPU is fed by the calling thread alone. With `on_host`, it runs on the CPU's threads whatever the device.
    """
    host = current().device.host
    device = host if on_host else current().device
    jobs, is_lone = current().jobs, isinstance(shards, Sized) and len(shards) == 1

    def alone(shard: Shard) -> Result:
        with using(device, jobs=jobs if is_lone else 1):
            return function(shard)

    with serial_blas():
        if jobs == 1 or is_lone or device is not host:
            yield from map(function if device is current().device else alone, shards)
            return
        pool = ThreadPoolExecutor(jobs)
        pending: deque[Future[Result]] = deque()
        try:
            for shard in shards:
                pending.append(pool.submit(copy_context().run, alone, shard))
                if len(pending) > 4 * jobs:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def run(function: Callable[[Shard], Result], shards: Iterable[Shard]) -> list[Result]:
    """All that `imap` gives."""
    return list(imap(function, shards))


def both(first: Callable[[], Result], second: Callable[[], Other]) -> tuple[Result, Other]:
    """The results of two pieces of work that run side by side. An error of the first takes precedence."""
    results: list[Any] = run(lambda work: work(), [first, second])
    return results[0], results[1]


def total(function: Callable[[Shard], tuple[Any, ...]], shards: Iterable[Shard]) -> list[Any]:
    """The sum of the shards' sufficient statistics, each a tuple of numbers and arrays."""
    sums: list[Any] = []
    for parts in imap(function, shards):
        sums = [a + b for a, b in zip(sums, parts, strict=True)] if sums else list(parts)
    return sums


def map_rows(function: Callable[[slice], np.ndarray], length: int, block: int = 2048) -> np.ndarray:
    """One array from what `function` gives for each block of rows."""
    if length <= block:
        return function(slice(0, length))
    example = function(slice(0, 1))
    result = np.empty((length, *example.shape[1:]), example.dtype)
    run(lambda rows: np.copyto(result[rows], function(rows)), blocks(length, block))
    return result


def prefetch(load: Callable[[Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
    """Load each shard on one extra thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as reader:
        pending: deque[Future[Result]] = deque()
        for shard in shards:
            pending.append(reader.submit(copy_context().run, load, shard))
            if len(pending) > 1:
                yield pending.popleft().result()
        if pending:
            yield pending.popleft().result()


@cache
def _blas_libraries(with_scipy: bool) -> list[LibController]:
    """SciPy loads an OpenBLAS of its own, so the search is repeated once it is imported."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: LibController, count: int) -> None:
    """Recent threadpoolctl ignores all threads but the one that last set OpenBLAS's count, until that is cleared."""
    clear_owner = getattr(library, "clear_controlling_thread", lambda force: None)
    clear_owner(force=True)
    library.set_num_threads(count)
    clear_owner(force=True)


class _SerialBlas:
    """Holds BLAS to one thread. The limit is process-wide: the first holder sets it and the last one lifts it.

    Hold it between parallel steps too: after one threaded call, BLAS's idle threads spin and take the pool's cores.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the collector may close a generator that holds the limit, at any moment
        self.holders = 0
        self.counts_before: dict[str, tuple[LibController, int]] = {}  # by the library's file

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            self.holders += 1
            for library in _blas_libraries("scipy.linalg" in sys.modules):
                if library.filepath not in self.counts_before:
                    self.counts_before[library.filepath] = library, library.num_threads
                    _set_threads(library, 1)
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                while self.counts_before and not self.holders:
                    _, (library, count) = self.counts_before.popitem()
                    _set_threads(library, count)


serial_blas = _SerialBlas()
