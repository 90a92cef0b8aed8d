"""`fit`: the door from whatever a user has to a checked `Posterior`."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
lazy from tqdm import tqdm

from sbmjax.estimators.belief_propagation import BeliefPropagation
from sbmjax.estimators.driver import Driver
from sbmjax.estimators.exact.estimator import Exact
from sbmjax.estimators.protocol import Estimator, IterativeEstimator, require_estimator
from sbmjax.estimators.results.posterior import Posterior
from sbmjax.estimators.variational import Variational
from sbmjax.graphs.buckets import pad_to_bucket
from sbmjax.graphs.convert import as_graph
from sbmjax.graphs.graph import Graph
from sbmjax.graphs.shards import gathered
from sbmjax.models.base import Model, require_model, require_problem
from sbmjax.models.size_priors import SizePrior
from sbmjax.support.sharding import whole
from sbmjax.support.status import Status
from sbmjax.support.threads import interruptibly
from sbmjax.support.tracing import as_key, is_compiling, is_traced, replaced

_SECONDS_BEFORE_PROGRESS = 2
_WIDEST_RETRY = 256  # columns, from which a fit that has run out of them warns instead of starting again


def fit(
    model: Model, graph: Any, estimator: Estimator | None = None, *, key: PRNGKeyArray, progress: bool | None = None
) -> Posterior:
    """Find a graph's blocks, their number, and how sure each node's block is.

    Unlike an estimator's own `fit`, this converts its input, shares compiled code between graphs of similar size,
    makes room for as many blocks as turn up, and raises or warns when something went wrong.

    Args:
        model: What is assumed. `DegreeCorrected()` suits most real networks.
        graph: Whatever `as_graph` accepts.
        estimator: How to compute. The default is `Variational()`, or `BeliefPropagation()` where that finds blocks
            in a graph that mean field takes for one block. `posterior.method` says which.
        key: A JAX random key. The same key gives the same result.
        progress: Whether to show the progress of a long fit on standard error. By default, if that is a terminal.

    >>> import networkx as nx
    >>> from sbmjax import BlockModel
    >>> fit(BlockModel(), nx.barbell_graph(8, 0), key=jax.random.key(0)).num_blocks
    2
    """
    require_model(model)
    if estimator is not None:
        require_estimator(estimator)
    graph, key = as_graph(graph), as_key(key)
    require_problem(model, graph)
    if is_traced(model, graph, key, estimator) or is_compiling():
        return (estimator or Variational()).fit(model, graph, key=key)
    _check(graph.status)
    spread, graph = graph, gathered(graph)
    with _progress_bar(sys.stderr.isatty() if progress is None else progress) as show:

        def work(abandoned: Event) -> Posterior:
            def report(stage: str, num_blocks: int) -> None:
                if abandoned.is_set():
                    raise KeyboardInterrupt
                show(stage, num_blocks)

            run = partial(_run, model, graph, spread, key, Driver(may_resize=True, report=report))
            return jax.block_until_ready(_chosen(run) if estimator is None else run(estimator))

        # A user's own estimator may not expect another thread.
        posterior = interruptibly(work) if isinstance(estimator, IterativeEstimator | Exact | None) else work(Event())
    return replace(posterior, graph=graph, status=_check(posterior.status))


def _chosen(run: Callable[[Estimator], Posterior]) -> Posterior:
    posterior = run(Variational())
    if posterior.num_blocks > 1 or int(posterior.diagnostics["spectral_blocks"]) <= 1:
        return posterior
    return rival if (rival := run(BeliefPropagation())).num_blocks > 1 else posterior


def _run(
    model: Model, graph: Graph, spread: Graph, key: PRNGKeyArray, driver: Driver, estimator: Estimator
) -> Posterior:
    """`spread` is the graph as it was given, on however many devices."""
    if isinstance(estimator, IterativeEstimator):
        padded = pad_to_bucket(graph, nodes=not isinstance(model.blocks, SizePrior)) if spread.mesh is None else spread
        posterior = whole(estimator.fit(model, padded, key=key, driver=driver), spread.mesh)
        if posterior.status == Status.CAPACITY_REACHED and hasattr(estimator, "capacity"):
            width = max(posterior.membership.shape[1], estimator.capacity or 0)
            if width < _WIDEST_RETRY:
                return _run(model, graph, spread, key, driver, replaced(estimator, capacity=2 * width))
        return _trimmed(posterior, graph, getattr(estimator, "capacity", None) or 0)
    posterior = estimator.fit(
        model, pad_to_bucket(graph, nodes=False) if isinstance(estimator, Exact) else graph, key=key
    )
    if not isinstance(posterior, Posterior):
        raise TypeError("An estimator's fit must return a Posterior; see Posterior.from_membership and from_draws.")
    return posterior


def _check(code: Array) -> Any:
    """Warn of a result that may be poor, and refuse one that would be wrong."""
    status = Status(int(code))
    if status in (Status.OUT_OF_STEPS, Status.CAPACITY_REACHED, Status.NOT_MIXED):
        warnings.warn(f"The fit may be poor: {status.message}.", RuntimeWarning, stacklevel=3)
    elif status != Status.OK:
        raise ValueError(f"The fit failed: {status.message}.")
    return status


def _trimmed(posterior: Posterior, graph: Graph, capacity: int) -> Posterior:
    """Without padded nodes or unused columns. The slices are NumPy's, since JAX would compile one for each shape."""
    in_use = posterior.diagnostics.get(
        "components", posterior.diagnostics.get("columns", posterior.membership.shape[1])
    )
    width = max(capacity, int(in_use))

    def cut_to(length: int) -> Callable[..., Array]:
        return lambda array, *axes: jax.device_put(
            np.asarray(array)[tuple(slice(length if axis in axes else None) for axis in range(array.ndim))]
        )

    nodes, blocks = cut_to(graph.size), cut_to(width)
    return replace(
        posterior,
        distribution=posterior.distribution.cut(nodes, blocks),
        labels=nodes(posterior.labels, 0),
        num_blocks_probs=cut_to(max(posterior.model.blocks.max_components(graph.size), width) + 1)(
            posterior.num_blocks_probs, 0
        ),
        connectivity=blocks(posterior.connectivity, 0, 1),
    )


@contextmanager
def _progress_bar(shown: bool) -> Iterator[Callable[[str, int], None]]:
    if not shown:
        yield lambda *_: None
        return
    layout = "{desc} [step {n}, {elapsed}]"
    with tqdm(bar_format=layout, delay=_SECONDS_BEFORE_PROGRESS, mininterval=0, leave=False) as bar:

        def report(stage: str, num_blocks: int) -> None:
            bar.set_description_str(f"{stage}: {num_blocks} blocks", refresh=False)
            bar.update()

        yield report
