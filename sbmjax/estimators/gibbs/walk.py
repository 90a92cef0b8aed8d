"""One chain: which moves it makes, and what it keeps of them."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from sbmjax.estimators.gibbs.groups import move_group
from sbmjax.estimators.gibbs.jumps import Destinations, jump
from sbmjax.estimators.gibbs.landscape import Chain, Landscape, choose
from sbmjax.estimators.gibbs.merge_split import merge_split
from sbmjax.estimators.gibbs.recall import Memory, digest, recall
from sbmjax.estimators.gibbs.schedule import Schedule
from sbmjax.estimators.gibbs.sweeps import Tuning, sweep
from sbmjax.estimators.results.assembly import label_type
from sbmjax.estimators.search.noise import random_bits
from sbmjax.support.indexing import sum_by
from sbmjax.support.special import hot_loop

_GROUP_MOVES = 3
_NODES_A_JUMP, _LONGEST_WAIT = 200, 64  # larger graphs sweep more often between moves of whole blocks


class Moves(eqx.Module):
    """What the moves need, and never change."""

    landscape: Landscape
    plan: Schedule
    destinations: Destinations | None


class Clock(NamedTuple):
    """All chains keep the same time."""

    sweeps: Int[Array, ""]  # made so far
    tuned: Int[Array, ""]  # the sweep with which this epoch's tuning ends
    thinning: Int[Array, ""]  # sweeps a draw
    carried: Int[Array, ""]  # draws that this epoch took over from the last


class Draw(NamedTuple):
    labels: Int[Array, "*draw n"]
    score: Float[Array, "*draw 2"]
    digest: UInt32[Array, "*draw"]
    shape: Int[Array, "*draw 2"]  # the number of blocks, and the size of the largest
    fingerprint: Float[Array, "*draw"]

    @classmethod
    def of(cls, landscape: Landscape, chain: Chain) -> Draw:
        graph, sizes = landscape.graph, chain.counts.sizes
        # Two partitions seldom share the sum of squares of their blocks' totals of random signs, and similar ones
        # have similar sums.
        signs = (2 * (random_bits(jnp.uint32(0), graph.size) & 1).astype(jnp.float32) - 1) * graph.node_mask
        return cls(
            chain.labels[: landscape.size].astype(label_type(landscape.width)),
            landscape.score(chain.counts),
            digest(landscape, chain.labels),
            jnp.stack([jnp.sum(sizes > 0, dtype=jnp.int32), sizes.max()]),
            (sum_by(chain.labels, signs, landscape.width) ** 2).sum(),
        )


class Walk(NamedTuple):
    chain: Chain
    tuning: Tuning
    draws: Draw
    block_totals: Float[Array, "draw"]  # the numbers of blocks of all sweeps since the draw before, added up
    visits: Int[Array, "k+1"]  # sweeps with each number of blocks

    @classmethod
    def start(cls, landscape: Landscape, labels: Int[Array, "n"], draws: int) -> Walk:
        chain = landscape.chain(labels)
        repeated = jax.tree.map(lambda value: lax.broadcast(value, (draws,)), Draw.of(landscape, chain))
        totals, visits = jnp.zeros(draws, jnp.float32), jnp.zeros(landscape.width + 1, jnp.int32)
        return cls(chain, Tuning.first(), repeated, totals, visits)


@hot_loop()
def walk_on(
    moves: Moves,
    memory: Memory,
    clock: Clock,
    until: Int[Array, ""],
    key: PRNGKeyArray,
    number: Int[Array, ""],
    walk: Walk,
) -> Walk:
    """Sweep with the chain of this number until the clock would show `until`."""
    landscape = moves.landscape
    wait = jnp.clip(landscape.graph.num_nodes // _NODES_A_JUMP, 1, _LONGEST_WAIT)

    def advance(now: Array, walk: Walk) -> Walk:
        shared_key, tuning = jax.random.fold_in(key, now), now < clock.tuned
        sweep_key, regroup_key = jax.random.split(jax.random.fold_in(shared_key, number))
        backward = jax.random.key_data(shared_key)[0] % 2 == 0  # for all chains, which may then run in step
        swept, tuned = sweep(landscape, moves.plan, backward, walk.chain, walk.tuning, sweep_key)
        due = now % jnp.where(tuning, -(-wait // 4), wait) == 0
        chain = lax.cond(due, lambda: _regroup(moves, memory, tuning, swept, regroup_key), lambda: swept)

        # Until a draw is due, each sweep overwrites it. Those of the tuning count for nothing.
        at = clock.carried + jnp.maximum(now - clock.tuned, 0) // clock.thinning
        num_blocks = jnp.sum(chain.counts.sizes > 0, dtype=jnp.int32)
        return Walk(
            chain,
            choose(tuning, tuned, walk.tuning),
            jax.tree.map(lambda kept, new: kept.at[at].set(new), walk.draws, Draw.of(landscape, chain)),
            walk.block_totals.at[at].add(num_blocks * ~tuning),
            walk.visits.at[num_blocks].add(~tuning),
        )

    return lax.fori_loop(clock.sweeps, until, advance, walk)


def _regroup(moves: Moves, memory: Memory, tuning: Bool[Array, ""], chain: Chain, key: PRNGKeyArray) -> Chain:
    """The moves of many nodes together."""
    landscape, destinations, keys = moves.landscape, moves.destinations, jax.random.split(key, 2 + _GROUP_MOVES)
    # An epoch opens with the chain on a draw that has just been remembered. Tuning gives it time to wander off.
    chain = lax.cond(tuning, lambda: chain, lambda: recall(landscape, memory, chain, keys[0]))
    if landscape.width > 1 and (destinations is None or len(destinations.num_blocks) > 1):
        chain = merge_split(landscape, chain, keys[1])
    if destinations is not None:
        return jump(landscape, destinations, chain, keys[2])
    return lax.scan(lambda chain, key: (move_group(landscape, memory, chain, key), None), chain, keys[2:])[0]
