"""Running the chains in fixed memory, for as long as they need.

A run is a series of epochs. An epoch tunes the moves for a fifth of its length and then, with the tuning frozen, fills
a store of draws at even intervals, twice as long as those of the epoch before. If the draws pass the checks the run
ends. If the chains agree but need more, every other draw is carried over to the next epoch; otherwise all were warm-up.
"""

from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from sbmjax.estimators.driver import Driver
from sbmjax.estimators.gibbs.diagnostics import Mixing, mixing
from sbmjax.estimators.gibbs.landscape import Score, choose, gain
from sbmjax.estimators.gibbs.recall import Memory
from sbmjax.estimators.gibbs.walk import Clock, Draw, Moves, Walk, walk_on
from sbmjax.support.sharding import placed
from sbmjax.support.status import Status
from sbmjax.support.threads import on_all_cores
from sbmjax.support.tracing import is_compiling, is_traced

# Functions of a partition that are blind to the names of its blocks.
QUANTITIES = "log_joint", "num_blocks", "largest_block", "fingerprint"
_AGREEING, _AGREEING_WELL = 1.05, 1.02  # split R-hat: to be believed, and to stop early
_COUNT_ERROR = 0.03  # the standard error to reach in the mean number of blocks, in its standard deviations if above 1


class Setting(eqx.Module):
    """What stays fixed through a run."""

    moves: Moves
    offset: Score  # from a score to the log joint probability
    may_outgrow: Bool[Array, ""]  # the prior allows more blocks than there is room for
    max_sweeps: Int[Array, ""]
    wanted_ess: Scalar
    mesh: Mesh | None = eqx.field(static=True)  # the devices that the chains are spread over


class GibbsState(eqx.Module):
    setting: Setting
    walks: Walk  # of all chains
    memory: Memory
    clock: Clock
    mixing: Mixing  # of each quantity, at the end of the last epoch
    status: Int[Array, ""]
    done: Bool[Array, ""]

    @property
    def epoch_end(self) -> Int[Array, ""]:
        return self.clock.tuned + (self.walks.block_totals.shape[1] - self.clock.carried) * self.clock.thinning


def start(setting: Setting, labels: Int[Array, "chain n"], draws: int) -> GibbsState:
    walks = lax.map(partial(Walk.start, setting.moves.landscape, draws=draws), labels)
    clock = Clock(jnp.int32(0), jnp.int32(draws // 4), jnp.int32(1), jnp.int32(0))
    unknown = Mixing(*[jnp.full(len(QUANTITIES), jnp.nan, jnp.float32)] * 3)
    status = jnp.int32(Status.NOT_MIXED)
    return GibbsState(setting, walks, _memory(walks.draws), clock, unknown, status, jnp.bool(False))


def advance(state: GibbsState, key: PRNGKeyArray, sweeps: Int[Array, ""]) -> GibbsState:
    """Make this many sweeps, or fewer if the epoch ends."""
    numbers = np.arange(len(state.walks.visits), dtype=np.int32)
    # On a CPU, batched scatters are slow and a batch cannot skip the windows in which nothing moved.
    if jax.default_backend() != "cpu" or state.setting.mesh is not None:
        walks = _side_by_side(state, key, sweeps, numbers)
    elif is_traced(state, key) or is_compiling():
        walks = lax.map(partial(_one_chain, state, key, sweeps), numbers)
    else:
        walks = _stacked(on_all_cores(partial(_one_chain, state, key, sweeps), numbers))
    clock, ending = _tick(state, sweeps)
    state = replace(state, walks=walks, clock=clock)
    return Driver().when(ending, _end_epoch, state)


@jax.jit
def _tick(state: GibbsState, sweeps: Array) -> tuple[Clock, Bool[Array, ""]]:
    """The clock after a step, and whether that ends an epoch."""
    now = jnp.minimum(state.clock.sweeps + sweeps, state.epoch_end)
    return state.clock._replace(sweeps=now), (now == state.epoch_end) & ~state.done


def _walk_on(state: GibbsState, key: PRNGKeyArray, sweeps: Array, number: Array, walk: Walk) -> Walk:
    return walk_on(state.setting.moves, state.memory, state.clock, _tick(state, sweeps)[0].sweeps, key, number, walk)


@jax.jit
def _one_chain(state: GibbsState, key: PRNGKeyArray, sweeps: Array, number: Array) -> Walk:
    return _walk_on(state, key, sweeps, number, jax.tree.map(lambda each: each[number], state.walks))


@jax.jit
def _side_by_side(state: GibbsState, key: PRNGKeyArray, sweeps: Array, numbers: Array) -> Walk:
    chains = placed((numbers, state.walks), state.setting.mesh)
    return placed(jax.vmap(partial(_walk_on, state, key, sweeps))(*chains), state.setting.mesh)


@jax.jit
def _stacked(walks: list[Walk]) -> Walk:
    return jax.tree.map(lambda *each: jnp.stack(each), *walks)


def _memory(draws: Draw) -> Memory:
    return Memory.of(*(each.reshape(-1, *each.shape[2:]) for each in (draws.labels, draws.digest, draws.score)))


def _traces(draws: Draw) -> Float[Array, "quantity chain draw"]:
    # Rounding depends on the blocks' names, and must not pass for a difference between chains.
    relative = jnp.round(jax.vmap(jax.vmap(partial(gain, before=draws.score[0, -1])))(draws.score) * 2**16) / 2**16
    return jnp.stack([relative, *jnp.unstack(draws.shape.astype(jnp.float32), axis=2), draws.fingerprint])


@jax.jit
def _end_epoch(state: GibbsState) -> GibbsState:
    setting, walks, clock = state.setting, state.walks, state.clock
    count, draws = walks.block_totals.shape
    mean_counts = walks.block_totals / clock.thinning.astype(jnp.float32)
    mixed = jax.vmap(mixing)(jnp.concatenate([_traces(walks.draws), mean_counts[None]]))
    count_variance, count_error = mixed.variance[1], mixed.variance[-1] / mixed.ess[-1]
    mixed = jax.tree.map(lambda values: values[:-1], mixed)
    r_hat, ess, visits = mixed.r_hat.max(), mixed.ess.min(), walks.visits.sum(0)
    # Few draws make R-hat noisy, by about the ratio of half-chains to effective draws.
    noise = jnp.clip(count / setting.wanted_ess - 0.01, 0, 0.05)
    believed = (r_hat <= _AGREEING + noise) & (ess >= setting.wanted_ess / 4)
    enough = (r_hat <= _AGREEING_WELL + noise) & (ess >= setting.wanted_ess)
    enough &= count_error * setting.wanted_ess <= 400 * _COUNT_ERROR**2 * jnp.maximum(count_variance, 1)
    crowded = setting.may_outgrow & (visits[-1] * setting.wanted_ess > visits.sum())

    carried, thinning = jnp.where(r_hat <= _AGREEING, draws // 2, 0).astype(jnp.int32), 2 * clock.thinning
    following = Clock(clock.sweeps, clock.sweeps + (draws - carried) // 4 * thinning, thinning, carried)
    onward = replace(state, walks=_thinned(walks, carried), memory=_memory(walks.draws), clock=following)
    done = enough | crowded | (onward.epoch_end > setting.max_sweeps)
    status = jnp.where(crowded, Status.CAPACITY_REACHED, jnp.where(believed, Status.OK, Status.NOT_MIXED))
    return replace(choose(done, state, onward), mixing=mixed, status=status.astype(jnp.int32), done=done)


def _thinned(walks: Walk, carried: Int[Array, ""]) -> Walk:
    """With every other draw moved to the front, and only the first `carried` of those counted."""
    places = np.arange(walks.block_totals.shape[1])
    later = np.concatenate([places[1::2], places[::2]])
    totals = walks.block_totals[:, later] + walks.block_totals[:, later - 1]
    return walks._replace(
        draws=jax.tree.map(lambda each: each[:, later], walks.draws),
        block_totals=jnp.where((places < carried)[None], totals, 0),
        visits=walks.visits * (carried > 0),
    )
