"""Determines how many threads executed some code concurrently, which sets its elapsed time and its roofs."""

import math

import polars as pl

from hpcaudit.model.machine import Machine
from hpcaudit.model.run import Run

# A thread counts only if its time in the code is at least this fraction of the busiest thread's.
_MIN_THREAD_FRACTION = 0.1


def get_cpus_by_host(run: Run) -> dict[str, set[int]]:
    threads = run.get_table("threads").join(run.get_table("ranks"), on="rank")
    hosts = threads.group_by("host").agg(pl.col("cpus").explode().drop_nulls().unique()).collect()
    return {host: set(cpus) for host, cpus in hosts.iter_rows()}


class Concurrency:
    def __init__(self, run: Run, machine: Machine) -> None:
        self._cpu_quota = machine.topology.cpu_quota or math.inf
        start_s = pl.col("start_unix_s")
        ranks = run.get_table("ranks").select("rank", "host", start_s=start_s, end_s=start_s + pl.col("elapsed_s"))
        self._ranks, self._threads = pl.collect_all([ranks, run.get_table("threads").select("rank", "thread", "cpus")])

    def count_threads_and_nodes(self, rows: pl.DataFrame, column: str) -> tuple[int, int]:
        """The threads on a node, and the nodes, that shared the time in `column`."""
        team = (
            rows.group_by("rank", "thread")
            .agg(pl.sum(column))
            .filter(pl.col(column) >= _MIN_THREAD_FRACTION * pl.max(column))
            .join(self._ranks, on="rank")
            .join(self._threads, on=["rank", "thread"], how="left")
        )
        # Processes may run one after another, and threads that share a CPU are time-sliced.
        starts, ends = team.select("host", at_s="start_s", change=1), team.select("host", at_s="end_s", change=-1)
        alive = pl.concat([starts, ends]).sort("at_s").group_by("host").agg(alive=pl.col("change").cum_sum().max())
        cpus = team.group_by("host").agg(pl.col("cpus").explode().drop_nulls().n_unique().replace(0, None))
        concurrent_count = alive.join(cpus, on="host").select(pl.min_horizontal("alive", "cpus").mean()).item()
        return max(1, round(min(concurrent_count, self._cpu_quota))), len(alive)
