"""A performance problem, with its evidence and the estimated gain of a fix."""

from dataclasses import dataclass

# Run-to-run variation is about this fraction of the runtime, so a smaller gain could not be confirmed.
MIN_GAIN_FRACTION = 0.05


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    title: str = ""
    """The name of the kind in a headline. The ranking copies it from the rule."""
    function: str | None = None
    file: str | None = None
    line: int | None = None
    gain_s: float
    """An estimate of the elapsed time that a fix would save."""
    gain_if: str
    """The assumption behind `gain_s`, as a clause that follows the word "if"."""
    text: str
    evidence: list[str]
    next_step: str
    is_risk: bool = False
    """The problem can make a longer run fail, so it is reported whatever its gain."""
