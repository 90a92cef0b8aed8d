"""From bounds on posterior mass, or on Hellinger sums, to bounds on the errors of decisions. All are elementwise."""

from typing import Any


def concentration(mass: Any, threshold: Any) -> Any:
    """Lemma 5.1: the chance that a set whose expected mass is at most `mass` holds more than `threshold`."""
    return mass / threshold


def miss_from_mass(mass: Any, level: Any) -> Any:
    """Lemmas 5.2 and 5.5: the chance that a credible set misses, enlarged by the radius beyond which `mass` lies."""
    return mass / level


def miss_from_hellinger(hellinger_sum: Any, level: Any) -> Any:
    """S5: the same from the Hellinger sum beyond that radius. Unlike the paper's, it tends to 0 as the level rises."""
    return hellinger_sum * ((1 - level) / level) ** 0.5


def odds_error_from_mass(outside: Any, odds: Any, rival: Any = None) -> Any:
    """Theorem 6.1: the chance that the posterior odds against a true hypothesis exceed `odds`.

    `outside` bounds the expected mass outside the hypothesis, and `rival` that of the alternative. For the error of the
    second kind, swap the two hypotheses and invert `odds`.
    """
    return 2 * outside + 2 * (outside if rival is None else rival) / odds


def odds_error_from_hellinger(hellinger_sum: Any, odds: Any) -> Any:
    """S5: the same from the Hellinger sum of the alternative."""
    return hellinger_sum / odds**0.5
