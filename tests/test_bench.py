"""Comparing, checking, plotting and handing results on."""

import io

import jax
import matplotlib
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import optax
import pytest
from sklearn.metrics import adjusted_rand_score

import sbmjax as sbm
from sbmjax import plot
from sbmjax.theory import Verification

matplotlib.use("Agg")
KEY = jax.random.key(0)
NAMES = [r"$\broken{$", "<script>", *"abcdef"]
NETWORK = nx.relabel_nodes(nx.barbell_graph(4, 0), dict(enumerate(NAMES)))
TRUTH = np.arange(8) // 4


class Fixed:
    def __init__(self, doubt):
        self.doubt = doubt

    def fit(self, model, graph, *, key):
        return sbm.Posterior.from_membership(model, graph, abs(np.eye(2)[TRUTH] - self.doubt))


def test_compare_ranks_only_what_is_comparable():
    models = [sbm.BlockModel(2, (1, 1)), sbm.PlantedPartition(0.9, 0.1, 2), sbm.BlockModel(sbm.FixedSizes([3, 3]))]
    table = sbm.compare(models, NETWORK, [sbm.Exact(), Fixed(0.0), Fixed(0.2)], key=KEY, truth=TRUTH)
    assert table["model"].unique().tolist() == ["BlockModel 1", "PlantedPartition", "BlockModel 2"]
    assert table["rank"].fillna(0).tolist() == [2, 1, 2, 1, 1, 2, 0, 0, 0]
    assert table["note"].str.contains("add up to 6").tolist() == [False] * 6 + [True] * 3
    assert table["nmi"][:6].tolist() == [1] * 6
    assert table["compile_seconds"][0] > 0 == table["compile_seconds"][2] < table["seconds"][2]
    assert table.head().attrs["posteriors"][0].method == "Exact"
    peeking = sbm.compare([models[0], sbm.BlockModel(2)], NETWORK, sbm.Exact(), key=KEY)
    assert (len(peeking), peeking["rank"].isna().all(), "nmi" in peeking) == (2, True, False)


def test_results_go_straight_into_other_libraries():
    posterior = sbm.fit(sbm.BlockModel(2), NETWORK, Fixed(0.1), key=KEY)
    assert posterior.communities() == [set(NAMES[:4]), set(NAMES[4:])]
    assert nx.community.modularity(NETWORK, posterior.communities()) > 0.4
    assert adjusted_rand_score(TRUTH, posterior.labels) == 1
    named = sbm.as_graph(nx.Graph([(0, 1, {"<b>": 1, "weight": 2})]))
    assert "&#x27;weight&#x27;" in sbm.Posterior.from_membership(sbm.BlockModel(), named, np.ones((2, 1)))._repr_html_()


@pytest.mark.parametrize(
    "optimizer",
    [
        pytest.param(optax.lbfgs(), marks=pytest.mark.exhaustive),
        pytest.param(optax.sgd(optax.cosine_decay_schedule(2.0, 300), 0.9), marks=pytest.mark.exhaustive),
        pytest.param(None, marks=pytest.mark.exhaustive),
    ],
)
def test_gradient_ascent_reaches_the_variational_bound(optimizer):
    graph, model = nx.karate_club_graph(), sbm.BlockModel(3)
    ascent, fixed_point = (
        sbm.fit(model, graph, one, key=KEY) for one in (sbm.GradientAscent(optimizer), sbm.Variational())
    )
    assert ascent.log_evidence == pytest.approx(float(fixed_point.log_evidence), rel=0.005)


def test_check_fit_sees_what_a_model_misses():
    graph = sbm.as_graph(nx.connected_watts_strogatz_graph(60, 6, 0.05, seed=0))
    table = sbm.check_fit(
        sbm.Posterior.from_membership(sbm.BlockModel(), graph, np.ones((60, 1))), key=KEY, replicates=39
    )
    assert table["within"][["edge", "triangle", "clustering", "degree std"]].tolist() == [True, False, False, False]
    assert table.loc["clustering", ["observed", "p_value"]].tolist() == pytest.approx(
        [nx.transitivity(graph.to_networkx()), 0.05]
    )
    assert len(plot.fit_check(table).get_yticklabels()) == len(table)
    plt.close("all")


@pytest.mark.parametrize(
    "draw", [plot.adjacency, plot.co_membership, plot.memberships, plot.block_graph, plot.num_blocks]
)
@pytest.mark.parametrize("size", [1, 8, 3000])
def test_plots_draw_on_the_given_axes_and_names_stay_text(draw, size):
    graph = sbm.as_graph(NETWORK if size == 8 else nx.path_graph(size))
    posterior = sbm.Posterior.from_membership(sbm.BlockModel(), graph, np.eye(2)[np.arange(size) * 2 // size])
    figure, ax = plt.subplots()
    assert draw(posterior, ax=ax) is ax
    figure.savefig(io.BytesIO(), dpi=20)
    assert ax.has_data()
    if size == 8 and draw in (plot.adjacency, plot.co_membership, plot.memberships):
        assert [label.get_text() for label in ax.get_xticklabels()] == NAMES
    if size == 8 and draw is plot.adjacency:
        assert np.array_equal(ax.images[0].get_array(), nx.to_numpy_array(NETWORK))
    plt.close(figure)


def test_plots_of_other_results():
    row = {
        "quantity": "wrong labels",
        "rate": 0.1,
        "low": 0.05,
        "high": 0.2,
        "bound": 0.3,
        "verdict": "holds",
        "replicates": 100,
    }
    assert plot.verification(Verification([row | {"num_nodes": n} for n in (8, 10)])).lines[0].get_ydata().tolist() == [
        0.3,
        0.3,
    ]
    plt.close("all")
    posterior = sbm.fit(sbm.BlockModel(2), NETWORK, Fixed(0.1), key=KEY)
    for draw, message in (
        (plot.traces, "Gibbs"),
        (plot.graphon, "ModelAveragedGraphon"),
        (plot.weights, "ModelAveragedGraphon"),
    ):
        with pytest.raises(ValueError, match=message):
            draw(posterior)
