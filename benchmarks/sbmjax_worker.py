"""Fits one graph in a fresh process: once to compile, then once for each key. Prints one JSON line.

python sbmjax_worker.py MODEL EDGES.npy NODES KEYS LABELS.npy
"""

import time

START = time.perf_counter()

import json  # noqa: E402
import re  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

import jax  # noqa: E402
import numpy as np  # noqa: E402

import sbmjax as sbm  # noqa: E402

name, edges_file, nodes, keys, labels_file = sys.argv[1:]
model, edges = getattr(sbm, name)(), np.load(edges_file)
compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: compilations.append(details) if event.endswith("backend_compile_duration") else None
)


def fit(edges, seed):
    """From an array of edges to labels, as a user would go."""
    start = time.perf_counter()
    posterior = sbm.fit(model, sbm.Graph.from_edges(edges, int(nodes)), key=jax.random.key(seed))
    return np.asarray(posterior.labels), time.perf_counter() - start


fit(edges, 0)
fresh = time.perf_counter() - START
peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
labels, seconds = zip(*(fit(edges, seed) for seed in range(int(keys))), strict=True)
np.save(labels_file, labels)
compilations.clear()
if len(edges) < 500_000:
    fit(edges[np.random.default_rng(0).random(len(edges)) < 0.95], 0)
print(
    json.dumps(
        {"fresh": fresh, "seconds": seconds, "gigabytes": int(peak[1]) * 1024 / 1e9, "compiled": len(compilations)}
    )
)
