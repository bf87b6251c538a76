"""Applies every rule, subtracts the gains that a root cause explains, and ranks the significant findings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import Rule, discover_rules
from hpcaudit.model.audit import AuditMetadata
from hpcaudit.model.finding import MIN_GAIN_FRACTION, Finding
from hpcaudit.model.formatting import format_duration, pluralise

if TYPE_CHECKING:
    from hpcaudit.analysis.scaling import Scaling

# A few time slices of the kernel's scheduler.
_MIN_GAIN_S = 0.02
_MAX_FINDINGS_PER_KIND = 3


def find_findings(
    analysis: RunAnalysis, scaling: Scaling | None = None, audit: AuditMetadata | None = None
) -> list[Finding] | None:
    """The significant findings, largest gain first. None if the run has no elapsed time to compare gains with."""
    if analysis.run.elapsed_s is None:
        return None
    evidence = Evidence(analysis, scaling, audit)
    # The profile of a failed run shows start-up or error handling, not the workload.
    if analysis.run.exit_code or not evidence.window_s:
        return []
    candidates = [finding for rule in discover_rules().values() for finding in rule.check(evidence)]
    return rank_findings(candidates, evidence.window_s)


def rank_findings(candidates: Sequence[Finding], window_s: float) -> list[Finding]:
    min_gain_s = max(MIN_GAIN_FRACTION * window_s, _MIN_GAIN_S)
    rules = discover_rules()
    by_kind = {kind: [finding for finding in candidates if finding.kind == kind] for kind in rules}
    totals_s = {kind: sum(max(finding.gain_s, 0) for finding in findings) for kind, findings in by_kind.items()}
    ranked = []
    for kind, rule in rules.items():
        explained_s = sum(totals_s[cause] for cause in rule.causes if totals_s[cause] >= min_gain_s)
        findings = [
            replace(finding, title=rule.title, gain_s=min(max(finding.gain_s - explained_s, 0), window_s))
            for finding in by_kind[kind]
        ]
        ranked += _select_significant(sorted(findings, key=_get_sort_key), rule, min_gain_s)
    return sorted(ranked, key=_get_sort_key)


def _select_significant(findings: list[Finding], rule: Rule, min_gain_s: float) -> list[Finding]:
    """`findings` are those of `rule`, largest gain first.

    A problem that is significant only in the sum over many locations is reported at the worst of them. The sum goes
    into the evidence and never into `gain_s`, so that it cannot outrank a location with a larger gain.
    """
    selected = [finding for finding in findings if finding.gain_s >= min_gain_s or finding.is_risk]
    selected = selected[:_MAX_FINDINGS_PER_KIND]
    if not rule.is_additive or sum(finding.gain_s for finding in findings) < min_gain_s:
        return selected
    selected = selected or findings[:1]
    if other_gains_s := [finding.gain_s for finding in findings[len(selected) :] if finding.gain_s > 0]:
        locations = pluralise(len(other_gains_s), "unlisted location")
        remark = f"The same problem costs another {format_duration(sum(other_gains_s))} at {locations}."
        selected[0] = replace(selected[0], evidence=[*selected[0].evidence, remark])
    return selected


def _get_sort_key(finding: Finding) -> tuple[float, str, str]:
    return -finding.gain_s, finding.kind, finding.text
