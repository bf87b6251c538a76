"""Splits a trace into time chunks, so that each kernel invocation touches a bounded amount of memory."""

from collections.abc import Iterator

from hpcaudit.model.trace import Trace, concatenate_ranges
from hpcaudit.model.trace_scratch import Array

_ALL = slice(None)


class ChunkIndex:
    def __init__(self, trace: Trace) -> None:
        self._scratch = trace.scratch
        self.call_bounds = trace.find_rows_at(
            trace.calls["start_ns"], trace.call_offsets, trace.compute_chunk_boundaries()
        )
        by_stream = trace.search_sorted(trace.operations["posted"], self.call_bounds.T.ravel())
        self._operation_bounds = by_stream.reshape(len(trace.streams), -1).T

    def iterate_indices(self, task: str, selected: slice = _ALL) -> Iterator[int]:
        return self._scratch.iterate_steps(task, range(len(self.call_bounds) - 1)[selected])

    def iterate_call_rows(self, task: str) -> Iterator[Array]:
        return (concatenate_ranges(*self.call_bounds[index : index + 2]) for index in self.iterate_indices(task))

    def iterate_operation_rows(self, task: str, selected: slice = _ALL) -> Iterator[Array]:
        return (
            concatenate_ranges(*self._operation_bounds[index : index + 2])
            for index in self.iterate_indices(task, selected)
        )
