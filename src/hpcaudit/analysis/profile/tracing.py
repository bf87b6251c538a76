"""Connects the trace analysis to the profile analysis. Numba is imported only if the run has a trace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hpcaudit.analysis.profile.efficiency import Efficiency
from hpcaudit.analysis.selection import Selection
from hpcaudit.errors import HpcauditError
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.run import Run

if TYPE_CHECKING:
    from hpcaudit.analysis.trace.analyse import Scenario, TraceAnalysis, TraceResult

_EMPTY_TRACE_MESSAGE = (
    "The trace is empty: the run never reached the requested time or region, was killed too early, "
    "or could not write it."
)


def open_trace(
    run: Run, progress: ProgressCallback | None, whole_run: bool = False, region: str | None = None
) -> TraceAnalysis | None:
    if not run.read_trace or not (trace := run.read_trace(progress)):
        return None
    from hpcaudit.analysis.trace.analyse import TraceAnalysis

    return TraceAnalysis(trace, whole_run, region)


def build_missing_trace_error(run: Run, purpose: str) -> HpcauditError:
    advice = _EMPTY_TRACE_MESSAGE if run.read_trace else f"{run.path} has none. Record one with `hpcaudit run --trace`."
    return HpcauditError(f"{purpose} needs a trace. {advice}")


def analyse_trace(
    selection: Selection, what_if: Sequence[Scenario], progress: ProgressCallback | None
) -> TraceResult | None:
    if "waits" in selection.run.source.missing_fields:
        if what_if:
            raise HpcauditError("what-if replay needs message records, and this trace has none.")
        return None
    analysis = open_trace(selection.run, progress, selection.is_whole, selection.focus)
    if what_if and not analysis:
        raise build_missing_trace_error(selection.run, "what-if replay")
    return analysis.compute_result(what_if) if analysis else None


def covers_selection(selection: Selection, trace: TraceResult) -> bool:
    """Whether the trace metrics cover the same time interval as the profile."""
    return trace.covers_run and selection.run.get_table("scopes").filter(phase="paused").head(1).collect().is_empty()


def split_communication(efficiency: Efficiency, selection: Selection, trace: TraceResult | None) -> Efficiency:
    """Serialisation = communication / transfer, so that the factors multiply out. It includes inter-thread waits."""
    if not (
        trace and trace.transfer and trace.calls and efficiency.communication and covers_selection(selection, trace)
    ):
        return efficiency
    factors = compute_communication_factors(efficiency.communication, trace.transfer)
    return replace(efficiency, serialisation=factors["serialisation"], transfer=factors["transfer"])


def compute_communication_factors(communication: float, replayed_transfer: float) -> dict[str, float]:
    transfer = min(max(replayed_transfer, communication), 1)
    return {"serialisation": communication / transfer, "transfer": transfer}


def get_trace_warnings(selection: Selection, trace: TraceResult | None) -> list[str]:
    if trace:
        return trace.warnings
    return [_EMPTY_TRACE_MESSAGE] if selection.run.read_trace and selection.run.is_native else []
