"""`Gibbs`: its settings, where its chains start, and what it makes of their draws."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from sbmjax.estimators import sized
from sbmjax.estimators.driver import Driver
from sbmjax.estimators.gibbs import run
from sbmjax.estimators.gibbs.jumps import Destinations
from sbmjax.estimators.gibbs.landscape import Landscape
from sbmjax.estimators.gibbs.run import GibbsState, Setting
from sbmjax.estimators.gibbs.schedule import schedule
from sbmjax.estimators.gibbs.walk import Moves
from sbmjax.estimators.protocol import IterativeEstimator, fixed_width
from sbmjax.estimators.results import assembly
from sbmjax.estimators.results.posterior import Posterior
from sbmjax.estimators.variational import Variational
from sbmjax.graphs.adjacency import SLOTS_PER_CHUNK
from sbmjax.graphs.graph import Graph
from sbmjax.models.arguments import require_width
from sbmjax.models.base import Model, require_problem
from sbmjax.models.densities import log_joint
from sbmjax.models.size_priors import SizePrior
from sbmjax.partitions.labels import as_labels, canonical
from sbmjax.support.limits import UnsupportedError, require_count, require_memory
from sbmjax.support.sharding import all_devices, placed, whole
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, as_key, constant, is_traced, namespace, on_device

_SMALL = 250  # nodes, up to which chains find the blocks by themselves
_FEW_BLOCKS = 4  # up to which the spectrum is start enough
_STORED_LABELS = 2**27
_WIDEST_WINDOW = 4096
# A sweep's work is counted in arcs. By default a run may take a minute or two, and a step takes under a second.
_WORK_A_NODE, _WORK_A_SWEEP, _WORK_A_RUN, _WORK_A_STEP = 20, 5000, 4e8, 2e7
_MOST_SWEEPS_A_STEP = 128


class Gibbs(IterativeEstimator):
    """Markov chain Monte Carlo for the exact posterior, the number of blocks included.

    Several chains run from spread-out starts until they agree and have made enough effective draws. If they cannot,
    `converged` is false. It gives no evidence.

    Args:
        capacity: The most blocks. The default is the most that a finite prior allows, or else 32. `sbmjax.fit` makes
            more room when the chains need it; under `jit` that gives the status `CAPACITY_REACHED`.
        chains: How many chains.
        draws: The draws that each chain keeps, however long it runs. The default is 256, or fewer on huge graphs.
        effective_draws: How many independent draws to aim for: by default 400, or 0.4 of all that are kept.
        max_sweeps: The most sweeps of each chain; at least `1.25 * draws` are made. The default falls with the graph's
            size.
        start: Where all chains start: a number of random blocks, or a label per node.
        shard: Whether to spread the chains over all devices, whose number must divide theirs.
    """

    capacity: int | None = eqx.field(static=True)
    chains: int = eqx.field(static=True)
    draws: int | None = eqx.field(static=True)
    effective_draws: int | None = eqx.field(static=True)
    max_sweeps: int | None = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)
    start_blocks: int | None = eqx.field(static=True)
    start_labels: Int[Array, "n"] | None

    def __init__(
        self,
        capacity: int | None = None,
        *,
        chains: int = 4,
        draws: int | None = None,
        effective_draws: int | None = None,
        max_sweeps: int | None = None,
        start: int | Sequence[int] | ArrayLike | None = None,
        shard: bool = False,
    ) -> None:
        def optional(value: Any, name: str, least: int = 1) -> int | None:
            return None if value is None else require_count(value, name, least=least)

        self.capacity, self.chains = optional(capacity, "capacity"), require_count(chains, "chains")
        self.draws, self.max_sweeps = optional(draws, "draws", 8), optional(max_sweeps, "max_sweeps")
        self.effective_draws = optional(effective_draws, "effective_draws")
        if shard and self.chains % jax.device_count():
            raise ValueError(f"{chains} chains do not divide among {jax.device_count()} devices. Change chains=.")
        self.mesh = all_devices() if shard else None
        labelled = start is not None and as_array(start).ndim > 0
        self.start_labels = on_device(canonical(as_labels(start, "start"))) if labelled else None
        self.start_blocks = None if labelled else optional(start, "start")

    def init(self, model: Model, graph: Graph, *, key: PRNGKeyArray, driver: Driver = Driver()) -> GibbsState:  # noqa: B008
        require_problem(model, graph)
        (model, graph), key = constant((model, graph)), jax.random.fold_in(as_key(key), 2**31 - 1)
        if graph.matrix is not None and not is_traced(graph) and not _is_whole(graph):
            raise UnsupportedError("Gibbs needs edges that are 0 or 1, not relaxed ones. Use Exact or Variational.")
        # Padding must not change the result, so where shapes may follow the true sizes, they do.
        nodes = graph.num_nodes if driver.may_resize else graph.size
        arcs = int(graph.adjacency.offsets[-1]) if driver.may_resize else graph.adjacency.neighbors.size
        draws = self.draws or 2 ** int(np.clip(math.log2(_STORED_LABELS / nodes / self.chains), 5, 8))
        require_memory(12 * self.chains * draws * graph.size, f"Keeping {self.chains * draws:,} draws", "Lower draws=.")
        kept = self.chains * draws
        wanted_ess = self.effective_draws or min(400, 0.4 * kept)
        if wanted_ess > kept:
            raise ValueError(f"effective_draws={wanted_ess} exceeds the {kept} draws that are kept. Raise draws=.")
        starts, width = self._starts(model, graph, nodes, key, driver)
        max_sweeps = self.max_sweeps or max(_WORK_A_RUN / _work(nodes, arcs), 4 * draws)
        limits = np.int32(min(max_sweeps, 2**29)), np.float32(wanted_ess)
        window, tile = _window(nodes, arcs)
        shapes = {"chains": self.chains, "draws": draws, "width": width, "window": window, "tile": tile}
        spread = self.start_labels is None and self.start_blocks is None
        return _prepare(
            *placed((model, graph, starts), self.mesh, None), key, limits, spread=spread, mesh=self.mesh, **shapes
        )

    def step(self, model: Model, graph: Graph, state: GibbsState, *, key: PRNGKeyArray) -> GibbsState:
        sweeps = np.clip(_WORK_A_STEP // _work(graph.size, graph.adjacency.neighbors.size), 1, _MOST_SWEEPS_A_STEP)
        return run.advance(state, as_key(key), np.int32(sweeps))

    def done(self, state: GibbsState) -> Bool[Array, ""]:
        return state.done

    def finish(self, model: Model, graph: Graph, state: GibbsState) -> Posterior:
        results = whole(_results(*constant((model, graph)), state), self.mesh)
        return Posterior(model, graph, **results, evidence_kind="none", method="Gibbs")

    def blocks_in(self, state: GibbsState) -> Int[Array, ""]:
        return (as_array(whole(state.walks.chain.counts.sizes, self.mesh)) > 0).sum(1).max()

    def _starts(self, model: Model, graph: Graph, nodes: int, key: PRNGKeyArray, driver: Driver) -> tuple[Any, int]:
        """Labels for each chain, or fits that respect the sizes; and the room to make for blocks."""
        most = min(model.blocks.max_components(graph.size), graph.size)
        if isinstance(model.blocks, SizePrior):
            if self.start_labels is not None or self.start_blocks is not None:
                raise UnsupportedError(
                    "Under a prior on sizes, chains start from every allowed count. Leave start= out."
                )
            hint = None
            if nodes > _SMALL or most > _FEW_BLOCKS:
                hint = Variational().fit(sized.relaxed(model, graph.size), graph, key=key, driver=driver).labels
            return sized.fit_each(model, graph, key, hint), most
        width = min(fixed_width(self.capacity, model, graph, components=False), most)
        if self.start_labels is not None:
            if len(self.start_labels) not in (nodes, graph.size):
                raise ValueError(
                    f"start has {len(self.start_labels)} labels, but the graph has {nodes} nodes. Match them."
                )
            row = namespace(self.start_labels).pad(
                as_array(self.start_labels), (0, graph.size - len(self.start_labels))
            )
            starts = namespace(row).stack([row] * self.chains)
        elif self.start_blocks is not None or nodes <= _SMALL:
            starts = jax.random.randint(key, (graph.size, self.chains), 0, self.start_blocks or 1, jnp.int32).T
        else:

            def search(key: PRNGKeyArray) -> Array:
                return (
                    Variational(self.capacity or (None if driver.may_resize else width))
                    .fit(model, graph, key=key, driver=driver)
                    .labels
                )

            starts = driver.map(search, jax.random.split(key, self.chains))
        if not is_traced(starts):
            found = int(np.max(starts)) + 1
            if found > most:
                raise ValueError(f"start has {found} blocks, and the model allows {most} here. Start with fewer.")
            if driver.may_resize:
                width = min(most, nodes, max(self.capacity or 1, -(-max(int(1.25 * found) + 3, 9) // 8) * 8))
        return starts, require_width(graph, width)


def _work(nodes: int, arcs: int) -> float:
    return arcs + _WORK_A_NODE * nodes + _WORK_A_SWEEP


def _window(nodes: int, arcs: int) -> tuple[int, int]:
    """Nodes in a window: about an independent set of a greedy colouring, if that is a small share. And its chunks."""
    degree = arcs / nodes + 3
    typical = np.clip(1.1 * nodes * min(math.log(degree) / degree, 0.13), 4, _WIDEST_WINDOW)
    step = 2 ** int(math.log2(typical) - 1)
    window = step * int(typical / step + 0.5)
    return window, 2 ** math.ceil(math.log2(max(window * (degree + 1) / SLOTS_PER_CHUNK / 6, 2)))


def _is_whole(graph: Graph) -> Any:
    return graph.matrix is None or ((graph.matrix == 0) | (graph.matrix == 1)).all()


@partial(jax.jit, static_argnames=("spread", "mesh", "chains", "draws", "width", "window", "tile"))
def _prepare(
    model: Model,
    graph: Graph,
    starts: Any,
    key: PRNGKeyArray,
    limits: tuple[Array, Array],
    *,
    spread: bool,
    mesh: Mesh | None,
    chains: int,
    draws: int,
    width: int,
    window: int,
    tile: int,
) -> GibbsState:
    plan, ordered = schedule(graph, window, tile)
    landscape, offset = Landscape.of(model, ordered, width, graph.size)
    destinations = None
    if isinstance(starts, sized.SizedFits):
        destinations = Destinations.of(starts.memberships[:, plan.order], starts.num_blocks, key)
        starts = starts.labels[jnp.argsort(-starts.log_evidence)][np.arange(chains) % len(starts.labels)]
        starts = starts.at[3::4].set(model.blocks.draw(graph.size, key=key)[0][None])
    elif spread:
        starts = _spread(starts, width, key)
    labels = jnp.pad(jnp.minimum(starts, width - 1)[:, plan.order], ((0, 0), (0, window))) * ordered.node_mask[None]
    may_outgrow = width < jnp.minimum(model.blocks.max_components(graph.size), graph.num_nodes)
    setting = Setting(Moves(landscape, plan, destinations), offset, may_outgrow, *limits, mesh)
    return run.start(setting, labels.astype(jnp.int32), draws)


def _spread(starts: Int[Array, "chain n"], width: int, key: PRNGKeyArray) -> Int[Array, "chain n"]:
    """Of every four chains, one starts as given, one with a block fewer, and two with nodes scattered."""
    kind, found = (np.arange(len(starts)) % 4)[:, None], starts.max(1, keepdims=True) + 1
    chances, places = jax.random.uniform(key, (*starts.shape[::-1], 2), jnp.float32).T
    fewer = jnp.minimum(starts, jnp.maximum(found - 2, 0))
    # With nothing found yet, every node is scattered, among a few blocks or among many.
    blocks = jnp.where(found > 1, jnp.minimum(found + kind - 2, width), jnp.clip(width * kind // 4, 2, 3 * kind))
    scattered = (kind > 1) & ((found == 1) | (chances < 0.3))
    return jnp.where(scattered, (places * blocks).astype(jnp.int32), jnp.where(kind == 1, fewer, starts))


@jax.jit
def _results(model: Model, graph: Graph, state: GibbsState) -> assembly.Fields:
    setting, walks, dtype = state.setting, state.walks, jnp.result_type(float)
    draws = walks.draws.labels.reshape(-1, graph.size)[:, jnp.argsort(setting.moves.plan.order)]
    scores = (walks.draws.score.astype(dtype) + setting.offset[None, None]).sum(2)
    visits = walks.visits.sum(0).astype(dtype)
    # A user's own loop may stop while an epoch is still tuning, and has counted no sweep.
    visits = jnp.where(visits.any(), visits, jnp.bincount(walks.draws.shape[..., 0].ravel(), length=len(visits)))
    results = assembly.of_draws(model, graph, draws, scores.ravel(), visits / visits.sum())
    results["diagnostics"] = {
        "r_hat": state.mixing.r_hat.max(),
        "ess": state.mixing.ess.min(),
        "ess_log_joint": state.mixing.ess[0],
        "sweeps": state.clock.sweeps,
        "log_joint": scores,
        "num_blocks": walks.draws.shape[..., 0],
    }
    statuses = [jnp.where(_is_whole(graph), Status.OK, Status.INVALID_GRAPH), state.status]
    if model.tied:  # a score is finite even where a known 0 or 1 rules the partition out
        best = log_joint(model, graph, draws[jnp.argmax(scores)], capacity=len(visits) - 1)
        statuses.insert(1, jnp.where(jnp.isfinite(best), Status.OK, Status.NOT_FINITE))
    return assembly.with_status(results, *statuses)
