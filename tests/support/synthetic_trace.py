"""A synthetic run with a trace in the real format.

    python tests/support/synthetic_trace.py DIRECTORY RANKS CALLS

In each step a rank computes, and then calls the run's 60 sites: twelve rounds of Allreduce, Bcast, Irecv, Send and
Wait. All wait for the slow node in the first Allreduce, and a little for one another in each of the others. Every
node's clock is off by a microsecond for each rank before its first.
"""

import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent))

from hpcaudit.model.trace import OperationKind
from support import synthetic_run
from support.rank_files import TRACE_CHUNK_BYTES, encode_leb128, encode_table

_ROUNDS, _STEP_CALLS, _TIMING_VARIANTS, _SAMPLE_NS = 12, 60, 8, 10_000_000
_SAMPLE, _COMMUNICATOR, _COMPLETE_RECENT, _CALL, _OPERATION = 0, 8, 0x10, 0x20, 0x80
_HAS_CHANNEL, _HAS_PEER, _HAS_BYTES, _IS_PENDING = 1, 2, 4, 8
_WORLD, _COPY = 1, 2


def encode_numbers(*values):
    """Like `encode_leb128`, but faster for a few values."""
    encoded = bytearray()
    for value in values:
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def _encode_operation(kind, flags, *fields):
    return bytes([_OPERATION + 16 * (kind - 1) + flags]) + encode_numbers(*fields)


class SyntheticTrace(synthetic_run.SyntheticRun):
    def __init__(self, ranks, calls, **options):
        super().__init__(ranks, steps=-(-calls // ranks // _STEP_CALLS), **options)
        self.calls, self.messages = ranks * self.steps * _STEP_CALLS, ranks * self.steps * _ROUNDS
        self.wait_s = self.work_s.max() - self.work_s.mean()
        self.largest_offset_s = (self.nodes - 1) * self.ranks_per_node * 1e-6
        self._step_ns = int(self.window_s * 1e9 / self.steps)
        # A call takes up to 7 bytes and a sample up to 13.
        self._block_steps = (TRACE_CHUNK_BYTES - 200) // (7 * _STEP_CALLS + 13 * (self._step_ns // _SAMPLE_NS + 1))

    def build_tables(self, rank):
        chunks = -(-self.steps // self._block_steps)
        metadata = {"keeps_end": 0, "from_ms": 0, "stopped_ticks": 0, "has_cycle_clock": 1, "period_ns": _SAMPLE_NS}
        trace = encode_table("trace", chunks=chunks, **metadata, reason=[""], region=[""], clock=[""])
        return super().build_tables(rank) | {"trace": trace}

    def build_trace_blocks(self, rank):
        random = np.random.default_rng([self.seed, rank, 1])
        begin_ns, work_ns = synthetic_run.STARTUP_S * 10**9, int(self.work_s[rank] * 1e9 / self.steps)
        variants = [self._generate_timings(work_ns, random) for _ in range(_TIMING_VARIANTS)]
        later_steps = [self._encode_step(rank, timings) for timings in variants]
        for number, first in enumerate(range(0, self.steps, self._block_steps)):
            count, now_ns = min(self._block_steps, self.steps - first), begin_ns + first * self._step_ns
            parts = [
                encode_numbers(0, number, *[now_ns if number else 0] * 2, 4 * _ROUNDS * first, 0),
                *(
                    encode_numbers(_COMMUNICATOR, communicator, communicator - _WORLD, rank, self.ranks, 0, 0)
                    for communicator in (_WORLD, _COPY)
                ),
                encode_numbers(_CALL + 2, 0, begin_ns) * (number == 0),
                self._encode_samples(now_ns, count, work_ns, random),
                self._encode_step(rank, variants[0], collectives_before=_ROUNDS * first),
                *(later_steps[variant] for variant in random.integers(_TIMING_VARIANTS, size=count - 1)),
                encode_numbers(_CALL + 3, 0, round(synthetic_run.SHUTDOWN_S * 0.9e9)) * (first + count == self.steps),
            ]
            yield b"".join(parts)

    def _generate_timings(self, work_ns, random):
        """The encoded record of each call in a step: head, preceding gap and duration."""
        call_ns = int(synthetic_run.TRANSFER_S * 1e9 / self.steps / _STEP_CALLS)
        ends_ns = self._step_ns - call_ns * np.arange(_STEP_CALLS)[::-1]
        ends_ns[:-1] += random.integers(call_ns // 50, size=_STEP_CALLS - 1)
        gaps_ns = np.r_[work_ns, random.integers(20, 100, _STEP_CALLS - 1)]
        sites = 4 + np.arange(_STEP_CALLS).reshape(_ROUNDS, 5)[:, [0, 1, 3, 2, 4]].ravel()
        rows = np.column_stack([_CALL + sites, gaps_ns, np.diff(ends_ns, prepend=0) - gaps_ns])
        return [encode_numbers(*row) for row in rows.tolist()]

    def _encode_step(self, rank, timings, collectives_before=None):
        """Only a block's first step, which passes `collectives_before`, encodes all fields of its operations."""
        shifts, parts, size = self.list_neighbours(0), [], synthetic_run.MESSAGE_BYTES
        for number in range(_ROUNDS):
            shift = shifts[number % len(shifts)]
            source, target = (rank - shift) % self.ranks + 1, (rank + shift) % self.ranks + 1
            if number == 0 and collectives_before is not None:
                all_fields = _HAS_CHANNEL | _HAS_PEER | _HAS_BYTES
                details = [
                    _encode_operation(OperationKind.BARRIER, all_fields, _WORLD, collectives_before, 0, 8, 8),
                    _encode_operation(OperationKind.FROM_ROOT, all_fields, _COPY, collectives_before, 1, 64, 64),
                    _encode_operation(OperationKind.RECEIVE, all_fields | _IS_PENDING, _WORLD, 0, source, 0),
                    _encode_operation(OperationKind.SEND, all_fields, _WORLD, 0, target, size),
                ]
            else:
                details = [
                    _encode_operation(OperationKind.BARRIER, 0),
                    _encode_operation(OperationKind.FROM_ROOT, 0),
                    _encode_operation(OperationKind.RECEIVE, _HAS_PEER | _IS_PENDING, source),
                    _encode_operation(OperationKind.SEND, _HAS_PEER, target),
                ]
            details.append(bytes([_COMPLETE_RECENT + 1]))
            parts += map(bytes.__add__, details, timings[5 * number : 5 * number + 5], strict=True)
        return b"".join(parts)

    def _encode_samples(self, from_ns, steps, work_ns, random):
        worked_ns = np.arange(random.integers(_SAMPLE_NS), steps * work_ns, _SAMPLE_NS)
        times_ns = from_ns + worked_ns // work_ns * self._step_ns + worked_ns % work_ns
        paths = synthetic_run.FIRST_LEAF_PATH + random.choice(len(self.fractions), times_ns.size, p=self.fractions)
        return encode_leb128(np.column_stack(np.broadcast_arrays(_SAMPLE, times_ns, paths, _SAMPLE_NS)))


if __name__ == "__main__":
    SyntheticTrace(int(sys.argv[2]), int(sys.argv[3])).write(Path(sys.argv[1]))
