import math

import jax
import networkx as nx
import numpy as np
import pytest
from scipy import stats

import sbmjax as sbm
from sbmjax.theory import paper
from sbmjax.theory.bound import Problem
from tests import oracles
from tests.oracles import cases, close

KEY = jax.random.key(0)


@cases("theory", "counts")
def test_counts(given, expected):
    problem = Problem(0.5, 0.1, oracles.size_prior(given["model"]), given["n"])
    assert list(map(str, problem.allowed)) == list(expected["by_l"])
    for sizes, values in zip(problem.allowed.values(), expected["by_l"].values(), strict=True):
        assert (sizes.smallest, sizes.largest, len(list(sizes.vectors()))) == (
            values["m_min"],
            values["m_max"],
            values["size_vectors"],
        )
        assert sizes.log_count == close(values["log_count"]) == math.log(sizes.count())
        assert values.get("count") in (None, str(sizes.count()))
    assert [*paper.separated(problem).values(), *paper.balanced(problem).values()] == [
        expected["assumption_2_1"],
        expected["assumption_4_2"],
    ]


@pytest.mark.parametrize(
    "prior", [sbm.SizeWindow(3, width=0.2), sbm.FixedSizes([2, 4], [3, 3], [1, 2, 3], hierarchical=False)], ids=repr
)
def test_draws_follow_the_prior(prior):
    listed = oracles.partitions(6)
    sizes = (listed[:, :, None] == np.arange(6)).sum(1).astype(np.float32)
    probs = np.exp(np.asarray(jax.jit(jax.vmap(lambda sizes: prior.log_prob_partition(sizes, 6, 6)))(sizes), float))
    assert probs.sum() == close(1, rel=1e-5)
    draws = jax.jit(jax.vmap(lambda key: prior.draw(6, key=key)[0]))(jax.random.split(KEY, 8000))
    counts = (oracles.codes(draws)[:, None] == oracles.codes(listed)).sum(0)
    assert stats.chisquare(counts[probs > 0], 8000 * probs[probs > 0] / probs.sum()).pvalue > 1e-4


def test_variational_labels_have_allowed_sizes_even_against_the_graph():
    model = sbm.PlantedPartition(0.8, 0.1, sbm.SizeWindow(4))
    for cliques, sizes in ([6, 6, 6], [6, 6, 6]), ([7, 11], [9, 9]):
        posterior = sbm.fit(model, nx.disjoint_union_all(map(nx.complete_graph, cliques)), key=KEY)
        assert sorted(np.bincount(posterior.labels)) == sizes
        assert posterior.evidence_kind == "estimate"
        assert all(sorted(np.bincount(labels)) == sizes for labels in posterior.sample(20, key=KEY))
        assert "dropped 4 blocks" in str(posterior)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sbm.SizeWindow(1), "at least 2"),
        (lambda: sbm.SizeWindow(2).allowed(7), "width="),
        (lambda: sbm.FixedSizes(3, 3), "lists of block sizes"),
        (lambda: sbm.FixedSizes([3, 3], [2, 2]), "add up"),
        (lambda: sbm.fit(sbm.BlockModel(sbm.FixedSizes([3, 3])), nx.path_graph(7), key=KEY), "7 nodes"),
        (
            lambda: sbm.elbo(sbm.BlockModel(sbm.SizeWindow(2)), sbm.as_graph(nx.path_graph(4)), logits=np.ones((4, 2))),
            "no lower bound",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
