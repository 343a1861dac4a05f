"""Map-reduce over shards, in this process or on a dask.distributed cluster.

The function carries the model and uses its own machine's threads. On a cluster it is one object in the task graph,
so each worker fetches it once, and whatever a lost worker held is computed again.
"""

import operator
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

from voxbayes.compute import parallel, progress
from voxbayes.compute.resources import current, using

Shard = TypeVar("Shard", bound=Sized)
Result = TypeVar("Result")


def map_shards(
    function: Callable[[Shard, progress.Advance], Result], shards: Iterable[Shard], advance: progress.Advance
) -> Iterator[Result]:
    """Each shard's result, in order. The function reports the rows that it has done."""
    if (client := current().cluster) is None:
        yield from (function(shard, advance) for shard in shards)
        return
    remote = _remote(function)
    pending = deque[tuple[Any, int]]()
    window = 4 * _workers()

    def finish() -> Result:
        future, rows = pending.popleft()
        result = future.result()
        advance(rows)
        return result

    for shard in shards:
        pending.append((client.submit(_call, remote, _send(shard), pure=False), len(shard)))
        if len(pending) > window:
            yield finish()
    while pending:
        yield finish()


def sum_shards(function: Callable[[Sequence[Any]], Result], shards: Sequence[Any]) -> Result:
    """The function sums over the shards that it is given. Each worker gets a run of them, and adds to another's sum."""
    if (client := current().cluster) is None:
        return function(shards)
    remote = _remote(function)
    runs = parallel.blocks(len(shards), -(-len(shards) // _workers()))
    sums = [client.submit(_call, remote, list(shards[run]), pure=False) for run in runs]
    while len(sums) > 1:
        sums = [client.submit(operator.add, a, b) for a, b in zip(sums[::2], sums[1::2], strict=False)] + sums[
            len(sums) // 2 * 2 :
        ]
    return sums[0].result()


def place(shards: Sequence[Any]) -> Sequence[Any]:
    """Shards of data for `sum_shards`, sent to the workers once however often they are summed over."""
    return shards if current().cluster is None else [_send(shard) for shard in shards]


@dataclass
class _Remote:
    function: Callable[..., Any]
    device: str
    jobs: int | None


def _remote(function: Callable[..., Any]) -> Any:
    return _send(_Remote(function, current().device.name, current().chosen_jobs))


def _call(remote: _Remote, shard: Any) -> Any:
    with using(remote.device, remote.jobs), parallel.serial_blas():
        return remote.function(shard) if isinstance(shard, list) else remote.function(shard, progress.ignore)


def _send(value: Any) -> Any:
    """As a task, not by scatter: the scheduler can then supply it again."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask's advice against large tasks
        return current().cluster.submit(lambda: value, pure=False)


def _workers() -> int:
    return max(1, len(current().cluster.nthreads()))
