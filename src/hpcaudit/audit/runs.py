"""Selects an audit's representative runs, and caches their tables and analyses."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from hpcaudit.analysis.profile.tracing import compute_communication_factors
from hpcaudit.analysis.run_analysis import RunAnalysis, analyse_run
from hpcaudit.analysis.run_summary import RunSummary, summarise_run
from hpcaudit.analysis.selection import MAIN_THREAD
from hpcaudit.audit.history import AuditHistory, read_audit_history
from hpcaudit.audit.plan import AuditStep, StepKind
from hpcaudit.errors import HpcauditError
from hpcaudit.model.naming import format_shell_path
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.run import Run
from hpcaudit.storage.run_directory import open_run

if TYPE_CHECKING:
    from hpcaudit.analysis.trace.analyse import Scenario

# A traced run whose duration is within this factor of the median is representative. It is preferred for its detail.
_MAX_SLOWDOWN = 1.1


@dataclass
class AuditRuns:
    history: AuditHistory
    focus: str | None = None
    whole: bool = False
    what_if: Sequence[Scenario] = ()
    progress: ProgressCallback | None = None
    _runs: dict[AuditStep, Run] = field(default_factory=dict)
    _analyses: dict[AuditStep, RunAnalysis] = field(default_factory=dict)

    def get_directory(self, step: AuditStep) -> Path:
        return step.get_directory(self.history.directory)

    def load_run(self, step: AuditStep) -> Run:
        if step not in self._runs:
            run, roofline_step = open_run(self.get_directory(step)), self.find_step("roofline", step.ranks)
            self._runs[step] = (
                replace(run, roofline=self.load_run(roofline_step).roofline)
                if roofline_step and roofline_step != step
                else run
            )
        return self._runs[step]

    def analyse_run(self, step: AuditStep) -> RunAnalysis:
        if step not in self._analyses:
            what_if = self.what_if if step == self.most_detailed_step else ()
            self._analyses[step] = analyse_run(
                self.load_run(step), focus=self.focus, whole=self.whole, what_if=what_if, progress=self.progress
            )
        return self._analyses[step]

    def find_step(self, kind: StepKind, ranks: int | None) -> AuditStep | None:
        return next(iter(self.history.list_completed_steps(kind, ranks)), None)

    @property
    def profiled_steps(self) -> list[AuditStep]:
        """The repeated runs at the largest rank count."""
        history = self.history
        if steps := history.list_completed_steps("measured", history.plan.max_ranks, history.prefers_reduced_rate):
            return steps
        directory = format_shell_path(history.directory)
        raise HpcauditError(f"{directory} has no profiled run yet. Continue with: hpcaudit audit --resume {directory}")

    @property
    def most_detailed_step(self) -> AuditStep:
        return self.find_step("traced", self.history.plan.max_ranks) or self.profiled_steps[0]

    def select_median_step(self, steps: Sequence[AuditStep]) -> AuditStep:
        return sorted(steps, key=self._get_window_s)[(len(steps) - 1) // 2]

    def compute_slowdown(self, traced: AuditStep, profiled: Sequence[AuditStep]) -> float:
        return self._get_window_s(traced) / self._get_window_s(self.select_median_step(profiled))

    def find_representative_trace(self, profiled: Sequence[AuditStep]) -> AuditStep | None:
        traced = self.find_step("traced", profiled[0].ranks)
        is_representative = traced and 1 / _MAX_SLOWDOWN <= self.compute_slowdown(traced, profiled) <= _MAX_SLOWDOWN
        return traced if is_representative else None

    def _get_window_s(self, step: AuditStep) -> float:
        """Excludes the launcher and MPI_Init, whose variance would hide the tracing overhead."""
        window = self.load_run(step).get_table("scopes").filter(MAIN_THREAD, phase="window").group_by("rank")
        window_s = window.agg(pl.sum("elapsed_s")).select(pl.max("elapsed_s")).collect().item()
        return float(window_s or self.history.timings[step].wall_s)

    def group_steps_by_size(self) -> list[list[AuditStep]]:
        """The completed profiled runs of each rank count that has any, in ascending order."""
        smaller = (self.history.list_completed_steps("measured", ranks) for ranks in self.history.plan.sizes[:-1])
        return [*filter(None, smaller), self.profiled_steps]

    def build_scaling_summaries(self) -> list[RunSummary]:
        """One for each profiled run. A representative trace splits its communication efficiency into factors."""
        summaries = []
        for steps in self.group_steps_by_size():
            traced = self.find_representative_trace(steps)
            transfer = self.analyse_run(traced).efficiency.transfer if traced else None
            for step in steps:
                summary = summarise_run(self.analyse_run(step), functions_in_window=True)
                if transfer and (communication := summary.efficiency["communication"]):
                    factors = compute_communication_factors(communication, transfer)
                    summary = replace(summary, efficiency=summary.efficiency | factors)
                summaries.append(summary)
        return summaries


def open_audit(directory: Path, **options: Any) -> AuditRuns:
    return AuditRuns(read_audit_history(directory), **options)
