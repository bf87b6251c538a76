"""Builds the profile: each site's measured time is divided among call paths in proportion to their samples."""

import numpy as np
import polars as pl

from hpcaudit.model.categories import RUNTIME_GROUPS
from hpcaudit.model.gpu import IN_GPU_RUNTIME
from hpcaudit.model.python import GIL_WAIT
from hpcaudit.model.tables import NO_LOCATION, NOT_SAMPLED, OFF_CPU, UNKNOWN_CALLERS
from hpcaudit.storage.stable_ids import extend_chain

SCOPE = ["rank", "thread", "phase", "context"]
_SITE = [*SCOPE, "call", "location"]
_IS_USER_CODE = pl.col("kind") == "own"

# Samples are scaled up by at most this factor plus this slack. More time means that sampling had stopped.
_MAX_SCALE_FACTOR, _SCALE_SLACK_S = 2, 0.1


def name_gil_waits(sites: pl.DataFrame, locations: pl.DataFrame) -> pl.DataFrame:
    """Renames the calls that wait for the GIL, which is CPython's only condition variable on Linux."""
    interpreter = locations.filter(pl.col("module").str.contains(r"/(lib|platform-)?python(3[^/]*)?$"))["location"]
    is_gil_wait = (pl.col("call") == "pthread_cond_wait") & pl.col("location").is_in(interpreter.implode())
    return sites.with_columns(call=pl.when(is_gil_wait).then(pl.lit(GIL_WAIT)).otherwise("call"))


def build_profile(
    sites: pl.DataFrame, samples: pl.DataFrame, paths: pl.DataFrame, locations: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `profile` table, and the paths that it adds. `samples` has source, site, path and weight_s."""
    weights = (
        samples.join(sites.select("source", "site", *_SITE), on=["source", "site"])
        .group_by(*_SITE, "path")
        .agg(pl.sum("weight_s"))
    )
    sampled_s = pl.col("sampled_s").fill_null(0)
    on_cpu_s = pl.col("time_s") - pl.col("off_cpu_s")
    max_attributed_s = pl.min_horizontal(on_cpu_s, _MAX_SCALE_FACTOR * sampled_s + _SCALE_SLACK_S)
    totals = (
        sites.group_by(_SITE)
        .agg(pl.first("group", "kind"), pl.sum("time_s", "off_cpu_s"))
        .join(weights.group_by(_SITE).agg(sampled_s=pl.sum("weight_s")), on=_SITE, how="left")
        .with_columns(off_cpu_s=pl.min_horizontal("off_cpu_s", "time_s"))
        .with_columns(
            attributed_s=pl.when(sampled_s == 0).then(0).when(_IS_USER_CODE).then(max_attributed_s).otherwise("time_s")
        )
    )
    attributed = (
        weights.join(totals.filter(sampled_s > 0), on=_SITE)
        .join(_classify_leaves(paths, locations), on="path", how="left")
        .select(
            *SCOPE,
            "path",
            name=pl.when(~_IS_USER_CODE).then("call"),
            group=pl.when(_IS_USER_CODE).then("leaf_group").otherwise("group"),
            self_s=pl.col("attributed_s") * pl.col("weight_s") / pl.col("sampled_s"),
        )
    )
    unattributed = [
        totals.filter(_IS_USER_CODE).select(
            *SCOPE, path=pl.lit(0, pl.UInt64), name=pl.lit(name), group=pl.lit("ETC"), self_s=time
        )
        for name, time in ((OFF_CPU, pl.col("off_cpu_s")), (NOT_SAMPLED, on_cpu_s - pl.col("attributed_s")))
    ]
    without_callers, new_paths = _add_callerless_paths(totals.filter(~_IS_USER_CODE & (sampled_s == 0)))
    unsampled_calls = without_callers.select(*SCOPE, "path", name="call", group="group", self_s="time_s")
    return pl.concat([attributed, *unattributed, unsampled_calls]).filter(pl.col("self_s") > 0), new_paths


def _classify_leaves(paths: pl.DataFrame, locations: pl.DataFrame) -> pl.DataFrame:
    """path and leaf_group. System library code that a GPU driver calls counts as the driver's."""
    # The interpreter runs a library's Python code as it runs the user's.
    groups = paths.join(locations.select("location", pl.col("group").replace("PYTHON_LIB", "PYTHON")), on="location")
    system_paths, level = groups.filter(group="ETC"), groups.filter(IN_GPU_RUNTIME)
    levels = [groups]
    while level.height:
        level = system_paths.drop("group").join(level.select("group", parent="path"), on="parent")
        levels.append(level)
    return pl.concat(levels).unique("path", keep="last").select("path", leaf_group="group")


def _add_callerless_paths(calls: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    root = extend_chain(np.zeros(1, np.uint64), np.array([UNKNOWN_CALLERS], np.uint64))
    has_location = pl.col("location") != NO_LOCATION
    calls = calls.with_columns(
        path=pl.when(has_location).then(pl.Series(extend_chain(root, calls["location"].to_numpy())))
    )
    paths = calls.filter(has_location).select("path", pl.lit(root[0], pl.UInt64).alias("parent"), "location")
    root_path = pl.DataFrame({"path": root, "parent": [0], "location": [UNKNOWN_CALLERS]}, schema=paths.schema)
    return calls.with_columns(pl.col("path").fill_null(0)), pl.concat([root_path, paths])


def build_scopes(sites: pl.DataFrame, profile: pl.DataFrame, threads: pl.DataFrame) -> pl.DataFrame:
    """The `scopes` table. Time in MPI, in the OpenMP or GPU runtime, or waiting for other threads is not useful."""
    # A pthread may block in untimed calls, whereas the waits of main and OpenMP threads are timed.
    is_blocked = (pl.col("kind") == "pthread") & (pl.col("name") == OFF_CPU).fill_null(False)
    is_useful = ~pl.col("group").is_in(RUNTIME_GROUPS) & ~is_blocked
    times = (
        profile.join(threads.select("rank", "thread", "kind"), on=["rank", "thread"])
        .group_by(SCOPE)
        .agg(
            elapsed_s=pl.sum("self_s"),
            useful_s=(pl.col("self_s") * is_useful).sum(),
            mpi_s=(pl.col("self_s") * (pl.col("group") == "MPI")).sum(),
        )
    )
    entries = sites.filter(_IS_USER_CODE).group_by(SCOPE).agg(entries=pl.sum("calls"))
    return times.join(entries, on=SCOPE, how="full", coalesce=True).fill_null(0)
