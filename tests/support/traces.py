"""Builds known-answer traces by simulating small MPI programs in plain Python.

A program is a list of steps for each rank, from `make_work` and `make_call`. The simulator is also the reference
implementation of replay: simulating the same program on another network gives the expected result.
"""

from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

from hpcaudit.model import trace as model
from hpcaudit.model.trace import NONE, OperationKind
from hpcaudit.model.trace_scratch import ScratchAllocator

MS = 1_000_000


@dataclass(eq=False)
class SimulatedOperation:
    kind: OperationKind
    peer: int = NONE
    tag: int = 0
    size: int = 8
    communicator: int = 0
    # Filled in by the simulator.
    rank: int = NONE
    posted: int = NONE
    completed: int = NONE
    start_ns: int | None = None
    partners: tuple = ()


def make_work(function, time_ns):
    return ("work", function, int(time_ns))


def make_call(name, posts=(), completes=None):
    return ("call", name, list(posts), list(posts if completes is None else completes))


def make_send(peer, kind=OperationKind.SEND, **options):
    return make_call(
        "MPI_Send" if kind == OperationKind.SEND else "MPI_Ssend", [SimulatedOperation(kind, peer, **options)]
    )


def make_receive(peer, **options):
    return make_call("MPI_Recv", [SimulatedOperation(OperationKind.RECEIVE, peer, **options)])


def make_allreduce(**options):
    return make_call("MPI_Allreduce", [SimulatedOperation(OperationKind.BARRIER, size=8, **options)])


def list_operations(program):
    return [op for steps in program for step in steps if step[0] == "call" for op in step[2]]


def _match_operations(program):
    """Reference implementation of matching: the n-th send of a channel matches its n-th receive."""
    sends, receives, members = {}, {}, {}
    for rank, steps in enumerate(program):
        sequence_numbers = {}
        for op in list_operations([steps]):
            op.rank, op.start_ns, op.partners = rank, None, ()
            if op.kind >= OperationKind.BARRIER:
                op.tag = sequence_numbers[op.communicator] = sequence_numbers.get(op.communicator, -1) + 1
                op.partners = members.setdefault((op.communicator, op.tag), [])
                op.partners.append(op)
            elif op.kind in (OperationKind.SEND, OperationKind.SYNCHRONOUS_SEND):
                sends.setdefault((op.communicator, rank, op.peer, op.tag), []).append(op)
            elif op.kind != OperationKind.CANCELLED:
                receives.setdefault((op.communicator, op.peer, rank, op.tag), []).append(op)
    for channel, ops in receives.items():
        queue = list(sends.get(channel, []))
        for op in ops:
            op.partners = tuple(queue[:1])
            if queue and op.kind == OperationKind.RECEIVE:
                queue.pop(0).partners = (op,)


def list_awaited_operations(op):
    if op.kind == OperationKind.FROM_ROOT:
        return [member for member in op.partners if member.rank == op.peer]
    if op.kind == OperationKind.SEND or (op.kind == OperationKind.TO_ROOT and op.rank != op.peer):
        return []
    return list(op.partners)


def simulate_program(program, latency_ns=0, overhead_ns=0, sample_ns=MS, communicators=None, rows_per_chunk=7):
    """A call ends `overhead_ns` after its start, or after `latency_ns` past the start of all it awaits."""
    _match_operations(program)
    ranks = range(len(program))
    now_ns, next_step, calls, samples = [0] * len(program), [0] * len(program), [[] for _ in ranks], [[] for _ in ranks]
    while any(next_step[rank] < len(program[rank]) for rank in ranks):
        previous_state = (list(next_step), sum(op.start_ns is not None for op in list_operations(program)))
        for rank in ranks:
            for step in program[rank][next_step[rank] :]:
                if step[0] == "work":
                    ticks = range(-(-now_ns[rank] // sample_ns) * sample_ns, now_ns[rank] + step[2], sample_ns)
                    samples[rank] += [(tick, step[1]) for tick in ticks]
                    now_ns[rank] += step[2]
                else:
                    for op in step[2]:
                        op.start_ns, op.posted = now_ns[rank], len(calls[rank])
                    starts = [other.start_ns for op in step[3] for other in list_awaited_operations(op)]
                    if None in starts:
                        break
                    for op in step[3]:
                        op.completed = len(calls[rank])
                    end = max([now_ns[rank], *(start + latency_ns for start in starts)]) + overhead_ns
                    calls[rank].append((now_ns[rank], end, step[1]))
                    now_ns[rank] = end
                next_step[rank] += 1
        assert previous_state != (next_step, sum(op.start_ns is not None for op in list_operations(program))), (
            "the program deadlocks"
        )

    names = sorted({name for rank_events in calls for *_, name in rank_events})
    functions = sorted({name for rank_events in samples for _, name in rank_events})
    call_offsets = np.cumsum([0, *map(len, calls)])
    rows = [
        (
            op.size * (op.kind not in (OperationKind.RECEIVE, OperationKind.PROBE)),
            op.size * (op.kind >= OperationKind.BARRIER),
            call_offsets[op.rank] + op.posted,
            NONE if op.completed == NONE else call_offsets[op.rank] + op.completed,
            *(op.kind, op.communicator, op.peer, op.tag),
        )
        for op in list_operations(program)
    ]
    return model.Trace(
        rank_count=len(program),
        streams=[model.ThreadStream(rank, 0, "node", 0, 0, now_ns[rank]) for rank in ranks],
        sites=[model.CallSite(name, "main", "main.c", line + 1) for line, name in enumerate(names)],
        communicators=[model.Communicator(len(members), tuple(members)) for members in communicators or [ranks, ranks]],
        calls=np.array(
            [(start_ns, end_ns, rank, names.index(name)) for rank in ranks for start_ns, end_ns, name in calls[rank]],
            model.CALL,
        ),
        operations=np.array(rows, model.OPERATION),
        samples=np.array(
            [(time_ns, rank, functions.index(function), 1) for rank in ranks for time_ns, function in samples[rank]],
            model.SAMPLE,
        ),
        stacks=[model.SampledStack(name, ("main", name)) for name in functions],
        scratch=ScratchAllocator(rows_per_chunk=rows_per_chunk),
    )


def skew_clock(trace, rank, distort, own_clock=True):
    """Replaces each timestamp of `rank` with `distort(timestamp)`."""
    for table, columns in ((trace.calls, ("start_ns", "end_ns")), (trace.samples, ("time_ns",))):
        for column in columns:
            table[column][table["stream"] == rank] = distort(table[column][table["stream"] == rank])
    stream = trace.streams[rank]
    begin_ns, end_ns = int(distort(stream.begin_ns)), int(distort(stream.end_ns))
    trace.streams[rank] = replace(stream, clock=rank * own_clock, begin_ns=begin_ns, end_ns=end_ns)


@st.composite
def generate_programs(draw):
    """Random deadlock-free programs: all ranks follow one global sequence of events."""
    size = draw(st.integers(2, 4))
    program, pending = [[] for _ in range(size)], [[] for _ in range(size)]
    any_rank = st.integers(0, size - 1)

    def append_operation(rank, op, name):
        program[rank].append(
            make_work(draw(st.sampled_from("abc")), draw(st.integers(1, 40)) * 100_003 + len(program[rank]))
        )
        blocking = op.kind == OperationKind.PROBE or draw(st.booleans())
        program[rank].append(make_call(name if blocking else f"{name}_start", [op], [op] if blocking else []))
        pending[rank] += [] if blocking else [op]

    for _ in range(draw(st.integers(1, 14))):
        event, communicator = draw(st.sampled_from("mmmmcw")), draw(st.integers(0, 1))
        if event == "m":
            sender, step, tag = draw(any_rank), draw(st.integers(1, size - 1)), draw(st.integers(0, 1))
            receiver, kind = (
                (sender + step) % size,
                draw(st.sampled_from([OperationKind.SEND, OperationKind.SYNCHRONOUS_SEND])),
            )
            append_operation(sender, SimulatedOperation(kind, receiver, tag, communicator=communicator), "MPI_Send")
            for extra_kind in draw(
                st.lists(st.sampled_from([OperationKind.PROBE, OperationKind.CANCELLED]), max_size=2)
            ):
                append_operation(
                    receiver, SimulatedOperation(extra_kind, sender, tag, communicator=communicator), "MPI_Probe"
                )
            append_operation(
                receiver, SimulatedOperation(OperationKind.RECEIVE, sender, tag, communicator=communicator), "MPI_Recv"
            )
        elif event == "c":
            kind = draw(st.sampled_from([OperationKind.BARRIER, OperationKind.FROM_ROOT, OperationKind.TO_ROOT]))
            root = NONE if kind == OperationKind.BARRIER else draw(any_rank)
            for rank in range(size):
                append_operation(rank, SimulatedOperation(kind, root, communicator=communicator), f"MPI_{kind.name}")
        else:
            rank = draw(any_rank)
            program[rank] += [make_work("a", 100_003), make_call("MPI_Waitall", [], pending[rank])]
            pending[rank] = []
    for rank in range(size):
        program[rank] += [
            make_work("a", 100_003),
            make_call("MPI_Waitall", [], pending[rank]),
            make_work("b", 1 + rank),
        ]
    return program
