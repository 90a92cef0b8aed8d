"""Timing compilation, and shortening it for the first fit of a small graph, where it dwarfs the work."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import wraps
from typing import Any

import jax
import numpy as np

from sbmjax.support.threads import as_in_this_thread
from sbmjax.support.tracing import is_compiling, is_traced

SMALL = 6000  # entries in the largest argument; the edge slots of about 2,000 edges
_QUICK = {
    "xla_backend_optimization_level": 0,
    # These passes cut work into more kernels, each of which is compiled by itself.
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner,while-loop-invariant-code-motion",
}


def jit_by_size[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`jax.jit`, with the CPU's machine code left unoptimised when all arguments are small and concrete.

    That halves the seconds that a first call takes, and adds a few milliseconds to each call. Under a caller's own
    `jit` or `vmap` nothing changes.
    """
    optimised: Any = jax.jit(function)
    quick: Any = jax.jit(function, compiler_options=_QUICK)

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        leaves = jax.tree.leaves((arguments, options))
        small = max(map(np.size, leaves)) <= SMALL and jax.default_backend() == "cpu"
        return (quick if small and not is_traced(leaves) and not is_compiling() else optimised)(*arguments, **options)

    return call


@contextmanager
def rehearsing(later_work: Callable[[], object] | None) -> Iterator[None]:
    """Run `later_work` in another thread meanwhile, so that it is compiled by the time it is wanted.

    Its result is dropped, and so is any error, which the real call will raise again.
    """
    if later_work is None:
        yield
        return
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(as_in_this_thread(later_work))
        yield


@contextmanager
def timing_compilation() -> Iterator[Callable[[], float]]:
    """Yields a function that gives the seconds spent tracing and compiling. Spans that overlap count once."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    def seconds() -> float:
        total = reached = 0.0
        for start, end in sorted(spans):
            total, reached = total + max(end - max(start, reached), 0), max(end, reached)
        return total

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
