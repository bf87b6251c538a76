"""Builds known-answer traces of GPU programs. All ranks run the same steps, with durations that may differ by rank."""

from collections import defaultdict

import numpy as np

from hpcaudit.model import trace as model
from hpcaudit.model.gpu_trace import GPU_OPERATION, GPU_ORDERING, GpuTrace, GpuTrack, OrderingKind, assign_tracks
from hpcaudit.model.trace_scratch import ScratchAllocator

CALL_NS, LATENCY_NS, SAMPLE_NS = 2000, 3000, 100_000
NCCL_KERNEL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"


class GpuSimulation:
    """Each method is one step. `speedups` divides the durations of the functions and kernels that it names."""

    def __init__(self, rank_count=1, speedups=None, records_orderings=True, queue_depth=None):
        self.rank_count, self._speedups = rank_count, speedups or {}
        self._records_orderings, self._queue_depth = records_orderings, queue_depth
        self.now_ns = np.zeros(rank_count, np.int64)
        self._free_ns = defaultdict(lambda: np.zeros(rank_count, np.int64))
        self._event_ns = {}
        self._spans, self._work, self._orderings, self._bursts, self._mpi_calls = [], [], [], [], []

    def compute(self, function, duration_ms):
        end_ns = self.now_ns + self._convert_to_ns(function, duration_ms)
        self._bursts.append((function, self.now_ns, end_ns))
        self.now_ns = end_ns

    def launch(self, kernel, duration_ms, queue=1):
        is_full = self._queue_depth and len(self._work) >= self._queue_depth
        ready_ns = self._work[-self._queue_depth][-1] if is_full else 0
        self._submit(kernel, duration_ms, queue)
        self._call("cudaLaunchKernel", ready_ns)

    def copy_to_host(self, duration_ms, queue=1):
        self._submit("Memcpy DtoH", duration_ms, queue)
        self._call("cudaMemcpy", self._free_ns[queue])

    def record_event(self, event, queue):
        self._event_ns[event] = self._free_ns[queue]
        self._call("cudaEventRecord", 0, (OrderingKind.EVENT_RECORD, queue, event))

    def wait_for_event(self, event, queue):
        self._free_ns[queue] = np.maximum(self._free_ns[queue], self._event_ns.get(event, 0))
        self._call("cudaStreamWaitEvent", 0, (OrderingKind.STREAM_WAIT, queue, event))

    def synchronise_event(self, event):
        self._call("cudaEventSynchronize", self._event_ns.get(event, 0), (OrderingKind.EVENT_SYNC, -1, event))

    def synchronise_stream(self, queue=1):
        self._call("cudaStreamSynchronize", self._free_ns[queue], (OrderingKind.STREAM_SYNC, queue, 0))

    def synchronise_device(self):
        self._call("cudaDeviceSynchronize", np.max([self.now_ns, *self._free_ns.values()], axis=0))

    def poll_stream(self, queue=1):
        while (self.now_ns < self._free_ns[queue]).any():
            self._call("cudaStreamQuery", 0)
            self.now_ns = self.now_ns + CALL_NS

    def allreduce_with_mpi(self):
        end_ns = np.full(self.rank_count, self.now_ns.max() + CALL_NS)
        self._mpi_calls.append((self.now_ns, end_ns))
        self.now_ns = end_ns

    def build_trace(self):
        labels, names, functions = (
            sorted({row[0] for row in rows}) for rows in (self._spans, self._work, self._bursts)
        )
        spans, orderings, samples, calls, work, tracks = [], [], [], [], [], []
        queues = sorted(self._free_ns)
        for rank in range(self.rank_count):
            spans += [(start[rank], end[rank], rank, labels.index(name), 0) for name, start, end in self._spans]
            orderings += [(time[rank], queue, event, rank, kind) for time, kind, queue, event in self._orderings]
            calls += [(start[rank], end[rank], rank, 0) for start, end in self._mpi_calls]
            for function, start, end in self._bursts:
                times_ns = range(start[rank] + SAMPLE_NS // 2, end[rank], SAMPLE_NS)
                samples += [(time_ns, rank, functions.index(function), 1) for time_ns in times_ns]
            work.append(np.zeros(len(self._work), GPU_OPERATION))
            for row, (name, queue, launch, start, end) in zip(work[-1], self._work, strict=True):
                row["time_ns"] = row["launch_ns"] = launch[rank]
                row["start_ns"], row["end_ns"], row["stream"], row["from_stream"] = start[rank], end[rank], rank, rank
                row["track"], row["name"] = queues.index(queue), names.index(name)
            tracks += assign_tracks(work[-1], [GpuTrack(rank, 0, queue) for queue in queues], len(tracks))
        barrier = model.OperationKind.BARRIER
        operations = [(8, 8, row, row, barrier, 0, model.NONE, row % len(self._mpi_calls)) for row in range(len(calls))]
        return model.Trace(
            rank_count=self.rank_count,
            streams=[model.ThreadStream(rank, 0, "node", 0, 0, int(end)) for rank, end in enumerate(self.now_ns)],
            sites=[model.CallSite("MPI_Allreduce", "main")],
            communicators=[model.Communicator(self.rank_count, tuple(range(self.rank_count)))],
            calls=np.array(calls, model.CALL),
            operations=np.array(operations, model.OPERATION),
            samples=np.array(samples, model.SAMPLE),
            stacks=[model.SampledStack(name, ("main", name), f"{name}.py", 7) for name in functions],
            spans=np.array(spans, model.SPAN),
            labels=[model.SpanLabel("CUDA", name) for name in labels],
            gpu=GpuTrace(np.concatenate(work), tracks, names, np.array(orderings, GPU_ORDERING)),
            scratch=ScratchAllocator(rows_per_chunk=64),
        )

    def _convert_to_ns(self, name, duration_ms):
        duration_ns = np.broadcast_to(duration_ms, self.rank_count) * 1e6 / self._speedups.get(name, 1)
        return duration_ns.round().astype(np.int64)

    def _submit(self, name, duration_ms, queue):
        start_ns = np.maximum(self.now_ns, self._free_ns[queue]) + LATENCY_NS
        # A collective kernel ends its duration after the last member has started.
        ready_ns = np.full(self.rank_count, start_ns.max()) if name == NCCL_KERNEL else start_ns
        self._free_ns[queue] = ready_ns + self._convert_to_ns(name, duration_ms)
        self._work.append((name, queue, self.now_ns, start_ns, self._free_ns[queue]))

    def _call(self, name, ready_ns, ordering=None):
        if ordering and self._records_orderings:
            self._orderings.append((self.now_ns, *ordering))
        end_ns = np.maximum(self.now_ns, ready_ns) + CALL_NS
        self._spans.append((name, self.now_ns, end_ns))
        self.now_ns = end_ns
