"""The state that replaying an audit's journal gives. An event's `variant` is the index of a step in the plan."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np

from hpcaudit.analysis.statistics import estimate_paired_ratio
from hpcaudit.audit.plan import FIGURE_NAME, AuditPlan, AuditStep, StepKind, read_audit_plan
from hpcaudit.bench.samples import detect_warmup_length
from hpcaudit.execution.events import JournalEvent, PreparedVariant, RunFailure, RunTiming, SessionStart
from hpcaudit.execution.journal import read_events
from hpcaudit.model.audit import MAX_OVERHEAD_RATIO, Overhead

# The reduced sampling rate is preferred only if it saves this fraction of the run time.
_MIN_SAVING_FRACTION = 0.02


@dataclass
class AuditHistory:
    directory: Path
    plan: AuditPlan
    timings: dict[AuditStep, RunTiming] = field(default_factory=dict)
    failures: dict[AuditStep, RunFailure] = field(default_factory=dict)
    sessions: list[SessionStart] = field(default_factory=list)
    program: PreparedVariant | None = None

    def apply_event(self, event: JournalEvent) -> None:
        match event:
            case RunTiming():
                step = self.plan.list_steps()[event.variant]
                self.timings[step] = event
                self.failures.pop(step, None)
            case RunFailure():
                self.failures[self.plan.list_steps()[event.variant]] = event
            case SessionStart():
                self.sessions.append(event)
            case PreparedVariant():
                self.program = event

    def list_completed_steps(self, kind: StepKind, ranks: int | None, is_reduced_rate: bool = False) -> list[AuditStep]:
        steps = (
            step
            for step in self.timings
            if (step.kind, step.ranks, step.is_reduced_rate) == (kind, ranks, is_reduced_rate)
        )
        return sorted(steps, key=lambda step: step.round_number)

    def list_pending_steps(self) -> list[AuditStep]:
        """Steps at the reduced sampling rate are pending only if the earlier steps show excessive overhead."""
        needs_reduced_rate = self.has_excessive_overhead
        return [
            step
            for step in self.plan.list_steps()
            if step not in self.timings and (needs_reduced_rate or not step.is_reduced_rate)
        ]

    def estimate_overhead(self, is_reduced_rate: bool = False) -> Overhead | None:
        return self._estimate_paired_ratio(lambda timing: timing.wall_s, is_reduced_rate)

    def estimate_figure_overhead(self, is_reduced_rate: bool) -> Overhead | None:
        figure = self.plan.figures.get(FIGURE_NAME)
        if figure is None or any(fmean(timing.figures.get(FIGURE_NAME, [1])) <= 0 for timing in self.timings.values()):
            return None
        power = -1 if figure.higher_is_better else 1  # a rate's inverse is a cost
        return self._estimate_paired_ratio(lambda timing: fmean(timing.figures[FIGURE_NAME]) ** power, is_reduced_rate)

    def _estimate_paired_ratio(self, get_cost: Callable[[RunTiming], float], is_reduced_rate: bool) -> Overhead | None:
        baseline, profiled = (
            {
                step.round_number: get_cost(self.timings[step])
                for step in self.list_completed_steps(kind, self.plan.max_ranks, is_reduced_rate)
            }
            for kind in ("plain", "measured")
        )
        pairs = np.array(
            [(profiled[round_number], baseline[round_number]) for round_number in baseline if round_number in profiled]
        )
        if not len(pairs):
            return None
        ratio = estimate_paired_ratio(*pairs[max(map(detect_warmup_length, pairs.T)) :].T)
        return Overhead(ratio.value, ratio.low, ratio.high) if ratio else None

    @property
    def prefers_reduced_rate(self) -> bool:
        full_rate, reduced_rate = self.estimate_overhead(), self.estimate_overhead(is_reduced_rate=True)
        return (
            full_rate is not None
            and reduced_rate is not None
            and reduced_rate.ratio < full_rate.ratio - _MIN_SAVING_FRACTION
        )

    @property
    def has_excessive_overhead(self) -> bool:
        """The confidence interval must also exclude 1, so that noise alone does not trigger more runs."""
        overhead = self.estimate_overhead()
        return overhead is not None and overhead.ratio > MAX_OVERHEAD_RATIO and (overhead.low or 0) > 1


def read_audit_history(directory: Path) -> AuditHistory:
    """The step of a corrupt line counts as pending."""
    history = AuditHistory(directory, read_audit_plan(directory))
    for event in filter(None, read_events(directory)):
        with contextlib.suppress(IndexError):
            history.apply_event(event)
    return history
