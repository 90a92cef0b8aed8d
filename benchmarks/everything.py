"""Every public call, on graphs of many sizes and shapes: first call, later calls and peak memory. Prints one table.

python benchmarks/everything.py [--nodes 100 10000 ...] [--shapes ...] [--calls REGEX]

A cell has the seconds of the first call and of a later one, and the memory that the later one adds at its peak. Each
graph has a process of its own, and a first call includes whatever no earlier row of that graph has compiled. A slow
call is made once: its later time, marked ~, is the first less compilation.
"""

import argparse
import ctypes
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from functools import cache, partial

import jax
import networkx as nx
import numpy as np
import pandas as pd
import workloads
from report import gigabytes, reset_peak, row, seconds, table, timed

import sbmjax as sbm
from sbmjax.support.compiling import timing_compilation

KEY = jax.random.key(0)
MODELS = [sbm.BlockModel(), sbm.PlantedPartition(), sbm.DegreeCorrected()]
SLOW, LARGE = 15, 1_000_000  # seconds of computing, and nodes


def calls(edges, size, shape, file):
    """Off the planted graph, only the calls whose work depends on the graph's shape, and with one model.

    If it is also large, only the estimator that the others start from.
    """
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
        for estimator in estimators if usual or size < LARGE else estimators[:1]:
            yield f"fit, {name}, {type(estimator).__name__}", partial(sbm.fit, model, graph, estimator, key=KEY)
        if size == 100:
            yield f"fit, {name}, Exact, 10 nodes", partial(sbm.fit, model, nx.path_graph(10), sbm.Exact(), key=KEY)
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
    yield "Graph.neighbor_sum", partial(jax.jit(sbm.Graph.neighbor_sum), graph, logits)
    yield "the same sum by SciPy", partial(graph.to_scipy().astype(np.float32).dot, np.array(logits))
    yield "read_graph", partial(sbm.read_graph, file)
    yield "as_graph, SciPy", partial(sbm.as_graph, graph.to_scipy())
    yield "Graph.hide", partial(graph.hide, pairs)
    yield "simulate.planted", partial(sbm.simulate.planted, [size // 4] * 4, planted.p, planted.q, key=KEY)
    yield "simulate.blocks", partial(sbm.simulate.blocks, [size // 4] * 4, np.full((4, 4), 20 / size), key=KEY)
    yield "simulate.from_prior", partial(sbm.simulate.from_prior, planted, size, key=KEY)
    if size <= 10_000:  # it looks at every pair
        yield "simulate.w_graph", partial(sbm.simulate.w_graph, size, lambda u, v: 80 * u * v / size, key=KEY)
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
    yield "compare, 1 fit", partial(sbm.compare, MODELS[0], graph, sbm.Variational(), key=KEY)
    yield "check_fit, 2 graphs", lambda: sbm.check_fit(posterior(), key=KEY, replicates=2)


def measure(shape, size, chosen):
    """Prints a JSON line for each call: its name, then its `figures` unless it was refused."""
    edges = workloads.SHAPES[shape](size)
    with warnings.catch_warnings(action="ignore"), tempfile.NamedTemporaryFile(suffix=".csv") as file:
        for name, call in calls(edges, size, shape, file.name):
            if re.search(chosen, name):
                try:
                    print(json.dumps([name, *figures(call)]), flush=True)
                except sbm.TooLargeError:
                    print(json.dumps([name]), flush=True)


def figures(call):
    """The first and later seconds, the gigabytes, and whether there was only one call."""
    with timing_compilation() as compiling:
        first, added = seconds_and_gigabytes(call)
    if first - compiling() > SLOW:
        return first, first - compiling(), added, True
    later, added = seconds_and_gigabytes(call)
    return first, min(later, seconds(call, 2)) if later < 1 else later, added, False


def seconds_and_gigabytes(call):
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse memory unseen
    reset_peak()
    before = gigabytes("VmRSS")
    return timed(call)[0], gigabytes() - before


def tabulate(options):
    table("call", "graph", *(f"{size:,} nodes" for size in sorted(options.nodes)), "growth")
    for shape in options.shapes:
        sizes, results = [size for size in sorted(options.nodes) if applies(shape, size)], defaultdict(dict)
        for size in sizes:
            chosen = ["--nodes", str(size), "--shapes", shape, "--calls", options.calls]
            lines = subprocess.check_output([sys.executable, __file__, "--child", *chosen]).splitlines()
            for name, *found in map(json.loads, lines):
                results[name][size] = found
        for name, by_size in results.items():
            row(name, shape, *(cell(by_size.get(size)) for size in sorted(options.nodes)), growth(by_size, sizes[-1]))


def applies(shape, size):
    """A dense graph must be small. Growth is measured on the planted graph, whose blocks stay the same."""
    return shape == "planted" or size == 10_000 or (size >= LARGE and shape != "dense")


def cell(found):
    if not found:
        return "" if found is None else "too large"
    first, later = (f"{value:.0f}" if value > 10 else f"{value:.2g}" for value in found[:2])
    return f"{first} / {'~' * found[3]}{later} s, {found[2]:.2f} GB"


def growth(by_size, size):
    """Of the later call's time and memory, from a tenth of the nodes. Under 10 MB, memory is noise."""
    small, large = by_size.get(size // 10), by_size.get(size)
    return f"{large[1] / small[1]:.0f}x, {max(large[2], 0.01) / max(small[2], 0.01):.0f}x" if small and large else ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 10_000, 100_000, 1_000_000])
    parser.add_argument("--shapes", choices=workloads.SHAPES, nargs="+", default=list(workloads.SHAPES))
    parser.add_argument("--calls", default="", help="only the calls whose names match")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.shapes[0], options.nodes[0], options.calls)
    else:
        tabulate(options)
