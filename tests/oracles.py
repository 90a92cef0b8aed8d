"""Slow, plain versions of the mathematics, written from the definitions and sharing no code with the package."""

import itertools
import json
from math import comb, factorial, lgamma, log
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy.special import betaln, logsumexp

import sbmjax as sbm

TWO_TRIANGLES = [(0, 1), (1, 2), (0, 2), (3, 4), (4, 5), (3, 5)]
BRIDGE = [*TWO_TRIANGLES, (2, 3)]


def reference_cases(kind):
    cases = json.loads((Path(__file__).parent / "reference" / "variational.json").read_text())["cases"]
    return {case["name"]: case for case in cases if case["kind"] == kind}


def reference_problem(case, components):
    graph, prior = case["input"]["graph"], case["input"]["prior"]
    model = sbm.BlockModel(sbm.Mixture(components, prior["a0"]), edge_prior=(prior["eta0"], prior["zeta0"]))
    return model, sbm.Graph.from_edges(graph["edges"], graph["n"])


def edge_set(graph):
    return {(i, j) for i, j in zip(*(ends.tolist() for ends in graph.to_scipy().nonzero()), strict=True) if i < j}


def named_edges(graph):
    return {frozenset((graph.names[i], graph.names[j])) for i, j in edge_set(graph)}


def partitions(n):
    """Every partition of n nodes, once."""
    found = [[0]]
    for _ in range(n - 1):
        found = [[*labels, block] for labels in found for block in range(max(labels) + 2)]
    return np.array(found)


def totals(matrix, labels):
    """(edges, pairs) for each pair of blocks."""
    cells = {}
    for i, j in itertools.combinations(range(len(labels)), 2):
        cell = cells.setdefault(tuple(sorted((labels[i], labels[j]))), [0, 0])
        cell[0] += matrix[i, j]
        cell[1] += 1
    return cells


def beta_marginal(edges, pairs, a, b):
    return betaln(a + edges, b + pairs - edges) - betaln(a, b)


def block_model(a, b):
    return lambda matrix, labels: sum(beta_marginal(*cell, a, b) for cell in totals(matrix, labels).values())


def default_block_model(matrix, labels):
    density = max(matrix.sum() / 2, 1) / max(comb(len(matrix), 2), 1)
    return block_model(1, max(1 / density - 1, 1))(matrix, labels)


def planted(p, q):
    def log_marginal(matrix, labels):
        total, cells = 0, totals(matrix, labels)
        for value, inside in (p, True), (q, False):
            edges, pairs = np.sum([[0, 0]] + [c for (k, l), c in cells.items() if (k == l) == inside], axis=0)  # noqa: E741
            if isinstance(value, tuple):
                total += beta_marginal(edges, pairs, *value)
            else:
                total += edges * log(value) + (pairs - edges) * log(1 - value)
        return total

    return log_marginal


def degree_corrected(matrix, labels):
    labels, degrees = np.asarray(labels), matrix.sum(1)
    edges, blocks = int(degrees.sum() // 2), set(labels.tolist())
    total = sum(lgamma(count + 1) + (k == j) * count * log(2) for (k, j), (count, _) in totals(matrix, labels).items())
    total += sum(lgamma(degree + 1) for degree in degrees)
    total += sum(lgamma(sum(labels == k)) - lgamma(sum(labels == k) + degrees[labels == k].sum()) for k in blocks)
    return total - log(comb(comb(len(blocks) + 1, 2) + edges - 1, edges)) - log((edges + 1) * (edges + 2))


# name: (the model, given its blocks; log p(graph | labels))
MODELS = {
    "block": (lambda blocks: sbm.BlockModel(blocks, (0.7, 2.0)), block_model(0.7, 2.0)),
    "block-default": (sbm.BlockModel, default_block_model),
    "planted-known": (lambda blocks: sbm.PlantedPartition(0.75, 0.125, blocks), planted(0.75, 0.125)),
    "planted-mixed": (lambda blocks: sbm.PlantedPartition((2.0, 1.0), 0.25, blocks), planted((2.0, 1.0), 0.25)),
    "planted": (lambda blocks: sbm.PlantedPartition(blocks=blocks), planted((1, 1), (1, 1))),
    "degree-corrected": (sbm.DegreeCorrected, degree_corrected),
}


def log_prob_labels(labels, components):
    """Under uniform proportions."""
    sizes = np.bincount(labels)
    return log(
        np.prod([factorial(size) for size in sizes])
        * factorial(components - 1)
        / factorial(len(labels) + components - 1)
    )


def log_evidence(log_marginal, matrix, components):
    """Summed over all labellings, empty components allowed."""
    labellings = itertools.product(range(components), repeat=len(matrix))
    return logsumexp([log_marginal(matrix, labels) + log_prob_labels(labels, components) for labels in labellings])


def central_difference(function, point, direction, step=1e-5):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def size_prior(description, kind="hierarchical"):
    """The prior that a reference case describes."""
    hierarchical = kind == "hierarchical"
    if description["type"] == "sizes":
        return sbm.FixedSizes(*description["sizes"], hierarchical=hierarchical)
    return sbm.SizeWindow(description["L"], hierarchical, 1 if description["type"] == "all" else None)


def cases(file, kind):
    """For `parametrize`: the input and the expected values of each reference case."""
    found = json.loads((Path(__file__).parent / "reference" / f"{file}.json").read_text())["cases"]
    chosen = [case for case in found if case["kind"] == kind]
    return pytest.mark.parametrize(
        ("given", "expected"),
        [pytest.param(case["input"], case["expected"], id=case.get("id", case.get("name"))) for case in chosen],
    )


def close(value, rel=1e-9, abs=1e-12):
    """None stands for the logarithm of zero."""
    return pytest.approx(-np.inf if value is None else value, rel=rel, abs=abs)


def codes(draws):
    """An integer for each partition, whatever its blocks are called."""
    draws = np.asarray(draws)
    first, second = np.triu_indices(draws.shape[-1], 1)
    return (draws[..., first] == draws[..., second]) @ (1 << np.arange(len(first)))


class Geometric(sbm.EdgeFamily):
    """A family from outside the package: a pair has count x with probability (1 - t) t^x, and t has a Beta prior."""

    def log_likelihood(self, edges, pairs, parameter):
        return edges * jnp.log(parameter) + pairs * jnp.log1p(-parameter)

    def log_marginal(self, edges, pairs, prior):
        def log_beta(a, b):
            return gammaln(a) + gammaln(b) - gammaln(a + b)

        return log_beta(prior[0] + edges, prior[1] + pairs) - log_beta(prior[0], prior[1])

    def mean(self, edges, pairs, prior):
        return (prior[0] + edges) / (prior[0] + prior[1] + edges + pairs)

    def default_prior(self, edges, pairs):
        return jnp.stack([jnp.ones_like(pairs), 1 + pairs / jnp.maximum(edges, 1)])


def sampled(values, *usual):
    """For `parametrize`: all the values with --exhaustive, and otherwise the usual ones."""
    return [pytest.param(value, marks=[] if value in usual else pytest.mark.exhaustive) for value in values]
