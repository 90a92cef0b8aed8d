"""Runs in graph-tool's environment. Prints one JSON line.

python graph_tool_worker.py JOB PROBLEM.npz ARGUMENT [--degree-corrected]

`fit` takes a seed, and `fit-each` too, for a problem that holds many graphs. `score` and `sweep` take a file of labels,
and `sample` a number of seconds. An edge with a count is listed that many times.
"""

import json
import sys
import time

import graph_tool.all as gt
import numpy as np

OBJECTIVE = {"degree_dl_kind": "uniform"}

job, file, argument, *flags = sys.argv[1:]
problem, corrected = np.load(file), "--degree-corrected" in flags


def graph_of(edges):
    graph = gt.Graph(directed=bool(problem["directed"]))
    graph.add_vertex(int(problem["nodes"]))
    graph.add_edge_list(edges)
    return graph


def state_of(graph, labels):
    return gt.BlockState(graph, b=graph.new_vp("int", vals=labels), deg_corr=corrected)


def minimised(graph):
    return gt.minimize_blockmodel_dl(
        graph, state_args={"deg_corr": corrected}, multilevel_mcmc_args={"entropy_args": OBJECTIVE}
    )


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def fit():
    graph = graph_of(problem["edges"])
    seconds, state = timed(lambda: minimised(graph))
    return {"seconds": seconds, "length": state.entropy(**OBJECTIVE), "labels": state.b.a.tolist()}


def fit_each():
    graphs = [graph_of(edges[edges[:, 0] != edges[:, 1]]) for edges in problem["edges"]]
    seconds, blocks = timed(lambda: [minimised(graph).get_nonempty_B() for graph in graphs])
    return {"seconds": seconds, "blocks": blocks}


def score():
    graph = graph_of(problem["edges"])
    return [state_of(graph, labels).entropy(**OBJECTIVE) for labels in np.load(argument)]


def sweep():
    """Node updates a second, with the number of blocks fixed."""
    graph, sweeps = graph_of(problem["edges"]), max(1, 300_000 // int(problem["nodes"]))
    metropolis, gibbs = (state_of(graph, np.load(argument)) for _ in range(2))
    runs = (
        lambda: metropolis.mcmc_sweep(niter=sweeps, d=0),
        lambda: gibbs.gibbs_sweep(niter=sweeps, allow_new_group=False),
    )
    return [sweeps * graph.num_vertices() / timed(run)[0] for run in runs]


def sample():
    """Four chains of the merge-split sampler, each from its own fit: their description lengths."""
    graph, traces = graph_of(problem["edges"]), []
    for state in [minimised(graph) for _ in range(4)]:
        trace, end = [0.0], time.perf_counter() + float(argument) / 4
        while time.perf_counter() < end:
            trace.append(trace[-1] + state.multiflip_mcmc_sweep(niter=10, entropy_args=OBJECTIVE)[0])
        traces.append((np.array(trace) - trace[-1] + state.entropy(**OBJECTIVE)).tolist())
    return traces


seed = int(argument) if job.startswith("fit") else 0
gt.seed_rng(seed + 1)
np.random.seed(seed)  # noqa: NPY002 (graph-tool draws from the global generator)
print(json.dumps({"fit": fit, "fit-each": fit_each, "score": score, "sweep": sweep, "sample": sample}[job]()))
