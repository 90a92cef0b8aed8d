"""With default settings, what is there is found. The benchmarks do this for more keys and larger graphs."""

import math

import jax
import networkx as nx
import numpy as np
import pytest

import sbmjax as sbm
from benchmarks import workloads
from sbmjax.partitions import hamming, nmi

KEY = jax.random.key(0)
pytestmark = pytest.mark.optimised


@pytest.mark.parametrize(
    ("name", "keys", "least_nmi"),
    [
        pytest.param("planted-1e3", 10, 0.99, marks=pytest.mark.exhaustive),
        ("planted-1e4", 10, 0.99),
        ("disassortative-1e4", 1, 0.74),
        ("erdos-renyi-1e4", 10, 1),
        pytest.param("dense-2e3", 10, 0.99, marks=pytest.mark.exhaustive),
        pytest.param("planted-1e5", 10, 0.99, marks=pytest.mark.exhaustive),
        pytest.param("disassortative-1e4", 10, 0.74, marks=pytest.mark.exhaustive),
    ],
)
def test_workloads(name, keys, least_nmi):
    edges, truth = workloads.load(name)
    graph = sbm.Graph.from_edges(edges, len(truth))
    fits = [sbm.fit(sbm.BlockModel(), graph, key=jax.random.key(seed)) for seed in range(keys)]
    assert [fit.num_blocks for fit in fits] == [truth.max() + 1] * keys
    assert np.median([nmi(truth, fit.labels) for fit in fits]) >= least_nmi


@pytest.mark.parametrize("sizes", [[200] * 50, [50, 50, 100, 200, 500, 1000, 3100, 5000]], ids=["fifty", "unequal"])
def test_many_blocks_and_unequal_blocks(sizes):
    connectivity = np.where(np.eye(len(sizes)), 14 / np.array(sizes), 6 / sum(sizes))
    graph, truth = sbm.simulate.blocks(sizes, connectivity, key=KEY)
    posterior = sbm.fit(sbm.BlockModel(), graph, key=KEY)
    assert posterior.num_blocks == len(sizes)
    assert nmi(truth, posterior.labels) >= 0.98


@pytest.mark.exhaustive
def test_weak_blocks_beyond_the_capacity_set_the_status():
    graph = sbm.Graph.from_edges(workloads.load("disassortative-1e4")[0])
    assert sbm.Variational(capacity=2).fit(sbm.BlockModel(), graph, key=KEY).status == sbm.Status.CAPACITY_REACHED


@pytest.mark.exhaustive
def test_graphs_of_small_neighbourhoods_beat_an_obvious_partition():
    model = sbm.DegreeCorrected()
    strips, shared_out = np.arange(3600) // 360, np.arange(3600) // 5 % 25
    for source, drawn in (nx.grid_2d_graph(60, 60), strips), (nx.caveman_graph(720, 5), shared_out):
        graph = sbm.as_graph(source)
        assert sbm.log_joint(model, graph, sbm.fit(model, graph, key=KEY).labels) > sbm.log_joint(model, graph, drawn)


@pytest.mark.exhaustive
def test_french_blogs_bound(networks):
    model, graph = (
        sbm.BlockModel(edge_prior=(1, 1)),
        sbm.Graph.from_edges(np.loadtxt(networks / "frenchblog/edges.tsv")),
    )
    for seed in range(3):
        membership = sbm.fit(model, graph, key=jax.random.key(seed)).membership
        assert sbm.elbo(model, graph, logits=jax.numpy.log(membership)) >= -3570


@pytest.mark.parametrize(
    ("name", "peer_median"),
    [
        ("football", 1873.05),
        pytest.param("polblogs", 52_005.2, marks=pytest.mark.exhaustive),
        pytest.param("ca-grqc", 81_032.2, marks=pytest.mark.exhaustive),
    ],
)
def test_description_length_is_no_worse_than_graph_tools(networks, name, peer_median):
    graph = sbm.Graph.from_edges(np.loadtxt(networks / name / "edges.tsv"))
    posterior = sbm.fit(sbm.DegreeCorrected(), graph, key=KEY)
    nodes, edges, blocks = graph.num_nodes, graph.num_edges, posterior.num_blocks
    # graph-tool conditions on the number of edges, names the blocks, and allows no empty one.
    joint = float(sbm.log_joint(sbm.DegreeCorrected(blocks), graph, posterior.labels))
    joint += math.log((edges + 1) * (edges + 2)) - math.lgamma(blocks + 1) - math.log(nodes)
    joint += math.log(math.comb(nodes + blocks - 1, blocks - 1)) - math.log(math.comb(nodes - 1, blocks - 1))
    assert 0.97 * peer_median < -joint <= peer_median


def test_sparse_blocks_near_the_threshold_are_found_with_honest_confidence():
    accuracy, confidence = [], []
    for seed in range(10):
        edges, truth = workloads.load("threshold-1e4", seed)
        posterior = sbm.fit(sbm.BlockModel(), sbm.Graph.from_edges(edges, len(truth)), key=jax.random.key(seed))
        assert (posterior.num_blocks, posterior.method) == (2, "BeliefPropagation")
        accuracy.append(1 - hamming(truth, posterior.labels) / len(truth))
        confidence.append(posterior.to_frame()["probability"].mean())
    assert np.mean(accuracy) >= 0.71
    assert abs(np.mean(confidence) - np.mean(accuracy)) < 0.03


@pytest.mark.parametrize("degree", [3, 10])
@pytest.mark.exhaustive
def test_nothing_is_found_in_random_graphs(degree):
    for seed in range(20):
        graph = sbm.Graph.from_edges(workloads.planted(10_000, 1, degree, 0, seed)[0], 10_000)
        assert sbm.fit(sbm.BlockModel(), graph, key=jax.random.key(seed)).num_blocks == 1
