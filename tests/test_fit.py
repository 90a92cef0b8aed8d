"""The door: awkward graphs, statuses, compilation and progress."""

import jax
import networkx as nx
import numpy as np
import pytest

import sbmjax as sbm
from benchmarks import workloads
from sbmjax import fitting
from sbmjax.graphs import buckets
from sbmjax.partitions import hamming
from tests.oracles import sampled

KEY = jax.random.key(0)
TWO_CLIQUES = nx.disjoint_union(nx.complete_graph(5), nx.complete_graph(5))
AWKWARD = {
    "one node": nx.empty_graph(1),
    "no edges": nx.empty_graph(5),
    "one edge": nx.path_graph(2),
    "isolated first": nx.disjoint_union(nx.empty_graph(1), nx.complete_graph(3)),
    "isolated last": nx.disjoint_union(nx.complete_graph(3), nx.empty_graph(1)),
    "complete": nx.complete_graph(9),
    "two cliques": TWO_CLIQUES,
    "large and empty": nx.empty_graph(60),
    "large star": nx.star_graph(59),
    "matching": nx.Graph([(2 * i, 2 * i + 1) for i in range(30)]),
}


@pytest.mark.parametrize(
    "kind", sampled([sbm.BlockModel, sbm.PlantedPartition, sbm.DegreeCorrected], sbm.DegreeCorrected)
)
def test_every_accessor_works_on_awkward_graphs(kind):
    for name, graph in AWKWARD.items():
        posterior, size = sbm.fit(kind(), graph, key=KEY), len(graph)
        assert set(posterior.labels.tolist()) == set(range(posterior.num_blocks)), name
        np.testing.assert_allclose(np.asarray(posterior.membership).sum(1), np.ones(size), 1e-6, err_msg=name)
        assert posterior.num_blocks_probs.shape == (size + 1,), name
        assert np.sum(np.asarray(posterior.num_blocks_probs)[1:]) == pytest.approx(1), name
        assert np.isfinite(posterior.connectivity).all(), name
        assert -np.inf < float(posterior.log_evidence) <= 1e-6, name
        assert list(posterior.to_frame().index) == list(graph), name
        assert "nan" not in str(posterior), name


@pytest.mark.parametrize(("size", "evidence"), [(5, -np.log(11)), (1, 0)])
def test_evidence_with_nothing_to_fit(size, evidence):
    posterior = sbm.fit(sbm.BlockModel(1, (1, 1)), nx.empty_graph(size), key=KEY)
    assert posterior.log_evidence == pytest.approx(evidence, abs=1e-6)


def test_a_component_may_stay_empty():
    posterior = sbm.fit(sbm.BlockModel(3, (1, 1)), TWO_CLIQUES, key=KEY)
    assert (posterior.membership.shape, posterior.connectivity.shape, posterior.num_blocks) == ((10, 3), (3, 3), 2)
    assert "1 of the 3 components stayed empty" in str(posterior)


@pytest.mark.parametrize(("blocks", "components"), [(range(3, 6), {3, 4, 5}), (4, {4}), ([1, 7], {1, 7}), (1, {1})])
def test_only_allowed_numbers_of_components_are_fitted(blocks, components):
    posterior = sbm.fit(sbm.BlockModel(blocks, (1, 1)), nx.barbell_graph(6, 0), key=KEY)
    assert posterior.diagnostics["components"].item() == posterior.membership.shape[1]
    assert posterior.membership.shape[1] in components
    assert len(posterior.num_blocks_probs) == max(components) + 1


def test_certain_probabilities(x64):
    model = sbm.PlantedPartition(1.0, 0.0)
    assert hamming(sbm.fit(model, TWO_CLIQUES, key=KEY).labels, np.arange(10) // 5) == 0
    assert sbm.fit(model, nx.disjoint_union(nx.complete_graph(3), nx.empty_graph(2)), key=KEY).num_blocks == 3
    with pytest.raises(ValueError, match="not finite"):
        sbm.fit(model, nx.path_graph(10), key=KEY)


@pytest.mark.exhaustive
def test_the_search_grows_past_its_first_width():
    posterior = sbm.fit(sbm.PlantedPartition(0.99, 0.001), nx.caveman_graph(150, 4), key=KEY)
    assert hamming(posterior.labels, np.arange(600) // 4) == 0


def test_running_out_of_steps_warns():
    with pytest.warns(RuntimeWarning, match="ran out of steps"):
        posterior = sbm.fit(sbm.BlockModel(), TWO_CLIQUES, sbm.Variational(max_rounds=2), key=KEY)
    assert "NOT converged" in str(posterior)


def test_similar_graphs_compile_nothing_new(compilations, monkeypatch):
    monkeypatch.setattr(buckets, "_buckets", [])
    for size, blocks, p in (1000, 4, 0.05), (1080, 3, 0.04), (900, 5, 0.06):
        compilations.clear()
        edges, _ = workloads.planted(size, blocks, 16, 4, seed=size)
        named = [(f"{size}-{i}", f"{size}-{j}") for i, j in edges.tolist()]
        posterior = sbm.fit(sbm.PlantedPartition(p, 0.005), named, key=KEY)
        assert len(posterior.to_frame()) == size
        assert f"{blocks} blocks" in str(posterior)
        assert bool(compilations) == (size == 1000)


@pytest.mark.exhaustive
def test_the_result_does_not_depend_on_the_bucket(monkeypatch):
    graph, results = sbm.Graph.from_edges(workloads.planted(1000, 4, 8, 5)[0]), []
    for earlier in [], [(1504, 3500)]:
        monkeypatch.setattr(buckets, "_buckets", earlier)
        results.append(sbm.fit(sbm.DegreeCorrected(), graph, key=KEY))
        assert len(earlier) == 1
    np.testing.assert_allclose(results[0].membership, results[1].membership, atol=1e-4)


def test_a_users_own_estimator_gets_the_graph_unpadded_and_names_back():
    class ByDegree:
        def fit(self, model, graph, *, key):
            membership = jax.nn.one_hot((graph.degrees > 1).astype(int), 2)
            return jax.jit(sbm.Posterior.from_membership)(model, graph, membership)

    frame = sbm.fit(sbm.BlockModel(), [("hub", "a"), ("hub", "b")], ByDegree(), key=KEY).to_frame()
    assert frame["block"].to_dict() == {"hub": 1, "a": 0, "b": 0}


def test_progress_shows_only_when_wanted(capsys, monkeypatch):
    monkeypatch.setattr(fitting, "_SECONDS_BEFORE_PROGRESS", 0)
    sbm.fit(sbm.BlockModel(), TWO_CLIQUES, key=KEY)
    assert capsys.readouterr().err == ""
    sbm.fit(sbm.BlockModel(), TWO_CLIQUES, key=KEY, progress=True)
    assert "searching: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sbm.fit(TWO_CLIQUES, sbm.BlockModel(), key=KEY), "first argument must be a model"),
        (lambda: sbm.fit(sbm.BlockModel(), TWO_CLIQUES, sbm.Variational, key=KEY), r"Variational\(\)"),
        (lambda: sbm.fit(sbm.BlockModel(), TWO_CLIQUES, key=0), "jax.random.key"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()
