"""Reads the trace in a run's `.rank` files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.model import trace as model
from hpcaudit.model.naming import format_ranks
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.trace import NONE, OperationKind, ThreadStream, Trace
from hpcaudit.model.trace_scratch import Array, ScratchAllocator, compute_rows_per_chunk
from hpcaudit.storage import trace_decoder as decoder
from hpcaudit.storage.gpu_trace import GPU_THREAD, GpuBlocks, read_gpu_trace
from hpcaudit.storage.launch_grouping import PROCESS_COLUMNS
from hpcaudit.storage.rank_file import decode_table, read_rank_file
from hpcaudit.storage.raw_files import RawFile, list_raw_files
from hpcaudit.storage.trace_blocks import TraceBlock, find_blocks, read_blocks, split_into_batches
from hpcaudit.storage.trace_communicators import CommunicatorRegistry
from hpcaudit.storage.trace_names import ProcessMappings, TraceNameTable

_TRACE_COLUMNS = "chunks keeps_end from_ms stopped_ticks has_cycle_clock period_ns $reason $region $clock"
_DTYPES = (model.CALL, model.OPERATION, model.REPEAT, model.BURST_COUNTS, model.SAMPLE, model.SPAN)
_FILES_PER_BATCH = 256


@dataclass
class _TracedProcess:
    rank: int
    path: Path | RawFile
    metadata: dict[str, Any]  # Its rows of the tables `process` and `trace`.
    names: ProcessMappings
    blocks: dict[int, list[TraceBlock]] = field(default_factory=dict)
    is_corrupt: bool = False
    clock: int = 0
    start_ns: int = 0
    ns_per_tick: float = 1.0

    @property
    def is_truncated(self) -> bool:
        return bool(self.metadata["stopped_ticks"] or not self.metadata["ending"] or self.is_corrupt)


@dataclass
class _DecodedThread:
    process: _TracedProcess
    number: int
    state: Array
    open_spans: Array
    details: list[Array] = field(default_factory=list)


def read_trace(
    run_directory: Path, tables: Mapping[str, pl.LazyFrame], progress: ProgressCallback | None = None
) -> Trace | None:
    """Returns None if no rank has stored any trace block."""
    names = TraceNameTable(tables)
    all_processes = list(
        _read_processes(run_directory, tables["ranks"].sort("rank").select("rank", "file").collect(), names)
    )
    scratch = ScratchAllocator(run_directory, progress, rows_per_chunk=compute_rows_per_chunk(len(all_processes)))
    for process in scratch.iterate_steps("Checking the trace", all_processes):
        process.blocks, intact_chunks = find_blocks(process.path, process.metadata["keeps_end"])
        process.is_corrupt = intact_chunks < process.metadata["chunks"]
        if not any(process.metadata[key] for key in ("keeps_end", "from_ms", "region")):
            # A trace whose first block is lost cannot be matched, since the probe wrote no channel counts.
            process.blocks = {thread: blocks for thread, blocks in process.blocks.items() if blocks[0].number == 0}
    processes = [process for process in all_processes if 0 in process.blocks]
    if not processes:
        return None
    _set_clocks(processes)
    gpu_blocks = [
        GpuBlocks(process.rank, process.path, process.blocks.pop(GPU_THREAD, []), process.start_ns, process.ns_per_tick)
        for process in processes
    ]
    rank_count = max(all_processes[-1].rank + 1, processes[0].metadata["mpi_size"])

    label_count = len(names.labels.list_entries())
    counted = _decode_threads(processes, label_count, [np.zeros(0, dtype) for dtype in _DTYPES], None, scratch)
    counts = [sum(int(thread.state[name][0]) for thread in counted) for name in decoder.TABLES]
    if max(counts) > model.MAX_ROWS:
        raise HpcauditError("This trace has over 2 billion calls. Record again with a smaller --trace-budget.")
    details: dict[int, list[Array]] = defaultdict(list)
    for thread in counted:
        details[thread.process.rank] += thread.details
    communicators = CommunicatorRegistry({rank: np.concatenate(rows) for rank, rows in details.items()}, rank_count)
    # A stream truncated inside a call writes operations past those of its last complete call.
    counts[1] += max(int(thread.state["uncommitted"][0]) for thread in counted)
    arrays = [scratch.allocate_zeros(count, dtype) for count, dtype in zip(counts, _DTYPES, strict=True)]
    threads = _decode_threads(processes, label_count, arrays, communicators, scratch)
    rows: dict[str, Any] = {
        name: array[: threads[-1].state[name][0]] for array, name in zip(arrays, decoder.TABLES, strict=True)
    }
    _complete_across_threads(threads, rows["operations"], communicators)
    streams = [_build_stream(thread) for thread in threads]
    for thread, stream in zip(threads, streams, strict=True):
        rows["spans"]["end_ns"][thread.open_spans[thread.open_spans != NONE]] = stream.end_ns
    return Trace(
        rank_count=rank_count,
        streams=streams,
        sites=names.sites.list_entries(),
        communicators=communicators.table,
        skipped_messages=communicators.count_skipped_messages(),
        stacks=names.stacks.list_entries(),
        labels=names.labels.list_entries(),
        span_sites=names.span_sites.list_entries(),
        **rows,
        gpu=read_gpu_trace(gpu_blocks, streams, scratch),
        from_s=processes[0].metadata["from_ms"] / 1000,
        region=processes[0].metadata["region"] or None,
        warnings=list(_build_warnings(all_processes)),
        scratch=scratch,
    )


def _read_processes(run_directory: Path, ranks: pl.DataFrame, names: TraceNameTable) -> Iterator[_TracedProcess]:
    raw_files, _ = list_raw_files(run_directory)
    for batch in ranks.iter_slices(_FILES_PER_BATCH):
        rank_files = [
            (rank, read_rank_file(raw_files.get(name, run_directory / name))) for rank, name in batch.iter_rows()
        ]
        traced = {rank: file for rank, file in rank_files if file and "trace" in file.tables}
        if files := list(traced.values()):
            metadata = decode_table(files, "process", PROCESS_COLUMNS)
            metadata = metadata.join(decode_table(files, "trace", _TRACE_COLUMNS), on="source").sort("source")
            yield from map(
                _TracedProcess,
                traced,
                (file.path for file in files),
                metadata.to_dicts(),
                names.register_processes(files),
                strict=True,
            )


def _set_clocks(processes: Sequence[_TracedProcess]) -> None:
    """Processes that share a clock get one tick rate, so they need no alignment. Wall time is the first estimate."""
    by_clock = defaultdict(list)
    for process in processes:
        by_clock[itemgetter("host", "clock", "has_cycle_clock")(process.metadata)].append(process)
    origin_ns = min(process.metadata["start_unix_ns"] for process in processes)
    for clock, group in enumerate(by_clock.values()):
        reference = max(
            (process.metadata for process in group), key=lambda metadata: metadata["end_ns"] - metadata["start_ns"]
        )
        ns_per_tick = (reference["end_ns"] - reference["start_ns"]) / (
            reference["end_ticks"] - reference["start_ticks"]
        )
        for process in group:
            offset_ns = round((process.metadata["start_ticks"] - reference["start_ticks"]) * ns_per_tick)
            process.clock, process.ns_per_tick = clock, ns_per_tick
            process.start_ns = reference["start_unix_ns"] - origin_ns + offset_ns


def _decode_threads(
    processes: Sequence[_TracedProcess],
    label_count: int,
    arrays: Sequence[Array],
    communicators: CommunicatorRegistry | None,
    scratch: ScratchAllocator,
) -> list[_DecodedThread]:
    """Without `communicators`, only counts rows: each thread's state then holds its own row counts."""
    threads: list[_DecodedThread] = []
    last_fields = np.zeros((len(OperationKind), decoder.DETAIL_COLUMNS), np.int64)
    batches = [
        (process, number, batch)
        for process in processes
        for number, blocks in process.blocks.items()
        for batch in split_into_batches(blocks)
    ]
    for process, number, batch in scratch.iterate_steps(
        "Reading the trace" if communicators else "Sizing the trace", batches
    ):
        if batch[0] == process.blocks[number][0]:
            state = _create_decoder_state(
                process, len(threads), number, threads[-1].state if threads and communicators else None
            )
            threads.append(_DecodedThread(process, number, state, np.full(label_count, NONE)))
        thread, names = threads[-1], process.names
        data, bounds = read_blocks(process.path, batch)
        details = np.empty((len(data) // 3 + 1, decoder.DETAIL_COLUMNS), np.int64)
        peers = communicators.peers[process.rank] if communicators else np.zeros(0, decoder.PEERS)
        members = communicators.members if communicators else np.zeros(0, np.int32)
        lookups = (names.site_mappings, names.contexts, names.stacks, peers, members)
        count = decoder.decode_blocks(
            data, bounds, thread.state, *lookups, thread.open_spans, last_fields, details, *arrays
        )
        details = details[:count]
        thread.details.append(details[(details[:, 0] == decoder.COMPLETE) == bool(communicators)])
        if batch[-1] == process.blocks[number][-1]:
            thread.state["uncommitted"] = thread.state["operations"] - thread.state["committed_operations"]
            thread.state["operations"] = thread.state["committed_operations"]
    return threads


def _create_decoder_state(process: _TracedProcess, stream: int, thread: int, previous: Array | None) -> Array:
    metadata, state = process.metadata, np.zeros(1, decoder.STATE)
    if previous is not None:
        state[list(decoder.TABLES)] = previous[list(decoder.TABLES)]
    state["stream"], state["thread"], state["first_operation"] = stream, thread, NONE
    state["committed_operations"], state["begin_ns"], state["last_ns"] = state["operations"], 2**62, -(2**62)
    # Records after the last checkpoint may refer to sites that are missing from the summary.
    state["limit_ticks"] = (
        min(metadata["stopped_ticks"] or metadata["end_ticks"], metadata["end_ticks"]) - metadata["start_ticks"]
    )
    state["base_ns"], state["ns_per_tick"] = process.start_ns, process.ns_per_tick
    state["samples_per_tick"] = process.ns_per_tick / (metadata["period_ns"] or 1e7)
    return state


def _complete_across_threads(
    threads: Sequence[_DecodedThread], operations: Array, communicators: CommunicatorRegistry
) -> None:
    states = {(thread.process.rank, thread.number): thread.state[0] for thread in threads}
    for thread in threads:
        details, rank = np.concatenate(thread.details), thread.process.rank
        for number in np.unique(details[:, decoder.THREAD]).tolist():
            if (owner := states.get((rank, number))) is not None:
                rows = details[:, decoder.NUMBER] + owner["operation_offset"]
                is_valid = (details[:, decoder.THREAD] == number) & (
                    details[:, decoder.CALL_ROW] < thread.state["calls"]
                )
                is_valid &= (rows >= owner["first_operation"]) & (rows < owner["operations"])
                lookups = (communicators.peers[rank], communicators.members)
                decoder.complete_across_threads(details[is_valid], rows[is_valid], operations, *lookups)


def _build_stream(thread: _DecodedThread) -> ThreadStream:
    process, state = thread.process, thread.state[0]
    is_start_missing, is_main = process.blocks[thread.number][0].number > 0, thread.number == 0
    begin_ns = (
        process.start_ns
        if (is_main and not is_start_missing) or state["last_ns"] < state["begin_ns"]
        else int(state["begin_ns"])
    )
    lifetime_ns = int(state["limit_ticks"] * process.ns_per_tick)
    end_ns = max(
        begin_ns, int(state["last_ns"]), process.start_ns + lifetime_ns * (is_main and not process.is_truncated)
    )
    identity = (process.rank, thread.number, process.metadata["host"], process.clock)
    return ThreadStream(
        *identity, begin_ns, end_ns, begin_ns - process.start_ns, is_start_missing, process.is_truncated
    )


def _build_warnings(processes: Sequence[_TracedProcess]) -> Iterator[str]:
    reasons = defaultdict(list)
    for process in processes:
        if process.is_corrupt:
            reasons["is corrupt, and is read up to the first bad block"].append(process.rank)
        elif reason := process.metadata["reason"]:
            advice = ". Raise --trace-budget, or choose a part with --trace-keep or --trace-from"
            reasons[f"ended early, because {reason}{advice * ('budget' in reason)}"].append(process.rank)
        elif 0 not in process.blocks:
            reasons["is empty, so it is left out"].append(process.rank)
    return (f"The trace of {format_ranks(ranks)} {reason}." for reason, ranks in reasons.items())
