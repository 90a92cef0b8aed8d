"""Speed, memory and fit beside graph-tool, on the same cores and in the same run. Prints Markdown tables.

    micromamba create -y -p GRAPH_TOOL_ENV -c conda-forge graph-tool-base
    python benchmarks/against_graph_tool.py GRAPH_TOOL_ENV/bin/python NETWORKS

NETWORKS has a folder per real network, with its edges in `edges.tsv` and the file that it was published in. Linux only.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import jax
import numpy as np
import workloads
from report import row, table, timed
from scipy import sparse

import sbmjax as sbm
from sbmjax.estimators.driver import Driver
from sbmjax.estimators.gibbs.diagnostics import mixing
from sbmjax.partitions import nmi

HERE = Path(__file__).parent
PLANTED = ["planted-1e4", "dense-2e3", "planted-1e5"]
RECOVERY = ["planted-1e3", "disassortative-1e4", "erdos-renyi-1e4"]
REAL = [
    *["karate", "dolphins", "polbooks", "football", "frenchblog", "email-eu-core", "polblogs", "cora"],
    *["facebook-ego", "ca-grqc", "pubmed", "facebook-pages", "email-enron"],
]
KINDS = {
    "celegans-neural": ("celegansneural.gml", {}),
    "email-eu-core": ("email-Eu-core.txt", {"directed": True}),
    "cora": ("cora.cites", {"directed": True}),
    "lesmis": ("lesmis.gml", {"weight": True}),
}
KEYS, KEY = 10, jax.random.key(0)
# These settings would slow one side's BLAS, or let the other skip its compilation.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS", "JAX_COMPILATION_CACHE_DIR")


def run(*command, timeout=None, **settings):
    environment = {name: value for name, value in os.environ.items() if name not in UNSET} | settings
    return subprocess.run(
        list(map(str, command)), env=environment, timeout=timeout, check=True, stdout=subprocess.PIPE
    ).stdout


class Problem:
    """A graph saved where both workers can read it."""

    def __init__(self, edges, num_nodes, options, *, directed=False, counted=False):
        self.options, self.num_nodes = options, num_nodes
        self.file, self.labels = options.scratch / "problem.npz", options.scratch / "labels.npy"
        np.savez(self.file, edges=edges, nodes=num_nodes, directed=directed, counted=counted)

    @classmethod
    def of(cls, graph, options):
        entries = graph.to_scipy().tocoo() if graph.directed else sparse.triu(graph.to_scipy())
        edges = np.stack(entries.coords, 1).repeat(entries.data.astype(int), 0)
        return cls(edges, graph.num_nodes, options, directed=graph.directed, counted=graph.counted)

    def ours(self, model, keys):
        result = json.loads(run(sys.executable, HERE / "sbmjax_worker.py", model, self.file, keys, self.labels))
        return result | {"labels": np.load(self.labels), "seconds": median(result["seconds"])}

    def theirs(self, runs, *flags):
        """Runs with one thread or with all, whichever is faster on the first seed; none if both are cut off."""
        trials, limit = {}, self.options.cutoff
        for threads in "1", str(os.process_cpu_count()):
            try:
                trials[threads] = self.peer("fit", 0, *flags, timeout=limit, OMP_NUM_THREADS=threads)
                limit = trials[threads]["seconds"] + 5  # a slower trial need not finish
            except subprocess.TimeoutExpired:
                continue
        if not trials:
            return []
        threads = min(trials, key=lambda threads: trials[threads]["seconds"])
        return [trials[threads], *(self.peer("fit", seed, *flags, OMP_NUM_THREADS=threads) for seed in range(1, runs))]

    def peer(self, job, *arguments, **settings):
        worker = HERE / "graph_tool_worker.py"
        return json.loads(run(self.options.graph_tool, "-Wignore", worker, job, self.file, *arguments, **settings))


def network(name, options):
    return sbm.Graph.from_edges(np.loadtxt(options.networks / name / "edges.tsv", int))


def blocks(labellings):
    counts = sorted({len(set(labels)) for labels in labellings})
    return counts[0] if len(counts) == 1 else f"{counts[0]}-{counts[-1]}"


def planted(options):
    table("workload", "graph-tool s", "K", "NMI", "sbmjax s", "K", "NMI", "ratio", "fresh s", "ratio", "peak GB")
    seconds = {}
    for name in [*PLANTED, "planted-1e6", *RECOVERY]:
        edges, truth = workloads.load(name)
        problem = Problem(edges, len(truth), options)
        ours, peer, ratios = problem.ours("BlockModel", 1 if name == "planted-1e6" else KEYS), ["", "", ""], ["", ""]
        seconds[name] = ours["seconds"]
        if name in PLANTED:
            runs = problem.theirs(1)
            # The cutoff includes a few seconds of loading, which are no part of the fit.
            sign, time_taken = ("", runs[0]["seconds"]) if runs else ("over ", options.cutoff - 5)
            fit = (blocks([runs[0]["labels"]]), f"{nmi(truth, runs[0]['labels']):.3f}") if runs else ("", "")
            peer = f"{sign}{time_taken:.0f}", *fit
            ratios = [f"{sign}{time_taken / ours[call]:.0f}x" for call in ("seconds", "fresh")]
        fit = blocks(ours["labels"]), f"{median(nmi(truth, labels) for labels in ours['labels']):.3f}"
        cost = f"{ours['fresh']:.1f}", ratios[1], f"{ours['gigabytes']:.2f}"
        row(name, *peer, f"{ours['seconds']:.2f}", *fit, ratios[0], *cost)
    print(f"\nplanted-1e6 takes {seconds['planted-1e6'] / seconds['planted-1e5']:.1f} times as long as planted-1e5.")


def real(options):
    _fits({name: network(name, options) for name in REAL}, options)


def kinds(options):
    _fits({name: sbm.read_graph(options.networks / name / file, **how) for name, (file, how) in KINDS.items()}, options)


def _fits(graphs, options):
    table("network", "nodes", "graph-tool s", "K", "DL", "sbmjax s", "K", "DL", "worst DL", "ratio", "fresh s")
    ratios, excesses, compiled = [], [], 0
    for name, graph in graphs.items():
        problem = Problem.of(graph, options)
        ours, runs = problem.ours("DegreeCorrected", options.runs), problem.theirs(options.runs, "--degree-corrected")
        seconds, length = (median(one[field] for one in runs) for field in ("seconds", "length"))
        excess = np.array(problem.peer("score", problem.labels, "--degree-corrected")) / length - 1
        excesses.append(excess)
        compiled += ours["compiled"] > 0
        if problem.num_nodes > 1000:
            ratios.append(seconds / ours["seconds"])
        peer = f"{seconds:.2f}", blocks(one["labels"] for one in runs), f"{length:,.1f}"
        fit = f"{ours['seconds']:.2f}", blocks(ours["labels"]), f"{np.median(excess):+.2%}", f"{excess.max():+.2%}"
        row(name, f"{problem.num_nodes:,}", *peer, *fit, f"{seconds / ours['seconds']:.1f}x", f"{ours['fresh']:.1f}")
    print(f"\nOver 1,000 nodes: {geometric_mean(ratios):.1f}x as a geometric mean, and at least {min(ratios):.1f}x.")
    print(f"Networks tied or beaten, by key: {(np.array(excesses) < 1e-9).sum(0).tolist()} of {len(graphs)}.")
    print(f"Networks that compiled anything anew with 5% of their edges removed: {compiled}.")


def links(options):
    """A tenth of the edges and as many non-edges are hidden. graph-tool sees them all as non-edges."""
    table("network", "AUC of graph-tool's labels", "AUC of ours", "AUC of our memberships")
    model, rng = sbm.DegreeCorrected(), np.random.default_rng(0)
    for name in "polblogs", "email-eu-core", "cora", "facebook-ego":
        matrix = (graph := network(name, options)).to_scipy()
        edges = rng.choice(np.stack(sparse.triu(matrix).coords, 1), graph.num_edges // 10, replace=False)
        others = rng.permutation(np.unique(np.sort(rng.integers(graph.num_nodes, size=(3 * len(edges), 2))), axis=0))
        pairs = np.concatenate([edges, others[(matrix[*others.T] == 0) & (others[:, 0] < others[:, 1])][: len(edges)]])
        posterior = sbm.fit(model, observed := graph.hide(pairs), key=KEY)
        theirs = Problem.of(observed, options).peer("fit", 0, "--degree-corrected", OMP_NUM_THREADS="1")["labels"]
        scored = [
            sbm.Posterior.from_draws(model, observed, np.array([labels])) for labels in (theirs, posterior.labels)
        ]
        row(name, *(f"{one.held_out(pairs, graph).auc:.4f}" for one in (*scored, posterior)))


def sampling(options):
    table("million updates a second", "`mcmc_sweep`", "`gibbs_sweep`", "sbmjax", "ratio", "ratio")
    for name in "planted-1e3", "dense-2e3", "planted-1e4", "planted-1e5":
        edges, truth = workloads.load(name)
        problem, graph = Problem(edges, len(truth), options), sbm.Graph.from_edges(edges, len(truth))
        np.save(problem.labels, truth)
        theirs = np.max(
            [
                problem.peer("sweep", problem.labels, OMP_NUM_THREADS=str(count))
                for count in (1, os.process_cpu_count())
            ],
            0,
        )
        ours = _update_rate(sbm.BlockModel(int(truth.max()) + 1), graph, sbm.Gibbs(start=truth))
        row(name, *(f"{rate / 1e6:.2f}" for rate in (*theirs, ours)), *(f"{ours / rate:.1f}x" for rate in theirs))
    table("effective draws a second", "graph-tool", "its R-hat", "sbmjax", "its R-hat", "ratio")
    # A short run misses the rare modes, and so flatters a sampler. Each side keeps enough draws for none to be wasted.
    for name, sweeps, draws in ("football", 21_000, 2048), ("polbooks", 21_000, 2048), ("email-eu-core", 1000, 256):
        graph = network(name, options)
        with warnings.catch_warnings(action="ignore"):
            for limit in 1, sweeps:  # the first compiles
                sampler = sbm.Gibbs(draws=draws, effective_draws=4 * draws, max_sweeps=limit)
                seconds, posterior = timed(partial(sbm.fit, sbm.DegreeCorrected(), graph, sampler, key=KEY))
        chains = Problem.of(graph, options).peer("sample", seconds, "--degree-corrected", OMP_NUM_THREADS="1")
        traces = np.array([np.take(one, np.linspace(len(one) // 2, len(one) - 1, draws).astype(int)) for one in chains])
        theirs, ours = mixing(traces - traces.mean()), mixing(posterior.diagnostics["log_joint"])
        cells = (f"{value:.2f}" for one in (theirs, ours) for value in (one.ess / seconds, one.r_hat))
        row(name, *cells, f"{ours.ess / theirs.ess:.1f}x")


def _update_rate(model, graph, estimator):
    """After tuning, and with the time for all other moves and for keeping draws included."""
    for _ in range(2):  # the first compiles
        state, marks = estimator.init(model, graph, key=KEY, driver=Driver(may_resize=True)), []
        while not estimator.done(state):
            state = jax.block_until_ready(estimator.step(model, graph, state, key=KEY))
            if state.clock.sweeps >= state.clock.tuned or marks:
                marks.append((int(state.clock.sweeps) * estimator.chains * graph.num_nodes, time.perf_counter()))
    return np.divide(*np.subtract(marks[-1], marks[0]))


def batch(options):
    graphs = [workloads.planted(100, 2 + 2 * (seed % 2), 12, 4, seed)[0] for seed in range(1000)]
    padded = [np.pad(edges, ((0, max(map(len, graphs)) - len(edges)), (0, 0))) for edges in graphs]
    problem = Problem(np.array(padded), 100, options)
    results = {"graph-tool, in a loop": (theirs := problem.peer("fit-each", 0, OMP_NUM_THREADS="1"))}
    for name, devices in ("sbmjax, under `vmap`", 1), ("the same, with a device for each core", os.process_cpu_count()):
        worker = sys.executable, HERE / "batch_worker.py", problem.file
        results[name] = json.loads(run(*worker, JAX_NUM_CPU_DEVICES=str(math.gcd(devices, len(graphs)))))
    table("1,000 graphs of 100 nodes", "seconds", "ratio", "true number of blocks")
    for name, result in results.items():
        right = np.mean(np.array(result["blocks"]) == np.tile([2, 4], 500))
        row(name, f"{result['seconds']:.1f}", f"{theirs['seconds'] / result['seconds']:.1f}x", f"{right:.1%}")


def first_fit(options):
    def seconds(program):
        start = time.perf_counter()
        run(sys.executable, "-c", program)
        return time.perf_counter() - start

    graph = f"sbm.read_graph({str(options.networks / 'football' / 'football.gml')!r})"
    program = f"import jax, sbmjax as sbm; print(sbm.fit(sbm.DegreeCorrected(), {graph}, key=jax.random.key(0)))"
    importing, fitting = map(median, zip(*((seconds("import jax"), seconds(program)) for _ in range(9)), strict=True))
    print(
        f"\nA process that fits football takes {fitting:.2f} s, {fitting / importing:.1f} times one that imports jax."
    )


if __name__ == "__main__":
    parts = {
        "first-fit": first_fit,
        "planted": planted,
        "real": real,
        "kinds": kinds,
        "links": links,
        "sampling": sampling,
        "batch": batch,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graph_tool", help="the Python of an environment that has graph-tool")
    parser.add_argument("networks", type=Path)
    parser.add_argument("--cutoff", type=float, default=900, help="seconds after which a graph-tool run is cut off")
    parser.add_argument("--runs", type=int, default=5, help="fits of each real network, on each side")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for part in options.only:
            parts[part](options)
