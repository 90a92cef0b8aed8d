import jax
import numpy as np

import sbmjax as sbm
from sbmjax.estimators.driver import Driver
from sbmjax.estimators.weak import messages, spectral


def test_messages_settle_where_hubs_would_keep_them_swinging():
    rng = np.random.default_rng(0)
    weights = rng.pareto(1.5, 500) + 1
    graph = sbm.Graph.from_edges(rng.choice(500, (20_000, 2), p=weights / weights.sum()), 500)
    labels = spectral.cluster(graph, spectral.embed(graph, 16, key=jax.random.key(0))[0], np.int32(2))
    end = messages.run(sbm.DegreeCorrected(), graph, messages.start(graph, labels, np.int32(2), 4), 3e-4, 200, Driver())
    assert end.change <= 3e-4
