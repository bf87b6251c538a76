"""The tree of POP efficiencies."""

from collections.abc import Iterator

from hpcaudit.analysis.profile.efficiency import Factors
from hpcaudit.model.formatting import format_duration
from hpcaudit.report.blocks import Block, JsonValue, Note
from hpcaudit.report.columns import DEFINITION, EFFICIENCY_BAR, METRIC
from hpcaudit.report.model import Report
from hpcaudit.report.overview import describe_window
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table

# The depth in the tree, the name and the definition, by field of `Efficiency`.
_METRICS = {
    "parallel": (0, "Parallel efficiency", "mean useful time / elapsed time"),
    "load_balance": (1, "Load balance", "mean useful time / max useful time"),
    "load_balance_within_nodes": (2, "within nodes", "mean of the busiest node / busiest rank"),
    "load_balance_between_nodes": (2, "between nodes", "mean of all ranks / mean of the busiest node"),
    "communication": (1, "Communication", "max useful time / elapsed time"),
    "serialisation": (2, "Serialisation", "max useful time / time on an ideal network"),
    "transfer": (2, "Transfer", "time on an ideal network / elapsed time"),
}


def build_blocks(report: Report) -> Iterator[Block]:
    run, efficiency = report.run, report.efficiency
    yield JsonValue("efficiency", efficiency)
    if efficiency.elapsed_s is None:
        if run.uses_mpi or report.is_native:
            yield Note("not measured", title="Efficiency")
        return
    models = _select_models(report)
    rows = []
    for field, (depth, name, definition) in _METRICS.items():
        if field.endswith("_nodes"):  # these divide the load balance among ranks, and so belong to the MPI model
            values = {"MPI" if "MPI" in models else "Value": getattr(efficiency, field)} if (run.nodes or 1) > 1 else {}
        else:
            values = {header: getattr(model, field, None) for header, model in models.items()}
        if depth < 2 or any(value is not None for value in values.values()):
            rows.append({"depth": depth, "name": name, "definition": definition, "values": values})
    remarks = (
        f"POP metrics {describe_window(report)}, {format_duration(efficiency.elapsed_s)}",
        "one representative run" if report.audit else "",
        "with estimates, see the warnings" * any(name.startswith("efficiency") for name in report.source.estimated),
        "time in GPU calls counts as waiting" if report.gpu else "",
    )
    yield Table(
        "efficiency",
        "Efficiency",
        rows,
        [METRIC, *map(_build_model_column, models), DEFINITION],
        "; ".join(filter(None, remarks)),
        is_tree=True,
        is_detail=run.ranks == 1 and run.threads == 1 and report.is_native,
    )


def _select_models(report: Report) -> dict[str, Factors | None]:
    """By column header. If ranks also wait for threads or a GPU, the MPI model gets a column beside the total."""
    efficiency = report.efficiency
    if efficiency.mpi and report.run.threads > 1:
        return {"Hybrid": efficiency, "MPI": efficiency.mpi, "Threads": efficiency.openmp}
    return {"Hybrid": efficiency, "MPI": efficiency.mpi} if efficiency.mpi and report.gpu else {"Value": efficiency}


def _build_model_column(header: str) -> Column:
    return Column(header, lambda row: row["values"].get(header), EFFICIENCY_BAR)


SECTION = Section("efficiency", "Efficiency", 20, build_blocks, {"verdict": build_blocks})
