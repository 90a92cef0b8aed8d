"""The error of edge probabilities on graphons that are no product, beside two methods that fit no model.

They are those of Chatterjee, "Matrix estimation by universal singular value thresholding", and of Zhang, Levina and
Zhu, "Estimating network edge probabilities by neighbourhood smoothing".
"""

import jax
import jax.numpy as jnp
import numpy as np
from report import row, table

import sbmjax as sbm

NODES, GRAPHS = 500, 5


def block_of(u):
    return jnp.searchsorted(jnp.array([0.15, 0.35, 0.65]), u)


GRAPHONS = {
    "blocks": lambda u, v: jnp.where(block_of(u) == block_of(v), 0.2 + 0.1 * block_of(u), 0.06),
    "a band": lambda u, v: 0.03 + 0.6 * jnp.exp(-(((u - v) / 0.12) ** 2)),
    "smooth, full rank": lambda u, v: 1 / (1 + jnp.exp(2.5 - 4 * jnp.minimum(u, v) + 2 * jnp.abs(u - v))),
    "blocks, uneven degrees": lambda u, v: (
        (0.2 + 3 * u % 1) * (0.2 + 3 * v % 1) * jnp.where(3 * u // 1 == 3 * v // 1, 0.4, 0.05)
    ),
}


def thresholded(matrix):
    """With the threshold scaled by the graph's own variance, which suits these graphs better than the universal one."""
    values, vectors = np.linalg.eigh(matrix)
    kept = abs(values) >= 2.01 * np.sqrt(len(matrix) * matrix.var())
    return np.clip((vectors[:, kept] * values[kept]) @ vectors[:, kept].T, 0, 1)


def smoothed(matrix):
    squared, size = matrix @ matrix / len(matrix), len(matrix)
    distances = np.empty_like(matrix)
    for node in range(size):
        gaps = abs(squared - squared[node])
        gaps[:, node] = gaps[range(size), range(size)] = 0
        distances[node] = gaps.max(1)
    np.fill_diagonal(distances, np.inf)
    near = distances <= np.quantile(np.sort(distances)[:, :-1], np.sqrt(np.log(size) / size), axis=1, keepdims=True)
    estimate = near @ matrix / near.sum(1, keepdims=True)
    return (estimate + estimate.T) / 2


def errors_and_coverage(w, key):
    graph, positions = sbm.simulate.w_graph(NODES, w, key=key)
    (first, second), matrix = np.triu_indices(NODES, 1), graph.to_scipy().toarray()
    truth = np.asarray(w(positions[first], positions[second]))
    fits = [
        sbm.fit(model, graph, sbm.ModelAveragedGraphon(), key=key)
        for model in (sbm.BlockModel(), sbm.DegreeCorrected())
    ]
    best = max(fits, key=lambda fit: fit.log_evidence)
    estimates = (
        thresholded(matrix)[first, second],
        smoothed(matrix)[first, second],
        best.edge_probability(first, second),
    )
    # A graphon is known only up to rearrangement, so a band is read at the estimated positions of two nodes.
    some, graphon = np.random.default_rng(0).choice(len(first), 150), best.graphon
    places = graphon.positions()["mean"].to_numpy()
    low, high = graphon.quantile([[0.05], [0.95]], places[first[some]], places[second[some]])
    errors = [1e3 * np.mean((np.asarray(estimate) - truth) ** 2) for estimate in estimates]
    return *errors, best is fits[1], np.mean((low <= truth[some]) & (truth[some] <= high))


table(
    "mean squared error x 1,000", "thresholding", "smoothing", "sbmjax", "`DegreeCorrected` chosen", "90% bands cover"
)
for name, w in GRAPHONS.items():
    *errors, corrected, coverage = np.mean(
        [errors_and_coverage(w, key) for key in jax.random.split(jax.random.key(0), GRAPHS)], 0
    )
    row(name, *(f"{error:.2f}" for error in errors), f"{corrected:.0%}", f"{coverage:.0%}")
