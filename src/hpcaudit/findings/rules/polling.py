"""The program polls for MPI messages or requests in a tight loop."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_count, format_duration

_MIN_POLLS = 1000


@register_rule("Polling", causes=CPU_SHARING_KINDS)
def find_polling(evidence: Evidence) -> Iterator[Finding]:
    mpi_time = evidence.mpi_time
    if mpi_time is None or (polls := int(mpi_time.polls["calls"].sum())) < _MIN_POLLS:
        return
    site, time_s = find_hottest_site(mpi_time.polls, "call"), float(mpi_time.polls["time_s"].sum())
    yield Finding(
        kind="polling",
        **get_location(site),
        gain_s=time_s,
        gain_if="the polls were rare, and the rank had other work meanwhile",
        text=f"Polling with {site['call']} in {site['function']}",
        evidence=[
            f"Even rank {mpi_time.rank}, the busiest, polls {format_count(polls)} times, for "
            f"{format_duration(time_s)}.",
            "This includes instrumentation overhead, so the gain is an upper bound.",
        ],
        next_step="Poll once for each batch of work. Where there is nothing else to do, use MPI_Wait or MPI_Probe.",
    )
