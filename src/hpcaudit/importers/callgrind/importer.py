"""Callgrind's profile format, which Cachegrind and many other profilers write too."""

import re

import polars as pl

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.callgrind.cost_sums import UNKNOWN, CostSums
from hpcaudit.importers.parsing.input_file import MAX_METRIC_VALUE, InputFile
from hpcaudit.model.imported import RECURSION_LEVEL, EventCounts, ImportedFunction
from hpcaudit.model.run import Run
from hpcaudit.symbols.groups import classify_function

_TIME_UNITS_S = {"ns": 1e-9, "nanoseconds": 1e-9, "us": 1e-6, "microseconds": 1e-6, "ms": 1e-3, "milliseconds": 1e-3}
_COUNTERS = {"Ir": "instructions"}


def read_callgrind_profile(source: InputFile) -> Run:
    sums = CostSums(source)
    functions = sums.build_function_table()
    if not sums.events or functions["file"].is_null().all():
        raise source.build_error("is a callgrind profile without any costs. The program may have been killed.")
    run = RunBuilder(source, sums.header.get("creator", "callgrind").replace("callgrind-", "callgrind "))
    run.command = sums.header.get("cmd", "")
    counts = _build_event_counts(source, functions, sums.events)
    _check_totals(source, sums, counts)
    if unit_s := _TIME_UNITS_S.get(sums.events[0].lower()):
        _add_times(run, counts, unit_s)
    else:
        run.imported.counts = counts
        run.imported.counters = {
            name: counts.totals[event] for event, name in _COUNTERS.items() if event in counts.totals
        }
    return run.build_run()


def _build_event_counts(source: InputFile, functions: pl.DataFrame, events: list[str]) -> EventCounts:
    """Functions are keyed by name and module."""

    def mask_invalid(counts: pl.Series, label: str) -> pl.Series:
        is_valid = counts.is_between(0, int(MAX_METRIC_VALUE), closed="left")
        for name in functions["name"].filter(~is_valid).sort().head(10):
            source.mark_invalid(f"{label} of {name}")
        return pl.select(pl.when(is_valid).then(counts).cast(pl.Int64)).to_series()

    self_counts = {event: mask_invalid(functions[f"count {index}"], event) for index, event in enumerate(events)}
    # The cost of a recursive call would count once for each level.
    is_recursive = pl.col("is_recursive") | pl.col("name").str.contains(RECURSION_LEVEL)
    calls = pl.lit(mask_invalid(functions["calls"], "the calls"))
    table = functions.select(
        "name",
        pl.Series("group", list(map(classify_function, functions["module"], functions["name"], strict=True))),
        pl.col("file", "module").replace(UNKNOWN, None),
        pl.when(calls > 0).then(calls).alias("calls"),
        self_counts[events[0]].alias("self"),
        total=pl.when(~is_recursive).then(mask_invalid(functions["called"] + self_counts[events[0]], "the total")),
        events=pl.DataFrame(self_counts).to_struct(),
    )
    totals = {
        event: None if counts.has_nulls() or source.parse_metric(total := sum(counts), event) is None else total
        for event, counts in self_counts.items()
    }
    return EventCounts(totals, table.sort("self", "name", "module", descending=[True, False, False], nulls_last=True))


def _check_totals(source: InputFile, sums: CostSums, counts: EventCounts) -> None:
    actual_total = counts.totals[sums.events[0]]
    summary = source.parse_metric(next(iter(sums.header.get("summary", "").split()), None), "the summary")
    expected_total = summary if sums.reported_total is None else sums.reported_total
    if expected_total and actual_total is not None and actual_total < expected_total * (1 - 1e-12):
        source.mark_incomplete(
            f"accounts for only {actual_total:,} of the {expected_total:,.0f} {sums.events[0]} that it states"
        )
    elif sums.reported_total and actual_total and actual_total > sums.reported_total * (1 + 1e-3):
        source.add_warning(f"The costs add up to {actual_total:,}, but the file states {sums.reported_total:,}.")
    elif sums.reported_total is None and sums.header.get("creator", "").startswith("callgrind"):
        source.mark_incomplete()


def _add_times(run: RunBuilder, counts: EventCounts, unit_s: float) -> None:
    """Omits call counts, since sampling profilers write a count of 1 for every call edge."""
    for name, group, self_count, total_count in (
        counts.functions.drop_nulls("self").select("name", "group", "self", "total").rows()
    ):
        group = "MPI" if re.match(r"MPI_[A-Z]", name) else "ETC" if name.startswith("(") else group
        run.add_row(
            "profile", path=run.intern_path(run.intern_location(name, group)), group=group, self_s=self_count * unit_s
        )
        run.imported.functions.append(
            ImportedFunction(name, group, None if total_count is None else total_count * unit_s)
        )
