"""The samples of a trace as flat arrays, for kernels that look up which function ran at a given time."""

import numpy as np

from hpcaudit.model.jit import compile_inline
from hpcaudit.model.trace import Trace
from hpcaudit.model.trace_scratch import Array


class SampleIndex:
    def __init__(self, trace: Trace) -> None:
        self.names = sorted({stack.function for stack in trace.stacks})
        indices = {name: index for index, name in enumerate(self.names)}
        stack_functions = np.array([indices[stack.function] for stack in trace.stacks], np.int32)
        self.tables = (trace.samples, trace.find_stream_offsets(trace.samples), stack_functions)


@compile_inline
def find_first_sample(stream: int, time_ns: int, samples: Array, offsets: Array) -> int:
    """The row of the first sample of `stream` at or after `time_ns`."""
    low, high = int(offsets[stream]), int(offsets[stream + 1])
    while low < high:
        middle = (low + high) >> 1
        if samples[middle]["time_ns"] < time_ns:
            low = middle + 1
        else:
            high = middle
    return low
