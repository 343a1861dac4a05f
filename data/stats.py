"""Baum-Welch statistics."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.core.registry import register
from voxbayes.core.tree import Node
from voxbayes.data.facts import Facts, Ids
from voxbayes.data.ids import Selection
from voxbayes.data.record import Record
from voxbayes.data.rows import Rows, Sliceable
from voxbayes.errors import InputError, some


@register
class Stats(Record):
    """Baum-Welch statistics: all that an i-vector extractor needs to know of each recording.

    γ_tc is the posterior of component c for frame x_t. Nothing is centred or whitened. Loaded statistics stay on disk
    until `read`.

    Args:
        zeroth: Σ_t γ_tc, of shape (recordings, components).
        first: Σ_t γ_tc·x_t, of shape (recordings, components, features), or with the last two axes flattened.
        ids: Names, Facts or a DataFrame. The default is the row numbers.
        ubm: The stored form of the UBM that aligned them, if it is known.
    """

    def __init__(
        self,
        zeroth: Sliceable | ArrayLike,
        first: Sliceable | ArrayLike,
        ids: "Facts | Ids | None" = None,
        ubm: Node | None = None,
    ) -> None:
        self.zeroth, first = Rows.of(zeroth), Rows.of(first)
        self.facts = Facts.of(ids, len(first))
        self.ubm = ubm
        count, components = (*self.zeroth.shape, 0)[:2]
        flat = len(first.shape) == 2 and components and first.shape[1] % components == 0
        self.first = Rows.of(first, (components, first.shape[1] // components)) if flat else first
        if len(self.first.shape) != 3 or self.first.shape[:2] != self.zeroth.shape or not 0 < count == len(self.facts):
            raise InputError(
                f"{len(self.facts):,} ids, zeroth-order statistics of shape {self.zeroth.shape} and first-order of "
                f"{first.shape} do not fit: the shapes are (ids, components) and (ids, components, features)."
            )

    def read(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The (rows, components) and (rows, components, features) arrays of these rows, in memory and checked."""
        zeroth, first = self.zeroth[rows], self.first[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            finite = np.isfinite(
                zeroth.sum(axis=1) + first.reshape(len(first), -1) @ np.ones(first[0].size, np.float32)
            )
        for bad, fault in (
            (~finite, "hold NaN or infinity"),
            ((zeroth < 0).any(axis=1), "have negative counts"),
            (~zeroth.any(axis=1), "count no frames, so they hold no speech"),
        ):
            if bad.any():
                raise InputError(
                    f"the statistics of {some(self.ids[rows][bad])} {fault}. Make them again or drop them."
                )
        return zeroth, first

    def take(self, rows: Selection) -> Self:
        """The recordings that a slice, their positions or a mask picks. Nothing is read yet."""
        record = super().take(rows)
        record.zeroth, record.first = self.zeroth.take(rows), self.first.take(rows)
        return record

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The parts end to end, which must come from one UBM. Nothing is read yet."""
        ubms = {part.ubm.fingerprint(): part.ubm for part in parts if part.ubm}
        if len(ubms) > 1 or len({part.first.row_shape for part in parts}) > 1:
            raise InputError("these statistics come from different UBMs. Make them all with one.")
        zeroth = Rows.concat([part.zeroth for part in parts])
        first = Rows.concat([part.first for part in parts])
        return cls(zeroth, first, Facts.concat([part.facts for part in parts]), next(iter(ubms.values()), None))

    def to_node(self) -> Node:
        children = {"facts": self.facts.to_node()} | ({"ubm": self.ubm} if self.ubm else {})
        return Node("Stats", {}, {"zeroth": self.zeroth, "first": self.first.unwrapped()}, children)

    @classmethod
    def _build(cls, node: Node) -> Self:
        facts = Facts.from_columns(node.children["facts"].arrays)
        return cls(node.arrays["zeroth"], node.arrays["first"], facts, node.children.get("ubm"))
