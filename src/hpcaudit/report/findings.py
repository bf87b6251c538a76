"""The one-line verdict on a run, and the checks that its data did not allow."""

from hpcaudit.model.finding import Finding
from hpcaudit.report.columns import rate_efficiency
from hpcaudit.report.model import Report


def describe_verdict(report: Report) -> str:
    if not report.findings and report.run.exit_code:
        return f"The run failed with exit code {report.run.exit_code}, so there are no findings."
    if not report.findings:
        # A host that waits for busy GPUs has a low parallel efficiency by design.
        name, efficiency = ("GPU", report.gpu.efficiency) if report.gpu else ("Parallel", report.efficiency)
        if rate_efficiency(efficiency.parallel) in ("fair", "poor"):
            return f"{name} efficiency is only {efficiency.parallel:.0%}, but no single cause stands out."
        return "Nothing significant was found" + (" in what could be measured." if has_coverage_gaps(report) else ".")
    top_finding = report.findings[0]
    if top_finding.is_risk:
        return f"{top_finding.text}."
    title = top_finding.title or top_finding.kind.replace("_", " ").capitalize()
    return f"{title}: a fix would save about {compute_gain_fraction(report, top_finding):.0%} of the run."


def describe_skipped_checks(report: Report) -> str:
    """The problems that this recording cannot reveal, each with the option that can."""
    gaps = {
        "memory-bound and unvectorised loops (audit --roofline)": report.roofline is None,
        "code that does not scale (audit --ranks)": report.scaling is None,
        "a slow node (needs three nodes)": report.run.nodes == 2,
    }
    names = [name for name, is_gap in gaps.items() if is_gap]
    return f"Not checked: {'; '.join(names)}." if names and report.is_native else ""


def has_coverage_gaps(report: Report) -> bool:
    return not report.is_native or report.efficiency.parallel is None or not report.run.complete


def compute_gain_fraction(report: Report, finding: Finding) -> float:
    return finding.gain_s / max(report.run.elapsed_s or 0, report.efficiency.elapsed_s or 0)
