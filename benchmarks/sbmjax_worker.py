"""Fits one graph in a fresh process: once to compile, then once for each key. Prints one JSON line.

python sbmjax_worker.py MODEL PROBLEM.npz KEYS LABELS.npy
"""

import time

START = time.perf_counter()

import json  # noqa: E402
import sys  # noqa: E402

import jax  # noqa: E402
import numpy as np  # noqa: E402
from report import gigabytes  # noqa: E402

import sbmjax as sbm  # noqa: E402

name, file, keys, labels_file = sys.argv[1:]
model, problem = getattr(sbm, name)(), dict(np.load(file))
edges = problem["edges"]
compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: compilations.append(details) if event.endswith("backend_compile_duration") else None
)


def fit(edges, seed):
    """From an array of edges to labels, as a user would go."""
    start = time.perf_counter()
    weights = np.ones(len(edges), int) if problem["counted"] else None
    graph = sbm.Graph.from_edges(edges, int(problem["nodes"]), directed=bool(problem["directed"]), weights=weights)
    posterior = sbm.fit(model, graph, key=jax.random.key(seed))
    return np.asarray(posterior.labels), time.perf_counter() - start


fit(edges, 0)
fresh = time.perf_counter() - START
peak = gigabytes()
for seed in range(1, int(keys) if len(edges) < 50_000 else 0):  # another key may need wider arrays
    fit(edges, seed)
labels, seconds = zip(*(fit(edges, seed) for seed in range(int(keys))), strict=True)
np.save(labels_file, labels)
compilations.clear()
if len(edges) < 500_000:
    fit(edges[np.random.default_rng(0).random(len(edges)) < 0.95], 0)
print(json.dumps({"fresh": fresh, "seconds": seconds, "gigabytes": peak, "compiled": len(compilations)}))
