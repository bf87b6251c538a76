"""One rank does the file I/O while the others wait."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_duration

_MIN_SINGLE_RANK_FRACTION = 0.9


@register_rule("I/O on one rank")
def find_single_rank_io(evidence: Evidence) -> Iterator[Finding]:
    calls, rank_count = evidence.file_calls, evidence.analysis.run.ranks
    if calls.is_empty() or evidence.mpi is None or rank_count < 2:
        return
    rank, time_s = calls.group_by("rank").agg(pl.sum("time_s")).sort("time_s", "rank").row(-1)
    # A dedicated I/O rank does not block the others, so the gain is capped by the time that they wait.
    others_wait_s = evidence.ranks.filter(pl.col("rank") != rank).select(pl.min("mpi_s")).item() or 0
    if time_s < _MIN_SINGLE_RANK_FRACTION * float(calls["time_s"].sum()):
        return
    rank_calls = calls.filter(rank=rank)
    site = find_hottest_site(rank_calls, "data_file")
    transferred_bytes = float((rank_calls["sent_bytes"] + rank_calls["received_bytes"]).sum())
    yield Finding(
        kind="single_rank_io",
        **get_location(site),
        gain_s=min(time_s, others_wait_s) * (1 - 1 / rank_count),
        gain_if="all ranks did I/O in parallel, and the file system scaled",
        text=f"Rank {rank} does all file I/O, in {site['function']}",
        evidence=[
            f"It transfers {format_bytes(transferred_bytes)} in {format_duration(time_s)}, mostly on "
            f"{site['data_file']}."
        ],
        next_step="Let each rank read or write its own part, with MPI_File_write_at_all or parallel HDF5, or do it "
        "less often.",
    )
