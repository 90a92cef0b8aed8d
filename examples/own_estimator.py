"""An estimator of your own, run through `compare` and `theory.verify` with no registration."""

import jax
import jax.numpy as jnp

import sbmjax as sbm


class Spectral:
    """Two equal blocks, by the leading eigenvector of the centred adjacency matrix."""

    def fit(self, model, graph, *, key):
        def step(vector, _):
            vector = graph.neighbor_sum(vector - vector.mean()) + vector
            return vector / jnp.linalg.norm(vector), None

        vector, _ = jax.lax.scan(step, jax.random.normal(key, (graph.size,)), length=50)
        labels = (jnp.argsort(jnp.argsort(vector)) >= graph.size // 2).astype(int)
        return sbm.Posterior.from_draws(model, graph, labels[None], method="Spectral")


key = jax.random.key(0)
model = sbm.PlantedPartition(0.9, 0.1, sbm.SizeWindow(2))
graph, truth = sbm.simulate.planted([7, 7], 0.9, 0.1, key=key)
table = sbm.compare(model, graph, [Spectral(), sbm.Exact()], key=key, truth=truth)
report = sbm.theory.verify(model, Spectral(), 14, replicates=200, key=key)
print(table.to_string(), report, sep="\n\n")
assert (table["nmi"] == 1).all()
assert report.holds
