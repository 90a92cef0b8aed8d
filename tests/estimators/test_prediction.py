import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import sbmjax as sbm
from tests.oracles import close

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("model", "directed"), [(sbm.BlockModel(edges=sbm.Poisson()), False), (sbm.DegreeCorrected(), True)]
)
def test_held_out_scores_and_missing_edges(model, directed):
    graph, truth = sbm.simulate.blocks(
        [30, 20], [[0.9, 0.1], [0.1, 0.5]], key=KEY, directed=directed, edges=sbm.Poisson()
    )
    every = np.argwhere(~np.eye(50, dtype=bool) if directed else np.triu(np.ones((50, 50)), 1))
    pairs = np.random.default_rng(0).choice(every, 200, replace=False)
    posterior = sbm.Posterior.from_membership(model, graph.hide(pairs), np.eye(2)[truth])
    counts, chances = graph.to_scipy()[*pairs.T], np.asarray(posterior.edge_probability(*pairs.T))
    scores = posterior.held_out(pairs, graph)
    assert 0.7 < scores.auc == close(roc_auc_score(counts > 0, chances))
    assert scores.log_likelihood == close(stats.poisson.logpmf(counts, -np.log1p(-chances)).sum(), rel=1e-5)
    unlinked = every[posterior.graph.to_scipy()[*every.T] == 0]
    found = posterior.missing_edges(15)
    np.testing.assert_allclose(found["probability"], np.sort(posterior.edge_probability(*unlinked.T))[::-1][:15], 1e-6)
    assert not posterior.graph.to_scipy()[found["source"], found["target"]].any()
    assert len(posterior.missing_edges(10**6)) == len(unlinked)
