"""The simulation study of Latouche and Robin: the median error of the graphon W(u, v) = rho lambda^2 (uv)^(lambda - 1).

python graphon_study.py [GRAPHS]
"""

import sys

import jax
import numpy as np

import sbmjax as sbm

NODES, DENSITY, GRAPHS = 316, 0.1, int(sys.argv[1]) if len(sys.argv) > 1 else 20
PAPER = {1: 0.001, 2: 0.027, 3: 0.045}  # read from its figure
u, v = np.meshgrid(*[(np.arange(100) + 0.5) / 100] * 2)

print("| lambda | the paper | BlockModel | DegreeCorrected |\n| --- | ---: | ---: | ---: |")
for concentration, published in PAPER.items():

    def w(u, v, concentration=concentration):
        return DENSITY * concentration**2 * (u * v) ** (concentration - 1)

    errors = []
    for key in jax.random.split(jax.random.key(concentration), GRAPHS):
        graph, _ = sbm.simulate.w_graph(NODES, w, key=key)
        fits = [
            sbm.fit(model, graph, sbm.ModelAveragedGraphon(), key=key)
            for model in (sbm.BlockModel(), sbm.DegreeCorrected())
        ]
        errors.append([np.sqrt(np.mean((fit.graphon.mean(u, v) - w(u, v)) ** 2)) for fit in fits])
    steps, smooth = np.median(errors, axis=0)
    print(f"| {concentration} | {published} | {steps:.4f} | {smooth:.4f} |", flush=True)
    assert concentration == 1 or smooth < steps < published
