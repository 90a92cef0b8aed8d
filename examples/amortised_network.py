"""Train a graph network on the ELBO of a batch of graphs, with no labels. It then labels unseen graphs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import sbmjax as sbm

MODEL = sbm.PlantedPartition(0.5, 0.08, blocks=2)


class Network(eqx.Module):
    """Random features, mixed with the neighbours' by the same layer several times, and read out as logits."""

    mix: eqx.nn.Linear
    read: eqx.nn.Linear

    def __call__(self, graph, key):
        def layer(features, _):
            both = jnp.concatenate([features, graph.neighbor_sum(features) / 6], 1)
            mixed = jnp.tanh(jax.vmap(self.mix)(both))
            return jax.nn.standardize(mixed, axis=0), None

        features, _ = jax.lax.scan(layer, jax.random.normal(key, (graph.size, 8)), length=10)
        return jax.vmap(self.read)(features)


def graphs_and_truths(seed, count):
    graphs, truths = zip(
        *(sbm.simulate.planted([20, 20], 0.5, 0.08, key=key) for key in jax.random.split(jax.random.key(seed), count)),
        strict=True,
    )
    return sbm.Graph.stack(graphs), truths


@eqx.filter_jit
def train(network, state, graphs, key):
    def loss(network):
        logits = jax.vmap(network)(graphs, jax.random.split(key, 16))
        return -jax.vmap(lambda graph, logits: sbm.elbo(MODEL, graph, logits=logits))(graphs, logits).mean()

    updates, state = optimizer.update(eqx.filter_grad(loss)(network), state)
    return eqx.apply_updates(network, updates), state


network = Network(eqx.nn.Linear(16, 8, key=jax.random.key(0)), eqx.nn.Linear(8, 2, key=jax.random.key(1)))
optimizer, (graphs, _) = optax.adam(0.02), graphs_and_truths(2, 16)
state = optimizer.init(eqx.filter(network, eqx.is_array))
for key in jax.random.split(jax.random.key(3), 200):
    network, state = train(network, state, graphs, key)

unseen, truths = graphs_and_truths(4, 16)
labels = jax.jit(jax.vmap(network.__call__))(unseen, jax.random.split(jax.random.key(5), 16)).argmax(-1)
wrong = sum(map(sbm.partitions.hamming, labels, truths, strict=True)) / labels.size
print(f"On unseen graphs the network mislabels {wrong:.1%} of the nodes.")
assert wrong < 0.1
