"""Telling traced values, which can only be computed with, from concrete ones, which can be checked."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray


def is_traced(*trees: Any) -> bool:
    """Whether any array in these pytrees is a placeholder of `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_compiling() -> bool:
    """Whether this runs under `jit`, where even results of concrete inputs are traced."""
    return is_traced(jax.device_put(np.int32(0)))


def constant[T](tree: T) -> T:
    """`tree`, cut off from gradients."""
    return jax.lax.stop_gradient(tree) if is_traced(tree) else tree


def replaced[T](module: T, **fields: Any) -> T:
    """`dataclasses.replace` for a module whose `__init__` does not take its fields; static ones may change too."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **fields)
    return copy


def require_concrete(tree: Any, what: str) -> None:
    if is_traced(tree):
        raise TypeError(f"{what} runs on the host. Call it outside jit, vmap and grad, on one result at a time.")


def namespace(*trees: Any) -> ModuleType:
    """NumPy for concrete values, which then compile nothing, and `jax.numpy` for traced ones."""
    return jnp if is_traced(*trees) else np


def as_array(value: Any) -> Any:
    """A NumPy array, or a JAX one if any part of `value` is traced."""
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)


def as_bool(value: Any) -> Any:
    """A bool, or an array when traced or batched."""
    return value if is_traced(value) or np.ndim(value) else bool(value)


def as_parameter(value: ArrayLike, name: str, *, low: float = 0, high: float = np.inf, open_low: bool = False) -> Array:
    """A real parameter as a float array, checked against its range unless it is traced."""
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers; got {value!r}.")
    if not is_traced(array):
        valid = np.isfinite(array) & (array > low if open_low else array >= low) & (array <= high)
        if not valid.all():
            interval = f"{'(' if open_low else '['}{low:g}, {high:g}{')' if np.isinf(high) else ']'}"
            raise ValueError(f"{name} must lie in {interval}; got {str(array[~valid][0]).replace('nan', 'NaN')}.")
    return array.astype(float)


def on_device(array: ArrayLike) -> Array:
    """A JAX array, made without compiling anything. It stays concrete under a caller's `jit` if it was."""
    if is_traced(array):
        return jnp.asarray(array)
    with jax.ensure_compile_time_eval():
        return jax.device_put(array)


def shareable(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`np.empty`, aligned so that `on_device` need not copy it. Write nothing to it after that."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def as_key(key: Any) -> PRNGKeyArray:
    """One typed JAX random key."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype == np.uint32 and shape == (2,):
        return jax.random.wrap_key_data(key)
    if dtype is None or shape != () or not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError(f"key must be one JAX random key, such as jax.random.key(0); got {key!r}.")
    return key
