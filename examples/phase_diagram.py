"""Where exact recovery happens, with the region in which it is certified drawn over it. Saves phase_diagram.png."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import sbmjax as sbm

NODES, PRIOR = 14, sbm.SizeWindow(2)


def mass_of_truth(p, q, key):
    graph, truth = sbm.simulate.planted([NODES // 2] * 2, p, q, key=key, max_edges=NODES * (NODES - 1) // 2)
    posterior = sbm.Exact().fit(model := sbm.PlantedPartition(p, q, PRIOR), graph)
    return jax.numpy.exp(sbm.log_joint(model, graph, truth) - posterior.log_evidence)


def certified_mass(p, q):
    return 1 - sbm.theory.recovery_bound(sbm.PlantedPartition(p, q, PRIOR), NODES).value


coarse, fine = np.meshgrid(*[np.linspace(0.05, 0.95, 10)] * 2), np.meshgrid(*[np.linspace(0.005, 0.995, 100)] * 2)
replicates = jax.jit(jax.vmap(mass_of_truth, (None, None, 0)))
keys = jax.random.split(jax.random.key(0), 20)
observed = np.vectorize(lambda p, q: np.mean(np.asarray(replicates(p, q, keys))))(*coarse)
certified = jax.jit(jax.vmap(jax.vmap(certified_mass)))

figure, ax = plt.subplots(layout="constrained")
figure.colorbar(
    ax.pcolormesh(*coarse, observed, cmap="cividis", vmin=0, vmax=1), label="mean posterior mass of the truth"
)
ax.contourf(*fine, certified(*fine), [0.95, 1.01], colors="none", hatches=["//"])
ax.contour(*fine, certified(*fine), [0.95], colors="black")
ax.set(xlabel="p", ylabel="q", aspect="equal", title=f"Exact recovery on {NODES} nodes; hatched: 0.95 is certified")
figure.savefig("phase_diagram.png", dpi=110)
inside = np.asarray(certified(*coarse)) >= 0.95
assert inside.any()
assert observed[inside].mean() >= 0.95
