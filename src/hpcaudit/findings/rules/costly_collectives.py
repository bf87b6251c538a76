"""A collective is expensive in itself, apart from the wait for the last rank to arrive."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence, get_location, list_rows
from hpcaudit.findings.mpi_time import SMALL_MESSAGE_BYTES
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_duration, pluralise


@register_rule("Costly collectives", causes=CPU_SHARING_KINDS, is_additive=True)
def find_costly_collectives(evidence: Evidence) -> Iterator[Finding]:
    mpi_time = evidence.mpi_time
    for site in list_rows(mpi_time.collectives if mpi_time else None):
        call, bytes_per_call = site["call"], site["bytes"] / max(site["calls"], 1)
        if call == "MPI_Barrier":
            next_step = "Remove the barrier: messages and collectives already order the work that depends on them."
        elif bytes_per_call < SMALL_MESSAGE_BYTES:
            next_step = "Aggregate several values into one call, or call it only every few steps."
        else:
            next_step = f"Send less data, or overlap it with computation by using MPI_I{call[4:].lower()}."
        yield Finding(
            kind="costly_collectives",
            **get_location(site),
            gain_s=site["transfer_s"],
            gain_if="its cost were hidden or avoided",
            text=f"Costly {call} in {site['function']}",
            evidence=[
                f"{pluralise(site['calls'], 'call')} of {format_bytes(bytes_per_call)} take "
                f"{format_duration(site['time_s'])} "
                "even on the busiest rank."
            ],
            next_step=next_step,
        )
