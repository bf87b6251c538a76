"""One line of progress on a terminal. It is redrawn only between runs, so that it never perturbs a timing."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.live import Live

from hpcaudit.bench.plan import format_case_title
from hpcaudit.bench.session import BenchmarkProgress
from hpcaudit.model.formatting import format_duration, pluralise
from hpcaudit.report.renderers.terminal.style import escape_text, make_console

_REDRAW_INTERVAL_S = 0.25


@contextmanager
def open_status_line() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with Live(console=make_console(sys.stderr), auto_refresh=False, transient=True) as live:
        yield lambda text: live.update(escape_text(text, "dim"), refresh=True)


@contextmanager
def open_progress_line() -> Iterator[Callable[[BenchmarkProgress], None]]:
    next_draw_s = 0.0

    def draw_progress(progress: BenchmarkProgress) -> None:
        nonlocal next_draw_s
        if progress.build_step or time.monotonic() >= next_draw_s:
            next_draw_s = 0 if progress.build_step else time.monotonic() + _REDRAW_INTERVAL_S
            show_status(_describe_progress(progress))

    with open_status_line() as show_status:
        yield draw_progress


def _describe_progress(progress: BenchmarkProgress) -> str:
    cases, settings = progress.plan.cases, progress.plan.settings
    case = cases[progress.case_index]
    position = f"[{progress.case_index + 1}/{len(cases)}] {format_case_title(case.benchmark, case.parameters)}".strip()
    if progress.samples is None or progress.rule is None:
        return f"{position} building: {progress.build_step}" if progress.build_step else position
    parts = [pluralise(len(progress.samples.rounds), "round"), format_duration(progress.samples.elapsed_s)]
    if settings.runs is None:
        parts[-1] += f" of at most {format_duration(settings.budget_s)}"
    if math.isfinite(half_width := progress.rule.worst_half_width):
        parts.append(f"+-{half_width:.1%} (target {settings.precision * 100:g}%)")
    return f"{position} {', '.join(parts)}; Ctrl-C stops"
