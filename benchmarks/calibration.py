"""Simulation-based calibration at 200 nodes, with the truth drawn from the prior. Prints a Markdown table.

python benchmarks/calibration.py [REPLICATES]
"""

import sys
import warnings

import jax
import numpy as np
from scipy import stats

import sbmjax as sbm

# Weak enough that many nodes, and often the number of blocks, are in doubt.
MODEL, NODES = sbm.PlantedPartition((30, 170), (10, 190), blocks=range(1, 5)), 200
DRAWS, BINS = 19, 5


def calibrate(estimator, replicates):
    """P-values for the truth's ranks among draws being uniform, and how often events given about 0.9 happened."""
    rng, ranks, events = np.random.default_rng(0), [], []
    first, second = np.triu_indices(NODES, 1)
    for key in jax.random.split(jax.random.key(0), replicates):
        graph_key, fit_key, draw_key = jax.random.split(key, 3)
        graph, truth = jax.jit(sbm.simulate.from_prior, static_argnums=1, static_argnames="max_edges")(
            MODEL, NODES, key=graph_key, max_edges=6000
        )
        with warnings.catch_warnings(action="ignore"):
            posterior = sbm.fit(MODEL, graph.to_scipy(), estimator, key=fit_key)
        # The same shape every time, so that this compiles once.
        labellings = np.vstack([truth, posterior.sample(DRAWS, key=draw_key)])
        values = np.array(
            [
                (sbm.log_joint(MODEL, graph, labels), len(set(labels)), np.bincount(labels).max())
                for labels in labellings
            ]
        )
        values = values.round(2) + 1e-3 * rng.random(values.shape)  # ties fall at random
        ranks.append((values[1:] < values[0]).sum(0))
        together, truly = np.asarray(posterior.same_block(first, second)), labellings[0][first] == labellings[0][second]
        chances, happened = np.maximum(together, 1 - together), truly == (together > 0.5)
        chosen = abs(chances - 0.9) < 0.05
        events.append((chosen.sum(), chances[chosen].sum(), happened[chosen].sum()))
    count, stated, happened = np.array(events, float).T
    tallies = [np.bincount(column * BINS // (DRAWS + 1), minlength=BINS) for column in np.array(ranks).T]
    return {
        "rank p-values": dict(
            zip(["log joint", "blocks", "largest block"], stats.chisquare(tallies, axis=1).pvalue, strict=True)
        ),
        "stated": stated.sum() / count.sum(),
        "happened": happened.sum() / count.sum(),
        "error": np.sqrt(((happened - stated) ** 2).sum()) / count.sum(),  # pairs of one graph are not independent
    }


if __name__ == "__main__":
    print(
        "| estimator | uniform ranks: p for log joint | blocks | largest block | stated | happened |\n| --- |"
        + " ---: |" * 5
    )
    for estimator in sbm.Gibbs(chains=2, draws=64, max_sweeps=1500), sbm.Variational():
        outcome = calibrate(estimator, int(sys.argv[1]) if len(sys.argv) > 1 else 200)
        cells = [f"{value:.2g}" for value in outcome["rank p-values"].values()]
        cells += [f"{outcome['stated']:.3f}", f"{outcome['happened']:.3f} ± {outcome['error']:.3f}"]
        print("|", " | ".join([type(estimator).__name__, *cells]), "|", flush=True)
