import itertools
import math

import jax
import numpy as np
import pytest

import sbmjax as sbm
from sbmjax import theory
from sbmjax.partitions import hamming
from sbmjax.theory import conversions, paper, regimes, sharp
from sbmjax.theory.bound import problem_of
from tests import oracles
from tests.oracles import cases, close

pytestmark = pytest.mark.usefixtures("float64")


def planted(given):
    description = given.get("model", {"type": "window", "L": given.get("L")})
    return sbm.PlantedPartition(
        given["p"], given["q"], oracles.size_prior(description, given.get("prior", "hierarchical"))
    )


def log_value(bound):
    return bound.log_value if bound.applies else -np.inf


def finite(value):
    return value if value > -1e100 else -np.inf


@cases("theory", "affinity")
def test_affinity(given, expected):
    assert theory.affinity(**given) == close(expected["rho"], abs=0)
    assert theory.neg_log_affinity(**given) == close(expected["neg_log_rho"], abs=0)


@cases("theory", "paper_general")
def test_the_papers_general_bounds(given, expected):
    model, n, truth = planted(given), given["n"], given["l0"]
    for blocks in expected["log_prop_3_1"]:
        for form, value in (
            ("general", expected["log_prop_3_1"][blocks]),
            ("largest", expected["log_eq_8"][blocks]),
            ("window", expected["log_eq_12"]),
        ):
            assert paper.wrong_count(model, n, truth, int(blocks), form).log_value == close(value)
    assert {blocks: paper.log_partitions_bound(n, int(blocks)) for blocks in expected["log_eq_5"]} == close(
        expected["log_eq_5"]
    )
    for distance, (size, mass) in enumerate(zip(expected["log_ring_bound"], expected["log_prop_4_1"], strict=True), 1):
        assert paper.log_ring_size(n, truth, distance) == close(size)
        assert paper.ring(model, n, truth, distance).log_value == close(mass)
    rings = [log_value(paper.ring(model, n, truth, distance)) for distance in range(1, n)]
    assert np.logaddexp.reduce(rings) == close(expected["log_prop_4_1_sum"])
    assert log_value(paper.wrong_labels(model, n, truth)) == close(expected["log_cor_4_3"])
    sizes = model.blocks.allowed(n)[truth].most_even
    assert theory.recovery_bound(model, n, method="summed", sizes=sizes).log_value == close(expected["log_total"])


@cases("theory", "paper_example")
def test_the_three_regimes(given, expected):
    model, n, level = planted(given), given["n"], 1 - given["alpha"]
    regime = getattr(regimes, given["phase"])(model, n, *[given["delta"]] if "delta" in given else [])
    bounds = regime.wrong_count, *regime.test_errors(given["r"]), regime.recovery, regime.miss(level)
    for bound, name in zip(bounds, ["wrong_l", "first_kind", "second_kind", "error", "miss"], strict=True):
        assert log_value(bound) == close(expected[f"log_{name}"])
    if "delta" in given:
        small = regimes.kesten_stigum(model, n)
        assert (math.log(small.radius) if small.recovery.applies else -np.inf) == close(expected["log_radius_5_6"])
        assert log_value(small.miss(level)) == close(expected["log_miss_5_6"])


@cases("theory", "conversion")
def test_conversions(given, expected):
    level, odds = 1 - given["alpha"], given["r"]
    assert close(expected) == {
        "lemma_5_2_miss": conversions.miss_from_mass(given["x"], level),
        "theorem_6_1": conversions.odds_error_from_mass(given["a"], odds),
        "theorem_6_1_with_b": conversions.odds_error_from_mass(given["a"], odds, given["b"]),
        "s5_miss": conversions.miss_from_hellinger(given["H"], level),
        "s5_odds": conversions.odds_error_from_hellinger(given["H"], odds),
    }


@cases("theory", "sharp_exact")
def test_exact_hellinger_sums(given, expected):
    model, n, sizes = planted(given), given["n"], tuple(given["sizes0"])
    for radius, name in (0, "log_H"), (given["K"], "log_H_above_K"):
        bound = theory.recovery_bound(model, n, radius=radius, method="hellinger", sizes=sizes)
        assert bound.log_value + math.log(2) == close(expected[name])
    rate = theory.neg_log_affinity(given["p"], given["q"])
    for blocks, value in expected["log_H_by_l"].items():
        assert sharp.exact(problem_of(model, n), rate, sizes, 0, int(blocks)) == close(value)


@cases("theory", "sharp_row")
def test_row_products(given, expected):
    model, sizes, rate = planted(given), tuple(given["sizes0"]), theory.neg_log_affinity(given["p"], given["q"])
    problem = problem_of(model, given["n"])
    assert finite(sharp.near(rate, sizes, given["K"])) == close(expected["log_near"])
    assert finite(sharp.far(problem, rate, sizes)) == close(expected["log_far"])
    assert {blocks: sharp.cross(problem, rate, sizes, int(blocks)) for blocks in expected["log_cross"]} == close(
        expected["log_cross"]
    )
    bound = theory.recovery_bound(model, given["n"], radius=given["K"], sizes=sizes)
    assert bound.log_value + math.log(2) == close(expected["log_total"])


@cases("theory", "sharp_worst")
def test_the_worst_truth(given, expected):
    problem, rate = problem_of(planted(given), given["n"]), theory.neg_log_affinity(given["p"], given["q"])
    for blocks, sizes in problem.allowed.items():
        assert sharp.total(problem, rate, sizes, given["K"]) == close(expected["log_envelope"][str(blocks)], abs=1e-8)
        if given["n"] <= 300:
            worst = max(sharp.total(problem, rate, vector, given["K"]) for vector in sizes.vectors())
            assert worst == close(expected["log_max"][str(blocks)], abs=1e-8)


@pytest.mark.parametrize(
    ("name", "value", "radius"), [("_TERMS_A_TABLE", 1000, 0), ("_TERMS_A_TABLE", 1, 2), ("_LARGEST_RADIUS", 1, 5)]
)
def test_cheaper_bounds_are_only_looser_and_say_so(monkeypatch, name, value, radius):
    model = sbm.PlantedPartition(0.3, 0.1, sbm.SizeWindow(3))
    fine = theory.recovery_bound(model, 600, radius=radius)
    monkeypatch.setattr(sharp, name, value)
    coarse = theory.recovery_bound(model, 600, radius=radius)
    assert fine.log_value <= coarse.log_value < 0.4 * fine.log_value
    assert ("coarsened" in fine.argument, "coarsened" in coarse.argument) == (False, True)


@pytest.mark.parametrize(
    ("p", "closed_form", "summed", "envelope"),
    [
        (0.5, (2436, 13134, 38747), (149, 652, 1827), (61, 109, 159)),
        pytest.param(0.3, (9362, 49233, 143504), (583, 2557, 7083), (239, 413, 601), marks=pytest.mark.exhaustive),
        (0.9, (423, 2389, 7198), (26, 109, 312), (12, 24, 48)),
    ],
)
def test_min_nodes(p, closed_form, summed, envelope):
    models = [sbm.PlantedPartition(p, 0.1, sbm.SizeWindow(most)) for most in (2, 3, 4)]
    for method, expected in ("closed_form", closed_form), ("summed", summed), ("sharp", envelope):
        assert tuple(theory.min_nodes(model, method=method) for model in models) == expected


@cases("theory", "expected_mass")
def test_expected_mass_over_all_graphs_matches_and_respects_every_bound(given, expected):
    model, n, truth = planted(given), given["n"], np.array(given["theta0"])
    pairs = np.array(list(itertools.combinations(range(n), 2)))
    linked = (np.arange(2 ** len(pairs))[:, None] >> np.arange(len(pairs))) & 1
    chances = np.where(truth[pairs[:, 0]] == truth[pairs[:, 1]], given["p"], given["q"])
    weights = np.where(linked, chances, 1 - chances).prod(1)
    listed = oracles.partitions(n)
    listed = listed[listed.max(1) < model.blocks.max_components(n)]
    scores = np.asarray(_scores_of_all_graphs(model, pairs[None] * linked[..., None], n))
    probs = np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True))
    masses, distances = weights @ probs, np.array([hamming(labels, truth) for labels in listed])
    above = [masses[distances > radius].sum() for radius in range(3)]
    assert above == close(expected["mass_hamming_above"])
    assert masses[distances == 0].sum() == close(expected["mass_theta0"])
    assert {blocks: masses[listed.max(1) + 1 == int(blocks)].sum() for blocks in expected["mass_l"]} == close(
        expected["mass_l"]
    )
    before = np.where(probs > probs[:, distances == 0] * (1 + 1e-9), probs, 0).sum(1)
    assert weights @ (before < 1 - given["alpha"]) == close(expected["coverage_with_ties"])
    sizes = np.bincount(truth)
    assert 2 * np.exp(theory.recovery_bound(model, n, method="hellinger", sizes=sizes).log_value) == close(
        expected["hellinger_sum"]
    )
    for radius, method in itertools.product(range(3), ["sharp", "summed", "closed_form", "hellinger"]):
        for known in sizes, None:
            assert above[radius] <= theory.recovery_bound(model, n, radius=radius, method=method, sizes=known).value


def _scores_of_all_graphs(model, edges, n):
    def scores(edges):
        matrix = jax.numpy.zeros((n, n)).at[edges[:, 0], edges[:, 1]].set(1)
        return sbm.Exact().fit(model, sbm.Graph.from_dense(matrix + matrix.T)).distribution.scores.ravel()

    return jax.jit(jax.vmap(scores))(edges)


@pytest.mark.parametrize("method", ["sharp", "summed", "closed_form"])
def test_bounds_work_under_jit_vmap_and_grad(method):
    n = 3000 if method == "closed_form" else 160

    def log_bound(p):
        return theory.recovery_bound(
            sbm.PlantedPartition(p, 0.1, sbm.SizeWindow(2)), n, radius=1, method=method
        ).log_value

    with jax.enable_x64(False):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_bound)))(np.array([0.5, 0.7], np.float32))
    assert values.tolist() == close([log_bound(0.5), log_bound(0.7)], rel=1e-6)
    assert slopes[0] == close(oracles.central_difference(log_bound, 0.5, 1), rel=1e-5)


@pytest.mark.parametrize(
    ("model", "method", "reason"),
    [
        (sbm.PlantedPartition(blocks=sbm.SizeWindow(2)), "sharp", "known p and q"),
        (sbm.PlantedPartition(0.5, 0.1, 2), "sharp", "SizeWindow or FixedSizes"),
        (sbm.PlantedPartition(0.5, 0.1, sbm.SizeWindow(3, width=1)), "summed", "Assumption 2.1"),
        (sbm.PlantedPartition(0.5, 0.1, sbm.SizeWindow(2)), "closed_form", "log(2n)"),
    ],
)
def test_a_failed_condition_is_named(model, method, reason):
    bound = theory.recovery_bound(model, 500, method=method)
    assert (bound.applies, bound.value) == (False, 1)
    assert reason in bound.reason


@pytest.mark.parametrize("method", ["sharp", "summed", "closed_form"])
def test_extremes_give_a_value_or_a_clear_error(method):
    for p, q in (0.3, 0.3), (0, 0), (1, 1), (1, 0), (0, 0.5):
        bound = theory.recovery_bound(sbm.PlantedPartition(p, q, sbm.SizeWindow(2)), 2000, method=method)
        assert bound.value == 1 if p == q else 0 <= bound.value < 0.05
    with pytest.raises(ValueError, match="width="):
        theory.recovery_bound(sbm.PlantedPartition(0.5, 0.1, sbm.SizeWindow(2)), 3, method=method)
    with pytest.raises(ValueError, match="p equal to q"):
        theory.min_nodes(sbm.PlantedPartition(0.5, 0.5, sbm.SizeWindow(2)), method=method)
    assert (
        theory.recovery_bound(sbm.PlantedPartition(0.5, 0.1, sbm.SizeWindow(2)), 10**7, method=method).log_value < -1e4
    )
