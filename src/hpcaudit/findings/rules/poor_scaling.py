"""A function's time does not fall in proportion to the number of cores.

The loss is traced down the call tree, because replicated work is often spread over many small functions.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from hpcaudit.analysis.profile.trees import iterate_stacks
from hpcaudit.analysis.selection import MAIN_THREAD, Selection
from hpcaudit.findings.evidence import UNKNOWN_LOCATION, Evidence, FindingLocation
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.categories import GPU_GROUPS, RUNTIME_GROUPS, SYSTEM_GROUPS
from hpcaudit.model.finding import MIN_GAIN_FRACTION, Finding
from hpcaudit.model.formatting import format_duration, pluralise
from hpcaudit.model.naming import format_list
from hpcaudit.model.run import Run

# A function that loses less than this fraction of its time still meets POP's 80% efficiency threshold.
_MIN_LOST_FRACTION = 0.2
# A caller is reported instead of its callees if it loses this fraction of what a constant-time function would.
_MIN_CALLER_LOSS_FRACTION = 0.8
_MAX_RUNS_PER_SIZE = 5
_MAX_DEPTH = 200
# Other rules cover the waiting in MPI and thread runtimes. Time in GPU calls stands for the device's work.
_IS_WORK = ~pl.col("group").is_in(set(RUNTIME_GROUPS) - set(GPU_GROUPS)) & (pl.col("path") != 0)


class _StackTime(NamedTuple):
    frames: tuple[FindingLocation, ...]
    run_index: int
    """Among the runs of the smallest size, followed by those of the largest."""
    time_s: float


@dataclass(frozen=True)
class _Loss:
    location: FindingLocation
    stacks: list[_StackTime]
    lost_s: float
    callees: list[str]


@register_rule("Poor scaling", causes=CPU_SHARING_KINDS)
def find_poor_scaling(evidence: Evidence) -> Iterator[Finding]:
    scaling, audit = evidence.scaling, evidence.audit
    if scaling is None or audit is None:
        return
    smallest, largest = scaling.sizes[0], scaling.sizes[-1]
    small_runs, large_runs = audit.smallest_runs[-_MAX_RUNS_PER_SIZE:], audit.largest_runs[-_MAX_RUNS_PER_SIZE:]
    ideal_ratio = 1 if scaling.weak else smallest.threads / largest.threads
    search = _LossSearch(len(small_runs), len(large_runs), ideal_ratio, MIN_GAIN_FRACTION * evidence.window_s)
    stacks = list(_iterate_user_stacks(evidence, [*small_runs, *large_runs]))
    for loss in search.find_losses(stacks, UNKNOWN_LOCATION, 0, search.compute_lost_s(stacks)):
        small_s, large_s = search.compute_means_s(loss.stacks)
        yield Finding(
            kind="poor_scaling",
            **loss.location,
            gain_s=loss.lost_s,
            gain_if="it scaled perfectly",
            text=f"{loss.location['function'] or 'The computation as a whole'} does not scale",
            evidence=[
                f"It takes {format_duration(small_s)} on {pluralise(smallest.threads, 'core')} and "
                f"{format_duration(large_s)} on {largest.threads:,}, where perfect scaling would take "
                f"{format_duration(ideal_ratio * small_s)}.",
                *([f"Most is lost in its calls to {format_list(loss.callees, 3)}."] if loss.callees else []),
            ],
            next_step="Look for work that is replicated on every rank; if it is initialisation, a longer run amortises "
            "it. Otherwise the ranks of a node may saturate its memory bandwidth, which --roofline shows.",
        )


def _iterate_user_stacks(evidence: Evidence, runs: Sequence[Run]) -> Iterator[_StackTime]:
    """The call stacks of `runs`, reduced to named, non-inlined functions outside the system libraries."""
    for run_index, run in enumerate(runs):
        selection = Selection(run, evidence.selection.focus, evidence.selection.is_whole_requested)
        system_functions = set(selection.locations.filter(pl.col("group").is_in(SYSTEM_GROUPS))["function"])
        for frames, time_s in iterate_stacks(selection, MAIN_THREAD & selection.in_window & _IS_WORK):
            locations = (
                FindingLocation(function=frame.function, file=frame.file, line=frame.line)
                for frame in frames
                if frame.module and not (frame.inlined or frame.function in system_functions or "+0x" in frame.function)
            )
            yield _StackTime(tuple(locations)[:_MAX_DEPTH], run_index, time_s)


@dataclass(frozen=True)
class _LossSearch:
    small_run_count: int
    large_run_count: int
    ideal_ratio: float
    """The time at the largest size over that at the smallest, under perfect scaling."""
    min_loss_s: float

    def sum_by_run(self, stacks: Sequence[_StackTime]) -> list[np.typing.NDArray[np.float64]]:
        """The time of `stacks` in each run of the smallest size, and in each run of the largest."""
        times_s = np.zeros(self.small_run_count + self.large_run_count)
        for stack in stacks:
            times_s[stack.run_index] += stack.time_s
        return np.split(times_s, [self.small_run_count])

    def compute_means_s(self, stacks: Sequence[_StackTime]) -> list[float]:
        return [float(times_s.mean()) for times_s in self.sum_by_run(stacks)]

    def compute_lost_s(self, stacks: Sequence[_StackTime]) -> float:
        small_s, large_s = self.compute_means_s(stacks)
        return large_s - self.ideal_ratio * small_s

    def exceeds_variation(self, stacks: Sequence[_StackTime]) -> bool:
        """Whether the 95% confidence interval of the loss lies above 0. Without repeats there is nothing to test."""
        from hpcaudit.analysis.statistics import estimate_pooled_difference  # imports SciPy

        small_s, large_s = self.sum_by_run(stacks)
        low_s = estimate_pooled_difference(large_s, self.ideal_ratio * small_s).low
        return low_s is None or low_s > 0

    def find_losses(
        self, stacks: list[_StackTime], location: FindingLocation, depth: int, max_loss_s: float
    ) -> list[_Loss]:
        """The losses in the function at `location` and in its callees, whose frames have the index `depth`.

        `max_loss_s` is the caller's loss. It caps this one, because work may only have moved between callers.
        """
        lost_s = min(self.compute_lost_s(stacks), max_loss_s)
        if lost_s < self.min_loss_s:
            return []
        by_callee: defaultdict[str, list[_StackTime]] = defaultdict(list)
        for stack in stacks:
            by_callee[stack.frames[depth]["function"] or "" if len(stack.frames) > depth else ""].append(stack)
        remainder, callee_losses = by_callee.pop("", []), {}
        for name, callee_stacks in sorted(by_callee.items(), key=lambda item: -self.compute_lost_s(item[1])):
            if losses := self.find_losses(
                callee_stacks, self._find_worst_line(callee_stacks, depth), depth + 1, lost_s
            ):
                callee_losses[name] = losses
            else:
                remainder += callee_stacks

        min_fraction = max(_MIN_CALLER_LOSS_FRACTION * (1 - self.ideal_ratio), 2 * _MIN_LOST_FRACTION)
        # Depths 0 and 1 are the root and `main`, which would tell the user nothing.
        is_common_cause = len(callee_losses) > 1 and depth > 1
        if (
            is_common_cause
            and lost_s >= min_fraction * self.compute_means_s(stacks)[1]
            and self.exceeds_variation(stacks)
        ):
            return [_Loss(location, stacks, lost_s, list(callee_losses))]
        losses = [loss for losses in callee_losses.values() for loss in losses]
        remainder_s = min(self.compute_lost_s(remainder), lost_s - sum(loss.lost_s for loss in losses))
        min_loss_s = max(self.min_loss_s, _MIN_LOST_FRACTION * self.compute_means_s(remainder)[1])
        if remainder_s >= min_loss_s and self.exceeds_variation(remainder):
            losses.append(_Loss(location, remainder, remainder_s, []))
        return losses

    def _find_worst_line(self, stacks: Sequence[_StackTime], depth: int) -> FindingLocation:
        """The source line at `depth` with the largest loss, summed over all stacks that pass through it."""
        by_line = defaultdict(list)
        for stack in stacks:
            by_line[stack.frames[depth]["file"], stack.frames[depth]["line"]].append(stack)
        return max(by_line.values(), key=self.compute_lost_s)[0].frames[depth]
