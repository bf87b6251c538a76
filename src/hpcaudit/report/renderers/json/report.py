"""Draws a whole report, with its other launches, as one JSON document."""

from hpcaudit.report.blocks import Block, JsonValue
from hpcaudit.report.model import Report
from hpcaudit.report.renderers.json.blocks import build_document, render_json_blocks
from hpcaudit.report.sections import build_report_blocks


def render_json(report: Report, view: str | None = None) -> str:
    """The whole report. `view` adds that view's keys."""
    blocks = _build_blocks(report, view)
    if (run := report.selection.run).open_launch and run.launch:
        launch_blocks = {number: _build_blocks(other, view) for number, other in report.other_launches.items()}
        documents = {
            number: build_document([*blocks, JsonValue("launches", None)])
            for number, blocks in (launch_blocks | {run.launch.number: blocks}).items()
        }
        rows = [vars(launch) | {"report": documents.get(launch.number)} for launch in run.launches]
        blocks = [*blocks, JsonValue("launches", rows)]
    return render_json_blocks(blocks)


def _build_blocks(report: Report, view: str | None) -> list[Block]:
    return [*(build_report_blocks(report, view) if view else []), *build_report_blocks(report)]
