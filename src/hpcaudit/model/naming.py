"""Abbreviates lists, names and paths for messages."""

import itertools
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path


def format_ranges(numbers: Sequence[int]) -> str:
    """Sorted numbers as "0-5, 9"."""
    ranges = (
        [number for _, number in group]
        for _, group in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return format_list(f"{members[0]}-{members[-1]}" if len(members) > 1 else str(members[0]) for members in ranges)


def format_ranks(ranks: Sequence[int]) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {format_ranges(ranks)}"


def format_list(names: Iterable[str], limit: int = 10) -> str:
    name_list = list(names)
    return ", ".join(name_list[:limit]) + (f" and {len(name_list) - limit:,} more" if len(name_list) > limit else "")


def truncate_middle(text: str, max_length: int) -> str:
    """Keeps both ends of `text`, since the middle of a long C++ name is mostly template arguments."""
    half = (max_length - 3) // 2
    return text if len(text) <= max_length else f"{text[:half]}...{text[-half:]}"


def format_shell_path(path: Path) -> str:
    """The shorter of `path` and its relative form, quoted for a shell."""
    return shlex.quote(min(str(path), os.path.relpath(path), key=len))
