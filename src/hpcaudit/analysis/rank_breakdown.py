"""How the ranks, and the nodes, spend the time that the efficiencies cover."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hpcaudit.analysis.rank_bins import FloatArray, RankBins
from hpcaudit.analysis.selection import MAIN_THREAD, SORTING_DIGITS, Selection
from hpcaudit.model.categories import ACTIVITIES, GROUP_ACTIVITIES

_ACTIVITY_INDICES = {group: ACTIVITIES.index(activity) for group, activity in GROUP_ACTIVITIES.items()}
_COMPUTE_INDEX = len(ACTIVITIES)


@dataclass(frozen=True)
class RankBreakdown:
    rank_bin_labels: list[str]
    times_s: FloatArray
    """The mean over each bin's main threads, by activity: `ACTIVITIES`, then computation."""
    max_compute_s: FloatArray
    """The maximum computation time of a rank in each bin."""
    is_merged: bool


def build_rank_breakdown(selection: Selection) -> RankBreakdown | None:
    activity = pl.col("group").replace_strict(_ACTIVITY_INDICES, default=_COMPUTE_INDEX)
    times = (
        selection.select_rows("profile")
        .filter(MAIN_THREAD, selection.in_window, pl.col("rank").is_not_null())
        .group_by("rank", "group")
        .agg(pl.sum("self_s"))
        .group_by("rank", activity=activity)
        .agg(pl.sum("self_s"))
        .collect()
    )
    if not times["self_s"].sum():
        return None
    rank_bins, compute_times = RankBins(times["rank"].unique().to_list()), times.filter(activity=_COMPUTE_INDEX)
    times_s, max_compute_s = np.zeros((len(rank_bins.labels), _COMPUTE_INDEX + 1)), np.zeros(len(rank_bins.labels))
    np.add.at(
        times_s, (rank_bins.find_indices(times["rank"]), times["activity"].to_numpy()), times["self_s"].to_numpy()
    )
    np.maximum.at(max_compute_s, rank_bins.find_indices(compute_times["rank"]), compute_times["self_s"].to_numpy())
    return RankBreakdown(
        rank_bins.labels, times_s / rank_bins.sizes[:, None], max_compute_s, bool(rank_bins.sizes.max() > 1)
    )


def build_node_table(selection: Selection) -> pl.DataFrame:
    """host, ranks, first_rank, the means `outside_s` and `mpi_s`, and `excess` over the median; the busiest first."""
    outside_s = pl.col("outside_s")
    return (
        selection.select_rows("scopes")
        .filter(MAIN_THREAD, selection.in_window)
        .group_by("rank")
        .agg(pl.sum("mpi_s"), outside_s=pl.sum("elapsed_s") - pl.sum("mpi_s"))
        .join(selection.ranks.lazy().select("rank", "host"), on="rank")
        .group_by("host")
        .agg(pl.mean("outside_s", "mpi_s"), ranks=pl.len(), first_rank=pl.min("rank"))
        .with_columns(excess=pl.when(outside_s.median() > 0).then(outside_s / outside_s.median() - 1))
        .sort(outside_s.round_sig_figs(SORTING_DIGITS), "host", descending=[True, False], nulls_last=True)
        .collect()
    )
