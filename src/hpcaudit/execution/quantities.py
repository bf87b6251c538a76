"""Parses the durations and percentages of options and suites."""

import re

from hpcaudit.errors import HpcauditError

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_UNITS_S = {"ms": 1e-3, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = rf"{_NUMBER}\s*({'|'.join(_UNITS_S)})\s*"
_MAX_DURATION_S = 366 * 86400


def parse_duration_s(value: str | float, name: str, *, needs_unit: bool = False) -> float:
    """Parses 90, 500ms, 1h30m, and Slurm's MM:SS, HH:MM:SS and D-HH:MM:SS."""
    text = str(value).strip().lower()
    duration_s = None
    if re.fullmatch(_NUMBER, text) and not needs_unit:
        duration_s = float(text)
    elif re.fullmatch(f"({_DURATION_PART})+", text):
        duration_s = sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(_DURATION_PART, text))
    elif clock := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d\d)", text):
        duration_s = sum(
            float(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        )
    if duration_s is None or duration_s > _MAX_DURATION_S:
        raise HpcauditError(
            f'{name} cannot be {value!r}. Give a time of up to a year, such as "30s", "10m" or "1:30:00".'
        )
    return duration_s


def parse_fraction(value: str | float, name: str) -> float:
    """Parses 3% as 0.03. A bare number is rejected, since it could be a fraction or a percentage."""
    if match := re.fullmatch(rf"{_NUMBER}\s*%", str(value).strip()):
        return float(match[1]) / 100
    raise HpcauditError(f'{name} cannot be {value!r}. Give a percentage with its sign, such as "3%".')
