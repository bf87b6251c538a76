"""File I/O requests are so small that the overhead per call dominates."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_count, format_duration

_SMALL_BYTES = 4096
_MIN_TRANSFERS = 1000
_SAVED_FRACTION = 0.9


@register_rule("Small I/O requests")
def find_small_io(evidence: Evidence) -> Iterator[Finding]:
    small_requests = evidence.file_calls.filter(
        pl.col("transfers") > 0, pl.col("size_class") < _SMALL_BYTES.bit_length()
    )
    if small_requests.is_empty():
        return
    slowest_rank = small_requests.group_by("rank").agg(pl.sum("time_s")).sort("time_s", "rank")["rank"][-1]
    small_requests = small_requests.filter(rank=slowest_rank)
    transfers, time_s = int(small_requests["transfers"].sum()), float(small_requests["time_s"].sum())
    if transfers < _MIN_TRANSFERS:
        return
    site = find_hottest_site(small_requests, "call", "data_file")
    mean_bytes = float((small_requests["sent_bytes"] + small_requests["received_bytes"]).sum()) / transfers
    is_text = site["call"] in ("fprintf", "fscanf", "fgets", "fputs", "getline")
    yield Finding(
        kind="small_io",
        **get_location(site),
        gain_s=_SAVED_FRACTION * time_s,
        gain_if="a tenth of that time remained",
        text=f"Small I/O requests in {site['function']}",
        evidence=[
            f"Rank {slowest_rank} makes {format_count(transfers)} transfers of about {format_bytes(mean_bytes)}, in "
            f"{format_duration(time_s)}.",
            f"The most expensive call is {site['call']} on {site['data_file']}.",
        ],
        next_step="Store whole arrays in a binary format such as HDF5, instead of text."
        if is_text
        else "Buffer the data, and transfer a megabyte or more per call.",
    )
