"""The scaling table of an audit, and of the `scaling` command."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from hpcaudit.model.formatting import format_duration, format_percent, pluralise
from hpcaudit.report.blocks import Block, JsonValue, Note, Plot
from hpcaudit.report.columns import COUNT, EFFICIENCY_BAR, NAME, SECONDS, TEXT, build_fraction_column
from hpcaudit.report.model import Report
from hpcaudit.report.plots.speedup import build_speedup_plot
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Cell, Column, Table

# The scaling analysis imports SciPy, which a report on a single run does not need.
if TYPE_CHECKING:
    from hpcaudit.analysis.scaling import Scaling, SizeResult
    from hpcaudit.analysis.scaling_model import ScalingModel
    from hpcaudit.analysis.statistics import Estimate

# Name, depth in the POP hierarchy, and JSON key.
_EFFICIENCY_TREE = (
    ("Global efficiency", 0, "global"),
    ("Parallel efficiency", 1, "parallel"),
    ("Load balance", 2, "load_balance"),
    ("Communication", 2, "communication"),
    ("Serialisation", 3, "serialisation"),
    ("Transfer", 3, "transfer"),
    ("Computation scalability", 1, "computation"),
    ("Instructions", 2, "instruction"),
    ("IPC", 2, "ipc"),
    ("Frequency", 2, "frequency"),
)
_PREDICTION_COLUMNS = (
    Column("Cores", "size", COUNT),
    Column("Estimated time", "elapsed_s", SECONDS),
    Column(
        "95% prediction interval",
        lambda row: f"{format_duration(row['low_s'])} to {format_duration(row['high_s'])}",
        TEXT,
    ),
)


def build_blocks(report: Report) -> Iterator[Block]:
    yield JsonValue("scaling", report.scaling and {"schema": 1, **build_scaling_document(report.scaling)})
    if report.scaling:
        yield from _build_tables(report.scaling, "scaling.")


def build_scaling_blocks(scaling: Scaling) -> Iterator[Block]:
    """The output of the `scaling` command."""
    yield from (JsonValue(key, value) for key, value in build_scaling_document(scaling).items())
    yield from _build_tables(scaling, "")
    if scaling.model is None:
        yield Note("With four sizes or more, a model is fitted and extrapolated.")
    yield from (Note(f"Warning: {warning}", "warning") for warning in scaling.warnings)


def build_scaling_document(scaling: Scaling) -> dict[str, Any]:
    return {
        "mode": "weak" if scaling.weak else "strong",
        "runs": [*map(_build_size_row, scaling.sizes)],
        "functions": scaling.functions and [*map(vars, scaling.functions)],
        "model": scaling.model and _build_model_document(scaling.model),
        "warnings": scaling.warnings,
    }


def _build_tables(scaling: Scaling, key_prefix: str) -> Iterator[Block]:
    sizes = scaling.sizes
    is_threaded = any(size.threads != size.ranks for size in sizes)
    labels = [pluralise(size.ranks, "rank") + f" x {size.threads / size.ranks:.3g}" * is_threaded for size in sizes]

    def build_row(name: str, depth: int, get_cell: Callable[[SizeResult], Any]) -> dict[str, Any]:
        return {"name": name, "depth": depth, **dict(zip(labels, map(get_cell, sizes), strict=True))}

    rows = [build_row("Time", 0, lambda size: Cell(format_duration(size.time_s.value)))]
    if any(len(size.paths) > 1 for size in sizes):
        rows.append(build_row("Runs", 1, lambda size: Cell(str(len(size.paths)))))
    rows.append(build_row("Speed-up", 0, lambda size: Cell(f"{size.speedup:.2f}")))
    size_rows, unmeasured = [*map(_build_size_row, sizes)], []
    for name, depth, key in _EFFICIENCY_TREE:
        if all(row[key] is None for row in size_rows):
            unmeasured.append(name)
        else:
            rows.append(
                {"name": name, "depth": depth} | {label: row[key] for label, row in zip(labels, size_rows, strict=True)}
            )
    # The table is the transpose of the JSON rows, so no column has a JSON key.
    columns = [
        Column("Metric", itemgetter("name"), TEXT),
        *(Column(label, itemgetter(label), EFFICIENCY_BAR) for label in labels),
    ]
    title = "Weak scaling" if scaling.weak else "Strong scaling"
    yield Table(f"{key_prefix}runs", title, rows, columns, "relative to the first column", is_tree=True)
    yield Note(f"Not measured: {', '.join(unmeasured)}." * bool(unmeasured))
    yield Plot(
        "speedup", lambda: build_speedup_plot([size.threads for size in sizes], [size.speedup for size in sizes])
    )

    function_columns = [
        Column("Function", "name", NAME),
        Column(labels[0], lambda row: row["times_s"][0], SECONDS),
        Column(labels[-1], lambda row: row["times_s"][-1], SECONDS),
        Column("Lost", "lost_s", SECONDS, "time at the largest size in excess of perfect scaling"),
        build_fraction_column(sizes[-1].time_s.value, "lost_s", "lost time as a fraction of the largest size's time"),
    ]
    yield Table(
        f"{key_prefix}functions", "Functions that scale worst", scaling.functions, function_columns, summary_rows=8
    )
    if scaling.model:
        model = _build_model_document(scaling.model)
        description = f"seconds = {model['formula']}, for p cores; scatter {format_percent(model['scatter'])}"
        yield Table(f"{key_prefix}model.predictions", "Model", model["predictions"], _PREDICTION_COLUMNS, description)
        yield Note("The model cannot predict a limit that no run has reached, such as a second node.")


def _build_size_row(size: SizeResult) -> dict[str, Any]:
    return {
        "ranks": size.ranks,
        "threads": size.threads,
        "paths": size.paths,
        **_build_time_fields(size.time_s),
        "speedup": size.speedup,
        "global": size.global_efficiency,
        **size.efficiency,
        **{key: getattr(size, key) for key in ("computation", "instruction", "ipc", "frequency")},
    }


def _build_model_document(model: ScalingModel) -> dict[str, Any]:
    return {
        "formula": " + ".join(f"{coefficient:.3g} {term}".strip() for term, coefficient in model.terms.items()),
        "scatter": model.scatter,
        "predictions": [{"size": size, **_build_time_fields(time_s)} for size, time_s in model.predictions.items()],
    }


def _build_time_fields(time_s: Estimate) -> dict[str, float | None]:
    return {"elapsed_s": time_s.value, "low_s": time_s.low, "high_s": time_s.high}


SECTION = Section("scaling", "Scaling", 30, build_blocks, {"verdict": build_blocks})
