"""Runs the pending steps of an audit, within its time budget."""

import shlex
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hpcaudit.audit.environment import save_environment
from hpcaudit.audit.history import AuditHistory, read_audit_history
from hpcaudit.audit.plan import AuditPlan, AuditStep
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.events import JournalEvent, RunFailure, RunTiming
from hpcaudit.execution.inheritance import get_inherited_environment
from hpcaudit.execution.journal import Journal, open_journal
from hpcaudit.execution.output_parsing import evaluate_run
from hpcaudit.execution.process import RunOptions
from hpcaudit.execution.provenance import describe_programs, describe_session
from hpcaudit.execution.recording import profile_command
from hpcaudit.execution.runner import run_process
from hpcaudit.execution.settings import ProbeSettings
from hpcaudit.execution.trace_options import TraceOptions
from hpcaudit.model.formatting import format_duration
from hpcaudit.storage.run_directory import open_run

# A step starts only if the remaining budget exceeds its estimated duration by this factor.
_SAFETY_FACTOR = 1.15
_CEILING_MEASUREMENT_S = 10


@dataclass(frozen=True)
class AuditProgress:
    step: AuditStep
    completed_run_count: int
    pending_run_count: int
    remaining_s: float | None
    """None until the first run has finished."""


def run_audit(directory: Path, on_progress: Callable[[AuditProgress], None] = lambda _: None) -> AuditHistory:
    """`on_progress` is called before each step, never during one. The budget starts at this call."""
    with open_journal(directory) as journal:
        history = read_audit_history(directory)
        if history.list_pending_steps():
            _AuditSession(history, journal).run_steps(on_progress)
    return history


class _AuditSession:
    def __init__(self, history: AuditHistory, journal: Journal) -> None:
        self._history, self._journal, self._plan = history, journal, history.plan
        self._working_directory = Path(self._plan.directory)
        self._deadline_s = time.monotonic() + self._plan.budget_s

    def run_steps(self, on_progress: Callable[[AuditProgress], None]) -> None:
        self._record_provenance()
        history, attempted = self._history, set()
        while pending := [step for step in history.list_pending_steps() if step not in attempted]:
            step = pending[0]
            attempted.add(step)
            # A repeat improves the overhead estimate only as a complete pair of baseline and profiled run.
            pair = [other for other in pending if step.round_number > 1 and replace(other, kind=step.kind) == step]
            if _SAFETY_FACTOR * sum(map(self._estimate_duration_s, pair or [step])) >= self._budget_left_s:
                attempted.update(pair)
                continue
            remaining_s = min(sum(map(self._estimate_duration_s, pending)), self._budget_left_s)
            completed_count, pending_count = (
                sum(other.run_count for other in steps) for steps in (history.timings, pending)
            )
            on_progress(AuditProgress(step, completed_count, pending_count, remaining_s if history.timings else None))
            outcome = self._run_step(step)
            self._record_event(outcome)
            if isinstance(outcome, RunFailure):
                self._raise_if_fatal(step, outcome)
                if step.kind == "measured":  # the other runs at this rank count would fail too
                    attempted.update(other for other in pending if other.ranks == step.ranks)

    @property
    def _budget_left_s(self) -> float:
        return self._deadline_s - time.monotonic()

    def _record_provenance(self) -> None:
        history, argv = self._history, self._plan.build_argv(self._plan.max_ranks)
        if not self._working_directory.is_dir():
            raise HpcauditError(f"the program runs in {self._working_directory}, which does not exist on this host.")
        program = describe_programs(0, argv, get_inherited_environment(), self._working_directory)
        if history.timings and history.program and history.program.fingerprint != program.fingerprint:
            raise HpcauditError(f"the program has changed since the runs in {history.directory}. Start a new audit.")
        self._record_event(describe_session(self._working_directory))
        self._record_event(program)
        save_environment(history.directory)

    def _record_event(self, event: JournalEvent) -> None:
        self._history.apply_event(event)
        self._journal.append_event(event)
        self._journal.flush_events()

    def _estimate_duration_s(self, step: AuditStep) -> float:
        """From the slowest run at the step's rank count. For a new rank count, assumes ideal scaling."""
        timings = self._history.timings
        times_s = [(other.ranks, timing.wall_s) for other, timing in timings.items() if other.run_count == 1]
        same_size_s = [wall_s for ranks, wall_s in times_s if ranks == step.ranks]
        scaled_s = (wall_s * (1 if self._plan.weak else (ranks or 1) / (step.ranks or 1)) for ranks, wall_s in times_s)
        run_s = max(same_size_s or scaled_s, default=0)
        return step.run_count * run_s + _CEILING_MEASUREMENT_S * (step.kind == "roofline")

    def _run_step(self, step: AuditStep) -> RunTiming | RunFailure:
        plan, directory = self._plan, step.get_directory(self._history.directory)
        argv, index = plan.build_argv(step.ranks), plan.list_steps().index(step)
        input_file = Path(plan.input) if plan.input else None
        options = RunOptions(
            self._budget_left_s, self._working_directory, input_file, capture="all" if plan.figures else "tail"
        )
        if step.kind == "plain":
            return evaluate_run(run_process(argv, get_inherited_environment(), options), index, plan.figures)
        shutil.rmtree(directory, ignore_errors=True)  # left by an interrupted attempt
        directory.mkdir(parents=True)
        if step.kind == "roofline":
            return _run_roofline_step(argv, directory, options, index)
        result = profile_command(argv, directory, _build_probe_settings(plan, step), options)
        outcome = evaluate_run(result, index, plan.figures)
        if isinstance(outcome, RunTiming):
            open_run(directory)  # resolves the symbols now, in case the program is rebuilt before the report
        return outcome

    def _raise_if_fatal(self, step: AuditStep, failure: RunFailure) -> None:
        """Only the baseline and profiled runs at the largest rank count are required."""
        history, plan = self._history, self._plan
        command = shlex.join(plan.build_argv(step.ranks))
        if failure.kind == "timed_out":
            if not history.list_completed_steps("measured", plan.max_ranks):
                raise HpcauditError(
                    f"two runs of `{command}` do not fit into the budget of {format_duration(plan.budget_s)}. "
                    "Raise --budget, or use a smaller input."
                )
        elif step.kind in ("plain", "measured") and step.ranks == plan.max_ranks:
            output = f" Its last output:\n{failure.output}" if failure.output else " It printed nothing."
            raise HpcauditError(
                f"the audit stopped, because `{command}` failed in a {step.label} run: {failure.reason}.{output}"
            )


def _run_roofline_step(argv: list[str], directory: Path, options: RunOptions, index: int) -> RunTiming | RunFailure:
    from hpcaudit.roofline.session import ProgramFailedError, RooflineOptions, record_roofline  # imports LLVM

    start_s = time.monotonic()
    try:
        record_roofline(argv, directory, RooflineOptions(run_options=options))
    except ProgramFailedError as error:
        return evaluate_run(error.result, index, {})
    except (HpcauditError, OSError) as error:
        return RunFailure(index, "failed", str(error))
    return RunTiming(index, time.monotonic() - start_s)


def _build_probe_settings(plan: AuditPlan, step: AuditStep) -> ProbeSettings:
    variables = TraceOptions(plan.trace_bytes).build_environment() if step.kind == "traced" and plan.trace_bytes else {}
    sample_hz = plan.reduced_sample_hz if step.is_reduced_rate else plan.sample_hz
    return ProbeSettings(sample_hz, plan.events, variables, plan.gpu)
