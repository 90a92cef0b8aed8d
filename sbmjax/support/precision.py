"""Float64 where it is needed, whatever the caller's `jax_enable_x64`.

Log-probabilities of graphs are small differences of huge terms: in float32 the ELBO of 20,000 nodes is off by hundreds
of nats. `with jax.enable_x64(True)` covers only what is traced inside it, while the caller's backward pass and
batching run later, outside. So code in such a block takes its own gradients, returns no 64-bit array, and avoids `@`,
`einsum`, `argmax` and `betaln`, whose rules for batching or lowering consult the flag again.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Scalar

_ROWS_PER_BATCH = 512
_NARROW = 16


def with_float[T](tree: T, dtype: Any) -> T:
    """`tree` with its floating-point arrays cast to `dtype`."""
    return jax.tree.map(lambda x: jnp.asarray(x, dtype) if eqx.is_inexact_array(x) else x, tree)


def in_float64(function: Callable[..., Scalar], *arguments: Any) -> Scalar:
    """Evaluate and differentiate `function(*arguments)` in float64; return the caller's float type.

    `grad`, `jvp` and `hessian` all stay in float64. The arguments are pytrees of arrays. The function must not
    close over traced values.
    """
    caller_float = jnp.result_type(float)

    def of_parts(reals: Any, rest: Any) -> Scalar:
        return function(*eqx.combine(reals, rest))

    def run(transformed: Callable[..., Any], reals: Any, rest: Any) -> Any:
        with jax.enable_x64(True):
            return with_float(transformed(with_float(reals, jnp.float64), rest), caller_float)

    @jax.custom_jvp
    def evaluate(reals: Any, rest: Any) -> Scalar:
        return run(of_parts, reals, rest)

    @jax.custom_jvp
    def evaluate_with_gradient(reals: Any, rest: Any) -> tuple[Scalar, Any]:
        return run(jax.value_and_grad(of_parts), reals, rest)

    @evaluate.defjvp
    def first_derivative(parts: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Scalar, Scalar]:
        value, gradient = evaluate_with_gradient(*parts)
        changes = jax.tree.leaves(jax.tree.map(lambda g, dx: jnp.sum(g * dx), gradient, tangents[0]))
        return value, sum(changes, jnp.zeros_like(value))

    @evaluate_with_gradient.defjvp
    def second_derivative(parts: tuple[Any, Any], tangents: tuple[Any, Any]) -> Any:
        def along_tangent(point: tuple[Any, Any], rest: Any) -> Any:
            return jax.jvp(lambda reals: jax.value_and_grad(of_parts)(reals, rest), point[:1], point[1:])

        return run(along_tangent, (parts[0], tangents[0]), parts[1])

    return evaluate(*eqx.partition(arguments, eqx.is_inexact_array))


def with_gradient_of(value: Scalar, function: Callable[..., Scalar], *arguments: Any, once: bool = False) -> Scalar:
    """`value`, with the derivatives of `function(*arguments)`, which is run only if one is wanted.

    If only the first derivative is right, `once` refuses a second.
    """

    @jax.custom_jvp
    def guarded(arguments: Any) -> Any:
        return arguments

    @guarded.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise NotImplementedError("This value has only a first derivative. Take finite differences of its gradient.")

    @jax.custom_jvp
    def known(value: Scalar, arguments: Any) -> Scalar:
        return value

    @known.defjvp
    def derivative(primals: tuple[Scalar, Any], tangents: tuple[Scalar, Any]) -> tuple[Scalar, Scalar]:
        return known(*primals), jax.jvp(function, guarded(primals[1]) if once else primals[1], tangents[1])[1]

    return known(value, arguments)


def two_floats(value: Scalar) -> Float[Array, "2"]:
    """A float64 as the sum of two float32s, which may leave a float64 block. Subtract two, then add up the result."""
    high = lax.reduce_precision(value, 8, 23)  # a compiler may drop a round trip through float32
    return jnp.stack([high, jnp.where(jnp.isfinite(high), value - high, 0)]).astype(jnp.float32)


def matmul(left: Float[Array, "a b"], right: Float[Array, "b c"]) -> Float[Array, "a c"]:
    """`left @ right`, never in an accelerator's reduced precision, and safe inside a float64 block."""
    return _contract(left, right, (((1,), (0,)), ((), ())))


def transposed_product(left: Float[Array, "n a"], right: Float[Array, "n b"]) -> Float[Array, "a b"]:
    """`left.T @ right`, a few hundred rows at a time: on a CPU one long contraction is many times slower."""
    return lax.optimization_barrier(_partial_products(left, right)).sum(0)


@jax.custom_jvp
def inner_products(left: Float[Array, "n a"], right: Float[Array, "n b"]) -> Float[Array, "a b"]:
    """`left.T @ right` in float64. Call it inside a float64 block.

    Of float32 inputs only the partial sums are widened, which leaves an error near one float32 rounding at any n.
    """
    return _widened_sum(_partial_products(left, right))


inner_products.defjvps(
    lambda d_left, _, left, right: _contract(d_left, right, (((0,), (0,)), ((), ()))).astype(jnp.float64),
    lambda d_right, _, left, right: _contract(left, d_right, (((0,), (0,)), ((), ()))).astype(jnp.float64),
)


@jax.custom_jvp
def gram(matrix: Float[Array, "n k"]) -> Float[Array, "k k"]:
    """`inner_products(matrix, matrix)`, whose derivative takes one product instead of two."""
    return inner_products(matrix, matrix)


@gram.defjvp
def _gram_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    products, change = jax.jvp(lambda left: inner_products(left, *primals), primals, tangents)
    return products, change + change.T


@jax.custom_jvp
def column_sums(matrix: Float[Array, "n k"]) -> Float[Array, "k"]:
    """`matrix.sum(0)` in float64, in the manner of `inner_products`. Call it inside a float64 block."""
    return _widened_sum(_batched(lax.optimization_barrier(matrix), _ROWS_PER_BATCH).sum(1))


column_sums.defjvps(lambda change, *_: change.sum(0).astype(jnp.float64))  # with no barrier, its transpose is fused


def _widened_sum(parts: Float[Array, "batch ..."]) -> Array:
    # Without barriers, XLA fuses a sum with what feeds it into one library call, which is several times slower.
    return lax.optimization_barrier(lax.optimization_barrier(parts).astype(jnp.float64)).sum(0)


def _partial_products(left: Float[Array, "n a"], right: Float[Array, "n b"]) -> Float[Array, "batch a b"]:
    (length, width), other_width = left.shape, right.shape[1]
    if length > _ROWS_PER_BATCH and (folds := math.gcd(length, _NARROW // max(width, other_width) or 1)) > 2:
        # Rows too short to fill a vector register are laid side by side, and the products between them dropped.
        products = _partial_products(left.reshape(length // folds, -1), right.reshape(length // folds, -1))
        products = lax.optimization_barrier(products).reshape(-1, folds, width, folds, other_width)
        return sum(products[:, fold, :, fold] for fold in range(folds))  # type: ignore[return-value]
    rows = _ROWS_PER_BATCH * -(-left.shape[1] // _ROWS_PER_BATCH)  # so that the products are no larger than the input
    return _contract(_batched(left, rows), _batched(right, rows), (((1,), (1,)), ((0,), (0,))))


def _batched(matrix: Float[Array, "n k"], rows: int) -> Float[Array, "batch rows k"]:
    rows = min(rows, len(matrix))
    rows = next((fewer for fewer in range(rows, rows // 2, -1) if len(matrix) % fewer == 0), rows)  # padding is a copy
    return jnp.pad(matrix, ((0, -len(matrix) % rows), (0, 0))).reshape(-1, rows, matrix.shape[1])


def _contract(left: Array, right: Array, axes: lax.DotDimensionNumbers) -> Array:
    return lax.dot_general(left, right, axes, precision=lax.Precision.HIGHEST)
