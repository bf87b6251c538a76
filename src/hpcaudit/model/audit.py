"""The results of an audit that no single run has."""

from dataclasses import dataclass
from pathlib import Path

from hpcaudit.model.run import Run

# The LUMI audit procedure's limit: above it, the efficiencies may be off by as much.
MAX_OVERHEAD_RATIO = 1.05
AUDIT_FILE = "audit.json"


def is_audit(path: Path) -> bool:
    return (path / AUDIT_FILE).is_file()


@dataclass(frozen=True)
class Overhead:
    """The wall time of profiled runs divided by that of baseline runs, with its 95% confidence interval."""

    ratio: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class RunSeries:
    """One value from each run, in order. The mean and its 95% confidence interval exclude warm-up."""

    values: list[float]
    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class AuditMetadata:
    """The field names are JSON keys, in which "plain" is the baseline runs and "measured" the profiled runs."""

    path: Path
    complete: bool
    """All planned runs have finished."""
    runs: int
    sample_hz: int
    plain_s: RunSeries | None
    measured_s: RunSeries | None
    traced_s: float | None
    figure_unit: str | None
    plain_figure: RunSeries | None
    measured_figure: RunSeries | None
    figure_overhead: Overhead | None
    """From the program's figure of merit, which can exclude start-up. Above 1, profiling made it worse."""
    setting: dict[str, str]
    """Provenance by label: start time, host, job, compiler and git revision."""
    environment: dict[str, str]
    smallest_runs: list[Run]
    largest_runs: list[Run]
    """The profiled runs at the smallest and the largest rank count."""
