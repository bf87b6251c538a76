"""The latency of many small messages is significant."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_count, format_duration

_AGGREGATION_FACTOR = 10


@register_rule("Small messages", causes=CPU_SHARING_KINDS)
def find_small_messages(evidence: Evidence) -> Iterator[Finding]:
    mpi_time = evidence.mpi_time
    if mpi_time is None or mpi_time.small.is_empty():
        return
    site = find_hottest_site(mpi_time.small, "call", column="transfers")
    transfers = int(mpi_time.small["transfers"].sum())
    mean_bytes = mpi_time.small.select(pl.max_horizontal("sent_bytes", "received_bytes").sum()).item() / transfers
    yield Finding(
        kind="small_messages",
        **get_location(site),
        gain_s=mpi_time.small_s * (1 - 1 / _AGGREGATION_FACTOR),
        gain_if=f"every {_AGGREGATION_FACTOR} messages were aggregated into one",
        text=f"Many small messages in {site['function']}",
        evidence=[
            f"Rank {mpi_time.rank} makes {format_count(transfers)} transfers of {format_bytes(mean_bytes)} on average, "
            f"which cost it about {format_duration(mpi_time.small_s)}.",
            f"{format_count(site['transfers'])} of them are the {site['call']} at one call site.",
        ],
        next_step="Pack the data for each neighbour into a single buffer or derived datatype, and send it once a step.",
    )
