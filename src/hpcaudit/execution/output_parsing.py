"""Turns a finished process into a journal event, with the figures of merit and checked values from its output."""

import hashlib
import math
import re
from collections.abc import Mapping

from msgspec import Struct

from hpcaudit.execution.events import RunFailure, RunTiming
from hpcaudit.execution.process import ProcessResult

_TAIL_CHARACTERS = 2000
_TAIL_LINES = 10


class FigureOfMerit(Struct, frozen=True, forbid_unknown_fields=True):
    """A metric that the program prints. `skip` drops the first matches of each run."""

    regex: str
    unit: str = ""
    higher_is_better: bool = False
    skip: int = 0


class OutputCheck(Struct, frozen=True, forbid_unknown_fields=True):
    """The output that must be equal in all variants: the matches of `regex`, or all of stdout if it is None."""

    regex: str | None = None
    tolerance: float = 0.0


def evaluate_run(
    result: ProcessResult, variant: int, figures: Mapping[str, FigureOfMerit], check: OutputCheck | None = None
) -> RunTiming | RunFailure:
    """A run that succeeds but does not print its `figures` or the values for `check` is a failure too."""
    reason, output = result.error, f"{result.stdout}\n{result.stderr}"
    if reason is None:
        try:
            return RunTiming(
                variant,
                *(result.wall_s, result.user_s, result.system_s, result.peak_bytes, result.left_processes),
                figures={name: _parse_figure(name, figure, output) for name, figure in figures.items()},
                checked_values=None if check is None else _extract_checked_values(check, result.stdout, output),
            )
        except ValueError as error:
            reason = str(error)
    lines = [line for stream in (result.stdout, result.stderr) for line in stream[-_TAIL_CHARACTERS:].splitlines()]
    return RunFailure(variant, "timed_out" if result.timed_out else "failed", reason, "\n".join(lines[-_TAIL_LINES:]))


def do_outputs_match(actual: list[str], expected: list[str], tolerance: float) -> bool:
    return len(actual) == len(expected) and all(
        _do_values_match(*pair, tolerance) for pair in zip(actual, expected, strict=True)
    )


def _parse_figure(name: str, figure: FigureOfMerit, output: str) -> list[float]:
    matches = re.findall(figure.regex, output, re.MULTILINE)
    if len(matches) <= figure.skip:
        problem = f"only {len(matches)} matches, all skipped," if matches else "no match"
        raise ValueError(f"its output has {problem} for the figure of merit {name} ({figure.regex})")
    values = []
    for match in matches[figure.skip :]:
        if (value := _parse_number(match)) is None:
            raise ValueError(f"the figure of merit {name} is {match[:40]!r}, which is not a finite number")
        values.append(value)
    return values


def _extract_checked_values(check: OutputCheck, stdout: str, output: str) -> list[str]:
    if check.regex is None:
        return [f"{stdout[:30]!r} (checksum {hashlib.sha256(stdout.encode()).hexdigest()[:16]})"]
    if matches := re.findall(check.regex, output, re.MULTILINE):
        return matches
    raise ValueError(f"its output has no match for answer.regex ({check.regex})")


def _do_values_match(actual: str, expected: str, tolerance: float) -> bool:
    if actual.isdecimal() and expected.isdecimal() and tolerance == 0:
        return actual.lstrip("0") == expected.lstrip("0")  # a checksum may have more digits than a float holds
    actual_number, expected_number = _parse_number(actual), _parse_number(expected)
    if actual_number is None or expected_number is None:
        return actual == expected
    return math.isclose(actual_number, expected_number, rel_tol=tolerance)


def _parse_number(text: str) -> float | None:
    try:
        value = float(text.lower().replace("d", "e"))  # Fortran writes 1.5D+03
    except ValueError:
        return None
    return value if math.isfinite(value) else None
