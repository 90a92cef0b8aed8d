from functools import partial

import jax
import networkx as nx
import numpy as np
import pytest

import sbmjax as sbm
from sbmjax.estimators.search import merge, moves, noise
from sbmjax.models.statistics import Counts
from tests import oracles


@pytest.mark.parametrize("name", oracles.MODELS)
def test_score_and_merge_gains_are_exact(name, float64):
    make, log_marginal = oracles.MODELS[name]
    graph, labels = (
        sbm.as_graph(nx.gnp_random_graph(14, 0.4, seed=1)),
        np.int32([0, 0, 0, 0, 2, 2, 2, 5, 5, 5, 5, 5, 7, 0]),
    )
    partners = np.tile(np.int32([0, 2, 5, 7]), (32, 1))

    def score(labels):
        return log_marginal(graph.to_scipy().toarray(), labels) + oracles.log_prob_labels(labels, len(set(labels)))

    stats = Counts.of(graph, labels, 32).statistics(float)
    value, gains = jax.jit(merge._score_and_gains)(make(None).for_graph(graph), graph, stats, partners)
    assert value == pytest.approx(score(labels))
    for block, (column, partner) in zip([2, 5, 7, 0], enumerate(partners[0]), strict=True):
        assert gains[block, column] == pytest.approx(score(np.where(labels == block, partner, labels)) - score(labels))


def test_many_alike_blocks_merge_in_one_call():
    graph = sbm.as_graph(nx.caveman_graph(255, 3))
    model, counts = sbm.DegreeCorrected().tabulated(256), Counts.of(graph, np.arange(765, dtype=np.int32) // 3, 256)
    merges = jax.jit(merge.merge)(model, graph, counts, np.int32(256))
    assert merges.made == int(0.15 * 255)


def test_narrow_and_wide_tiles_make_the_same_moves():
    graph, seed = sbm.as_graph(nx.gnp_random_graph(120, 0.1, seed=0)), np.uint32(1)
    labels = np.arange(120, dtype=np.int32) % 39

    @partial(jax.jit, static_argnums=0)
    def swept(width):
        counts, seen = Counts.of(graph, labels, width), graph.adjacency.at_neighbors(labels)
        options = {"temperature": np.float32(1), "share": np.float32(1), "grouped": np.False_, "seed": seed}
        model = sbm.DegreeCorrected().tabulated(width)
        return moves.sweep(model, graph, labels, seen, counts, noise=moves.gumbel_table(seed), **options)

    assert np.mean(swept(40) != labels) > 0.2
    assert np.array_equal(swept(40), swept(64))


def test_shuffled_indices_can_be_recovered():
    index, seed = jax.numpy.arange(100_000, dtype="int32") * 997, np.uint32(12345)
    assert np.array_equal(noise.unshuffled(seed, noise.shuffled(seed, index)), index)
