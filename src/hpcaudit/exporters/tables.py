"""CSV and Parquet, written batch by batch."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from hpcaudit.exporters.spreadsheet import escape_formula


def write_csv(batches: Iterator[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for index, batch in enumerate(batches):
            escaped = batch.with_columns(map(_escape_formulas, batch.select(pl.col(pl.String))))
            escaped.rename(escape_formula).write_csv(file, include_header=index == 0)


def _escape_formulas(column: pl.Series) -> pl.Series:
    replacements = {cell: text for cell in column.unique().drop_nulls() if (text := escape_formula(cell)) != cell}
    return column.replace(replacements) if replacements else column


def write_parquet(batches: Iterator[pl.DataFrame], path: Path) -> None:
    first = next(batches)
    register_io_source(lambda *_: chain([first], batches), schema=first.schema).sink_parquet(path)
