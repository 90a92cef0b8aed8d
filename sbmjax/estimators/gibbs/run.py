"""Running the chains in fixed memory, for as long as they need.

A run is a series of epochs, each twice as long as the last. An epoch tunes the moves for a fifth of its length and
then, with the tuning frozen, fills the same store of draws at even intervals. If those draws pass the checks the run
ends; otherwise the whole epoch becomes warm-up.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators.gibbs.diagnostics import Mixing, mixing
from sbmjax.estimators.gibbs.groups import move_group
from sbmjax.estimators.gibbs.jumps import Destinations, jump
from sbmjax.estimators.gibbs.landscape import Chain, Landscape, Score, choose, gain
from sbmjax.estimators.gibbs.merge_split import merge_split
from sbmjax.estimators.gibbs.schedule import Schedule
from sbmjax.estimators.gibbs.sweeps import Tuning, sweep
from sbmjax.estimators.results.assembly import label_type
from sbmjax.estimators.search.noise import random_bits
from sbmjax.support.indexing import sum_by
from sbmjax.support.sharding import placed
from sbmjax.support.special import hot_loop
from sbmjax.support.status import Status

# Functions of a partition that are blind to the names of its blocks.
QUANTITIES = "log_joint", "num_blocks", "largest_block", "fingerprint"
_AGREEING, _AGREEING_WELL = 1.05, 1.02  # split R-hat: to be believed, and to stop early
_COUNT_ERROR = 0.03  # the standard error to reach in the mean number of blocks, in its standard deviations if above 1
_GROUP_MOVES, _EARLIER_DRAWS = 4, 8
_NODES_A_JUMP, _LONGEST_WAIT = 200, 64  # larger graphs sweep more often between moves of whole blocks


class Setting(eqx.Module):
    """What stays fixed through a run."""

    landscape: Landscape
    offset: Score  # from a score to the log joint probability
    plan: Schedule
    destinations: Destinations | None
    may_outgrow: Bool[Array, ""]  # the prior allows more blocks than there is room for
    max_sweeps: Int[Array, ""]
    wanted_ess: Scalar
    mesh: Mesh | None = eqx.field(static=True)  # the devices that the chains are spread over


class Store(NamedTuple):
    labels: Int[Array, "chain draw n"]
    traces: Float[Array, "quantity chain draw"]  # the log joint is relative to `baseline`
    mean_counts: Float[Array, "chain draw"]  # the number of blocks, averaged over all sweeps since the last draw
    visits: Int[Array, "k+1"]  # sweeps with each number of blocks
    baseline: Score


class GibbsState(eqx.Module):
    setting: Setting
    chains: Chain
    tunings: Tuning
    store: Store
    earlier: Int[Array, "partition n"]  # some draws of the last epoch, or the starts
    thinning: Int[Array, ""]  # sweeps a draw
    position: Int[Array, ""]  # sweeps since tuning ended; negative until then
    sweeps: Int[Array, ""]
    updates: Scalar  # nodes that have been offered a move, in all chains
    mixing: Mixing  # of each quantity, at the end of the last epoch
    status: Int[Array, ""]
    done: Bool[Array, ""]


def start(setting: Setting, labels: Int[Array, "chain n"], draws: int) -> GibbsState:
    landscape, count = setting.landscape, len(labels)
    traces = jnp.zeros((len(QUANTITIES), count, draws), jnp.float32)
    store = Store(
        jnp.zeros((count, draws, landscape.size), label_type(landscape.width)),
        traces,
        traces[0],
        jnp.zeros(landscape.width + 1, jnp.int32),
        jnp.zeros(2, jnp.float32),
    )
    tunings = jax.tree.map(lambda value: jnp.full(count, value), Tuning.first())
    unknown = Mixing(*[jnp.full(len(QUANTITIES), jnp.nan, jnp.float32)] * 3)
    one, zero, status = jnp.int32(1), jnp.int32(0), jnp.int32(Status.NOT_MIXED)
    chains = lax.map(landscape.chain, labels)
    earlier = labels[:, : landscape.size].repeat(_EARLIER_DRAWS, 0).astype(store.labels.dtype)
    return GibbsState(
        setting,
        chains,
        tunings,
        store,
        earlier,
        one,
        -one * (draws // 4),
        zero,
        jnp.float32(0),
        unknown,
        status,
        one < 0,
    )


@jax.jit
@hot_loop()
def advance(state: GibbsState, key: PRNGKeyArray, sweeps: Int[Array, ""]) -> GibbsState:
    """Make this many sweeps, or fewer if the epoch ends."""
    setting, until, draws = state.setting, state.sweeps + sweeps, state.store.labels.shape[1]

    def epoch_over(state: GibbsState) -> Array:
        return state.position >= draws * state.thinning

    state = lax.while_loop(
        lambda state: ~state.done & ~epoch_over(state) & (state.sweeps < until),
        partial(_sweep_all, setting, key),
        replace(state, setting=None),  # type: ignore[arg-type]
    )
    state = lax.cond(epoch_over(state) & ~state.done, partial(_judge, setting), lambda state: state, state)
    return replace(state, setting=setting)


def _sweep_all(setting: Setting, key: PRNGKeyArray, state: GibbsState) -> GibbsState:
    landscape, store = setting.landscape, state.store
    graph, count = landscape.graph, len(state.chains.labels)
    keys = jax.random.split(jax.random.fold_in(key, state.sweeps), (count + 1, 3))
    backward = jax.random.key_data(keys[-1, 0])[0] % 2 == 0
    # On one CPU, batched scatters are slow and a batch cannot skip the windows in which nothing moved.
    side_by_side = jax.default_backend() != "cpu" or setting.mesh is not None

    def each(function: Callable[..., Any], *arguments: Any) -> Any:
        if side_by_side:
            return placed(jax.vmap(function)(*placed(arguments, setting.mesh)), setting.mesh)
        return lax.map(lambda one: function(*one), arguments)

    swept = each(partial(sweep, landscape, setting.plan, backward), state.chains, state.tunings, keys[:-1, 0])

    def regroup(chain: Chain, keys: PRNGKeyArray) -> Chain:
        destinations = setting.destinations
        if landscape.width > 1 and (destinations is None or len(destinations.num_blocks) > 1):
            chain = merge_split(landscape, chain, keys[1])
        if destinations is not None:
            return jump(landscape, destinations, chain, keys[2])
        move = partial(move_group, landscape, state.earlier)
        return lax.scan(lambda chain, key: (move(chain, key), None), chain, jax.random.split(keys[2], _GROUP_MOVES))[0]

    tuning, wait = state.position < 0, jnp.clip(graph.num_nodes // _NODES_A_JUMP, 1, _LONGEST_WAIT)
    due = state.sweeps % jnp.where(tuning, -(-wait // 4), wait) == 0
    chains = lax.cond(due, partial(each, regroup), lambda chains, _: chains, swept.chain, keys[:-1])

    sizes, scores = chains.counts.sizes, jax.vmap(landscape.score)(chains.counts)
    baseline, num_blocks = (
        jnp.where(state.position <= 0, scores[0], store.baseline),
        (sizes > 0).sum(1, dtype=jnp.int32),
    )
    # Two partitions seldom share the sum of squares of their blocks' totals of random signs.
    signs = jnp.where(graph.node_mask, 2 * (random_bits(jnp.uint32(0), graph.size) & 1).astype(jnp.int32) - 1, 0)
    totals = each(lambda labels: sum_by(labels, signs, landscape.width), chains.labels)
    # Rounding depends on the blocks' names, and must not pass for a difference between chains.
    relative = jnp.round(jax.vmap(gain, (0, None))(scores, baseline) * 2**16) / 2**16
    quantities = jnp.stack([relative, num_blocks, sizes.max(1), (totals**2).sum(1)]).astype(jnp.float32)
    at = jnp.maximum(state.position, 0) // state.thinning
    since = jnp.where(tuning | (state.position % state.thinning == 0), 0, store.mean_counts[:, at])
    store = Store(
        store.labels.at[:, at].set(chains.labels[:, : landscape.size].astype(store.labels.dtype)),
        store.traces.at[:, :, at].set(quantities),
        store.mean_counts.at[:, at].set(since + num_blocks),
        jnp.where(state.position <= 0, 0, store.visits).at[num_blocks].add(1),
        baseline,
    )
    return replace(
        state,
        chains=chains,
        tunings=choose(tuning, swept.tuning, state.tunings),
        store=store,
        position=state.position + 1,
        sweeps=state.sweeps + 1,
        updates=state.updates + swept.updates.sum(dtype=jnp.float32),
    )


def _judge(setting: Setting, state: GibbsState) -> GibbsState:
    store, draws = state.store, state.store.labels.shape[1]
    mixed = jax.vmap(mixing)(
        jnp.concatenate([store.traces, store.mean_counts[None] / state.thinning.astype(jnp.float32)])
    )
    count_variance, count_error = mixed.variance[1], mixed.variance[-1] / mixed.ess[-1]
    mixed = jax.tree.map(lambda values: values[:-1], mixed)
    r_hat, ess = mixed.r_hat.max(), mixed.ess.min()
    # Few draws make R-hat noisy, by about the ratio of half-chains to effective draws.
    noise = jnp.clip(len(store.labels) / setting.wanted_ess - 0.01, 0, 0.05)
    believed = (r_hat <= _AGREEING + noise) & (ess >= setting.wanted_ess / 4)
    enough = (r_hat <= _AGREEING_WELL + noise) & (ess >= setting.wanted_ess)
    enough &= count_error * setting.wanted_ess <= 400 * _COUNT_ERROR**2 * jnp.maximum(count_variance, 1)
    crowded = setting.may_outgrow & (store.visits[-1] * setting.wanted_ess > store.visits.sum())
    thinning, tuning_sweeps = 2 * state.thinning, 2 * state.thinning * (draws // 4)
    done = enough | crowded | (state.sweeps + tuning_sweeps + thinning * draws > setting.max_sweeps)
    status = jnp.where(crowded, Status.CAPACITY_REACHED, jnp.where(believed, Status.OK, Status.NOT_MIXED))
    onward = choose(done, (state.thinning, state.position), (thinning, -tuning_sweeps))
    earlier = store.labels[:, :: draws // _EARLIER_DRAWS][:, :_EARLIER_DRAWS].reshape(state.earlier.shape)
    return replace(
        state,
        earlier=earlier,
        thinning=onward[0],
        position=onward[1],
        mixing=mixed,
        status=status.astype(jnp.int32),
        done=done,
    )
