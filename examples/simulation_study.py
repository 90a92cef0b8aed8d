"""A whole simulation study in one compiled program: how does the posterior mass of the truth grow with p?"""

import jax
import numpy as np

import sbmjax as sbm


def replicate(p, key):
    graph, truth = sbm.simulate.planted([5, 5], p, 0.1, key=key, max_edges=45)
    posterior = sbm.Exact().fit(sbm.PlantedPartition(p, 0.1, sbm.SizeWindow(2)), graph)
    return posterior.mass(truth)


@jax.jit
def study(values, key):
    keys = jax.random.split(key, 200)
    return jax.vmap(lambda p: jax.vmap(lambda key: replicate(p, key))(keys).mean())(values)


values = np.array([0.3, 0.5, 0.7, 0.9])
masses = np.asarray(study(values, jax.random.key(0)))
for p, mass in zip(values, masses, strict=True):
    print(f"p = {p}: mean mass of the true partition {mass:.3f}")
assert np.all(np.diff(masses) > 0.05)
assert masses[-1] > 0.95
