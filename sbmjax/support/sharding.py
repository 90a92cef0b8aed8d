"""Spreading work over devices. The compiler does the rest: sharded inputs go through the same code as whole ones."""

from functools import partial
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from sbmjax.support.tracing import is_traced


def all_devices() -> Mesh:
    return jax.make_mesh((jax.device_count(),), ("devices",), (AxisType.Auto,))


def on_one_cpu() -> bool:
    """Whether the only device is a CPU. It gains from work in turn, where others need it all at once."""
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def placed[T](tree: T, mesh: Mesh | None, axis: int | None = 0) -> T:
    """A pytree with its arrays cut evenly along an axis, or with None, copied to each device. No mesh, no change."""
    if mesh is None:
        return tree

    def place(array: Any) -> Any:
        names = [] if axis is None else [None] * (axis % array.ndim) + ["devices"]
        sharding = NamedSharding(mesh, PartitionSpec(*names))
        return (jax.lax.with_sharding_constraint if is_traced(array) else jax.device_put)(array, sharding)

    return jax.tree.map(place, tree)


def whole[T](tree: T, mesh: Mesh | None) -> T:
    """A pytree that every process can read."""
    return tree if mesh is None else _whole(tree, mesh)


@partial(jax.jit, static_argnums=1)
def _whole[T](tree: T, mesh: Mesh) -> T:
    return placed(tree, mesh, None)
