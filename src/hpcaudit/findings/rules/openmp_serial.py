"""The main thread executes serial code between parallel regions while the other threads are idle."""

from collections.abc import Iterator

from hpcaudit.analysis.profile.regions import join_open_regions
from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration, format_percent
from hpcaudit.model.gpu import IN_GPU_RUNTIME


@register_rule("Serial code")
def find_serial_code(evidence: Evidence) -> Iterator[Finding]:
    analysis = evidence.analysis
    serial_s, thread_count = analysis.openmp_serial_s, analysis.run.threads
    if not serial_s or thread_count < 2:
        return
    parallel_contexts = (
        join_open_regions(evidence.selection, evidence.select_window_rows("scopes"), "openmp")
        .select("context")
        .collect()
    )
    serial_times = evidence.self_times.filter(~IN_GPU_RUNTIME).join(parallel_contexts, on="context", how="anti")
    functions = (
        serial_times.group_by("function")
        .agg(evidence.selection.average_over_ranks("time_s"))
        .sort("time_s", descending=True)
    )
    function = functions["function"][0] if functions.height else None
    hottest = ", ".join(f"{name} ({format_duration(time_s)})" for name, time_s in functions.head(3).iter_rows())
    percentage = format_percent(serial_s / evidence.window_s)
    yield Finding(
        kind="openmp_serial",
        **evidence.find_hottest_line(function),
        gain_s=serial_s * (1 - 1 / thread_count),
        gain_if=f"all {thread_count} threads executed that code in parallel",
        text=f"Serial code{f' in {function}' if function else ''} leaves threads idle",
        evidence=[
            f"The main thread runs serial code for {format_duration(serial_s)}, {percentage} of the time.",
            *([f"Mostly in {hottest}."] if hottest else []),
        ],
        next_step=f"Parallelise {function or 'the code between the regions'}, or use more ranks with fewer threads.",
    )
