"""Draws a run's report in the terminal."""

from rich.console import Console
from rich.text import Text

from hpcaudit.model.naming import format_shell_path, truncate_middle
from hpcaudit.report.model import Report
from hpcaudit.report.overview import describe_run, format_command
from hpcaudit.report.renderers.terminal.blocks import print_blocks
from hpcaudit.report.renderers.terminal.style import escape_text
from hpcaudit.report.sections import build_report_blocks

_MAX_TITLE_LENGTH = 200


def print_report(console: Console, report: Report, *, show_all: bool = False, view: str | None = None) -> None:
    for launch_report in (report, *report.other_launches.values()):
        _print_launch(console, launch_report, show_all, view)
    if not show_all:
        usage = (
            f"hpcaudit report {format_shell_path(report.run.path)} [--all] [--view calltree|callers|threads] [--json]"
        )
        console.print(escape_text(f"More: {usage}", "dim"), soft_wrap=True)


def _print_launch(console: Console, report: Report, show_all: bool, view: str | None) -> None:
    title = format_command(report) if show_all else truncate_middle(format_command(report), _MAX_TITLE_LENGTH)
    console.print()
    console.print(Text.assemble(("hpcaudit  ", "bold cyan"), escape_text(title, "bold")))
    partial_label = ("" if report.run.complete else "  PARTIAL", "bold yellow")
    console.print(Text.assemble(escape_text(describe_run(report)), partial_label))
    print_blocks(console, build_report_blocks(report, view), show_all)
    console.print()
    for warning in report.warnings:
        console.print(Text.assemble(("! ", "bold yellow"), escape_text(warning, "yellow")))
