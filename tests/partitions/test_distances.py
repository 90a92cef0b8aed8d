import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from sbmjax import partitions

PAIRS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=12).map(np.transpose)


@given(PAIRS)
@settings(max_examples=200)
def test_distances_match_brute_force_and_scikit_learn(pair):
    a, b = pair
    fewest = min(np.sum(np.array(names)[a] != b) for names in itertools.permutations(range(4)))
    assert partitions.hamming(a, b) == partitions.hamming(b * 1000 - 7, a.astype(str)) == fewest
    assert partitions.nmi(a, b) == pytest.approx(metrics.normalized_mutual_info_score(a, b), abs=1e-12)
    assert partitions.ari(a, b) == pytest.approx(metrics.adjusted_rand_score(a, b), abs=1e-12)


@pytest.mark.parametrize("distance", [partitions.hamming, partitions.nmi, partitions.ari])
def test_traced_distances_agree(distance, x64):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 5, 50_000)
    guesses = np.stack([truth, np.zeros_like(truth), np.where(rng.random(50_000) < 0.3, np.arange(50_000), truth)])
    traced = jax.vmap(jax.jit(lambda guess: distance(truth, guess)))(guesses)
    np.testing.assert_allclose(traced, [distance(truth, guess) for guess in guesses], atol=1e-6)


def test_canonical_numbers_blocks_by_first_appearance():
    labels = np.array([7, 2, 7, 9, 2])
    assert partitions.canonical(labels).tolist() == jax.jit(partitions.canonical)(labels).tolist() == [0, 1, 0, 2, 1]


def test_labels_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="differ in length"):
        partitions.nmi([0, 1], [0, 1, 1])
