"""An imported profile reports a low OpenMP efficiency, without attributing it to parallel regions."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_percent


@register_rule("Idle threads")
def find_idle_threads(evidence: Evidence) -> Iterator[Finding]:
    efficiency = evidence.analysis.efficiency
    if evidence.analysis.is_native or not efficiency.openmp or efficiency.openmp.parallel is None:
        return
    mpi_efficiency = (efficiency.mpi and efficiency.mpi.parallel) or 1
    yield Finding(
        kind="idle_threads",
        gain_s=evidence.window_s * mpi_efficiency * (1 - efficiency.openmp.parallel),
        gain_if="all threads worked all the time",
        text="Threads are idle",
        evidence=[f"Outside MPI, the mean thread works for {format_percent(efficiency.openmp.parallel)} of the time."],
        next_step="Record it with `hpcaudit run`, which distinguishes serial code, load imbalance and lock contention.",
    )
