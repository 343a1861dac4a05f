"""What a model or a record holds, as text."""

from collections.abc import Iterator

import numpy as np

from voxbayes.core.component import Component
from voxbayes.core.stored import Stored
from voxbayes.core.tree import Node
from voxbayes.data.record import Record
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Enrollment, Trials

_SHOWN = 12  # values of a vector that are printed in full


def describe(stored: Stored) -> str:
    lines = list(_lines("", stored.to_node()))
    if isinstance(stored, Component):
        lines[0] += f", fingerprint {stored.fingerprint}"
    if isinstance(stored, Trials | Scores):
        trials = stored.trials if isinstance(stored, Scores) else stored
        lines[0] += f" of {len(trials):,} trials"
        if trials.target is not None:
            lines[0] += f", {trials.target.sum():,} of them targets"
    if isinstance(stored, Enrollment):
        lines = [f"Enrollment of {len(set(stored.models)):,} models, with {len(stored.segments):,} segments"]
    if isinstance(stored, Record):
        lines[0] += f" of {len(stored):,} recordings"
        if "speaker" in stored.facts:
            lines[0] += f", {len(set(stored.facts['speaker']) - {''}):,} speakers"
        if stored.facts.known("duration").all():
            lines[0] += f", {stored.facts['duration'].sum() / 3600:.2f} hours"
    return "\n".join(lines)


def _lines(name: str, node: Node) -> Iterator[str]:
    yield f"{name}: {node.kind}" if name else node.kind
    if node.kind == "Facts":
        yield f"  {len(node.arrays['id']):,} rows, from {node.arrays['id'][0]!r}; columns: {', '.join(node.arrays)}"
        return
    if node.kind == "Weights":
        yield f"  {sum(array.size for array in node.arrays.values()):,} numbers in {len(node.arrays):,} arrays"
        return
    stored = [*node.settings, *node.children]
    for key, value in node.settings.items():
        if value is not None and f"{key}_" not in stored:
            yield from (f"  {key.rstrip('_')}: {item}" for item in (value if key == "reasons_" else [value]))
    for key, array in node.arrays.items():
        short = isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.ndim == 1 and len(array) <= _SHOWN
        shown = " ".join(f"{value:.6g}" for value in array) if short else " × ".join(map(str, array.shape))
        yield f"  {key.rstrip('_')}: {shown}"
    for key, child in node.children.items():
        if f"{key}_" not in stored:  # the fitted part says more than the one that was asked for
            yield from (f"  {line}" for line in _lines(key.rstrip("_"), child))
