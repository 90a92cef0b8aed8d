"""Speed, memory and fit beside graph-tool, on the same cores and in the same run. Prints Markdown tables.

    micromamba create -y -p GRAPH_TOOL_ENV -c conda-forge graph-tool-base
    python benchmarks/against_graph_tool.py GRAPH_TOOL_ENV/bin/python NETWORKS

NETWORKS has a folder per real network, with its edges in `edges.tsv`, and `football/football.gml`. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import workloads

from sbmjax.partitions import nmi

HERE = Path(__file__).parent
PLANTED = ["planted-1e4", "dense-2e3", "planted-1e5"]
RECOVERY = ["planted-1e3", "disassortative-1e4", "erdos-renyi-1e4"]
REAL = [
    *["karate", "dolphins", "polbooks", "football", "frenchblog", "email-eu-core", "polblogs", "cora"],
    *["facebook-ego", "ca-grqc", "pubmed", "facebook-pages", "email-enron"],
]
RUNS, KEYS = 5, 10
# These settings would slow one side's BLAS, or let the other skip its compilation.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS", "JAX_COMPILATION_CACHE_DIR")


def run(*command, timeout=None, **settings):
    environment = {name: value for name, value in os.environ.items() if name not in UNSET} | settings
    return subprocess.run(
        list(map(str, command)), env=environment, timeout=timeout, check=True, stdout=subprocess.PIPE
    ).stdout


class Problem:
    """A graph saved where both workers can read it."""

    def __init__(self, edges, num_nodes, options):
        self.options, self.num_nodes = options, num_nodes
        self.edges, self.labels = options.scratch / "edges.npy", options.scratch / "labels.npy"
        np.save(self.edges, edges)

    def ours(self, model, keys):
        worker = HERE / "sbmjax_worker.py"
        result = json.loads(run(sys.executable, worker, model, self.edges, self.num_nodes, keys, self.labels))
        return result | {"labels": np.load(self.labels), "seconds": median(result["seconds"])}

    def our_lengths(self):
        return self._peer("score", self.labels)

    def theirs(self, runs, *flags):
        """Runs with one thread or with all, whichever is faster on the first seed; none if both are cut off."""
        trials, limit = {}, self.options.cutoff
        for threads in "1", str(os.process_cpu_count()):
            try:
                trials[threads] = self._peer("fit", 0, *flags, timeout=limit, OMP_NUM_THREADS=threads)
                limit = trials[threads]["seconds"] + 5  # a slower trial need not finish
            except subprocess.TimeoutExpired:
                continue
        if not trials:
            return []
        threads = min(trials, key=lambda threads: trials[threads]["seconds"])
        return [trials[threads], *(self._peer("fit", seed, *flags, OMP_NUM_THREADS=threads) for seed in range(1, runs))]

    def _peer(self, job, *arguments, **settings):
        worker = HERE / "graph_tool_worker.py"
        return json.loads(
            run(self.options.graph_tool, "-Wignore", worker, job, self.edges, self.num_nodes, *arguments, **settings)
        )


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings):
    print()
    row(*headings)
    row("---", *["---:"] * (len(headings) - 1))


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
    table("network", "nodes", "graph-tool s", "K", "DL", "sbmjax s", "K", "DL", "worst DL", "ratio", "fresh s")
    ratios, excesses, compiled = [], [], 0
    for name in REAL:
        edges = np.loadtxt(options.networks / name / "edges.tsv", int)
        problem = Problem(edges, edges.max() + 1, options)
        ours, runs = problem.ours("DegreeCorrected", RUNS), problem.theirs(RUNS, "--degree-corrected")
        seconds, length = (median(one[field] for one in runs) for field in ("seconds", "length"))
        excess = np.array(problem.our_lengths()) / length - 1
        excesses.append(excess)
        compiled += ours["compiled"] > 0
        if problem.num_nodes > 1000:
            ratios.append(seconds / ours["seconds"])
        peer = f"{seconds:.2f}", blocks(one["labels"] for one in runs), f"{length:,.1f}"
        fit = f"{ours['seconds']:.2f}", blocks(ours["labels"]), f"{np.median(excess):+.2%}", f"{excess.max():+.2%}"
        row(name, f"{problem.num_nodes:,}", *peer, *fit, f"{seconds / ours['seconds']:.1f}x", f"{ours['fresh']:.1f}")
    print(f"\nOver 1,000 nodes: {geometric_mean(ratios):.1f}x as a geometric mean, and at least {min(ratios):.1f}x.")
    print(f"Networks tied or beaten, by key: {(np.array(excesses) < 1e-9).sum(0).tolist()} of {len(REAL)}.")
    print(f"Networks that compiled anything anew with 5% of their edges removed: {compiled}.")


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
    parts = {"first-fit": first_fit, "planted": planted, "real": real}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graph_tool", help="the Python of an environment that has graph-tool")
    parser.add_argument("networks", type=Path)
    parser.add_argument("--cutoff", type=float, default=900, help="seconds after which a graph-tool run is cut off")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for part in options.only:
            parts[part](options)
