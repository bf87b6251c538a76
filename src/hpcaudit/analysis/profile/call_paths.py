"""The call-path tree of a selection: which function each path's time counts for, and inclusive times."""

import numpy as np
import polars as pl

from hpcaudit.analysis.selection import Selection
from hpcaudit.model.categories import RUNTIME_GROUPS
from hpcaudit.model.python import IS_USER_SCRIPT, PYTHON_GROUPS, find_folded_paths
from hpcaudit.model.tables import UNKNOWN_CALLERS

_IS_PYTHON = pl.col("group").is_in(PYTHON_GROUPS)


def describe_paths(selection: Selection) -> pl.DataFrame:
    """path, parent, the columns of its innermost location, and `target`, the path that its time counts for.

    `python_file` tells apart Python functions of one name. `is_script` is true for Python and the user's JIT code.
    """
    paths = selection.paths.select("path", "parent", "location")
    folded = find_folded_paths(paths, selection.locations)
    targets = pl.DataFrame(
        [list(folded), list(folded.values())], {"path": pl.UInt64, "target": pl.UInt64}, orient="col"
    )
    return (
        paths.join(selection.locations, on="location")
        .join(targets, on="path", how="left")
        .with_columns(
            target=pl.coalesce("target", "path"),
            python_file=pl.when(_IS_PYTHON).then("file"),
            is_script=_IS_PYTHON | IS_USER_SCRIPT,
        )
    )


def join_targets(rows: pl.LazyFrame, paths: pl.DataFrame, *columns: str) -> pl.LazyFrame:
    """Adds to profile rows the `columns` of the path that they count for, and that path's group as `target_group`.

    Timed calls and time in a parallel runtime are not folded into their callers.
    """
    is_foldable = pl.col("name").is_null() & ~pl.col("group").is_in(RUNTIME_GROUPS)
    return (
        rows.join(paths.lazy().select("path", "target"), on="path", how="left")
        .with_columns(target=pl.when(is_foldable).then("target").otherwise("path"))
        .join(paths.lazy().select(*columns, target="path", target_group="group"), on="target", how="left")
    )


def sum_inclusive_time(paths: pl.DataFrame, rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """`keys` and total_s. The `self_s` of a row counts once for each key on its path, even under recursion."""
    nodes = paths.with_row_index("row").with_columns(key_id=pl.struct(keys).rank("dense").cast(pl.Int64))
    parent_rows = nodes.select("parent").join(
        nodes.select(parent="path", parent_row="row"), on="parent", how="left", maintain_order="left"
    )
    parents, key_ids = parent_rows["parent_row"].cast(pl.Int64).fill_null(-1).to_numpy(), nodes["key_id"].to_numpy()
    leaves = rows.group_by("path").agg(pl.sum("self_s")).join(nodes.select("path", "row"), on="path")

    inclusive_s, is_outermost = np.zeros(nodes.height), np.ones(nodes.height, bool)
    current_rows, weights_s = leaves["row"].cast(pl.Int64).to_numpy(), leaves["self_s"].to_numpy()
    while current_rows.size:
        np.add.at(inclusive_s, current_rows, weights_s)
        has_parent = parents[current_rows] >= 0
        current_rows, weights_s = parents[current_rows][has_parent], weights_s[has_parent]
    descendants = np.flatnonzero((parents >= 0) & (inclusive_s > 0))
    ancestors = parents[descendants]
    while descendants.size:
        is_outermost[descendants[key_ids[ancestors] == key_ids[descendants]]] = False
        has_parent = is_outermost[descendants] & (parents[ancestors] >= 0)
        descendants, ancestors = descendants[has_parent], parents[ancestors[has_parent]]
    return (
        nodes.with_columns(total_s=inclusive_s * is_outermost)
        .filter(pl.col("total_s") > 0, pl.col("location") != UNKNOWN_CALLERS)
        .group_by(keys)
        .agg(pl.sum("total_s"))
    )
