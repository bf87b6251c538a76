"""The launches of a run that has several. The renderers add a report on each."""

import shlex
from collections.abc import Iterator

from hpcaudit.report.blocks import Block, JsonValue, Note
from hpcaudit.report.columns import COUNT, INDEX, NAME, SECONDS, TEXT
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Row, Table


def build_blocks(report: Report) -> Iterator[Block]:
    run = report.selection.run
    yield JsonValue("launch", run.launch and run.launch.number)
    yield JsonValue("launches", run.launches or None)
    if run.launch and len(run.launches) > 1:
        yield Note(f"Launch {run.launch.number} of {len(run.launches)}. --launch N reports on one alone.", "info")
    if not run.open_launch:
        return
    first_start_s = run.launches[0].start_unix_s
    columns = [
        Column("Launch", "number", INDEX),
        Column("Start", lambda row: row["start_unix_s"] - first_start_s, SECONDS, "after the first launch"),
        Column("Elapsed", "elapsed_s", SECONDS, "max over ranks"),
        Column("Ranks", "ranks", COUNT),
        Column("Launcher", _format_launcher, TEXT),
        Column("Status", lambda row: "" if row["complete"] else "partial", TEXT),
        Column("Command", lambda row: shlex.join(row["command"]), NAME),
    ]
    yield Table("launches", "Launches", run.launches, columns, summary_rows=20, html_rows=1000)


def _format_launcher(row: Row) -> str | None:
    return "MPI_Comm_spawn" if row["spawned"] else row["launcher"]


SECTION = Section("launches", "Launches", 5, build_blocks)
