"""The measurements of one case, accumulated from its events."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

import numpy as np

from hpcaudit.analysis.statistics import Values
from hpcaudit.bench.plan import WALL_METRIC
from hpcaudit.execution.events import (
    CaseEnd,
    CaseStart,
    JournalEvent,
    PreparedVariant,
    RoundEnd,
    RunFailure,
    RunTiming,
    StopReason,
)
from hpcaudit.execution.output_parsing import FigureOfMerit

_MAD_TO_SIGMA = 1.4826
_WARMUP_SIGMAS = 5
_MIN_WARMUP_EXCESS = 0.05
# With fewer values than this the noise estimate is unreliable, so the larger minimum excess applies.
_SMALL_SAMPLE_SIZE = 5
_MIN_SMALL_SAMPLE_EXCESS = 0.5


class CaseSamples:
    """A round gives each variant one value of each metric: the mean over its runs, and over a figure's matches.

    Timings from one process or one moment are correlated. Counting each as independent would narrow the intervals.
    """

    def __init__(self, variant_count: int, figures: Mapping[str, FigureOfMerit] | None = None) -> None:
        self.variant_count = variant_count
        self.figures = figures or {}
        self.rounds: list[list[RunTiming]] = []
        self.open_round: list[RunTiming] = []
        self.elapsed_s = 0.0
        self.failures: dict[int, RunFailure] = {}
        self.prepared: dict[int, PreparedVariant] = {}
        self.stop_reason: StopReason | None = None
        self._session_starts = [0]
        self._round_means: defaultdict[tuple[int, str], list[float]] = defaultdict(list)

    def apply_event(self, event: JournalEvent) -> None:
        match event:
            case RunTiming():
                self.open_round.append(event)
            case RoundEnd():
                self.rounds.append(self.open_round)
                self.open_round = []
                self.elapsed_s += event.duration_s
            case RunFailure():
                self.failures[event.variant] = event
            case PreparedVariant():
                self.prepared[event.variant] = event
            case CaseStart():
                self.open_round = []
                self._session_starts.append(len(self.rounds))
            case CaseEnd():
                self.stop_reason = event.reason

    @property
    def working_variants(self) -> list[int]:
        return [variant for variant in range(self.variant_count) if variant not in self.failures]

    def get_series(self, variant: int, metric: str = WALL_METRIC) -> Values:
        """A working variant's value in each round, warm-up included."""
        means = self._round_means[variant, metric]
        for runs in self.rounds[len(means) :]:
            variant_runs = [run for run in runs if run.variant == variant]
            means.append(
                fmean([run.wall_s if metric == WALL_METRIC else fmean(run.figures[metric]) for run in variant_runs])
            )
        return np.array(means)

    def list_steady_rounds(self, warmup: int | None = None) -> list[int]:
        """The indices of the rounds after warm-up. Each session warms up anew, for as long as its slowest variant."""
        directions = {WALL_METRIC: 1} | {
            name: -1 if figure.higher_is_better else 1 for name, figure in self.figures.items()
        }
        costs = [
            sign * self.get_series(variant, metric)
            for variant in self.working_variants
            for metric, sign in directions.items()
        ]
        steady: list[int] = []
        for start, end in itertools.pairwise([*self._session_starts, len(self.rounds)]):
            detected = (detect_warmup_length(cost[start:end]) for cost in costs)
            steady += range(start + (max(detected, default=0) if warmup is None else warmup), end)
        return steady


def detect_warmup_length(costs: Values) -> int:
    """The number of leading `costs`, at most half, that are all outliers above the median of the second half."""
    half = len(costs) // 2
    if half < 2:
        return 0
    second_half = costs[half:]
    steady_median = float(np.median(second_half))
    sigma = _MAD_TO_SIGMA * float(np.median(np.abs(second_half - steady_median)))
    min_excess = _MIN_SMALL_SAMPLE_EXCESS if len(second_half) < _SMALL_SAMPLE_SIZE else _MIN_WARMUP_EXCESS
    threshold = steady_median + max(_WARMUP_SIGMAS * sigma, min_excess * abs(steady_median))
    inlier_indices = np.flatnonzero(costs[:half] <= threshold)
    return int(inlier_indices[0]) if len(inlier_indices) else half
