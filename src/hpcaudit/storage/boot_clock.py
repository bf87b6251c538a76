"""Reads when each rank started on CLOCK_BOOTTIME, the clock of AMD's profilers."""

import polars as pl

from hpcaudit.model.run import Run
from hpcaudit.storage.rank_file import decode_table, read_rank_file
from hpcaudit.storage.raw_files import list_raw_files


def read_start_times_ns(run: Run) -> pl.DataFrame:
    """rank and start_ns. An older run gives CLOCK_MONOTONIC, which is equal unless the host was suspended."""
    raw_files, _ = list_raw_files(run.path)
    rows = []
    for rank, name in run.get_table("ranks").select("rank", "file").collect().iter_rows():
        if file := read_rank_file(raw_files.get(name, run.path / name)):
            table = "boot_clock" if "boot_clock" in file.tables else "process"
            rows.append((rank, decode_table([file], table, "start_ns")["start_ns"][0]))
    return pl.DataFrame(rows, {"rank": pl.Int32, "start_ns": pl.Int64}, orient="row")
