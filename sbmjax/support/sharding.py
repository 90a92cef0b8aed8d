"""Spreading work over devices. The compiler does the rest: sharded inputs go through the same code as whole ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
from jax.custom_batching import custom_vmap
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from sbmjax.support.tracing import is_traced


def all_devices() -> Mesh:
    return jax.make_mesh((jax.device_count(),), ("devices",), (AxisType.Auto,))


def on_one_cpu() -> bool:
    """Whether the code being traced runs on one CPU, which gains from work in turn where others need it all at once."""
    mesh = jax.sharding.get_abstract_mesh()
    return jax.default_backend() == "cpu" and (jax.device_count() == 1 or (not mesh.empty and mesh.are_all_axes_manual))


def in_turn[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, which `vmap` applies to one member of a batch after another, on each device that holds some."""
    single = custom_vmap(function)

    @single.def_vmap
    def over_batch(size: int, batched: list[Any], *arguments: Any) -> tuple[Result, Any]:
        def each(members: Any, common: Any) -> Result:
            return jax.lax.map(lambda member: single(*eqx.combine(member, common)), members)

        members, common = eqx.partition(list(arguments), batched)
        meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(members))
        mesh = next((mesh for mesh in meshes if mesh.size > 1 and mesh.are_all_axes_auto), None)
        if mesh is not None and size % mesh.size == 0:
            cut = PartitionSpec(mesh.axis_names)
            each = jax.shard_map(each, mesh=mesh, in_specs=(cut, PartitionSpec()), out_specs=cut, check_vma=False)
        results = each(members, common)
        return results, jax.tree.map(lambda _: True, results)

    return single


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
