"""The start that all optimising estimators share: the search's labels, and the spectrum's second opinion."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from sbmjax.estimators.driver import Driver
from sbmjax.estimators.protocol import fixed_width
from sbmjax.estimators.search.rounds import search
from sbmjax.estimators.weak import spectral
from sbmjax.graphs.graph import Graph
from sbmjax.models.arguments import require_width
from sbmjax.models.base import Model
from sbmjax.support.limits import MAX_BLOCKS
from sbmjax.support.status import Status
from sbmjax.support.tracing import as_array, namespace

# The spectrum is consulted when the search has found few blocks, and large ones.
# In a directed graph even small, strong blocks can hide from every split into two.
_FEW_BLOCKS, _LARGE_BLOCK, _LARGE_DIRECTED_BLOCK = 12, 50, 12


class Start(NamedTuple):
    labels: Int[Array, "n"]
    num_blocks: Int[Array, ""]
    rounds: Int[Array, ""]
    status: Int[Array, ""]
    width: int  # the columns that memberships need
    max_blocks: int


def first_width(capacity: int | None, model: Model, graph: Graph, driver: Driver) -> int:
    if driver.may_resize:
        return require_width(graph, round_up_width(max(model.blocks.min_components, capacity or 1)))
    return require_width(graph, fixed_width(capacity, model, graph))


def round_up_width(components: int) -> int:
    """Few widths, so that fits share compiled code; each a multiple of the processor's vector length."""
    return 16 if components <= 16 else -(-components // 32) * 32


def searched(model: Model, graph: Graph, width: int, *, max_rounds: int, key: PRNGKeyArray, driver: Driver) -> Start:
    allowed = min(model.blocks.max_components(graph.size), graph.size)
    max_blocks = min(allowed, MAX_BLOCKS if driver.may_resize else width)
    found = search(model, graph, key=key, max_blocks=max_blocks, max_rounds=max_rounds, driver=driver)
    if driver.may_resize:
        width = require_width(graph, max(width, round_up_width(components_for(model, int(found.best.num_blocks)))))
    xp = namespace(found)
    crowded = xp.asarray(found.crowded) & (max_blocks < allowed)
    status = xp.where(crowded, Status.CAPACITY_REACHED, xp.where(found.exhausted, Status.OK, Status.OUT_OF_STEPS))
    return Start(*found.best[:2], found.rounds, status.astype(np.int32), width, min(max_blocks, width))


def components_for(model: Model, num_blocks: int) -> int:
    """`Mixture.fewest_components`, on the host."""
    return next((count for count in model.blocks.counts or () if count >= num_blocks), num_blocks)


def message_width(components: int) -> int:
    """Messages take a column per slot, so a few blocks get few columns."""
    return 4 if components <= 4 else 8 if components <= 8 else round_up_width(components)


def may_hide_weak_blocks(graph: Graph, start: Start) -> Bool[Array, ""] | bool:
    large = _LARGE_DIRECTED_BLOCK if graph.directed else _LARGE_BLOCK
    if graph.size < large or start.max_blocks == 1:
        return False
    blocks = as_array(start.num_blocks)
    return (blocks < min(_FEW_BLOCKS, start.max_blocks)) & (blocks * large <= graph.num_nodes)


def second_opinion(model: Model, graph: Graph, start: Start, key: PRNGKeyArray) -> tuple[Array, Array, Array]:
    """Eigenvectors; the blocks that they show, within what is allowed; and the status, should more not fit."""
    vectors, outliers = spectral.embed(graph, spectral.MOST_BLOCKS, key=key)
    xp, most = namespace(outliers, start.status), min(start.max_blocks, spectral.MOST_BLOCKS)
    cramped = (most < min(spectral.MOST_BLOCKS, model.blocks.max_components(graph.size))) & (as_array(outliers) > most)
    status = xp.where(cramped, Status.CAPACITY_REACHED, start.status).astype(np.int32)
    return vectors, xp.minimum(as_array(outliers), most), status
