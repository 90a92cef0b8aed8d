"""Which edges does "two blocks, not one" rest on? Ask the gradient, and check it by really removing each edge."""

import jax
import networkx as nx
import numpy as np

import sbmjax as sbm

friends = nx.Graph(
    [(0, 1), (0, 2), (0, 3), (1, 2), (2, 3), (3, 4), (4, 5), (4, 6), (5, 6), (5, 7), (6, 7), (7, 8), (2, 7)]
)
matrix, (first, second) = nx.to_numpy_array(friends, nodelist=range(9)), np.array(friends.edges).T


def log_odds(matrix):
    two, one = (sbm.Exact().fit(sbm.BlockModel(blocks, (1, 1)), sbm.as_graph(matrix)).log_evidence for blocks in (2, 1))
    return two - one


def without(i, j):
    return log_odds(jax.numpy.asarray(matrix).at[i, j].set(0).at[j, i].set(0))


whole, slopes = jax.jit(jax.value_and_grad(log_odds))(matrix)
predicted = np.asarray(slopes + slopes.T)[first, second]  # an edge is two entries
actual = np.asarray(whole - jax.jit(jax.vmap(without))(first, second))
for at in np.argsort(-predicted):
    print(f"edge {first[at]}-{second[at]}: gradient {predicted[at]:+.2f}, loss on removal {actual[at]:+.2f}")
assert np.corrcoef(predicted, actual)[0, 1] > 0.9
assert set(np.argsort(predicted)[:2]) == set(np.argsort(actual)[:2])  # the two that cross between the blocks
