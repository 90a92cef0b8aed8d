"""The one loop that runs every iterative estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from sbmjax.support.tracing import is_traced


@dataclass(frozen=True)
class Driver:
    """Runs an estimator's loops and branches.

    On concrete values they are Python's, around compiled steps: Ctrl-C works, each step is compiled once however many
    loops use it, and a branch not taken is never compiled. On traced values they are `lax`'s.

    Attributes:
        may_resize: Arrays may be sized by the results so far, which must then be concrete. Otherwise all shapes follow
            from the estimator's settings.
        report: Called after each concrete step, with the stage and the current number of blocks.
    """

    may_resize: bool = False
    report: Callable[[str, int], None] | None = None

    def loop[State](
        self,
        step: Callable[[State], State],
        done: Callable[[State], Bool[Array, ""]],
        state: State,
        *,
        stage: str,
        blocks: Callable[[State], Any],
    ) -> State:
        """Apply `step` until `done`."""
        while not is_traced(state):
            finished = done(state)
            if is_traced(finished):
                break
            if finished:
                return state
            following = step(state)
            if is_traced(following):  # dropped, or the step would be compiled twice
                break
            state = following
            if self.report is not None:
                self.report(stage, int(blocks(state)))
        return lax.while_loop(lambda state: ~done(state), step, state)

    def when[State](self, condition: Bool[Array, ""] | bool, change: Callable[[State], State], state: State) -> State:
        """Apply `change` if `condition` holds."""
        if not is_traced(condition):
            return change(state) if condition else state
        # Under vmap, `cond` would always run its branch; a loop runs only if some member of the batch needs it.
        pending: tuple[Any, State] = condition, state
        return lax.while_loop(lambda carry: carry[0], lambda carry: (~carry[0], change(carry[1])), pending)[1]

    def map(self, function: Callable[[Array], Array], items: Array) -> Array:
        """Apply `function` to each item in turn, and stack the results."""
        if not is_traced(items):
            return jnp.stack([function(item) for item in items])
        return lax.map(function, items)
