import jax
import numpy as np
import pytest

import sbmjax as sbm
from sbmjax.estimators import mean_field
from tests import oracles

CASES = oracles.reference_cases("vbem")


def bound(model, graph, membership):
    with np.errstate(divide="ignore"):
        return sbm.elbo(model, graph, logits=np.log(membership))


@pytest.mark.parametrize("x64", oracles.sampled([False, True], True), indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_reference_values(name, x64):
    given, expected = CASES[name]["input"], {key: np.array(value) for key, value in CASES[name]["expected"].items()}
    membership, prior = np.array(given["tau"]), given["prior"]
    model, graph = oracles.reference_problem(CASES[name], membership.shape[1])
    close = {"rtol": 0, "atol": 1e-9} if x64 else {"rtol": 1e-6, "atol": 1e-5}
    value, (stats, _), logits = jax.jit(mean_field.evaluate)(model, graph, membership, membership.shape[1])
    np.testing.assert_allclose(prior["a0"] + stats.sizes, expected["a"], **close)
    np.testing.assert_allclose(prior["eta0"] + stats.edges, expected["eta"], **close)
    np.testing.assert_allclose(prior["zeta0"] + stats.pairs - stats.edges, expected["zeta"], **close)
    np.testing.assert_allclose(value, expected["ilvb"], **close)
    np.testing.assert_allclose(jax.nn.softmax(logits), expected["tau_parallel"], **close)
    for field, point in {
        "ilvb": membership,
        "ilvb_parallel": expected["tau_parallel"],
        "ilvb_sequential": expected["tau_sequential"],
        "ilvb_half_step": (membership + expected["tau_parallel"]) / 2,
    }.items():
        np.testing.assert_allclose(bound(model, graph, point), expected[field], **close)


def test_an_overshooting_update_is_halved(float64):
    case = CASES["parallel_step_overshoots"]
    membership = np.array(case["input"]["tau"])
    width = membership.shape[1]
    model, graph = oracles.reference_problem(case, width)
    state = mean_field.start(model, graph, np.zeros(graph.size, np.int32), np.int32(width), width)
    state = mean_field.MeanField(**vars(state) | {"trial": membership})
    bounds = [float(mean_field.improve(model, graph, state, 0.0, updates).bound) for updates in range(1, 12)]
    assert case["expected"]["ilvb_parallel"] < case["expected"]["ilvb"]
    np.testing.assert_allclose(bounds[:3], [case["expected"][key] for key in ("ilvb", "ilvb", "ilvb_half_step")])
    assert np.all(np.diff(bounds) > -1e-12)
