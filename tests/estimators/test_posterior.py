import itertools
import pickle

import jax
import numpy as np
import pytest
from scipy import stats

import sbmjax as sbm
from sbmjax.partitions import hamming
from tests.oracles import BRIDGE, TWO_TRIANGLES

KEY = jax.random.key(0)
UNIFORM = sbm.BlockModel(range(1, 4), edge_prior=(1, 1))
GRAPH = sbm.Graph.from_edges(TWO_TRIANGLES)
SOFT = np.array([[1, 0, 0], [0.9, 0.1, 0], [0.6, 0.1, 0.3], [0.2, 0.8, 0], [0, 1, 0], [0, 1, 0]])


def test_pairs_are_counted_without_the_diagonal():
    posterior = sbm.Posterior.from_membership(UNIFORM, GRAPH, np.eye(2)[[0, 0, 0, 1, 1, 1]])
    np.testing.assert_allclose(posterior.connectivity, [[4 / 5, 1 / 11], [1 / 11, 4 / 5]], 1e-6)
    np.testing.assert_allclose(posterior.edge_probability(0, [0, 1, 5]), [0, 4 / 5, 1 / 11], 1e-6)


def test_a_block_with_no_pairs_keeps_its_prior():
    graph = sbm.Graph.from_edges([(0, 1), (1, 2), (0, 2), (2, 3)])
    assert sbm.Posterior.from_membership(UNIFORM, graph, np.eye(2)[[0, 0, 0, 1]]).connectivity[1, 1] == 0.5


def test_rounded_memberships_do_not_raise_the_bound():
    whole, rounded = (sbm.Posterior.from_membership(UNIFORM, GRAPH, np.full((6, 1), value)) for value in (1, 0.99))
    assert rounded.log_evidence == whole.log_evidence


def test_an_empty_block_moves_to_the_end():
    posterior = sbm.Posterior.from_membership(sbm.BlockModel(3, (1, 1)), GRAPH, np.eye(3)[[0, 0, 0, 2, 2, 2]])
    assert (posterior.labels.tolist(), posterior.num_blocks) == ([0, 0, 0, 1, 1, 1], 2)
    assert posterior.membership.sum(0).tolist() == [3, 3, 0]
    np.testing.assert_allclose(np.diag(posterior.connectivity), [0.8, 0.8, 0.5], 1e-6)
    assert "1 of the 3 components stayed empty" in str(posterior)


def test_questions_of_independent_memberships_match_enumeration(x64):
    posterior = sbm.Posterior.from_membership(UNIFORM, GRAPH, SOFT)
    labellings = np.array(list(itertools.product(range(3), repeat=6)))
    chances = SOFT[np.arange(6), labellings].prod(1)
    labellings, chances = labellings[chances > 0], chances[chances > 0]
    blocks = [len(set(labels)) for labels in labellings]
    np.testing.assert_allclose(posterior.num_blocks_probs, np.bincount(blocks, chances), atol=1e-6)
    np.testing.assert_allclose(
        posterior.same_block(2, np.arange(6)), chances @ (labellings == labellings[:, 2:3]), 1e-6
    )
    for target, radius in itertools.product([list("bbbaaa"), [0, 0, 2, 1, 1, 1]], [0, 1, 6]):
        within = [hamming(labels, target) <= radius for labels in labellings]
        assert posterior.mass(target, radius) == pytest.approx(chances @ within, rel=1e-5)
    draws = np.asarray(posterior.sample(20_000, key=KEY))
    counts = (draws[:, None] == labellings[None]).all(2).sum(0)
    assert stats.chisquare(counts, 20_000 * chances).pvalue > 1e-5


@pytest.mark.parametrize("jit", [False, True])
def test_draws_are_aligned_whatever_their_blocks_are_called(jit, x64):
    draws = np.array([[5, 5, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1], [9, 9, 9, 4, 4, 4], [2, 1, 1, 0, 0, 0]])

    def build(draws):
        return sbm.Posterior.from_draws(UNIFORM, GRAPH, draws)

    posterior = (jax.jit(build) if jit else build)(draws)
    assert posterior.labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert posterior.membership[:3].tolist() == [[0.75, 0, 0.25], [1, 0, 0], [0.75, 0.25, 0]]
    assert posterior.num_blocks_probs.tolist() == [0, 0, 0.75, 0.25]
    assert posterior.same_block([0, 2], [1, 3]).tolist() == [0.75, 0.25]
    assert (posterior.mass(posterior.labels), posterior.mass(posterior.labels, 1)) == (0.5, 1)
    assert posterior.edge_probability(4, 5) == pytest.approx((4 / 8 + 3 * 4 / 5) / 4)
    assert all(min(hamming(one, draw) for draw in draws) == 0 for one in posterior.sample(5, key=KEY))
    assert "log evidence  none" in str(posterior)


def test_degree_corrected_connectivity_counts_edges():
    graph, labels = sbm.simulate.planted([150, 150], 0.06, 0.01, key=KEY)
    posterior = sbm.Posterior.from_membership(sbm.DegreeCorrected(), graph, np.eye(2)[labels])
    arcs = np.eye(2)[labels].T @ (graph.to_scipy() @ np.eye(2)[labels])
    np.testing.assert_allclose(posterior.connectivity, arcs / (1 + np.eye(2)), atol=1.5)
    chances = posterior.edge_probability(*np.triu_indices(300, 1))
    assert -np.log1p(-chances).sum() == pytest.approx(graph.num_edges, rel=0.02)


def test_results_by_name_survive_pickling():
    graph = sbm.as_graph([(f"<{i}>", f"<{j}>") for i, j in BRIDGE])
    frame = pickle.loads(pickle.dumps(sbm.Posterior.from_membership(UNIFORM, graph, SOFT))).to_frame()
    assert frame.loc["<3>"].tolist() == [1, pytest.approx(0.8)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda posterior: posterior.same_block(0, 6), "out of range"),
        (lambda posterior: posterior.edge_probability(-1, 0), "out of range"),
        (lambda posterior: posterior.same_block("a", "b"), "graph.index"),
        (lambda posterior: posterior.mass([0, 1]), "wrong length"),
        (lambda posterior: posterior.mass([0] * 6, -1), "at least 0"),
        (lambda posterior: posterior.sample(10**12, key=KEY), "too large"),
        (lambda posterior: posterior.from_membership(UNIFORM, GRAPH, SOFT / 2), "sum to 1"),
        (lambda posterior: posterior.from_draws(UNIFORM, GRAPH, [0] * 6), "shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(sbm.Posterior.from_membership(UNIFORM, GRAPH, SOFT))
