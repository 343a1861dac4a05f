"""Torch's process-wide state, changed for one block of code."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from voxbayes.compute.resources import current


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int, stream: int) -> Iterator[None]:
    """Torch's random numbers from this seed and stream, leaving the caller's as they were."""
    with torch.random.fork_rng([torch.cuda.current_device()] if current().device.name == "cuda" else []):
        torch.manual_seed(int(np.random.SeedSequence([seed, stream]).generate_state(1)[0]))
        yield
