"""What is known of a graph besides its edges."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Source:
    """The names of the nodes, and what was left out on the way in."""

    names: Sequence[Hashable] | None = None
    self_loops: int = 0
    repeats: int = 0
    unused_weights: str | None = None

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        return {name: position for position, name in enumerate(self.names or ())}

    @property
    def notes(self) -> list[str]:
        notes = {
            f"{counted(self.self_loops, 'self-loop')} dropped": self.self_loops,
            f"{counted(self.repeats, 'repeated edge')} merged": self.repeats,
            f"weights in {self.unused_weights} unused": self.unused_weights,
        }
        return [note for note, applies in notes.items() if applies]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
