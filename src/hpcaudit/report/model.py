"""The report on a run: the results of the analysis, the findings and the audit, composed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.model.audit import AuditMetadata, Overhead
from hpcaudit.model.finding import Finding

if TYPE_CHECKING:
    from hpcaudit.analysis.scaling import Scaling


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(RunAnalysis):
    findings: list[Finding] | None
    """Largest gain first. None if the elapsed time was not recorded."""
    overhead: Overhead | None = None
    audit: AuditMetadata | None = None
    scaling: Scaling | None = None
    load_other_launches: Callable[[], dict[int, Report]] = dict

    @cached_property
    def other_launches(self) -> dict[int, Report]:
        """The reports on the run's other launches, by number."""
        return self.load_other_launches()

    def __repr__(self) -> str:
        """Short, because a notebook stores it beside the HTML."""
        return f"<hpcaudit report on {self.run.path}>"
