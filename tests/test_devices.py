"""Several devices and several processes give the results of one. Each check needs a process of its own."""

import os
import socket
import subprocess
import sys

import pytest

PRELUDE = """
import sys, jax, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_disable_most_optimizations", True)
"""
FOUR_DEVICES = 'jax.config.update("jax_num_cpu_devices", 4)'
PROBLEM = """
import sbmjax as sbm
from benchmarks import workloads
key, model = jax.random.key(0), sbm.BlockModel()
edges, truth = workloads.planted(141, 3, 16, 2)
graph = sbm.Graph.from_edges(edges, 141)
"""
ONE_GRAPH = """
spread = sbm.shard(graph)
assert spread.adjacency.neighbors.addressable_shards[0].data.size * 4 == spread.adjacency.neighbors.size
posterior = sbm.fit(model, spread, key=key)
assert sbm.partitions.hamming(posterior.labels, truth) == 0 and len(posterior.to_frame()) == 141
bound = sbm.elbo(model, graph, logits=np.log(np.asarray(posterior.membership) + 1e-30)) - np.log(141)
np.testing.assert_allclose(posterior.log_evidence, bound, 1e-6)
"""
MARKED = """
marked = sbm.Graph.from_edges(edges, 141, directed=True).hide([(0, 1)])
spread = sbm.shard(marked)
assert spread.marks.hidden.addressable_shards[0].data.size * 4 == spread.marks.hidden.size
assert spread.adjacency.offsets.is_fully_replicated
"""


def start(code, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + code, *map(str, arguments)],
        env=os.environ | environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    with process:
        try:
            errors = process.communicate(timeout=400)[1]
        finally:
            process.kill()
    assert process.returncode == 0, errors


def test_one_graph_on_four_devices():
    finish(start(FOUR_DEVICES + PROBLEM + ONE_GRAPH + MARKED))


def test_each_device_works_through_its_share_of_a_batch_in_turn():
    program = """
import jax, numpy as np
from sbmjax.support.sharding import all_devices, in_turn, placed
halved = in_turn(lambda value, limit: jax.lax.while_loop(lambda now: now > limit, lambda now: now // 2, value))
batched, values = jax.jit(jax.vmap(halved, (0, None))), np.arange(8) * 5
for given in values, placed(values, all_devices()):
    assert batched(given, 9).tolist() == [0, 5, 5, 7, 5, 6, 7, 8]
assert batched(given, 9).addressable_shards[0].data.shape == (2,)
assert "all-gather" not in batched.lower(given, 9).compile().as_text()
"""
    finish(start(FOUR_DEVICES + program))


@pytest.mark.exhaustive
def test_memberships_batches_and_replicates_on_four_devices():
    batch = """
from sbmjax.estimators import mean_field
state = mean_field.start(model, spread, np.zeros(144, np.int32), np.int32(3), 16)
assert mean_field.improve(model, spread, state, 0.0, 2).membership.addressable_shards[0].data.shape == (36, 16)
planted = sbm.PlantedPartition(0.9, 0.1, sbm.SizeWindow(2))
stack = sbm.Graph.stack([sbm.Graph.from_edges(workloads.planted(8, 2, 3.5, 0.5, seed)[0], 8) for seed in range(8)])
evidence = jax.jit(jax.vmap(lambda graph: sbm.Exact().fit(planted, graph).log_evidence))
assert len((found := evidence(sbm.shard(stack))).sharding.device_set) == 4
np.testing.assert_allclose(found, evidence(stack), 1e-6)
assert sbm.theory.verify(planted, sbm.Exact(), 8, replicates=50, key=key).holds
bounds = jax.jit(jax.vmap(lambda graph: sbm.Variational(4).fit(model, graph, key=key).log_evidence))
np.testing.assert_allclose(bounds(sbm.shard(stack)), bounds(stack), 1e-6)
"""
    finish(start(FOUR_DEVICES + PROBLEM + ONE_GRAPH + batch))


@pytest.mark.exhaustive
def test_chains_on_four_devices():
    chains = """
samplers = [sbm.Gibbs(draws=64, start=truth, shard=shard) for shard in (False, True)]
fits = [sbm.fit(sbm.BlockModel(3), graph, sampler, key=key) for sampler in samplers]
np.testing.assert_allclose(*(fit.membership for fit in fits), atol=0.02)
"""
    finish(start(FOUR_DEVICES + PROBLEM + chains))


@pytest.mark.exhaustive
def test_one_graph_in_two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    joining = """
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
"""
    processes = [start(joining + PROBLEM + ONE_GRAPH, address, number) for number in range(2)]
    try:
        for process in processes:
            finish(process)
    finally:
        processes[1].kill()


@pytest.mark.exhaustive
def test_a_second_process_compiles_nothing_with_the_persistent_cache(tmp_path):
    fitting = """
misses = []
jax.monitoring.register_event_listener(lambda event, **_: misses.extend([event] * event.endswith("cache_misses")))
small = sbm.Graph.from_edges(workloads.planted(10, 2, 4.5, 0.5)[0], 10)
for name in 'Exact', 'Gibbs', 'Variational', 'BeliefPropagation', 'GradientAscent', 'ModelAveragedGraphon':
    sbm.fit(sbm.BlockModel(2), small, getattr(sbm, name)(), key=key)
assert bool(misses) == (sys.argv[1] == "first"), misses
"""
    for run in "first", "second":
        finish(
            start(
                PROBLEM + fitting,
                run,
                JAX_COMPILATION_CACHE_DIR=str(tmp_path),
                JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
            )
        )
