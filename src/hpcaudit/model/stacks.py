"""A profile as a list of complete call stacks, the form that export formats use."""

from typing import NamedTuple


class Frame(NamedTuple):
    function: str
    file: str | None = None
    line: int | None = None
    module: str | None = None
    inlined: bool = False


class StackTime(NamedTuple):
    frames: tuple[Frame, ...]  # Outermost first.
    self_s: float
