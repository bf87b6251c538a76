"""Time by function and by source line, with CrayPat's measures of imbalance (DeRose, Homer and Johnson, 2007)."""

import polars as pl

from hpcaudit.analysis.profile.call_paths import describe_paths, join_targets, sum_inclusive_time
from hpcaudit.analysis.selection import MAIN_THREAD, NOT_PAUSED, Selection, sort_descending
from hpcaudit.model.gpu import sum_or_null
from hpcaudit.model.python import PYTHON_GROUPS
from hpcaudit.model.tables import PAUSED

_FUNCTION = ["name", "group"]
_WORKER = ["rank", "thread"]
_PYTHON_TIMES = ("interpreter_s", "native_s")
SYNC_SUFFIX = "(sync)"


def select_profile_rows(selection: Selection, which_threads: pl.Expr) -> pl.LazyFrame:
    """`profile`, with paused time as one entry without a call path."""
    return (
        selection.select_rows("profile")
        .filter(which_threads)
        .select(
            *_WORKER,
            "self_s",
            path=pl.when(NOT_PAUSED).then("path").otherwise(0),
            name=pl.when(NOT_PAUSED).then("name").otherwise(pl.lit(PAUSED)),
            group=pl.when(NOT_PAUSED).then("group").otherwise(pl.lit("ETC")),
        )
    )


def sum_time_by_path(selection: Selection, which_threads: pl.Expr = MAIN_THREAD) -> pl.DataFrame:
    """path, name, group and self_s, summed over the threads."""

    def sum_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.group_by("path", *_FUNCTION).agg(pl.sum("self_s"))

    return sum_rows(
        selection.summarise_shards(select_profile_rows(selection, which_threads), sum_rows).lazy()
    ).collect()


def sum_time_by_worker(selection: Selection, which_threads: pl.Expr = MAIN_THREAD) -> pl.DataFrame:
    """rank, thread, name, group and self_s. The wait before each collective is split off into group MPI_SYNC.

    `group` is that of the code that ran. For a library's time that counts for a Python function, `function_group` is
    that function's. `python_file` is null for other functions.
    """
    paths = describe_paths(selection).select("path", "target", "function", "group", "python_file", "is_script")
    is_script = pl.col("name").is_null() & pl.col("is_script")
    times = selection.summarise_shards(
        select_profile_rows(selection, which_threads),
        lambda rows: (
            join_targets(rows, paths, "function", "python_file", "is_script")
            .group_by(
                *_WORKER,
                pl.coalesce("name", "function").alias("name"),
                "group",
                function_group=pl.when(is_script).then("target_group").otherwise("group"),
                python_file=pl.when(is_script).then("python_file"),
            )
            .agg(pl.sum("self_s"))
        ),
    ).lazy()
    waits = _compute_collective_waits(selection, which_threads)
    sync_groups = {"group": pl.lit("MPI_SYNC"), "function_group": pl.lit("MPI_SYNC")}
    return pl.concat(
        [
            times.join(waits, on=[*_WORKER, "name"], how="left")
            .with_columns(self_s=(pl.col("self_s") - pl.col("wait_s").fill_null(0)).clip(0))
            .drop("wait_s"),
            waits.select(*_WORKER, pl.col("name") + SYNC_SUFFIX, **sync_groups, self_s="wait_s"),
        ],
        how="diagonal",
    ).collect()


def _compute_collective_waits(selection: Selection, which_threads: pl.Expr) -> pl.LazyFrame:
    """Without a trace, an estimate that needs no barrier: the last rank to arrive does not wait, so the minimum
    duration on any rank is the cost of the call itself at that site and size, and the rest is wait time."""
    if selection.collective_waits is not None:
        blocking = selection.calls.filter(kind="collective").select(name="call")
        return selection.collective_waits.lazy().filter(which_threads).join(blocking, on="name", how="semi")
    site = ["call", "location", "size_class"]
    return (
        selection.calls.filter(which_threads, kind="collective")
        .group_by(*_WORKER, *site)
        .agg(pl.sum("calls", "time_s"), pl.min("min_s"))
        .with_columns(min_call_s=pl.min("min_s").over(site))
        .with_columns(wait_s=(pl.col("time_s") - pl.col("calls") * pl.col("min_call_s")).clip(0))
        .group_by(*_WORKER, name="call")
        .agg(pl.sum("wait_s"))
        .filter(pl.col("wait_s") > 0, selection.rank_count > 1)
    )


def build_imbalance_table(times: pl.DataFrame, keys: list[str], worker_count: int) -> pl.LazyFrame:
    """The mean of self_s over the workers, and its imbalance."""
    mean_s, max_s = pl.col("self_s"), pl.col("max_s")
    is_known = pl.col("has_ranks") & (worker_count > 1)
    is_wait = pl.col("group") == "MPI_SYNC"
    imbalance_s = pl.when(is_wait).then(mean_s - pl.col("min_s")).otherwise(max_s - mean_s).clip(0)
    base_s = pl.when(is_wait).then(mean_s).otherwise(max_s * (worker_count - 1) / worker_count)
    return (
        times.lazy()
        .group_by(*_WORKER, *keys)
        .agg(pl.sum("self_s"))
        .group_by(keys)
        .agg(
            pl.sum("self_s") / worker_count,
            has_ranks=pl.col("rank").is_not_null().all(),
            max_s=pl.max("self_s"),
            min_s=pl.when(pl.len() == worker_count).then(pl.min("self_s")).otherwise(0),
        )
        .select(
            *keys,
            "self_s",
            imbalance_s=pl.when(is_known).then(imbalance_s),
            imbalance_pct=pl.when(is_known, base_s > 0).then((100 * imbalance_s / base_s).clip(0, 100)),
        )
    )


def build_function_table(
    selection: Selection, times: pl.DataFrame, path_times: pl.DataFrame, which_threads: pl.Expr, worker_count: int
) -> pl.DataFrame:
    """`calls` is null for sampled functions, whose calls are not counted."""
    paths, keys = describe_paths(selection).rename({"function": "name"}), [*_FUNCTION, "python_file"]
    calls = selection.calls.filter(which_threads).group_by("group", name="call").agg(sum_or_null("calls"))
    rows = path_times.with_columns(pl.col("self_s") / worker_count)
    timed = rows.filter(pl.col("name").is_not_null()).group_by(_FUNCTION).agg(total_s=pl.sum("self_s"))
    totals = (
        pl.concat([sum_inclusive_time(paths, rows, keys), timed], how="diagonal").group_by(keys).agg(pl.max("total_s"))
    )
    times = times.rename({"group": "code_group", "function_group": "group"})
    python_times = times.drop_nulls("python_file").group_by(keys).agg(_split_python_time("code_group", worker_count))
    table = (
        build_imbalance_table(times, keys, worker_count)
        .join(totals.lazy(), on=keys, how="full", coalesce=True, nulls_equal=True)
        .join(calls, on=_FUNCTION, how="full", coalesce=True)
        .join(python_times.lazy(), on=keys, how="left")
        .join(_locate_functions(selection), on=_FUNCTION, how="left")
        .with_columns(pl.col("self_s").fill_null(0))
        .with_columns(
            total_s=pl.max_horizontal("total_s", "self_s"),
            file=pl.coalesce("python_file", "file"),
            module=pl.coalesce("python_file", "module").str.split("/").list.last(),
        )
        .select(
            *_FUNCTION, "self_s", "total_s", "calls", "imbalance_s", "imbalance_pct", "file", "module", *_PYTHON_TIMES
        )
    )
    return sort_descending(table, "self_s")


def _split_python_time(group_column: str, worker_count: int) -> list[pl.Expr]:
    """Aggregates `self_s` into `_PYTHON_TIMES`, by the group of the code that ran."""
    is_interpreted = pl.col(group_column) == "PYTHON"
    return [
        (pl.col("self_s").filter(condition).sum() / worker_count).alias(name)
        for name, condition in zip(_PYTHON_TIMES, (is_interpreted, ~is_interpreted), strict=True)
    ]


def _locate_functions(selection: Selection) -> pl.LazyFrame:
    """name, group, file and module of the native functions. Each is null if functions of that name differ in it."""
    files = selection.run.get_table("frames").filter(depth=0).select("location", "file")
    locations = selection.locations.lazy().select("location", "group", "module", name="function")
    known = pl.col("file", "module").drop_nulls()
    return (
        locations.join(files, on="location", how="left")
        .group_by(_FUNCTION)
        .agg(pl.when(known.n_unique() == 1).then(known.first()))
    )


def build_line_table(selection: Selection, path_times: pl.DataFrame) -> pl.DataFrame:
    """The main thread's time by source line. A line of Python or JIT code is listed even if it only makes calls."""
    paths, keys = describe_paths(selection), ["function", "file", "line"]
    lines = (
        paths.drop_nulls("line")
        .group_by(keys)
        .agg(is_script=pl.col("is_script").any(), is_library=(pl.col("group") == "PYTHON_LIB").any())
    )
    rows = path_times.with_columns(pl.col("self_s") / selection.rank_count)
    self_times = (
        join_targets(rows.lazy().filter(pl.col("name").is_null()), paths, *keys)
        .group_by(keys)
        .agg(
            pl.sum("self_s"),
            *_split_python_time("group", 1),
            is_python=pl.col("target_group").is_in(PYTHON_GROUPS).any(),
        )
    )
    table = (
        sum_inclusive_time(paths, rows, keys)
        .lazy()
        .join(lines.lazy(), on=keys)
        .join(self_times, on=keys, how="left")
        .filter(pl.col("self_s").is_not_null() | (pl.col("is_script") & ~pl.col("is_library")))
        .select(*keys, pl.col("self_s").fill_null(0), "total_s", pl.when("is_python").then(pl.col(_PYTHON_TIMES)))
    )
    return sort_descending(table, "self_s")
