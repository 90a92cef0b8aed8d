"""Every public call, on graphs of many sizes and shapes: first call, later calls and peak memory. Prints one table.

python benchmarks/everything.py [--nodes 100 10000 1000000] [--shapes ...] [--calls REGEX]

Each graph has a process of its own. A first call includes whatever no earlier row of that graph has compiled.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial

import jax
import numpy as np
import pandas as pd
import workloads
from report import gigabytes, reset_peak, row, table, timed

import sbmjax as sbm

KEY = jax.random.key(0)
MODELS = [sbm.BlockModel(), sbm.PlantedPartition(), sbm.DegreeCorrected()]


def calls(edges, size, shape, file):
    """Off the planted graph, only the calls whose work depends on the graph's shape, and with one model."""
    graph, labels, usual = sbm.Graph.from_edges(edges, size), np.arange(size) % 8, shape == "planted"
    logits, pairs = jax.random.normal(KEY, (size, 8)), edges[:: max(1, len(edges) // 1000)]
    yield "Graph.from_edges", lambda: sbm.Graph.from_edges(edges, size)
    estimators = [
        sbm.Variational(),
        sbm.GradientAscent(),
        sbm.BeliefPropagation(),
        sbm.ModelAveragedGraphon(),
        sbm.Gibbs(draws=16, max_sweeps=20),
    ]
    for model in MODELS if usual else MODELS[2:]:
        name = type(model).__name__
        for estimator in estimators:
            yield f"fit, {name}, {type(estimator).__name__}", partial(sbm.fit, model, graph, estimator, key=KEY)
        yield f"elbo, {name}", partial(sbm.elbo, model, graph, logits=logits)
        if usual:
            yield f"log_joint, {name}", partial(sbm.log_joint, model, graph, labels)
            yield f"log_likelihood, {name}", partial(sbm.log_likelihood, model, graph, labels, np.full((8, 8), 0.1))
    yield "motif_counts", partial(sbm.motif_counts, graph)
    if not usual:
        return
    pd.DataFrame(edges, columns=["source", "target"]).to_csv(file, index=False)
    posterior = cache(partial(sbm.fit, MODELS[0], graph, key=KEY))
    planted = sbm.PlantedPartition(min(56 / size, 1), 8 / size, sbm.SizeWindow(4))
    yield "read_graph", partial(sbm.read_graph, file)
    yield "as_graph, SciPy", partial(sbm.as_graph, graph.to_scipy())
    yield "Graph.hide", partial(graph.hide, pairs)
    yield "simulate.planted", partial(sbm.simulate.planted, [size // 4] * 4, planted.p, planted.q, key=KEY)
    for distance in sbm.partitions.hamming, sbm.partitions.nmi, sbm.partitions.ari:
        yield distance.__name__, partial(distance, labels, labels // 3)
    yield "theory.recovery_bound", partial(sbm.theory.recovery_bound, planted, size)
    yield "theory.test_communities, 9 graphs", partial(sbm.theory.test_communities, graph, key=KEY, replicates=9)
    posterior()
    yield "Posterior.to_frame", lambda: posterior().to_frame()
    yield "Posterior.sample, 10", lambda: posterior().sample(10, key=KEY)
    yield "Posterior.mass", lambda: posterior().mass(labels, 5)
    yield "Posterior.same_block", lambda: posterior().same_block(*pairs.T)
    yield "Posterior.edge_probability", lambda: posterior().edge_probability(*pairs.T)
    yield "Posterior.missing_edges", lambda: posterior().missing_edges()
    yield "Posterior.credible_set", lambda: posterior().credible_set(0.9)
    yield "Posterior.credible_ball", lambda: posterior().credible_ball(0.9, key=KEY)
    yield "theory.confidence_set", lambda: sbm.theory.confidence_set(posterior(), 0.9, key=KEY).contains(labels)
    yield "check_fit, 2 graphs", lambda: sbm.check_fit(posterior(), key=KEY, replicates=2)


def measure(shape, size, chosen):
    edges = workloads.SHAPES[shape](size)
    with warnings.catch_warnings(action="ignore"), tempfile.NamedTemporaryFile(suffix=".csv") as file:
        for name, call in calls(edges, size, shape, file.name):
            if re.search(chosen, name):
                reset_peak()
                try:
                    row(name, shape, f"{size:,}", *(f"{timed(call)[0]:.3f}" for _ in range(2)), f"{gigabytes():.2f}")
                except sbm.TooLargeError:
                    row(name, shape, f"{size:,}", "refused as too large", "", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    parser.add_argument("--shapes", choices=workloads.SHAPES, nargs="+", default=list(workloads.SHAPES))
    parser.add_argument("--calls", default="", help="only the calls whose names match")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.shapes[0], options.nodes[0], options.calls)
        sys.exit()
    table("call", "graph", "nodes", "first s", "later s", "peak GB")
    for size in options.nodes:
        for shape in options.shapes:
            if size >= 10_000 or shape in ("planted", "dense"):
                chosen = ["--nodes", str(size), "--shapes", shape, "--calls", options.calls]
                if shape != "dense" or size <= 10_000:
                    subprocess.run([sys.executable, __file__, "--child", *chosen], check=True)
