"""What holds for every estimator, with every model and kind of graph.

Compiling takes up to a minute for each combination, so only one runs by default, with the refusals; `--exhaustive` runs
them all.
"""

import itertools
import pickle

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import sbmjax as sbm
from sbmjax.partitions import hamming
from tests import oracles

KEY = jax.random.key(0)
TRUTH = np.arange(12) // 6
ESTIMATORS = {
    "Exact": sbm.Exact(),
    "Gibbs": sbm.Gibbs(chains=2, draws=32, max_sweeps=4000),
    "Variational": sbm.Variational(),
    "BeliefPropagation": sbm.BeliefPropagation(),
    "GradientAscent": sbm.GradientAscent(),
    "ModelAveragedGraphon": sbm.ModelAveragedGraphon(),
}
MODELS = {
    "block": lambda counted: sbm.BlockModel(range(1, 3), edges=sbm.Poisson() if counted else sbm.Bernoulli()),
    "own family": lambda _: sbm.BlockModel(range(1, 3), edges=oracles.Geometric()),
    "planted": lambda _: sbm.PlantedPartition(0.9, (1, 4), range(1, 3)),
    "window": lambda _: sbm.PlantedPartition(0.9, 0.1, sbm.SizeWindow(2)),
    "corrected": lambda _: sbm.DegreeCorrected(range(1, 3)),
}
KINDS = "simple", "directed", "counted", "hidden"
BY_DEFAULT = {
    ("Exact", "corrected", "directed"),
}


def graph_of(kind, order):
    matrix = nx.to_numpy_array(nx.barbell_graph(6, 0))
    matrix[5, 6] *= kind != "directed"
    graph = sbm.as_graph((matrix * (3 if kind == "counted" else 1))[np.ix_(order, order)], weight=True)
    return graph.hide(np.argsort(order)[[[0, 1], [2, 9]]]) if kind == "hidden" else graph


def refusal(estimator, model, kind):
    if kind == "counted" and model in ("planted", "window"):
        return "Poisson"
    if estimator == "ModelAveragedGraphon" and kind == "directed":
        return "directed=False"
    return "Gibbs or Exact" if model == "window" and estimator not in ("Exact", "Gibbs", "Variational") else None


def combinations():
    for number, names in enumerate(itertools.product(ESTIMATORS, MODELS, KINDS)):
        usual = names in BY_DEFAULT or refusal(*names)
        yield pytest.param(*names, bool((number + number // 4) % 2), marks=[] if usual else pytest.mark.exhaustive)


@pytest.mark.parametrize(("name", "model_name", "kind", "x64"), list(combinations()), indirect=["x64"])
def test_contract(name, model_name, kind, x64, compilations):
    estimator, model = ESTIMATORS[name], MODELS[model_name](kind == "counted")
    order = np.random.default_rng(0).permutation(12)
    graph, renumbered = graph_of(kind, np.arange(12)), graph_of(kind, order)
    if reason := refusal(name, model_name, kind):
        with pytest.raises(ValueError, match=reason):
            sbm.fit(model, graph, estimator, key=KEY)
        return
    with jax.checking_leaks():
        batch = jax.jit(jax.vmap(lambda graph: estimator.fit(model, graph, key=KEY)))(
            sbm.Graph.stack([graph, renumbered])
        )
    plain = estimator.fit(model, graph, key=KEY)
    compilations.clear()
    again = estimator.fit(model, graph, key=KEY)
    assert not compilations
    assert np.array_equal(again.membership, plain.membership)

    assert (plain.converged, plain.method, batch.converged.tolist()) == (True, name, [True, True])
    assert (
        hamming(plain.labels, TRUTH) == hamming(batch.labels[0], TRUTH) == hamming(batch.labels[1], TRUTH[order]) == 0
    )
    assert (
        plain.membership.dtype
        == plain.log_evidence.dtype
        == batch.num_blocks_probs.dtype
        == (jnp.float64 if x64 else jnp.float32)
    )
    np.testing.assert_allclose(np.asarray(plain.membership).sum(1), 1, 1e-5)
    np.testing.assert_allclose(np.asarray(batch.num_blocks_probs).sum(1), 1, 1e-5)
    np.testing.assert_allclose(batch.log_evidence, [plain.log_evidence] * 2, 1e-5 if name == "Exact" else 1e-3)
    assert np.isnan(plain.log_evidence) == (plain.evidence_kind == "none")
    assert f"{name}, converged" in str(pickle.loads(pickle.dumps(plain)))
    assert 0.3 < plain.mass(TRUTH) <= 1
    assert plain.same_block(2, 3) > 0.5 > plain.same_block(2, 8)
    assert plain.edge_probability(2, 3) > plain.edge_probability(2, 8) > 0
