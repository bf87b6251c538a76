"""Greedy placement of a plot's labels, so that they overlap neither one another nor the markers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# In points, for the plot's 8.5 pt font.
_CHARACTER_WIDTH, _LINE_HEIGHT = 5.4, 10.5


class LabelPosition(NamedTuple):
    """The centre of a label, in points from the lower left corner of the axes, and its rotation in radians."""

    x: float
    y: float
    angle: float = 0


def measure_label_width(text: str) -> float:
    return _CHARACTER_WIDTH * len(text)


class LabelLayout:
    """Models a label as one square per character, which also covers rotated text."""

    def __init__(self, width: float, height: float, markers: Iterable[tuple[float, float]]) -> None:
        self._size = np.array([width, height])
        self._occupied = np.array([*markers]).reshape(-1, 2)

    def place_label(self, text: str, candidates: Iterable[LabelPosition]) -> LabelPosition:
        """Takes the first of `candidates` that is free and inside the axes, or else the one with the most clearance."""
        offsets = _CHARACTER_WIDTH * (np.arange(len(text)) - (len(text) - 1) / 2)

        def locate_characters(position: LabelPosition) -> np.typing.NDArray[np.float64]:
            return np.outer(offsets, (math.cos(position.angle), math.sin(position.angle))) + position[:2]

        def measure_clearance(position: LabelPosition) -> float:
            centres = locate_characters(position)
            to_others = np.abs(centres[:, None] - self._occupied).max(axis=2).min(initial=_LINE_HEIGHT)
            return float(min(to_others, 2 * centres.min(), 2 * (self._size - centres).min()))

        best = max(candidates, key=measure_clearance)
        self._occupied = np.concatenate([self._occupied, locate_characters(best)])
        return best
