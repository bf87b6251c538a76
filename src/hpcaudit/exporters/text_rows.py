"""Writes the lines of text formats in bulk."""

import re
from typing import IO

import polars as pl


def write_lines(file: IO[bytes], lines: pl.DataFrame) -> None:
    lines.write_csv(file, include_header=False, quote_style="never")


def replace_control_characters(text: str) -> str:
    """Replaces them with spaces, for formats that have no escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
