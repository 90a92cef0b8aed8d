"""Speed beside NumPy, SciPy, pandas, NetworkX and igraph, and beside sbmjax's own simpler calls. Prints one table.

python benchmarks/against_others.py NETWORKS [PART ...]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import igraph
import jax
import networkx as nx
import numpy as np
import pandas as pd
import workloads
from report import gigabytes, reset_peak, row, run_parts, seconds, table, timed
from scipy.special import logsumexp

import sbmjax as sbm
from sbmjax.estimators import mean_field
from sbmjax.partitions.listing import Listing

NETWORKS, KEY = Path(sys.argv[1]), jax.random.key(0)


def versus(work, ours, other, theirs):
    row(work, f"{ours:.3g}", other, f"{theirs:.3g}", f"{theirs / ours:.2f}x")


def alone(work, call):
    reset_peak()
    row(work, f"{timed(call)[0]:.3g}", f"first call; peak {gigabytes():.1f} GB", "", "")


def workload(name):
    edges, truth = workloads.load(name)
    return sbm.Graph.from_edges(edges, len(truth)), edges, truth


def core():
    (graph, edges, truth), model = workload("planted-1e5"), sbm.BlockModel()
    peer = igraph.Graph(len(truth), edges)
    leiden = seconds(lambda: peer.community_leiden("modularity"), 1)
    versus("`fit`, planted-1e5", seconds(lambda: sbm.fit(model, graph, key=KEY), 2), "igraph's Leiden", leiden)
    logits = np.random.default_rng(0).normal(size=(len(truth), 16)).astype(np.float32)
    matrix, values = graph.to_scipy().astype(np.float32), jax.device_put(logits)
    summing = seconds(partial(jax.jit(sbm.Graph.neighbor_sum), graph, values), 10)
    versus("neighbour sum, 16 columns", summing, "SciPy", seconds(lambda: matrix @ logits, 10))
    state = mean_field.start(model, graph, truth.astype(np.int32), np.int32(10), 16)
    # A negative tolerance never converges.
    versus(
        "a variational update",
        seconds(lambda: mean_field.improve(model, graph, state, -1e9, 8)) / 8,
        "its neighbour sum",
        summing,
    )
    both = jax.jit(jax.value_and_grad(lambda logits, graph: sbm.elbo(model, graph, logits=logits)))
    versus(
        "`elbo` with its gradient",
        seconds(lambda: both(values, graph)),
        "`elbo`",
        seconds(lambda: sbm.elbo(model, graph, logits=values)),
    )


def data():
    sizes, (p, q) = [62_500] * 16, (14 / 62_500, 6 / 937_500)
    peer = partial(igraph.Graph.SBM, np.where(np.eye(16), p, q).tolist(), sizes)
    versus(
        "`simulate.planted`, planted-1e6",
        seconds(lambda: sbm.simulate.planted(sizes, p, q, key=KEY), 2),
        "igraph",
        seconds(peer, 1),
    )
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        pd.DataFrame(workloads.load("planted-1e6")[0], columns=["source", "target"]).to_csv(file.name, index=False)
        versus(
            "`read_graph`, ten million edges",
            seconds(lambda: sbm.read_graph(file.name), 2),
            "`pandas.read_csv`",
            seconds(lambda: pd.read_csv(file.name), 2),
        )


def exact():
    for name, model, size in [
        ("`BlockModel`", sbm.BlockModel(), 12),
        ("`DegreeCorrected`", sbm.DegreeCorrected(), 12),
        ("known p and q, up to 4 blocks", sbm.PlantedPartition(0.6, 0.3, range(1, 5)), 20),
        ("known p and q, 2 blocks", sbm.PlantedPartition(0.6, 0.3, 2), 28),
    ]:
        alone(
            f"`Exact`, {size} nodes, {name}",
            partial(sbm.fit, model, nx.planted_partition_graph(2, size // 2, 0.6, 0.3, seed=0), sbm.Exact(), key=KEY),
        )
    model, listing, (first, second) = sbm.PlantedPartition(0.7, 0.2), Listing(10, 10), np.triu_indices(10, 1)
    graphs = [sbm.as_graph(nx.planted_partition_graph(2, 5, 0.7, 0.2, seed=seed)) for seed in range(1000)]
    labels = np.asarray(listing.labels(np.arange(listing.count)))
    together, counts = (labels[:, first] == labels[:, second]) * 1.0, labels.max(1) + 1
    log_priors = np.asarray(
        jax.vmap(lambda sizes: model.blocks.log_prob_partition(sizes, 10, 10))(
            (labels[..., None] == np.arange(10)).sum(1) * 1.0
        )
    )

    def plain(linked):
        inside, between = (np.log(np.where(linked, chance, 1 - chance)) for chance in (0.7, 0.2))
        scores = together @ (inside - between) + between.sum() + log_priors
        return (evidence := logsumexp(scores)), np.bincount(counts, np.exp(scores - evidence))

    ours = partial(
        jax.jit(jax.vmap(lambda graph: ((fit := sbm.Exact().fit(model, graph)).log_evidence, fit.num_blocks_probs))),
        sbm.Graph.stack(graphs),
    )
    pairs = [graph.to_scipy().toarray()[first, second] for graph in graphs]
    looping, found = timed(lambda: [plain(linked) for linked in pairs])
    np.testing.assert_allclose(ours()[0], [evidence for evidence, _ in found], 1e-5)
    versus("`Exact` under `vmap`, 1,000 graphs of 10 nodes", seconds(ours), "a NumPy loop", looping)


def theory():
    def bound(p, q, n=200):
        return sbm.theory.recovery_bound(sbm.PlantedPartition(p, q, sbm.SizeWindow(3)), n).log_value

    p, q = (grid.ravel() for grid in np.meshgrid(np.linspace(0.3, 0.9, 100), np.linspace(0.01, 0.25, 100)))
    # With concrete arguments the bound runs in NumPy. A tenth of the grid is timed.
    looping = 10 * timed(lambda: list(map(bound, p[::10], q[::10], strict=True)))[0]
    versus("sharp bound on a 100 x 100 grid", seconds(partial(jax.jit(jax.vmap(bound)), p, q)), "a NumPy loop", looping)
    versus(
        "sharp bound at 100,000 nodes",
        seconds(lambda: bound(0.005, 0.001, 10**5), 1),
        "at 10,000",
        seconds(lambda: bound(0.05, 0.01, 10**4), 1),
    )
    model = sbm.PlantedPartition(0.9, 0.1, sbm.SizeWindow(2))

    def replicate(key):
        graph, truth = sbm.simulate.planted([5, 5], 0.9, 0.1, key=key)
        posterior = sbm.fit(model, graph, sbm.Exact(), key=key)
        return posterior.mass(truth), posterior.mass(truth, 1), posterior.credible_set(0.9).contains(truth)

    looping = seconds(lambda: list(map(replicate, jax.random.split(KEY, 1000))), 1)
    versus(
        "`verify`, 1,000 replicates",
        seconds(lambda: sbm.theory.verify(model, sbm.Exact(), 10, replicates=1000, key=KEY), 1),
        "a loop over `fit`",
        looping,
    )


def graphon():
    blogs, averaged = (
        sbm.read_graph(NETWORKS / "frenchblog" / "edges.tsv", nodes=range(196)),
        sbm.ModelAveragedGraphon(),
    )
    for name, graph, model in [
        ("planted-1e4", workload("planted-1e4")[0], sbm.BlockModel(range(1, 21))),
        ("frenchblog", blogs, sbm.BlockModel(range(1, 21), (1, 1))),
    ]:
        fitting = seconds(partial(sbm.fit, model, graph, averaged, key=KEY))
        versus(
            f"averaging 1 to 20 blocks, {name}",
            fitting,
            "one `Variational` fit",
            seconds(partial(sbm.fit, model, graph, key=KEY)),
        )
    posterior, points = sbm.fit(model, blogs, averaged, key=KEY), (np.arange(200) + 0.5) / 200
    posterior.graphon.mean(0.5, 0.5)  # this compiles; the grid is timed once, since a second call would be remembered
    drawing, _ = timed(
        lambda: [moment(points[:, None], points) for moment in (posterior.graphon.mean, posterior.graphon.std)]
    )
    versus("mean and spread on a 200 x 200 grid", drawing, "that fit of frenchblog", fitting)
    alone(
        "averaging 1 to 20 blocks, planted-1e5",
        partial(sbm.fit, sbm.BlockModel(range(1, 21)), workload("planted-1e5")[0], averaged, key=KEY),
    )


def motifs():
    graph = sbm.read_graph(NETWORKS / "email-enron" / "edges.tsv")
    alone("all nine motifs, email-enron", lambda: sbm.motif_counts(graph))
    versus(
        "triangles, email-enron",
        seconds(lambda: sbm.motif_counts(graph, "triangle")),
        "NetworkX",
        seconds(partial(nx.triangles, graph.to_networkx()), 2),
    )


table("work", "seconds", "beside", "its seconds", "ratio")
run_parts({part.__name__: part for part in (motifs, graphon, core, theory, exact, data)}, sys.argv[2:])
