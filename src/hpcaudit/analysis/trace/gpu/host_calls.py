"""Turns a rank's spans into calls of the dependency graph: GPU runtime calls, and waits between its threads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpcaudit.analysis.trace.gpu.sites import SiteRole, SiteTable, classify_runtime_call
from hpcaudit.model.categories import GPU_GROUPS, SPAN_GROUPS
from hpcaudit.model.tables import NOT_SAMPLED
from hpcaudit.model.trace import CALL, NONE, CallSite, SpanLabel, Trace
from hpcaudit.model.trace_scratch import Array

_RUNTIME_SPAN_GROUPS = {SPAN_GROUPS[group] for group in GPU_GROUPS}
_WAIT_SPAN_GROUPS = {SPAN_GROUPS["PTHREAD"], SPAN_GROUPS["OMP"]}
# Polls from one site with shorter gaps than this are a busy-wait loop, and are merged into one call.
_MAX_POLL_GAP_NS = 20_000
# A shorter lock or barrier call did not block.
_MIN_THREAD_WAIT_NS = 10_000
_THREAD_START = CallSite("(thread start)")
_UNSAMPLED = CallSite(NOT_SAMPLED)
_WAKE_UP = CallSite("(thread wake-up)")


@dataclass
class HostThread:
    """One thread's calls, sorted and disjoint: all its MPI calls, and the added ones that lie in the window."""

    stream: int
    calls: Array
    begin_ns: int
    end_ns: int

    def find_calls(self, times_ns: Array) -> Array:
        """The index of the call that contains each time, or NONE."""
        indices = np.searchsorted(self.calls["start_ns"], times_ns, side="right") - 1
        if not len(self.calls):
            return indices
        return np.where(times_ns <= self.calls["end_ns"][indices], indices, NONE)

    def insert_calls(self, added: Array) -> None:
        """Clips the sorted calls `added` to the window, and drops those that overlap another call."""
        added = added[(added["end_ns"] >= self.begin_ns) & (added["start_ns"] <= self.end_ns)]
        for column in ("start_ns", "end_ns"):
            added[column] = added[column].clip(self.begin_ns, self.end_ns)
        earlier_end_ns = np.maximum.accumulate(np.r_[self.begin_ns, added["end_ns"]])[:-1]
        positions = np.searchsorted(self.calls["end_ns"], added["start_ns"], side="right")
        next_start_ns = np.r_[self.calls["start_ns"], self.end_ns][positions]
        is_free = (added["start_ns"] >= earlier_end_ns) & (added["end_ns"] <= next_start_ns)
        self.calls = np.insert(self.calls, positions[is_free], added[is_free])


class HostCallBuilder:
    def __init__(self, trace: Trace, ranges: Array, sites: SiteTable) -> None:
        self._trace, self._ranges, self._sites = trace, ranges, sites
        self._span_offsets = trace.find_stream_offsets(trace.spans)
        self._is_sampled = np.diff(trace.find_stream_offsets(trace.samples)) > 0
        self._is_runtime = np.array([label.group in _RUNTIME_SPAN_GROUPS for label in trace.labels], bool)
        self._is_wait = np.array([_is_thread_wait(label) for label in trace.labels], bool)

    def build_thread(self, stream: int) -> HostThread:
        """The thread with its MPI and GPU runtime calls. A runtime call inside an MPI call is part of that call."""
        offsets, stream_range = self._trace.call_offsets, self._ranges[stream]
        mpi_calls = self._trace.calls[offsets[stream] : offsets[stream + 1]]
        thread = HostThread(stream, mpi_calls, int(stream_range["begin_ns"]), int(stream_range["end_ns"]))
        thread.insert_calls(self._merge_polls(self._convert_spans(stream, self._is_runtime, classify_runtime_call)))
        return thread

    def add_thread_waits(self, threads: list[HostThread]) -> list[tuple[HostThread, Array, HostThread, Array]]:
        """Infers which of `threads` (main first) woke which: it is the one that most recently began a call.

        Returns (waiting thread, indices of its calls, waking thread, indices of the awaited calls).
        """
        start_site, wake_up_site = (
            self._sites.intern_site(site, SiteRole.THREAD_WAIT)
            for site in (_THREAD_START if self._is_sampled[threads[0].stream] else _UNSAMPLED, _WAKE_UP)
        )
        for thread in threads:
            waits = self._convert_spans(thread.stream, self._is_wait, lambda _: SiteRole.THREAD_WAIT)
            if not len(waits) and not self._is_sampled[thread.stream]:
                waits = self._convert_gaps(thread)
            waits = waits[waits["end_ns"] - waits["start_ns"] >= _MIN_THREAD_WAIT_NS]
            if thread.begin_ns > threads[0].begin_ns:
                waits = np.insert(waits, 0, (threads[0].begin_ns, thread.begin_ns, thread.stream, start_site))
                thread.begin_ns = threads[0].begin_ns
            thread.insert_calls(waits)

        roles, wake_ups = self._sites.get_roles(), []
        for thread in threads:
            waits = thread.calls[roles[thread.calls["site"]] == SiteRole.THREAD_WAIT]
            others = [other for other in threads if other is not thread]
            latest_ns = np.array([_find_latest_starts_ns(other, waits["end_ns"]) for other in others])
            wakers = np.where(latest_ns.max(axis=0) > waits["start_ns"], latest_ns.argmax(axis=0), NONE)
            if thread is not threads[0]:
                wakers[waits["start_ns"] == thread.begin_ns] = 0  # The main thread started it.
            wake_ups += [(thread, waits["end_ns"][wakers == index] - 1, other) for index, other in enumerate(others)]
        # A dependency points to the start of a call, so a waker that was computing gets a call of zero length.
        for _, times_ns, waker in wake_ups:
            times_ns = times_ns.clip(waker.begin_ns, waker.end_ns)
            markers = np.zeros(len(times_ns), CALL)
            markers["start_ns"], markers["end_ns"], markers["site"] = times_ns, times_ns, wake_up_site
            waker.insert_calls(markers[waker.find_calls(times_ns) == NONE])
        return [
            (thread, thread.find_calls(times_ns), waker, waker.find_calls(times_ns.clip(waker.begin_ns, waker.end_ns)))
            for thread, times_ns, waker in wake_ups
        ]

    def _convert_spans(self, stream: int, is_selected: Array, get_role: Callable[[str], SiteRole]) -> Array:
        """The stream's spans whose label `is_selected`, as calls sorted by start."""
        spans = self._trace.spans[self._span_offsets[stream] : self._span_offsets[stream + 1]]
        spans = spans[is_selected[spans["label"]]]
        spans = spans[np.argsort(spans["start_ns"], kind="stable")]
        keys, key_indices = np.unique(spans["label"].astype(np.int64) << 32 | spans["site"], return_inverse=True)
        sites = []
        for label, site in (divmod(key, 1 << 32) for key in keys.tolist()):
            name = self._trace.labels[label].name
            sites.append(self._sites.intern_site(self._trace.span_sites[site] or CallSite(name), get_role(name)))
        calls = np.zeros(len(spans), CALL)
        calls["start_ns"], calls["end_ns"] = spans["start_ns"], spans["end_ns"]
        calls["site"] = np.array(sites, np.int32)[key_indices]
        return calls

    def _convert_gaps(self, thread: HostThread) -> Array:
        """The gaps between calls, as calls. For a thread of a vendor's trace, any of them may be a wait."""
        gaps = np.zeros(len(thread.calls) + 1, CALL)
        gaps["start_ns"] = np.r_[thread.begin_ns, thread.calls["end_ns"]]
        gaps["end_ns"] = np.r_[thread.calls["start_ns"], thread.end_ns]
        gaps["site"] = self._sites.intern_site(_UNSAMPLED, SiteRole.THREAD_WAIT)
        return gaps

    def _merge_polls(self, calls: Array) -> Array:
        continues_loop = (
            (self._sites.get_roles()[calls["site"][1:]] == SiteRole.POLL)
            & (calls["site"][1:] == calls["site"][:-1])
            & (calls["start_ns"][1:] - calls["end_ns"][:-1] < _MAX_POLL_GAP_NS)
        )
        if not continues_loop.any():
            return calls
        merged: Array = calls[np.r_[True, ~continues_loop]]
        merged["end_ns"] = calls["end_ns"][np.r_[~continues_loop, True]]
        return merged


def _is_thread_wait(label: SpanLabel) -> bool:
    return label.group in _WAIT_SPAN_GROUPS and "sleep" not in label.name


def _find_latest_starts_ns(thread: HostThread, times_ns: Array) -> Array:
    """The start of the thread's last call before each time."""
    starts_ns: Array = np.r_[np.iinfo(np.int64).min, thread.calls["start_ns"]]
    return starts_ns[np.searchsorted(starts_ns, times_ns) - 1]
