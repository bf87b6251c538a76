"""Even the busiest rank waits, because data dependencies between ranks serialise their computation."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import UNKNOWN_LOCATION, Evidence, FindingLocation, find_hottest_site, get_location
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration

_NEXT_STEP = (
    "Send what the neighbours need before other work, and receive with MPI_Irecv as late as possible. "
    "If a different rank is slowest in each phase, balance each phase on its own."
)


@register_rule("Serialised communication", causes=CPU_SHARING_KINDS)
def find_serialisation(evidence: Evidence) -> Iterator[Finding]:
    efficiency, mpi_time = evidence.analysis.efficiency, evidence.mpi_time
    if efficiency.transfer and evidence.mpi and evidence.mpi.communication is not None:
        # Among ranks only: the efficiency tree's serialisation includes threads that wait for one another.
        gain_s = evidence.window_s * (efficiency.transfer - evidence.mpi.communication)
        statements = [f"Even on an ideal network, the busiest rank would wait for {format_duration(gain_s)}."]
    elif mpi_time:
        gain_s = mpi_time.waiting_s
        statements = [
            f"Even rank {mpi_time.rank}, the busiest, spends {format_duration(gain_s)} more in MPI than its messages "
            "explain. "
            "This is an estimate; --trace measures it."
        ]
    else:
        return
    location, call_suffix = UNKNOWN_LOCATION, ""
    trace = evidence.analysis.trace
    if wait := next((wait for wait in (trace.waits if trace else ()) if wait.kind != "gpu"), None):
        location, call_suffix = (
            FindingLocation(function=wait.function, file=wait.file, line=wait.line),
            f" in {wait.call}",
        )
        cause = f", while rank {wait.caused_by_rank} is in {wait.caused_by}" if wait.caused_by else ""
        statements.append(f"The longest wait is {format_duration(wait.time_s)} in {wait.call}{cause}.")
    elif mpi_time and not mpi_time.blocking.is_empty():
        site = find_hottest_site(mpi_time.blocking, "call")
        location, call_suffix = get_location(site), f" in {site['call']}"
        statements.append(f"It spends {format_duration(site['time_s'])} in {site['call']} at one call site.")
    yield Finding(
        kind="serialisation",
        **location,
        gain_s=gain_s - evidence.preemption_s,
        gain_if="the ranks computed concurrently",
        text=f"Serialised communication: ranks wait for one another{call_suffix}",
        evidence=statements,
        next_step=_NEXT_STEP,
    )
