"""What an estimator is."""

from abc import abstractmethod
from functools import partial
from typing import Any, Protocol, runtime_checkable

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from sbmjax.estimators.driver import Driver
from sbmjax.estimators.results.posterior import Posterior
from sbmjax.graphs.graph import Graph
from sbmjax.models.base import Model, require_problem
from sbmjax.support.sharding import in_turn
from sbmjax.support.tracing import as_key, constant, is_traced

DEFAULT_CAPACITY = 32


@runtime_checkable
class Estimator(Protocol):
    """Anything with this method works in `sbmjax.fit`."""

    def fit(self, model: Model, graph: Graph, *, key: PRNGKeyArray) -> Posterior: ...


class IterativeEstimator(eqx.Module):
    """An estimator that says how to start, step, stop and finish. Its fields are its settings.

    The state is a pytree of fixed shapes, so users may write the loop themselves. Padded nodes must change nothing.
    """

    @abstractmethod
    def init(self, model: Model, graph: Graph, *, key: PRNGKeyArray, driver: Driver = ...) -> Any:
        """The first state. Any loops on the way to it go through `driver`."""

    @abstractmethod
    def step(self, model: Model, graph: Graph, state: Any, *, key: PRNGKeyArray) -> Any:
        """The next state. A random step folds its own count into `key`, so one key may serve every call."""

    @abstractmethod
    def done(self, state: Any) -> Bool[Array, ""]:
        """Whether to stop, converged or not."""

    @abstractmethod
    def finish(self, model: Model, graph: Graph, state: Any) -> Posterior:
        """The posterior that `state` stands for."""

    @abstractmethod
    def blocks_in(self, state: Any) -> Int[Array, ""]:
        """The current number of blocks, for progress reports."""

    def fit(self, model: Model, graph: Graph, *, key: PRNGKeyArray, driver: Driver = Driver()) -> Posterior:  # noqa: B008
        """Run to the end. Works under `jit`, `vmap` and `grad`; a failure is the posterior's `status`."""

        def run(estimator: IterativeEstimator, model: Model, graph: Graph, key: PRNGKeyArray) -> Any:
            state = estimator.init(model, graph, key=key, driver=driver)
            step = partial(estimator.step, model, graph, key=key)
            return driver.loop(step, estimator.done, state, stage="refining", blocks=estimator.blocks_in)

        require_problem(model, graph)
        problem = *constant((self, model, graph)), as_key(key)
        # On a CPU a batch runs fastest one member after another: none then waits for the slowest to converge.
        spread = graph.mesh is not None or getattr(self, "mesh", None) is not None  # the one fit uses all devices
        if is_traced(problem) and jax.default_backend() == "cpu" and not spread:
            run = in_turn(run)
        return self.finish(model, graph, run(*problem))


def fixed_width(capacity: int | None, model: Model, graph: Graph, *, components: bool = True) -> int:
    """The columns to work with when shapes must follow from the settings alone.

    If they hold `components`, there must be room for the fewest that the prior allows; otherwise only for blocks.
    """
    fewest, most = model.blocks.min_components, model.blocks.max_components(graph.size)
    if capacity is None:
        return min(most, DEFAULT_CAPACITY) if model.blocks.counts is None else most
    if components and capacity < fewest:
        raise ValueError(f"capacity={capacity} cannot hold the model's {fewest} components. Raise capacity=.")
    return capacity


def require_estimator(estimator: Any) -> None:
    if isinstance(estimator, type) or not isinstance(estimator, Estimator):
        raise TypeError(f"estimator must be an object with a fit method, such as Variational(); got {estimator!r}.")
