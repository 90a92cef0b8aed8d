"""Random problems, input past the limits, and threads."""

import gzip
import signal
import threading
import warnings
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sbmjax as sbm
from sbmjax.graphs.files import reading
from sbmjax.support import limits
from sbmjax.support.threads import interruptibly, on_all_cores

KEY = jax.random.key(0)
SHAPES = st.floats(0.25, 8)
MODELS = {
    "block": st.builds(
        lambda blocks, a, b: sbm.BlockModel(blocks, (a, b)), st.builds(sbm.Mixture, st.none(), SHAPES), SHAPES, SHAPES
    ),
    "planted": st.builds(
        sbm.PlantedPartition,
        st.floats(0.01, 0.99),
        st.tuples(SHAPES, SHAPES),
        st.builds(sbm.Mixture, st.just(3), SHAPES),
    ),
    "corrected": st.builds(sbm.DegreeCorrected, st.builds(sbm.Mixture, st.just(range(1, 4)), SHAPES)),
}
ESTIMATORS = (
    sbm.Variational(),
    sbm.BeliefPropagation(),
    sbm.GradientAscent(),
    sbm.ModelAveragedGraphon(),
    sbm.Gibbs(draws=16, max_sweeps=1),
)


@pytest.mark.parametrize(
    ("name", "estimators"),
    [("block", ESTIMATORS[:3]), *(pytest.param(name, ESTIMATORS, marks=pytest.mark.exhaustive) for name in MODELS)],
)
@settings(max_examples=40)
@given(data=st.data())
def test_probabilities_are_proper_and_no_bound_exceeds_the_evidence(name, estimators, data):
    size, model = data.draw(st.sampled_from([1, 7])), data.draw(MODELS[name])
    graph = sbm.Graph.from_edges(data.draw(st.lists(st.tuples(*[st.integers(0, size - 1)] * 2), max_size=40)), size)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # that a short run may be poor
        fits = [sbm.fit(model, graph, estimator, key=KEY) for estimator in (sbm.Exact(), *estimators)]
    for fit in fits:
        for probs in np.asarray(fit.membership), np.asarray(fit.num_blocks_probs):
            assert probs.min() >= 0, fit.method
            np.testing.assert_allclose(probs.sum(-1), 1, 1e-5, err_msg=fit.method)
        assert np.isfinite(fit.connectivity).all(), fit.method
        assert set(fit.labels.tolist()) == set(range(fit.num_blocks)), fit.method
        assert fit.evidence_kind != "lower bound" or float(fit.log_evidence) <= float(fits[0].log_evidence) + 1e-4, (
            fit.method
        )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("nodes.net", b"*Vertices 1000000000000\n*Edges\n1 2\n", "1,000,000,000,000 nodes is too large"),
        (
            "nodes.mtx",
            b"%%MatrixMarket matrix coordinate pattern general\n1000000000000 1000000000000 1\n1 2\n",
            "too large",
        ),
        (
            "edges.mtx",
            b"%%MatrixMarket matrix coordinate pattern general\n10 10 1000000000000\n1 2\n",
            "edges is too large",
        ),
        ("deep.gml", b"graph [ " + b"a [ " * 100_000, "nested over 64"),
        ("deep.graphml", b"<graphml>" + b"<graph><node>" * 100_000, "nested over 64"),
        ("bomb.csv.gz", gzip.compress(b"\n" * 30_000_000), "too large.*decompress it first"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_past_a_limit_are_refused(name, content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "ALWAYS_UNPACKED_BYTES", 1_000_000)
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(sbm.TooLargeError, match=message):
        sbm.read_graph(path)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(17 * 10**9)
    with pytest.raises(sbm.TooLargeError, match="16,000 MB"):
        sbm.read_graph(path)


def test_fits_from_two_threads_give_the_results_they_give_alone():
    def fit(seed):
        return np.asarray(
            sbm.fit(sbm.BlockModel(), nx.gnp_random_graph(6, 0.5, seed=seed), key=jax.random.key(seed)).membership
        )

    alone = list(map(fit, range(12)))
    with ThreadPoolExecutor(2) as threads:
        assert all(map(np.array_equal, alone, threads.map(fit, range(12)), strict=True))


def test_blocks_whose_memberships_would_not_fit_are_refused(monkeypatch):
    graph = sbm.Graph.from_edges([(0, 1)], 100_000)
    monkeypatch.setattr(limits, "_memory_size", lambda: 9 * 4 * 100_000 * 64)  # less than a fit was measured to need
    with pytest.raises(sbm.TooLargeError, match="64 blocks on"):
        sbm.Variational(64).fit(sbm.BlockModel(), graph, key=jax.random.key(0))


def test_ctrl_c_is_answered_while_work_goes_on_and_then_stops_it(request):
    # A shell starts background jobs with the signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    released, seen = threading.Event(), Future()

    def work(abandoned):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        seen.set_result(released.wait(60) and abandoned.is_set())

    with pytest.raises(KeyboardInterrupt):
        interruptibly(work)
    released.set()
    assert seen.result(60)


def test_work_in_another_thread_sees_the_callers_settings():
    def settings(_):
        return jax.numpy.zeros(()).dtype, jax.config.jax_default_matmul_precision

    with jax.enable_x64(True):
        assert interruptibly(settings) == (np.float64, None)
        with jax.default_matmul_precision("highest"):
            assert interruptibly(settings) == (np.float64, "highest")
            assert on_all_cores(settings, range(2)) == [(np.float64, "highest")] * 2
        assert on_all_cores(settings, range(3)) == [(np.float64, None)] * 3
