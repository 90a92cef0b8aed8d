"""Runs in graph-tool's environment. Prints one JSON line.

python graph_tool_worker.py fit EDGES.npy NODES SEED [--degree-corrected]
python graph_tool_worker.py score EDGES.npy NODES LABELS.npy
"""

import json
import sys
import time

import graph_tool.all as gt
import numpy as np

OBJECTIVE = {"degree_dl_kind": "uniform"}

job, edges, nodes, argument, *flags = sys.argv[1:]
graph = gt.Graph(directed=False)
graph.add_vertex(int(nodes))
graph.add_edge_list(np.load(edges))

if job == "score":
    states = (gt.BlockState(graph, b=graph.new_vp("int", vals=row), deg_corr=True) for row in np.load(argument))
    print(json.dumps([state.entropy(**OBJECTIVE) for state in states]))
else:
    gt.seed_rng(int(argument) + 1)
    np.random.seed(int(argument))  # noqa: NPY002 (graph-tool draws from the global generator)
    start = time.perf_counter()
    state = gt.minimize_blockmodel_dl(
        graph, state_args={"deg_corr": "--degree-corrected" in flags}, multilevel_mcmc_args={"entropy_args": OBJECTIVE}
    )
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "length": state.entropy(**OBJECTIVE), "labels": state.b.a.tolist()}))
