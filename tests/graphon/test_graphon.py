import itertools
from dataclasses import replace

import jax
import networkx as nx
import numpy as np
import pytest
from scipy import special

import sbmjax as sbm
from sbmjax.estimators.results.distributions import Averaged
from sbmjax.graphon import MOTIFS, counts
from sbmjax.graphon.cells import cells
from sbmjax.graphon.motifs import Motif
from sbmjax.graphon.steps import StepFit, StepGraphon
from tests.oracles import cases, close

KEY = jax.random.key(0)


def averaged(given):
    fits = [
        StepFit(*(np.array(fit[name]) for name in ("a", "eta", "zeta")), np.ones((1, len(fit["a"]))))
        for fit in given["models"]
    ]
    return StepGraphon(fits, special.softmax([fit["ilvb"] for fit in given["models"]]), range(given.get("n", 1)))


@cases("graphon", "cells")
def test_cells(given, expected):
    for (u, v), chances in zip(given["points"], expected["cells"], strict=True):
        found = cells(np.array(given["a"], float), np.array([min(u, v)], float), np.array([max(u, v)], float))[0]
        np.testing.assert_allclose(found if u <= v else found.T, chances, atol=1e-8)


@pytest.mark.parametrize("shapes", [[30, 1, 2.5, 80, 0.5, 60], [1, 1, 1], [4000, 1, 6000, 300], [0.5, 9, 14, 1]])
def test_cells_on_a_grid_equal_those_of_its_points_alone(shapes):
    u, v = np.linspace(0, 1, 121)[np.array(np.triu_indices(121))]
    together = cells(np.array(shapes, float), u, v)
    for at in np.random.default_rng(0).choice(len(u), 60):
        np.testing.assert_allclose(together[at], cells(np.array(shapes, float), u[at, None], v[at, None])[0], atol=1e-8)


@cases("graphon", "beta_cdf")
def test_distribution_functions_with_huge_shapes(given, expected):
    found = [
        averaged({"models": [{"a": [1.0], "eta": [[a]], "zeta": [[b]], "ilvb": 0}]}).cdf(x, 0.5, 0.5)
        for a, b, x in given["a_b_x"]
    ]
    assert found == close(expected["cdf"], abs=1e-9)


@cases("graphon", "graphon")
def test_reference_graphons(given, expected):
    graphon, (u, v), tolerances = averaged(given), np.array(given["points"]).T, {"atol": 1e-8, "rtol": 1e-6}
    np.testing.assert_allclose(graphon.mean(u, v), expected["mean"], **tolerances)
    np.testing.assert_allclose(graphon.std(u, v), expected["sd"], **tolerances)
    for function, at, name in (
        (graphon.pdf, "w", "pdf"),
        (graphon.cdf, "w", "cdf"),
        (graphon.quantile, "levels", "quantiles"),
    ):
        np.testing.assert_allclose(function(given[at], u[:, None], v[:, None]), expected[name], **tolerances)
    draws = np.array([draw(u, v) for draw in graphon.sample(4000, key=KEY)])
    assert np.all(abs(draws.mean(0) - expected["mean"]) < 4.5 * np.array(expected["sd"]) / 4000**0.5)


@cases("graphon", "motif")
def test_reference_motifs(given, expected):
    graphon = averaged(given)
    for name, values in expected["motifs"].items():
        found, shape = graphon.motif(name), Motif.of(name)
        assert (found.mean, found.expected_count) == close((values["mean"], values["expected_count"]), abs=0)
        assert found.std**2 == close(values["var"], rel=1e-6, abs=0)
        assert [
            shape.probability([fit.shapes / fit.shapes.sum()] * shape.vertices, fit.means) for fit in graphon.fits
        ] == close(values["plug_in"], abs=0)
    assert graphon.motif(1 - np.eye(3)) == graphon.motif("triangle")


@pytest.mark.parametrize("tied", [False, True])
def test_motif_formulas_agree_with_draws(tied):
    linked = np.where(np.eye(6), 6.0, 2.0)
    fit, paw = StepFit(np.arange(1.0, 7), linked, 8 - linked, np.eye(6), tied), Motif.of("paw")
    graphon = StepGraphon([fit], [1.0], range(6))
    draws = graphon.sample(1500, key=KEY)
    values = [paw.probability([draw.shares] * 4, draw.connectivity) for draw in draws]
    assert abs(graphon.motif("paw").mean - np.mean(values)) < 4 * np.std(values) / 1500**0.5
    assert graphon.motif("paw").std == close(np.std(values), rel=0.15)
    middles = np.array([np.cumsum(draw.shares) - draw.shares / 2 for draw in draws])
    np.testing.assert_allclose(graphon.positions()["mean"], middles.mean(0), atol=0.015)


@cases("graphon", "counts")
def test_reference_counts(given, expected, request):
    if "graph" in given:
        graph = sbm.Graph.from_edges(given["graph"]["edges"], given["graph"]["n"])
    else:
        graph = sbm.read_graph(
            request.getfixturevalue("networks") / given["dataset"] / "edges.tsv", nodes=range(given["n"])
        )
    assert sbm.motif_counts(graph) == expected["counts"]
    assert sbm.log_joint(sbm.BlockModel(1, (1, 1)), graph, np.zeros(graph.size, int)) == close(
        expected["ilvb_one_block"], rel=1e-6
    )


@pytest.mark.parametrize("density", [0, 0.3, 0.7])
def test_counts_in_small_batches_match_brute_force(density, monkeypatch):
    monkeypatch.setattr(counts, "_PRODUCTS_A_BATCH", 7)
    graph = nx.gnp_random_graph(9, density, seed=1)
    for name, count in sbm.motif_counts(graph).items():
        placings = itertools.permutations(graph, Motif.of(name).vertices)
        found = {frozenset(frozenset((nodes[i], nodes[j])) for i, j in MOTIFS[name]) for nodes in placings}
        assert count == sum(all(graph.has_edge(*edge) for edge in edges) for edges in found)


def test_a_smooth_graphon_follows_a_smooth_degree_profile():
    def w(u, v):
        return 0.4 * u * v

    graph, positions = sbm.simulate.w_graph(316, w, key=KEY)
    posterior = sbm.Posterior.from_membership(sbm.DegreeCorrected(), graph, one_block := np.ones((316, 1)))
    fits = Averaged(one_block, one_block[None], np.ones(1), np.ones(1, int), np.array(0))
    posterior = replace(posterior, distribution=jax.device_put(fits))
    graphon, (u, v) = posterior.graphon, np.meshgrid(*[np.linspace(0.02, 0.98, 25)] * 2)
    assert np.sqrt(np.mean((graphon.mean(u, v) - w(u, v)) ** 2)) < 0.02
    low, high = graphon.quantile([[[0.05]], [[0.95]]], u, v)
    assert np.mean((low <= w(u, v)) & (w(u, v) <= high)) > 0.6
    np.testing.assert_allclose(graphon.cdf(high, u, v), 0.95, atol=0.01)
    assert np.trapezoid(graphon.pdf(np.linspace(0, 1, 500), 0.5, 0.5), dx=1 / 499) == close(1, abs=0.01)
    assert graphon.motif("triangle").expected_count == close(sbm.motif_counts(graph)["triangle"], rel=0.1)
    assert np.std(((found := graphon.positions())["mean"] - np.asarray(positions)) / found["std"]) == close(1, abs=0.35)
    predicted = sbm.check_fit(posterior, key=KEY, replicates=20).loc["edge", "median"]
    assert predicted == close(float(posterior.edge_probability(*np.triu_indices(316, 1)).sum()), rel=0.02)
    for call, message in [
        (lambda: graphon.mean(0.5, 1.2), r"v must lie in \[0, 1\]"),
        (lambda: posterior.motif(np.eye(2)), "loops"),
        (lambda: posterior.motif(1 - np.eye(7)), "limit is 6"),
        (lambda: posterior.motif("pentagon"), "No motif is named"),
        (
            lambda: sbm.Posterior.from_membership(posterior.model, graph, np.ones((316, 1))).graphon,
            "ModelAveragedGraphon",
        ),
        (lambda: sbm.fit(posterior.model, nx.DiGraph([(0, 1)]), sbm.ModelAveragedGraphon(), key=KEY), "directed=False"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_every_size_is_fitted_and_the_weights_follow_the_bounds():
    model, graph = sbm.BlockModel(range(1, 7), (1, 1)), sbm.as_graph(nx.barbell_graph(6, 0))
    posterior = sbm.fit(model, graph, sbm.ModelAveragedGraphon(), key=KEY)
    fits, bounds = posterior.distribution, np.asarray(posterior.diagnostics["bounds"])
    for fit, count in zip(np.asarray(fits.fits), fits.components.tolist(), strict=True):
        assert sbm.elbo(model, graph, logits=np.log(fit[:, :count] + 1e-30)) == close(bounds[count - 1], rel=1e-5)
    np.testing.assert_allclose(fits.weights, special.softmax(bounds)[np.asarray(fits.components) - 1], 1e-4)
    assert posterior.log_evidence == close(special.logsumexp(bounds) - np.log(6), rel=1e-6)
    assert (posterior.num_blocks, posterior.num_blocks_probs.argmax()) == (2, 2)
    assert all(np.all(np.diff(fit.means @ fit.shapes) >= -1e-12) for fit in posterior.graphon.fits)


def test_quantiles_at_the_very_ends():
    for shapes, end in ((9, 0.001), 1), ((0.001, 9), 0):
        graphon = averaged({"models": [{"a": [1.0], "eta": [[shapes[0]]], "zeta": [[shapes[1]]], "ilvb": 0}]})
        assert graphon.quantile([0, 0.4, 0.6, 1], 0.5, 0.5).tolist() == [0, end, end, 1]
