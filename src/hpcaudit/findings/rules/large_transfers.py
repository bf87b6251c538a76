"""Large messages are not overlapped with computation."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_duration


@register_rule("Large transfers", causes=CPU_SHARING_KINDS)
def find_large_transfers(evidence: Evidence) -> Iterator[Finding]:
    mpi_time = evidence.mpi_time
    if mpi_time is None or mpi_time.large.is_empty():
        return
    transfers = mpi_time.large.with_columns(bytes=pl.max_horizontal("sent_bytes", "received_bytes"))
    site = find_hottest_site(transfers, "call", column="bytes")
    yield Finding(
        kind="large_transfers",
        **get_location(site),
        gain_s=mpi_time.large_s,
        gain_if="they overlapped with computation",
        text=f"Large transfers in {site['function']} block computation",
        evidence=[
            f"Rank {mpi_time.rank} transfers {format_bytes(float(transfers['bytes'].sum()))} in large messages, "
            f"which cost it up to {format_duration(mpi_time.large_s)}.",
            f"{format_bytes(site['bytes'])} go through the {site['call']} at one call site.",
        ],
        next_step="Send only what the receiver reads. Start with MPI_Isend and MPI_Irecv, compute the interior, "
        "and then call MPI_Waitall.",
    )
