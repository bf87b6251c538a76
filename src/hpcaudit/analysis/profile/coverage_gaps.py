"""What the recording tool could not observe, so that nothing is concluded from the absence of data."""

from dataclasses import dataclass
from pathlib import PurePath

import polars as pl

from hpcaudit.analysis.selection import Selection
from hpcaudit.model.naming import format_ranks

_MPI_GAP_CAUSES = (
    "MPI may be linked statically, called through dlsym, of an unknown implementation, "
    "intercepted by a tool earlier in LD_PRELOAD, or not used"
)


@dataclass(frozen=True)
class CoverageGaps:
    """Keys are the names of `RunAnalysis` fields."""

    has_rank_efficiency: bool
    has_thread_efficiency: bool
    unrecorded: set[str]
    """The fields that must be None, because the data that they derive from was not recorded."""
    reasons: dict[str, str]
    """Why a field is missing or incomplete."""
    reasons_if_empty: dict[str, str]
    """The same, for fields that are missing only if their analysis finds no data."""
    warnings: list[str]


def find_coverage_gaps(selection: Selection) -> CoverageGaps:
    return _find_probe_gaps(selection) if selection.run.is_native else _find_import_gaps(selection)


def _find_probe_gaps(selection: Selection) -> CoverageGaps:
    notes = selection.run.get_table("notes")
    diagnostics = notes.group_by("topic", "text").agg(pl.col("rank").sort()).sort("topic").collect()
    texts = dict(diagnostics.select("topic", "text").iter_rows())
    mpi_gap, openmp_gap = _find_mpi_gap(selection), texts.get("openmp") or _find_openmp_gap(selection)
    rank_gap = mpi_gap or _find_launch_gap(selection)
    reasons = {"efficiency": rank_gap or openmp_gap, "counters": texts.get("counters")}
    return CoverageGaps(
        has_rank_efficiency=not rank_gap,
        has_thread_efficiency=not openmp_gap,
        unrecorded={
            *["mpi_sites", "message_sizes", "rank_pairs"] * bool(mpi_gap),
            *["openmp_regions"] * bool(openmp_gap),
        },
        reasons={field: reason for field, reason in reasons.items() if reason},
        reasons_if_empty={"sensors": "no powercap, hwmon or pm_counters file was readable"},
        warnings=[
            *([f"{mpi_gap}. The efficiencies are not measured."] if mpi_gap else []),
            *([f"OpenMP's efficiencies are not measured: {openmp_gap}."] if openmp_gap else []),
            *(
                f"In {format_ranks(ranks)}, {text}."
                for topic, text, ranks in diagnostics.iter_rows()
                if topic not in ("counters", "openmp")
            ),
        ],
    )


def _find_import_gaps(selection: Selection) -> CoverageGaps:
    source = selection.run.source
    has_mpi_calls = not selection.calls.filter(group="MPI").head(1).collect().is_empty()
    is_unrecorded = {
        "io": True,
        "openmp_regions": True,
        "openmp_serial_s": True,
        "mpi_sites": not has_mpi_calls,
        "message_sizes": not has_mpi_calls or "message_sizes" in source.missing_fields,
        "rank_pairs": "peers" not in selection.run.tables,
    }
    unrecorded = [field for field, is_missing in is_unrecorded.items() if is_missing]
    reason = f"not read from this file of {source.tool}"
    window_warning = f"{source.tool} measures only from MPI_Init to MPI_Finalize, so that is the window."
    return CoverageGaps(
        has_rank_efficiency=not _find_launch_gap(selection),
        has_thread_efficiency=True,
        unrecorded=set(unrecorded),
        reasons=dict.fromkeys(unrecorded, reason),
        reasons_if_empty=dict.fromkeys(("efficiency", "counters", "sensors"), reason),
        warnings=[window_warning] if selection.is_whole_requested and "whole" in source.missing_fields else [],
    )


def _find_launch_gap(selection: Selection) -> str | None:
    ranks = selection.ranks
    are_unrelated = ranks.height > 1 and not (ranks["uses_mpi"].any() or ranks["was_launched"].any())
    return "the processes are not the ranks of one launch" if are_unrelated else None


def _find_mpi_gap(selection: Selection) -> str | None:
    ranks = selection.ranks
    if ranks["uses_mpi"].any():
        return None
    if ranks["loads_mpi"].any():
        return f"An MPI library was loaded, but no MPI call was seen: {_MPI_GAP_CAUSES}"
    if (selection.locations["group"] == "MPI").any() or (ranks.height > 1 and ranks["was_launched"].any()):
        return f"The program was started like an MPI program, but no MPI call was seen: {_MPI_GAP_CAUSES}"
    return None


def _find_openmp_gap(selection: Selection) -> str | None:
    if not selection.run.get_table("regions").filter(kind="openmp").head(1).collect().is_empty():
        return None
    runtime_locations = selection.locations.lazy().filter(group="OMP")
    runtime_threads = selection.run.get_table("threads").join(runtime_locations, on="location").head(1).collect()
    if runtime_threads.is_empty():
        return None
    runtime = PurePath(runtime_threads["module"][0]).name
    return (
        f"the runtime in {runtime} reported no region through OMPT or GCC's entry points, so only samples show its time"
    )
