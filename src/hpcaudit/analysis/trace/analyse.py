"""Runs the analyses of a trace and combines their results."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from hpcaudit.analysis.trace import bursts, dependencies
from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.clocks import ClockAlignment, align_clocks, restore_causal_order
from hpcaudit.analysis.trace.critical_path import CriticalPath, find_critical_path
from hpcaudit.analysis.trace.gpu.changes import build_kernel_changes, list_work_sites
from hpcaudit.analysis.trace.gpu.combined import CombinedTrace, combine_host_and_gpu
from hpcaudit.analysis.trace.gpu.idle import GpuIdleCause, find_idle_causes
from hpcaudit.analysis.trace.gpu.sites import DEVICE_ROLES
from hpcaudit.analysis.trace.gpu.waits import explain_gpu_waits
from hpcaudit.analysis.trace.matching import match_operations
from hpcaudit.analysis.trace.replay import IDEAL_NETWORK, Network, replay_trace
from hpcaudit.analysis.trace.sample_index import SampleIndex
from hpcaudit.analysis.trace.waits import WaitState, find_wait_states
from hpcaudit.analysis.trace.window import AnalysisWindow, find_analysis_window
from hpcaudit.model.trace import NONE, Trace
from hpcaudit.model.trace_scratch import Array
from hpcaudit.model.trace_timeline import TraceTimeline

_MAX_UNLAUNCHED_FRACTION = 0.01


@dataclass(frozen=True)
class Scenario:
    """Changes to replay together."""

    name: str
    network: Network | None = None
    speedups: tuple[tuple[str, float], ...] = ()
    balanced: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prediction:
    """The replayed run time under one scenario."""

    scenario: str
    time_s: float
    gain_s: float
    speedup: float | None


@dataclass(frozen=True)
class TraceResult:
    """Times are means over ranks. `begin_s` and `end_s` count from the start of the first process."""

    begin_s: float
    end_s: float
    covers_run: bool
    calls: int
    messages: int
    unmatched_sends: int
    unmatched_receives: int
    incomplete_collectives: int
    clocks: ClockAlignment
    ideal_s: float
    serialisation: float | None
    transfer: float | None
    waits: list[WaitState]
    wait_caused_by_rank_s: dict[int, float]
    collective_waits: pl.DataFrame  # rank, thread, name (of the call) and wait_s
    critical_path: CriticalPath
    gpu_idle: list[GpuIdleCause] | None  # None without GPU operations whose launches are known.
    what_if: list[Prediction]
    warnings: list[str]
    aligned_trace: Trace | None = field(repr=False, compare=False)
    """Kept for the HTML timeline, which would otherwise read and align the trace again."""


@dataclass(frozen=True)
class _ReplayModel:
    """The trace that is analysed, which includes the GPU streams if `combined` is set, and its dependencies."""

    trace: Trace
    chunks: ChunkIndex
    graph: dependencies.DependencyGraph
    window: AnalysisWindow
    combined: CombinedTrace | None = None

    @cached_property
    def burst_totals(self) -> Array:
        return bursts.sum_bursts(self.trace, self.chunks, self.window.ranges)


class TraceAnalysis:
    """Matches the operations of `trace`, aligns its clocks in place, and builds the dependency graph."""

    def __init__(self, trace: Trace, whole_run: bool = False, region: str | None = None) -> None:
        self.trace = trace
        self._window_options = (whole_run, region)
        self.chunks = ChunkIndex(trace)
        self.matches = match_operations(trace, self.chunks)
        clocks = np.array([stream.clock for stream in trace.streams], np.int32)
        self.alignment = align_clocks(trace, self.chunks, self.matches, clocks)
        if self._build_graph() and self.alignment.clocks == 1:
            # Ranks that reported one clock may not share it, so align each rank separately.
            self.alignment = align_clocks(trace, self.chunks, self.matches, trace.stream_ranks)
            self._build_graph()
        if self.graph.counts[dependencies.EARLY_ARRIVALS]:
            self.alignment = restore_causal_order(trace, self.chunks, self.matches, self.alignment)
            self._build_graph()

    def _build_graph(self) -> bool:
        """Returns whether any message appears to arrive before it was sent."""
        vars(self).pop("graph", None)  # Frees the old graph before the new one is allocated.
        if self.alignment.clocks > 1:
            self.chunks = ChunkIndex(self.trace)
        self.window = find_analysis_window(self.trace, *self._window_options)
        self.graph = dependencies.build_graph(self.trace, self.chunks, self.matches, self.window.ranges)
        return bool(self.graph.counts[dependencies.EARLY_ARRIVALS])

    def compute_result(self, scenarios: Sequence[Scenario] = ()) -> TraceResult:
        trace, window, counts = self.trace, self.window, self.graph.counts.tolist()
        predictions = [self.predict_scenario(scenario) for scenario in scenarios]
        model, gpu_waits, gpu_idle, device_sites = self._model, None, None, set[int]()
        samples, graph = SampleIndex(model.trace), model.graph
        if model.combined:
            gpu_waits = explain_gpu_waits(model.combined, model.chunks, graph, samples)
            gpu_idle = find_idle_causes(trace, model.combined, graph, samples)
            device_sites = set(np.flatnonzero(np.isin(model.combined.site_roles, DEVICE_ROLES)).tolist())
        waits, ideal_ns = trace.scratch.run_concurrently(
            lambda: find_wait_states(model.trace, model.chunks, graph, model.window.ranges, samples, gpu_waits),
            lambda: self._replay_duration_ns(IDEAL_NETWORK, None),
        )
        # As in the MPI efficiencies, all time outside MPI is useful, including waits for a GPU.
        burst_totals = bursts.sum_bursts(trace, self.chunks, window.ranges) if model.combined else model.burst_totals
        useful_ns = int(burst_totals["time_ns"][trace.main_streams].sum(axis=1).max())
        return TraceResult(
            begin_s=(window.begin_ns - trace.origin_ns) / 1e9,
            end_s=(window.end_ns - trace.origin_ns) / 1e9,
            covers_run=not window.is_truncated and len(trace.main_streams) == trace.rank_count,
            calls=int((window.ranges["stop"] - window.ranges["first"]).sum()),
            messages=counts[dependencies.MESSAGES],
            unmatched_sends=counts[dependencies.UNMATCHED_SENDS],
            unmatched_receives=counts[dependencies.UNMATCHED_RECEIVES],
            incomplete_collectives=counts[dependencies.INCOMPLETE_COLLECTIVES],
            clocks=self.alignment,
            ideal_s=ideal_ns / 1e9,
            serialisation=min(useful_ns / ideal_ns, 1) if ideal_ns else None,
            transfer=min(ideal_ns / (window.end_ns - window.begin_ns), 1) if ideal_ns else None,
            waits=waits.waits,
            wait_caused_by_rank_s=waits.caused_s,
            collective_waits=waits.collective,
            critical_path=find_critical_path(model.trace, graph, model.window, samples, device_sites),
            gpu_idle=gpu_idle,
            what_if=predictions,
            warnings=[*trace.warnings, *self._collect_warnings()],
            aligned_trace=trace,
        )

    def predict_scenario(self, scenario: Scenario) -> Prediction:
        requests = [*scenario.speedups, *((name, None) for name in scenario.balanced)]
        changes = [change for name, factor in requests for change in self._build_changes(name, factor)]
        measured_ns = self.window.end_ns - self.window.begin_ns
        predicted_ns = self._replay_duration_ns(scenario.network, bursts.combine_changes(changes) if changes else None)
        speedup = measured_ns / predicted_ns if predicted_ns else None
        return Prediction(scenario.name, predicted_ns / 1e9, (measured_ns - predicted_ns) / 1e9, speedup)

    def build_timeline(
        self, ranks: Collection[int] | None = None, from_s: float = 0, to_s: float | None = None
    ) -> TraceTimeline:
        if self.trace.from_s or self.trace.region:
            first_s, last_s = (
                (time_ns - self.trace.origin_ns) / 1e9 for time_ns in (self.window.begin_ns, self.window.end_ns)
            )
            from_s, to_s = max(from_s, first_s), min(to_s or last_s, last_s)
        return TraceTimeline(self.trace, self.matches.links["partner"], ranks, from_s, to_s)

    @cached_property
    def _model(self) -> _ReplayModel:
        if not (combined := combine_host_and_gpu(self.trace, self.window)):
            return _ReplayModel(self.trace, self.chunks, self.graph, self.window)
        trace, chunks = combined.trace, ChunkIndex(combined.trace)
        graph = dependencies.build_graph(trace, chunks, match_operations(trace, chunks), combined.window.ranges)
        return _ReplayModel(trace, chunks, graph, combined.window, combined)

    def _build_changes(self, name: str, factor: float | None) -> Iterator[Array]:
        """Speeds up the kernels and functions called `name` by `factor` or, if that is None, balances them."""
        model = self._model
        trace, ranges = model.trace, model.window.ranges
        work_sites = list_work_sites(model.combined) if model.combined else {}
        all_functions = {frame for stack in trace.stacks for frame in stack.frames}
        kernels, functions = (bursts.find_matching_names(name, names) for names in (work_sites, all_functions))
        if not kernels and not functions:
            raise bursts.build_unknown_name_error(name, {*all_functions, *work_sites})
        if model.combined and kernels:
            yield build_kernel_changes(model.combined, [work_sites[kernel] for kernel in kernels], factor)
        if functions:
            fractions = bursts.compute_function_fractions(trace, ranges, functions)
            if factor:
                yield bursts.build_speedup_changes(fractions, factor)
            else:
                yield bursts.build_balance_changes(fractions, model.burst_totals, trace.main_streams)

    def _replay_duration_ns(self, network: Network | None, changes: Array | None) -> int:
        model = self._model
        ends_ns = replay_trace(model.trace, model.chunks, model.graph, model.window.ranges, network, changes)
        return int(ends_ns[model.trace.main_streams].max() - self.window.begin_ns)

    def _collect_warnings(self) -> list[str]:
        counts = self.graph.counts
        unmatched = counts[dependencies.UNMATCHED_SENDS] + counts[dependencies.UNMATCHED_RECEIVES]
        combined, launch_threads = self._model.combined, self.trace.gpu.operations["from_stream"]
        unlaunched_count = np.count_nonzero(launch_threads == NONE) if combined else 0
        conditions = {
            "The ranks' traces share no time interval, so nothing in them was analysed. "
            "Record again with a larger --trace-budget.": self.window.begin_ns == self.window.end_ns,
            f"The trace has {unmatched:,} unmatched messages. Their waits are unknown, and replay keeps "
            "their measured time.": unmatched and not self.window.is_truncated,
            "Some hosts exchanged no messages in both directions, so their clocks could not be aligned. "
            "Waits between them may be wrong.": self.alignment.error_s is None,
            f"{counts[dependencies.EARLY_ARRIVALS]:,} calls of the trace end before their cause begins, "
            "and were left out of the waits.": counts[dependencies.EARLY_ARRIVALS],
            "Several threads of a rank call MPI. The trace does not show how threads wait for one another, "
            "so replay and the critical path are approximate.": self.trace.has_threaded_calls,
            "Several threads of a rank launch GPU work. Which thread woke which is inferred from their timing, "
            "so replay and the critical path are approximate.": combined and combined.has_thread_waits,
            f"The launches of {unlaunched_count:,} GPU operations are not in the trace, so replay keeps the "
            "idle time before them.": unlaunched_count > _MAX_UNLAUNCHED_FRACTION * len(launch_threads),
        }
        return [text for text, applies in conditions.items() if applies]
