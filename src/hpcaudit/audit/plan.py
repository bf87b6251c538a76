"""An audit's plan. It is saved, so that a job or --resume needs only the directory."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from hpcaudit.execution.journal import PLAN_SCHEMA, read_plan_file, write_plan_file
from hpcaudit.execution.output_parsing import FigureOfMerit
from hpcaudit.execution.settings import DEFAULT_SAMPLE_HZ
from hpcaudit.model.audit import AUDIT_FILE

RANKS_PLACEHOLDER = "{ranks}"
FIGURE_NAME = "figure"

DEFAULT_TRACE_BYTES = 16_000_000

# Applies to the smaller rank counts and to the reduced sampling rate.
_MAX_SECONDARY_ROUNDS = 3
_RATE_REDUCTION_FACTOR = 8

# These values name the stored run directories.
StepKind = Literal["plain", "measured", "traced", "roofline"]
_KIND_LABELS = {"plain": "baseline", "measured": "profiled"}


@dataclass(frozen=True)
class AuditStep:
    kind: StepKind
    ranks: int | None
    round_number: int = 1
    is_reduced_rate: bool = False
    """Such a step runs only if the overhead at the full sampling rate is excessive."""

    @property
    def label(self) -> str:
        return "reduced-rate " * self.is_reduced_rate + _KIND_LABELS.get(self.kind, self.kind)

    @property
    def run_count(self) -> int:
        return 2 if self.kind == "roofline" else 1

    def get_directory(self, audit_directory: Path) -> Path:
        rate, size = "-light" * self.is_reduced_rate, f"-n{self.ranks}" if self.ranks else ""
        return audit_directory / "runs" / f"{self.kind}{rate}{size}-{self.round_number}"


class AuditPlan(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = PLAN_SCHEMA
    command: tuple[str, ...]
    directory: str
    input: str | None = None
    """The file that is every run's stdin."""
    sizes: tuple[int, ...] = ()
    """Rank counts in ascending order. The findings are for the largest."""
    weak: bool = False
    rounds: int
    budget_s: float
    trace_bytes: int | None
    roofline: bool = False
    figures: dict[str, FigureOfMerit] = {}
    sample_hz: int = DEFAULT_SAMPLE_HZ
    events: tuple[str, ...] = ()
    gpu: bool = True

    @property
    def max_ranks(self) -> int | None:
        return self.sizes[-1] if self.sizes else None

    @property
    def reduced_sample_hz(self) -> int:
        return min(self.sample_hz // _RATE_REDUCTION_FACTOR, DEFAULT_SAMPLE_HZ)

    def build_argv(self, ranks: int | None) -> list[str]:
        return [argument.replace(RANKS_PLACEHOLDER, str(ranks)) for argument in self.command]

    def list_steps(self) -> list[AuditStep]:
        """Ordered so that a tight budget drops only repeats. Stored journals index this list, so its order is fixed."""
        steps: list[AuditStep] = []
        for round_number in range(1, self.rounds + 1):
            steps += self._make_pair(round_number)
            if round_number <= _MAX_SECONDARY_ROUNDS:
                steps += [AuditStep("measured", ranks, round_number) for ranks in reversed(self.sizes[:-1])]
            if round_number == 1:
                steps += [AuditStep("traced", self.max_ranks)] * bool(self.trace_bytes)
                steps += [AuditStep("roofline", self.max_ranks)] * self.roofline
            if round_number == min(2, self.rounds) and self.trace_bytes:
                steps += [AuditStep("traced", ranks) for ranks in reversed(self.sizes[:-1]) if ranks > 1]
        for round_number in range(1, min(self.rounds, _MAX_SECONDARY_ROUNDS) + 1):
            steps += (
                self._make_pair(round_number, is_reduced_rate=True)
                if self.reduced_sample_hz and self.rounds > 1
                else ()
            )
        return steps

    def _make_pair(self, round_number: int, is_reduced_rate: bool = False) -> Iterator[AuditStep]:
        """The baseline and the profiled run alternate in going first, so that drift affects both equally."""
        kinds: tuple[StepKind, ...] = ("plain", "measured") if round_number % 2 else ("measured", "plain")
        return (AuditStep(kind, self.max_ranks, round_number, is_reduced_rate) for kind in kinds)


def save_audit_plan(directory: Path, plan: AuditPlan) -> None:
    write_plan_file(directory / AUDIT_FILE, plan)


def read_audit_plan(directory: Path) -> AuditPlan:
    return read_plan_file(directory / AUDIT_FILE, AuditPlan, "audit")
