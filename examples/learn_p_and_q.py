"""Learn p and q from many small graphs, by gradient ascent on their exact evidence."""

import jax
import optax

import sbmjax as sbm

keys = jax.random.split(jax.random.key(0), 200)
graphs = sbm.Graph.stack([sbm.simulate.planted([4, 4], 0.8, 0.15, key=key)[0] for key in keys])
optimizer = optax.adam(0.1)


def loss(logits):
    model = sbm.PlantedPartition(*jax.nn.sigmoid(logits), sbm.FixedSizes([4, 4]))
    return -jax.vmap(lambda graph: sbm.Exact().fit(model, graph).log_evidence)(graphs).mean()


@jax.jit
def step(logits, state):
    updates, state = optimizer.update(jax.grad(loss)(logits), state)
    return optax.apply_updates(logits, updates), state


logits = jax.numpy.array([0.2, -0.2])
state = optimizer.init(logits)
for _ in range(100):
    logits, state = step(logits, state)
p, q = jax.nn.sigmoid(logits).tolist()
print(f"p = {p:.3f} and q = {q:.3f}, for true values of 0.8 and 0.15.")
assert abs(p - 0.8) < 0.04
assert abs(q - 0.15) < 0.04
