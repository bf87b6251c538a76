"""The costs of Python itself: interpretation, imports, the GIL, garbage collection, pickling and JIT compilation."""

from dataclasses import dataclass

import polars as pl

from hpcaudit.analysis.profile.call_paths import describe_paths, join_targets, sum_inclusive_time
from hpcaudit.analysis.profile.functions import sum_time_by_path
from hpcaudit.analysis.selection import MAIN_THREAD, Selection, sort_descending
from hpcaudit.model.categories import RUNTIME_GROUPS
from hpcaudit.model.python import (
    COMPILATION,
    GARBAGE_COLLECTION,
    GIL_WAIT,
    IMPORT_PREFIX,
    INTERPRETER,
    IS_IMPORT,
    PYTHON_GROUPS,
)

# The Cython functions through which mpi4py's lower-case methods call pickle.
_MPI4PY_PICKLING = r"^__pyx_f_6mpi4py_3MPI_(pickle_|cdumps|cloads)"
COSTS = ("interpreter", "native", "import", "gil_wait", "garbage_collection", "pickle", "compilation")


@dataclass(frozen=True)
class PythonCosts:
    """Each time is a mean over ranks, and no time counts for two costs."""

    main_thread: dict[str, float | None]
    """Seconds, by each of `COSTS` with the suffix `_s`."""
    other_threads: dict[str, float | None]
    """The same, summed over a rank's other threads."""
    imports: pl.DataFrame
    """module, self_s and total_s, on the main thread."""


def summarise_python(selection: Selection) -> PythonCosts | None:
    """None if no Python frame was recorded."""
    if not selection.locations.select((pl.col("group").is_in(PYTHON_GROUPS)).any()).item():
        return None
    paths = describe_paths(selection)
    main_times, other_times = sum_time_by_path(selection), sum_time_by_path(selection, ~MAIN_THREAD)
    return PythonCosts(
        _sum_costs(selection, classify_costs(main_times, paths)),
        _sum_costs(selection, classify_costs(other_times, paths)),
        _build_import_table(selection, main_times, paths),
    )


def classify_costs(path_times: pl.DataFrame, paths: pl.DataFrame) -> pl.DataFrame:
    """The rows of `path_times` that are one of `COSTS`, with that `cost` and the user's function, file and line."""
    pickling_paths = _find_descendants(paths, pl.col("function").str.contains(_MPI4PY_PICKLING))
    is_sampled = pl.col("name").is_null() & ~pl.col("group").is_in(RUNTIME_GROUPS)
    conditions = {
        "gil_wait": pl.col("name") == GIL_WAIT,
        "garbage_collection": is_sampled & (pl.col("function") == GARBAGE_COLLECTION),
        "compilation": is_sampled & (pl.col("function") == COMPILATION),
        "import": is_sampled & pl.col("is_import"),
        "pickle": is_sampled & pl.col("path").is_in(pickling_paths.implode()),
        "interpreter": is_sampled & (pl.col("group") == "PYTHON"),
        "native": is_sampled & pl.col("target_group").is_in(PYTHON_GROUPS) & (pl.col("function") != INTERPRETER),
    }
    rows = join_targets(
        path_times.lazy(), paths.with_columns(is_import=IS_IMPORT), "function", "file", "line", "is_import"
    )
    cost = pl.coalesce(pl.when(condition).then(pl.lit(name)) for name, condition in conditions.items())
    return rows.with_columns(cost=cost).drop_nulls("cost").collect()


def _find_descendants(paths: pl.DataFrame, is_root: pl.Expr) -> pl.Series:
    """The paths that contain a frame for which `is_root` holds."""
    levels = [paths.filter(is_root).select("path")]
    while levels[-1].height:
        levels.append(paths.join(levels[-1], left_on="parent", right_on="path", how="semi").select("path"))
    return pl.concat(levels)["path"]


def _sum_costs(selection: Selection, rows: pl.DataFrame) -> dict[str, float | None]:
    times_s = dict(rows.group_by("cost").agg(selection.average_over_ranks("self_s")).iter_rows())
    costs: dict[str, float | None] = {f"{cost}_s": times_s.get(cost, 0.0) for cost in COSTS}
    mpi4py_functions = selection.locations.filter(pl.col("module").str.contains("/mpi4py/MPI.", literal=True))[
        "function"
    ]
    if len(mpi4py_functions) and not mpi4py_functions.str.starts_with("__pyx").any():
        costs["pickle_s"] = None  # a stripped mpi4py does not show where it pickles
    return costs


def _build_import_table(selection: Selection, path_times: pl.DataFrame, paths: pl.DataFrame) -> pl.DataFrame:
    rows = path_times.filter(pl.col("group") != "MPI").with_columns(pl.col("self_s") / selection.rank_count)
    imports = paths.filter(IS_IMPORT).select("path", "function")
    self_times = rows.join(imports, on="path").group_by("function").agg(pl.sum("self_s"))
    total_times = sum_inclusive_time(paths, rows, ["function"]).join(imports, on="function", how="semi")
    table = total_times.join(self_times, on="function", how="left").select(
        module=pl.col("function").str.strip_prefix(IMPORT_PREFIX),
        self_s=pl.col("self_s").fill_null(0),
        total_s="total_s",
    )
    return sort_descending(table.lazy(), "total_s")
