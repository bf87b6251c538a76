"""A benchmark's directory: its plan, and the state that replaying its journal gives."""

from dataclasses import dataclass, field
from pathlib import Path

from hpcaudit.bench.plan import BenchmarkPlan
from hpcaudit.bench.samples import CaseSamples
from hpcaudit.execution.events import CaseStart, SessionStart
from hpcaudit.execution.journal import read_events, read_plan_file, write_plan_file

PLAN_NAME = "bench.json"


@dataclass
class BenchmarkHistory:
    """`samples` and `case_sessions` are keyed by the case's index in the plan."""

    plan: BenchmarkPlan
    samples: dict[int, CaseSamples] = field(default_factory=dict)
    sessions: list[SessionStart] = field(default_factory=list)
    case_sessions: dict[int, SessionStart] = field(default_factory=dict)
    corrupt_line_number: int | None = None

    def list_pending_cases(self) -> list[int]:
        """The indices of the cases that are unfinished or have a failed variant."""
        finished = {index for index, samples in self.samples.items() if samples.stop_reason and not samples.failures}
        return [index for index in range(len(self.plan.cases)) if index not in finished]

    def start_case(self, start: CaseStart) -> CaseSamples:
        if not start.continues:
            case = self.plan.cases[start.case]
            self.samples[start.case] = CaseSamples(len(case.variants), case.figures)
        self.case_sessions[start.case] = self.sessions[-1]
        return self.samples[start.case]


def is_benchmark(directory: Path) -> bool:
    return (directory / PLAN_NAME).is_file()


def save_plan(directory: Path, plan: BenchmarkPlan) -> None:
    write_plan_file(directory / PLAN_NAME, plan)


def read_plan(directory: Path) -> BenchmarkPlan:
    return read_plan_file(directory / PLAN_NAME, BenchmarkPlan, "benchmark")


def read_history(directory: Path) -> BenchmarkHistory:
    """After a corrupt line, runs are ignored until the next `CaseStart`, since their case is unknown."""
    history, samples = BenchmarkHistory(read_plan(directory)), None
    for line_number, event in enumerate(read_events(directory), 1):
        if isinstance(event, SessionStart):
            history.sessions.append(event)
        elif isinstance(event, CaseStart):
            try:
                samples = history.start_case(event)
            except LookupError:
                event = None
        if event is None:
            samples, history.corrupt_line_number = None, history.corrupt_line_number or line_number
        elif samples is not None:
            samples.apply_event(event)
    return history
