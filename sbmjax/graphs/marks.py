"""What a graph's slots hold when it has direction, counts or unobserved pairs."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Int

from sbmjax.support.tracing import namespace


class Marks(eqx.Module):
    """A value for each slot of an `Adjacency` that lists every pair that is linked, in either direction, or hidden.

    Side 0 is the arc from the slot's owner to its neighbour. A directed graph has side 1 too, the arc back.
    """

    values: Int[Array, "side slot chunk"]
    hidden: Int[Array, "side slot chunk"] | None  # 1 where the pair is unobserved; its value is then 0
    degrees: Int[Array, "n side"]  # each node's values, added up
    totals: Int[Array, "3"]  # the linked pairs, their values and the hidden pairs, over side 0
    counted: bool = eqx.field(static=True)  # values may exceed 1

    @classmethod
    def of(cls, values: Any, hidden: Any, owners: Any, size: int, *, counted: bool) -> Marks:
        xp = namespace(values, hidden, owners)
        running = xp.pad(xp.cumsum(values.sum(1), axis=1), ((0, 0), (1, 0)))
        degrees = xp.diff(running[:, xp.searchsorted(owners, xp.arange(size + 1, dtype=np.int32))], axis=1).T
        totals = xp.asarray([(values[0] > 0).sum(), values[0].sum(), 0 if hidden is None else hidden[0].sum()])
        hidden = None if hidden is None else hidden.astype(np.int32)
        return cls(values.astype(np.int32), hidden, degrees.astype(np.int32), totals.astype(np.int32), counted)

    def padded(self, size: int, num_chunks: int) -> Marks:
        xp = namespace(self)

        def widened(slots: Any) -> Any:
            return None if slots is None else xp.pad(slots, ((0, 0), (0, 0), (0, num_chunks - slots.shape[-1])))

        degrees = xp.pad(self.degrees, ((0, size - len(self.degrees)), (0, 0)))
        return replace(self, values=widened(self.values), hidden=widened(self.hidden), degrees=degrees)
