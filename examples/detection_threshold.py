"""Accuracy across the Kesten-Stigum threshold, for each estimator. Saves detection_threshold.png."""

import warnings

import jax
import matplotlib.pyplot as plt
import numpy as np

import sbmjax as sbm

NODES, DEGREE = 4000, 4
ratios = np.array([0.5, 1, 1.5, 2, 2.5, 3])  # of signal to noise; below 1, no method beats chance on a large graph
estimators = [
    sbm.BeliefPropagation(),
    sbm.Gibbs(draws=128, max_sweeps=700),
    sbm.Variational(),
    sbm.GradientAscent(),
    sbm.ModelAveragedGraphon(),
]
accuracy = {type(estimator).__name__: [] for estimator in estimators}
for ratio, key in zip(ratios, jax.random.split(jax.random.key(0), len(ratios)), strict=True):
    gap = np.sqrt(ratio * DEGREE)
    graph, truth = sbm.simulate.planted([NODES // 2] * 2, (DEGREE + gap) / NODES, (DEGREE - gap) / NODES, key=key)
    for estimator, found in zip(estimators, accuracy.values(), strict=True):
        with warnings.catch_warnings(action="ignore"):  # near the threshold, chains mix slowly and say so
            labels = sbm.fit(sbm.BlockModel(range(1, 4)), graph, estimator, key=key).labels
        found.append(1 - sbm.partitions.hamming(labels, truth) / NODES)

figure, ax = plt.subplots(layout="constrained")
for (name, found), color, marker in zip(accuracy.items(), sbm.plot.style.COLORS, "osD^v", strict=False):
    ax.plot(ratios, found, marker=marker, color=color, label=name)
ax.axvline(1, color="grey", linestyle=":")
ax.set(xlabel="signal-to-noise ratio", ylabel="share of nodes labelled correctly")
ax.legend()
figure.savefig("detection_threshold.png", dpi=110)
assert accuracy["BeliefPropagation"][0] < 0.55 < 0.7 < accuracy["BeliefPropagation"][2]
assert accuracy["Variational"][2] < 0.55
