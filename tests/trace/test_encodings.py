"""The block decoder against a reference encoder, and the Protocol Buffers encoder against Google's decoder."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace as PerfettoTrace
from support.synthetic_trace import encode_numbers

from hpcaudit.exporters.protobuf import encode_integer, encode_message
from hpcaudit.model import trace as model
from hpcaudit.model.trace import NONE, OperationKind
from hpcaudit.storage import trace_decoder as decoder

SITES, SIZE = 300, 5
any_size = st.integers(0, 3) | st.integers(0, 2**40)
operations = st.tuples(
    st.sampled_from(list(OperationKind)[1:]), st.integers(0, SIZE - 1), st.integers(0, 2), any_size, st.booleans()
)
calls = st.tuples(st.integers(1, SITES - 1), any_size, any_size, st.lists(operations, max_size=4), st.booleans())


def encode_blocks(blocks_of_calls):
    """Returns the blocks and the rows that they encode. A call may complete all pending operations."""
    blocks, call_rows, operation_rows, now_ticks = [], [], [], 0
    for number, block_calls in enumerate(blocks_of_calls):
        block, last = encode_numbers(0, number, now_ticks, now_ticks, len(operation_rows), 0), {}
        for site, gap, length, posts, completes in block_calls:
            for index, row in enumerate(operation_rows):
                if completes and row[3] == NONE:
                    since, row[3] = len(operation_rows) - 1 - index, len(call_rows)
                    block += bytes([0x10 + since]) if since < 16 else encode_numbers(5, 0, index)
            for kind, peer, tag, size, is_pending in posts:
                is_collective = kind >= OperationKind.BARRIER
                communicator, last_tag, last_peer, last_size = last.get(kind, (0, 0, 0, 0))
                fields = [
                    encode_numbers(1, tag) * ((communicator, last_tag + is_collective) != (1, tag)),
                    encode_numbers(peer + 1) * (peer != last_peer),
                    encode_numbers(size) * (1 + is_collective) * (size != last_size),
                ]
                flags = sum(bool(field) << bit for bit, field in enumerate(fields)) + 8 * is_pending
                block += bytes([0x80 + 16 * (kind - 1) + flags]) + b"".join(fields)
                last[kind], posted = (1, tag, peer, size), len(call_rows)
                operation_rows.append(
                    [size, size * is_collective, posted, NONE if is_pending else posted, kind, 7, 10 + peer, tag]
                )
            block += (
                encode_numbers(0x20 + site) if site < 64 else encode_numbers(0x60 + site % 32, site // 32)
            ) + encode_numbers(gap, length)
            now_ticks += gap + length
            call_rows.append((now_ticks - length, now_ticks, 0, site))
        blocks.append(block)
    return blocks, call_rows, [tuple(row) for row in operation_rows]


def decode_tables(blocks):
    """Runs the counting and the filling pass, as the reader does. Each table ends with a guard row."""
    data = np.frombuffer(b"".join(blocks) + bytes(decoder.PADDING_BYTES), np.uint8).copy()
    ends = np.cumsum([len(block) for block in blocks])
    bounds = np.column_stack([[0, *ends[:-1]], ends])
    meanings = np.array([(site, NONE) if site else (NONE, 0) for site in range(SITES)], decoder.SITE_MAPPING)
    contexts, stacks = np.array([(0, NONE), (0, 0), (1, 1)], decoder.CONTEXT), np.zeros(9, np.int32)
    peers, members = np.array([(0, 0, 0), (7, 0, SIZE)], decoder.PEERS), np.arange(10, 10 + SIZE, dtype=np.int32)
    dtypes = (model.CALL, model.OPERATION, model.REPEAT, model.BURST_COUNTS, model.SAMPLE, model.SPAN)
    counts = [0] * len(dtypes)
    for _ in range(2):
        state = np.zeros(1, decoder.STATE)
        state["first_operation"], state["limit_ticks"], state["ns_per_tick"] = NONE, 2**52, 1
        tables = [np.zeros(count + 1, dtype) for count, dtype in zip(counts, dtypes, strict=True)]
        buffers = (
            np.full(2, NONE),
            np.zeros((len(OperationKind), 8), np.int64),
            np.zeros((len(data) // 3 + 1, 8), np.int64),
        )
        decoder.decode_blocks(
            data, bounds, state, meanings, contexts, stacks, peers, members, *buffers, *(table[:-1] for table in tables)
        )
        assert not any(table[-1:].view(np.uint8).any() for table in tables)
        counts = [state[name][0] for name in decoder.TABLES]
    return [table[:-1].tolist() for table in tables]


@given(st.lists(st.lists(calls, max_size=12), min_size=1, max_size=3))
def test_blocks_decode_to_what_was_encoded(blocks_of_calls):
    blocks, call_rows, operation_rows = encode_blocks(blocks_of_calls)
    assert decode_tables(blocks)[:2] == [call_rows, operation_rows]


@given(st.lists(st.integers(0, 8) | st.integers(0, 255), max_size=300).map(bytes))
def test_garbage_writes_nothing_out_of_bounds(garbage):
    call_rows = decode_tables([bytes(6) + garbage])[0]
    assert all(start <= end and 0 < site < SITES for start, end, _, site in call_rows)


@given(st.lists(st.integers(0, 2**63 - 1), min_size=1))
def test_columns_of_protocol_buffers(values):
    content = encode_message(1, encode_integer(8, np.array(values)) + encode_integer(10, 300)).to_bytes()
    packets = PerfettoTrace.FromString(content).packet
    assert [(packet.timestamp, packet.trusted_packet_sequence_id) for packet in packets] == [(v, 300) for v in values]
