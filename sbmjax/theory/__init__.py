"""What is guaranteed at a given number of nodes, and checks that estimators live up to it.

Numbers in docstrings are those of van Waaij and Kleijn, "Uncertainty quantification in the stochastic block model with
an unknown number of classes". S1 to S8 are the sharper results proved in docs/guarantees.md.
"""

from sbmjax.theory import conversions, paper, regimes, sharp
from sbmjax.theory.bound import Bound
from sbmjax.theory.confidence import confidence_set
from sbmjax.theory.hellinger import affinity, neg_log_affinity
from sbmjax.theory.hypotheses import e_value, test_communities, test_num_blocks
from sbmjax.theory.recovery import min_nodes, recovery_bound
from sbmjax.theory.verification import Verification, verify

__all__ = [
    "Bound",
    "Verification",
    "affinity",
    "confidence_set",
    "conversions",
    "e_value",
    "min_nodes",
    "neg_log_affinity",
    "paper",
    "recovery_bound",
    "regimes",
    "sharp",
    "test_communities",
    "test_num_blocks",
    "verify",
]
