"""Failures found inside compiled code, where nothing can be raised."""

from enum import IntEnum


class Status(IntEnum):
    """How a computation ended. Under `jit` it is an integer array, which compares equal to these members."""

    OK = 0
    OUT_OF_STEPS = 1
    CAPACITY_REACHED = 2
    NOT_FINITE = 3
    EDGES_OVERFLOWED = 4
    INVALID_GRAPH = 5
    NOT_MIXED = 6

    @property
    def message(self) -> str:
        """The cause and its remedy, in words."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "nothing went wrong",
    Status.OUT_OF_STEPS: "the estimator ran out of steps before it converged; raise its max_steps= or max_rounds=",
    Status.CAPACITY_REACHED: "the graph has more blocks than the estimator has room for; raise its capacity=",
    Status.NOT_FINITE: "the fit is not finite; check that the model's parameters are in range and allow this graph",
    Status.EDGES_OVERFLOWED: "the simulated graph has more edges than were allowed for; raise max_edges=",
    Status.INVALID_GRAPH: (
        "the graph was built from invalid values under a JAX transformation; node positions must be in range, "
        "probabilities within [0, 1], counts not negative, and an undirected adjacency matrix symmetric"
    ),
    Status.NOT_MIXED: "the chains disagree or have too few effective draws; raise max_sweeps=",
}
