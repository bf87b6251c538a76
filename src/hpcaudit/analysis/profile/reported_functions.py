"""Combines a function table with the per-function values that the recording tool reported itself."""

import polars as pl

from hpcaudit.model.gpu import sum_or_null
from hpcaudit.model.imported import RECURSION_LEVEL, EventCounts, ImportedFunction

_KEY = ["name", "group"]
_IMBALANCE_COLUMNS = ("imbalance_s", "imbalance_pct")


def merge_reported_values(functions: pl.DataFrame, reported: list[ImportedFunction]) -> pl.DataFrame:
    """Reported values take precedence. So does a null `total_s`: a flat profile has no inclusive times."""
    if not reported:
        return functions
    schema = pl.Schema(dict.fromkeys(_KEY, pl.String) | dict.fromkeys(("total_s", *_IMBALANCE_COLUMNS), pl.Float64))
    rows = pl.DataFrame(list(map(vars, reported)), schema).unique(_KEY, keep="first").with_columns(is_reported=True)
    return (
        functions.join(rows, _KEY, "left", suffix="_reported", maintain_order="left")
        .with_columns(
            *(pl.coalesce(f"{column}_reported", column).alias(column) for column in _IMBALANCE_COLUMNS),
            total_s=pl.when("is_reported").then("total_s_reported").otherwise("total_s"),
        )
        .select(functions.columns)
    )


def build_call_count_table(counts: EventCounts, schema: pl.Schema) -> pl.DataFrame:
    """The function table of a profile that counts events: it has call counts, and null times."""
    name = pl.col("name").str.replace(RECURSION_LEVEL, "")
    calls = counts.functions.group_by(name, "group", maintain_order=True).agg(sum_or_null("calls"))
    return pl.concat([pl.DataFrame(schema=schema), calls], how="diagonal")
