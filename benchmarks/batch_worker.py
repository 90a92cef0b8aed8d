"""Fits graphs of 100 nodes under `vmap`, spread over whatever devices there are. Prints one JSON line.

python batch_worker.py PROBLEM.npz
"""

import json
import sys
from functools import partial

import jax
import numpy as np
from report import timed

import sbmjax as sbm

graphs = sbm.shard(sbm.Graph.stack([sbm.Graph.from_edges(edges, 100) for edges in np.load(sys.argv[1])["edges"]]))
keys = jax.random.split(jax.random.key(0), len(graphs.status))
fit = jax.jit(jax.vmap(lambda graph, key: sbm.Variational(8).fit(sbm.BlockModel(), graph, key=key).num_blocks))
seconds, found = timed(partial(fit.lower(graphs, keys).compile(), graphs, keys))
print(json.dumps({"seconds": seconds, "blocks": found.tolist()}))
