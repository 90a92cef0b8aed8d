"""Spreading work over devices. The compiler does the rest: sharded inputs go through the same code as whole ones."""

from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec


def placed(array: Any, axis: int | None) -> Any:
    """`array` cut evenly along an axis over all devices, or with None, copied to each."""
    mesh = jax.make_mesh((jax.device_count(),), ("devices",), (AxisType.Auto,))
    return jax.device_put(
        array, NamedSharding(mesh, PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "devices"))
    )


def spread[T](batch: T) -> T:
    """A pytree whose arrays are cut along their first axis, if there are several devices and their number divides it."""
    if jax.device_count() == 1 or any(len(leaf) % jax.device_count() for leaf in jax.tree.leaves(batch)):
        return batch
    return jax.tree.map(lambda leaf: placed(leaf, 0), batch)
