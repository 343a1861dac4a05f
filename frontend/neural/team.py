"""The processes that torchrun starts to train one model. Without torchrun, the team is this process alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from voxbayes.errors import InputError


class Team(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int

    @classmethod
    def find(cls) -> "Team":
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        return cls(*(int(os.environ[name]) for name in names)) if os.environ.keys() >= set(names) else cls(0, 1, 0, 1)

    @property
    def leads(self) -> bool:
        """Only the leader writes and reports."""
        return self.rank == 0

    def share(self, batch: int) -> slice:
        if batch % self.size or batch < 2 * self.size:
            raise InputError(f"training.batch ({batch}) must split evenly, into 2 or more, over {self.size} processes.")
        return slice(self.rank, None, self.size)

    def require_alone(self, what: str) -> None:
        if self.size > 1:
            raise InputError(f"{what} runs in one process. Use torchrun only for train-neural.")

    @contextmanager
    def joined(self, module: Any, device: Any) -> Iterator[Any]:
        """The module, wrapped so that its gradients are averaged over the team."""
        if self.size == 1:
            yield module
            return
        import torch
        from torch import distributed

        if device.type == "cuda":
            torch.cuda.set_device(device)
        if own := not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        try:
            yield torch.nn.parallel.DistributedDataParallel(module)
        finally:
            if own:
                distributed.destroy_process_group()
