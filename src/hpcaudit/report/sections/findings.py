"""What to fix first."""

from collections.abc import Iterator

from hpcaudit.model.finding import MIN_GAIN_FRACTION, Finding
from hpcaudit.model.formatting import format_duration
from hpcaudit.report.blocks import Block, FindingEntry, FindingList, JsonValue, Note
from hpcaudit.report.columns import format_source_line
from hpcaudit.report.findings import compute_gain_fraction, describe_skipped_checks, describe_verdict
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section

_SUMMARY_COUNT = 3


def build_blocks(report: Report) -> Iterator[Block]:
    yield JsonValue("findings", report.findings)
    yield JsonValue("warnings", report.warnings)
    if report.findings is None:
        yield Note("Findings need the elapsed time, which this file does not record.", is_detail=True)
    elif report.findings:
        entries = [_build_entry(report, finding) for finding in report.findings]
        yield FindingList(entries, None if report.audit else _SUMMARY_COUNT)
    else:
        yield Note(describe_verdict(report), "info", title="Findings")
        if not report.run.exit_code:
            yield Note(f"No known problem costs {MIN_GAIN_FRACTION:.0%} of the time or more.", is_detail=True)
    yield Note(describe_skipped_checks(report), is_detail=not report.audit)


def _build_entry(report: Report, finding: Finding) -> FindingEntry:
    has_no_line = finding.function and not finding.line and report.is_native
    return FindingEntry(
        text=finding.text,
        gain=format_duration(finding.gain_s),
        gain_fraction=compute_gain_fraction(report, finding),
        file=finding.file,
        line=finding.line,
        location=format_source_line(finding.file, finding.line),
        evidence=finding.evidence,
        assumption=f"The gain is an estimate of what would be saved if {finding.gain_if}."
        + (" A build with -g would show the source line." if has_no_line else ""),
        next_step=finding.next_step,
    )


SECTION = Section("findings", "Findings", 10, build_blocks, {"verdict": build_blocks})
