"""Size and strain, each part in a process of its own.

python benchmarks/scale.py [PART ...]
"""

import os
import re
import signal
import subprocess
import sys
import time
from functools import partial

import jax
import networkx as nx
import numpy as np
import workloads
from report import gigabytes, row, run_parts, table, timed

import sbmjax as sbm
from sbmjax.estimators import mean_field
from sbmjax.partitions import hamming, nmi

if sys.argv[1:] == ["per_step"]:
    jax.config.update("jax_num_cpu_devices", 4)
KEY = jax.random.key(0)


def five_million():
    """Five million nodes and fifty million edges, simulated and fitted."""
    graph, truth = sbm.simulate.planted([312_500] * 16, 14 / 312_500, 6 / 4_687_500, key=KEY)
    seconds, posterior = timed(lambda: sbm.fit(sbm.BlockModel(), graph, key=KEY))
    print(
        f"{graph}: {seconds:.0f} s, {posterior.num_blocks} blocks, NMI {nmi(truth, posterior.labels):.4f}, peak "
        f"{gigabytes():.1f} GB."
    )


def threshold():
    """Belief propagation at the detection threshold."""
    table("nodes", "seconds", "updates", "accuracy", "peak GB")
    for size in 10**5, 10**5, 10**6:
        edges, truth = workloads.planted(size, 2, 2.5, 0.5)
        fit = partial(sbm.fit, sbm.BlockModel(), sbm.Graph.from_edges(edges, size), sbm.BeliefPropagation(), key=KEY)
        seconds, posterior = timed(fit)
        row(
            f"{size:,}",
            f"{seconds:.1f}",
            posterior.diagnostics["steps"],
            f"{1 - hamming(truth, posterior.labels) / size:.3f}",
            f"{gigabytes():.2f}",
        )


def per_step():
    """What the compiler plans for one variational update on each device, beside the formulas in the manual."""
    table("nodes", "edges", "columns", "devices", "MB held", "formula", "MB sent", "at least")
    for size, degree, width, devices in (10**5, 20, 16, 1), (10**5, 20, 32, 4), (2 * 10**5, 80, 16, 4):
        graph = sbm.Graph.from_edges(workloads.planted(size, 1, degree, 0)[0], size)
        graph, model = sbm.shard(graph) if devices > 1 else graph, sbm.BlockModel()
        state = mean_field.start(model, graph, np.zeros(graph.size, np.int32), np.int32(width), width)
        compiled = jax.jit(mean_field.improve).lower(model, graph, state, 0.0, 1).compile()
        plan, chunks = compiled.memory_analysis(), graph.adjacency.num_chunks
        held = plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes
        results = re.findall(
            r"= (.*?) (?:all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)\(", compiled.as_text()
        )
        sent = sum(
            int(bits) / 8 * np.prod([int(length) for length in shape.split(",") if length])
            for bits, shape in re.findall(r"[a-z](\d+)\[([\d,]*)\]", " ".join(results))
        )
        formulas = (
            4 * (chunks * (width + 9) + 8 * size * width) / devices + 8 * size * width * (devices > 1),
            8 * size * width * (devices > 1),
        )
        row(
            f"{size:,}",
            f"{graph.num_edges:,}",
            width,
            devices,
            *(f"{value / 1e6:.0f}" for value in (held, formulas[0], sent, formulas[1])),
        )


def thousand_fits():
    """Memory while graphs of a thousand different sizes are fitted."""
    table("fits", "GB")
    for count, size in enumerate(np.random.default_rng(0).permutation(np.arange(500, 1500)), 1):
        str(
            sbm.fit(
                sbm.BlockModel(),
                sbm.Graph.from_edges(workloads.planted(size // 2 * 2, 2, 10, 2, count)[0], size),
                key=KEY,
            )
        )
        if count in (100, 250, 500, 1000):
            row(count, f"{gigabytes('VmRSS'):.2f}")


def interrupts():
    """The seconds from Ctrl-C to `KeyboardInterrupt`, at several moments of a long fit."""
    table("fit", "worst delay")
    large = sbm.Graph.from_edges(workloads.load("planted-1e6")[0])
    for name, arguments in {
        "Variational, planted-1e6": (sbm.BlockModel(), large),
        "Gibbs, 200 nodes": (sbm.BlockModel(), nx.watts_strogatz_graph(200, 6, 0.1, seed=0), sbm.Gibbs()),
        "Exact, 20 nodes": (sbm.PlantedPartition(0.6, 0.3, 4), nx.path_graph(20), sbm.Exact()),
    }.items():
        delays = []
        for wait in 3, 6:
            due = time.perf_counter() + wait
            with subprocess.Popen(["sh", "-c", f"sleep {wait}; kill -{signal.SIGINT} {os.getpid()}"]):
                try:
                    sbm.fit(*arguments, key=KEY)
                    time.sleep(wait)
                except KeyboardInterrupt:
                    delays.append(time.perf_counter() - due)
        row(name, f"{max(delays):.2f}")


PARTS = {part.__name__: part for part in (per_step, interrupts, thousand_fits, threshold, five_million)}
if len(sys.argv) == 2:
    run_parts(PARTS, sys.argv[1:])
else:
    for part in sys.argv[1:] or PARTS:
        subprocess.run([sys.executable, __file__, part], check=True)
