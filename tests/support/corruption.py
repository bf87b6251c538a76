"""Random corruption of files, and the invariants of any report that is imported from them."""

import io
import math
import re

from rich.console import Console

import hpcaudit
from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.report.bench import print_benchmark
from hpcaudit.report.renderers.terminal.report import print_report
from support.imports import convert_to_json

_NUMBER = re.compile(rb"\d+(?:\.\d+)?")
_EDGE_CASE_NUMBERS = (
    *(b"0", b"-1", b"1", b"7", b"nan", b"-nan", b"inf", b"NaN", b"null", b"nil", b"-", b"", b"1e999", b"1e-320"),
    *(b"1.8e19", b"18446744073709551615", b"4611686018427387903", b"2147483648", b"9" * 5000, "\u0663\u00b2".encode()),
)
_EFFICIENCIES = ("parallel", "load_balance", "communication", "serialisation", "transfer")


def _truncate(data, random):
    return data[: random.randrange(len(data) + 1)]


def _move_line(data, random):
    lines = data.splitlines(keepends=True) or [b""]
    moved = lines.pop(random.randrange(len(lines)))
    for _ in range(random.randrange(3)):  # deleted, moved or duplicated
        lines.insert(random.randrange(len(lines) + 1), moved)
    return b"".join(lines)


def _shuffle_lines(data, random):
    lines = data.splitlines(keepends=True)
    prefix_length = random.randrange(len(lines) + 1)
    return b"".join(lines[:prefix_length] + random.sample(lines[prefix_length:], len(lines) - prefix_length))


def _change_byte(data, random):
    offset = random.randrange(len(data) + 1)
    byte = random.choice([random.randrange(256), random.choice(b'\0\n\r \t",:|=[]{}()-.09\xff')])
    return data[:offset] + bytes([byte]) + data[offset + random.randrange(2) :]


def _change_number(data, random):
    if not (numbers := list(_NUMBER.finditer(data))):
        return data
    begin, end = random.choice(numbers).span()
    return data[:begin] + random.choice(_EDGE_CASE_NUMBERS) + data[end:]


def corrupt_bytes(data, random):
    for _ in range(random.randint(1, 4)):
        data = random.choices([_truncate, _move_line, _shuffle_lines, _change_byte, _change_number], [1, 3, 1, 4, 6])[
            0
        ](data, random)
    return data


def check_report(path):
    """Asserts that the report of `path` can be printed, and that all its values are in range."""
    result = hpcaudit.load(path)
    console = Console(file=io.StringIO(), width=120)
    if isinstance(result, RunAnalysis):
        print_report(console, result, show_all=True, view=None)
    else:
        print_benchmark(console, result)
    for key, value in _iter_numbers(convert_to_json(result)):
        assert math.isfinite(value), key
        assert value < 2**63, key
        if key in _EFFICIENCIES:
            assert 0 <= value <= 1 + 1e-9, key
        elif key in ("elapsed_s", "self_s", "time_s", "calls", "value") or key.endswith("_bytes"):
            assert value >= -1e-9, key
    return result


def _iter_numbers(value, key=""):
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _iter_numbers(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_numbers(item, key)
    elif isinstance(value, int | float):
        yield key, value
