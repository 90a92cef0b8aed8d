"""Latouche and Robin's analysis of 196 French political blogs. Saves french_blogs.png.

python french_blogs.py EDGE_LIST
"""

import argparse

import jax
import matplotlib.pyplot as plt

import sbmjax as sbm

# The paper's posterior mean counts.
PUBLISHED = {
    "2-star": 39722,
    "triangle": 4513,
    "4-path": 968364,
    "3-star": 428868,
    "square": 74534,
    "paw": 397054,
    "diamond": 87850,
    "4-clique": 8819,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="the links, with the blogs numbered from 0 to 195")
graph, key = sbm.read_graph(parser.parse_args().file, nodes=range(196)), jax.random.key(0)
posterior = sbm.fit(sbm.BlockModel(edge_prior=(1, 1)), graph, sbm.ModelAveragedGraphon(), key=key)
print(posterior)

observed, graphon = sbm.motif_counts(graph), posterior.graphon
print(f"\n{'motif':<10}{'observed':>10}{'expected':>10}{'std':>10}{'published':>11}")
for name, published in PUBLISHED.items():
    motif = graphon.motif(name)
    print(
        f"{name:<10}{observed[name]:>10,}{motif.expected_count:>10,.0f}{motif.expected_count_std:>10,.0f}{published:>11,}"
    )
    assert abs(motif.expected_count / published - 1) < 0.15

figure, axes = plt.subplots(2, 2, figsize=(11, 9), layout="constrained")
sbm.plot.graphon(posterior, "mean", ax=axes[0, 0])
sbm.plot.graphon(posterior, "std", ax=axes[0, 1])
sbm.plot.weights(posterior, ax=axes[1, 0])
sbm.plot.fit_check(sbm.check_fit(posterior, key=key), ax=axes[1, 1])
figure.savefig("french_blogs.png", dpi=90)
