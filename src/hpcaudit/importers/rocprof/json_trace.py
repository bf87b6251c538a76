"""The JSON output of rocprofv3. Its records refer to kernels, agents and function names by ID."""

import shlex
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.rocprof import records
from hpcaudit.importers.rocprof.records import CALL_SCHEMA, COPY_SCHEMA, KERNEL_SCHEMA, Agent, RocprofProcess
from hpcaudit.model.naming import format_list

type _Int64 = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_GPU_AGENT_TYPE = 2
_CALL_BUFFERS = ("hip_api", "hsa_api", "rccl_api", "marker_api")
_IGNORED_BUFFERS = ("memory_allocation", "scratch_memory", "rocdecode_api", "rocjpeg_api")


class _Handle(Struct, gc=False):
    handle: _Int64


class _CorrelationId(Struct, gc=False):
    internal: _Int64


class _Dimensions(Struct, gc=False):
    x: _Int64
    y: _Int64
    z: _Int64


class _IgnoredRecord(Struct, gc=False):
    pass


class _BufferRecord(Struct, gc=False, kw_only=True):
    kind: _Int64
    operation: _Int64
    correlation_id: _CorrelationId
    start_timestamp: _Int64
    end_timestamp: _Int64
    thread_id: _Int64 | None = None
    stream_id: _Handle | None = None


class _DispatchInfo(Struct, gc=False):
    agent_id: _Handle
    queue_id: _Handle
    kernel_id: int
    group_segment_size: _Int64
    workgroup_size: _Dimensions
    grid_size: _Dimensions


class _DispatchRecord(_BufferRecord):
    dispatch_info: _DispatchInfo


class _CopyRecord(_BufferRecord):
    src_agent_id: _Handle
    dst_agent_id: _Handle
    bytes: _Int64 | None = None


class _CallArgument(Struct, gc=False):
    name: str
    value: str


class _CallRecord(_BufferRecord):
    args: tuple[_CallArgument, ...] = ()


class _Buffers(Struct):
    kernel_dispatch: list[_DispatchRecord] = field(default_factory=list)
    memory_copy: list[_CopyRecord] = field(default_factory=list)
    hip_api: tuple[_CallRecord, ...] = ()
    hsa_api: tuple[_CallRecord, ...] = ()
    rccl_api: tuple[_CallRecord, ...] = ()
    marker_api: tuple[_CallRecord, ...] = ()
    memory_allocation: tuple[_IgnoredRecord, ...] = ()
    scratch_memory: tuple[_IgnoredRecord, ...] = ()
    rocdecode_api: tuple[_IgnoredRecord, ...] = ()
    rocjpeg_api: tuple[_IgnoredRecord, ...] = ()


class _DomainNames(Struct):
    kind: str
    operations: list[str]


class _MarkerMessage(Struct, gc=False):
    key: int
    value: str


class _StringTables(Struct):
    buffer_records: list[_DomainNames]
    marker_api: tuple[_MarkerMessage, ...] = ()


class _AgentInfo(Struct):
    id: _Handle
    type: int
    node_id: _Int64
    logical_node_id: _Int64
    product_name: str = ""


class _KernelSymbol(Struct, gc=False):
    kernel_id: int
    formatted_kernel_name: str
    arch_vgpr_count: _Int64 | None = None


class _NodeInfo(Struct, frozen=True):
    hostname: str = ""


class _ProcessInfo(Struct):
    pid: _Int64
    init_time: _Int64 = 0
    fini_time: _Int64 = 0
    command: tuple[str, ...] = ()
    node: _NodeInfo = _NodeInfo()


class _DomainTotal(Struct):
    count: int


class _DomainSummary(Struct):
    domain: str
    stats: _DomainTotal


class _ProcessOutput(Struct):
    metadata: _ProcessInfo
    agents: list[_AgentInfo]
    strings: _StringTables
    kernel_symbols: list[_KernelSymbol]
    buffer_records: _Buffers
    summary: tuple[_DomainSummary, ...] = ()
    callback_records: dict[str, list[_IgnoredRecord]] = field(default_factory=dict)


class _RocprofDocument(Struct):
    processes: list[_ProcessOutput] = field(name="rocprofiler-sdk-tool")


def read_json_trace(source: InputFile) -> list[RocprofProcess]:
    try:
        return [_convert_process(source, output) for output in source.read_json(_RocprofDocument).processes]
    except LookupError as error:
        raise source.build_error(f"is corrupt: a record refers to an ID that it does not define ({error}).") from error


def _convert_process(source: InputFile, output: _ProcessOutput) -> RocprofProcess:
    buffers, metadata = output.buffer_records, output.metadata
    if ignored := [name for name in _IGNORED_BUFFERS if getattr(buffers, name)]:
        source.add_warning(f"The records of {format_list(ignored, 5)} are not read.")
    counts = {summary.domain: summary.stats.count for summary in output.summary}
    records.check_record_count(source, "kernels", len(buffers.kernel_dispatch), counts.get("KERNEL_DISPATCH"))
    records.check_record_count(source, "copies", len(buffers.memory_copy), counts.get("MEMORY_COPY"))
    devices = {agent.id.handle: agent.logical_node_id for agent in output.agents}
    return records.build_process(
        source,
        records.build_frame(_iterate_kernels(output, devices), KERNEL_SCHEMA),
        records.build_frame(_iterate_copies(output, devices), COPY_SCHEMA),
        records.build_frame(_iterate_calls(output), CALL_SCHEMA),
        host=metadata.node.hostname or None,
        pid=metadata.pid,
        command=shlex.join(metadata.command),
        lifetime_ns=(metadata.init_time, metadata.fini_time) if metadata.init_time and metadata.fini_time else None,
        agents={
            agent.logical_node_id: Agent(agent.node_id, agent.product_name)
            for agent in output.agents
            if agent.type == _GPU_AGENT_TYPE
        },
        has_counters=bool(output.callback_records.get("counter_collection")),
    )


def _get_interval(record: _BufferRecord) -> tuple[int, int, int]:
    return record.correlation_id.internal, record.start_timestamp, record.end_timestamp


def _get_stream(record: _BufferRecord) -> int | None:
    return record.stream_id.handle if record.stream_id else None


def _iterate_kernels(output: _ProcessOutput, devices: dict[int, int]) -> Iterator[tuple[Any, ...]]:
    symbols = {symbol.kernel_id: symbol for symbol in output.kernel_symbols}
    for record in output.buffer_records.kernel_dispatch:
        dispatch = record.dispatch_info
        symbol, grid, block = symbols[dispatch.kernel_id], dispatch.grid_size, dispatch.workgroup_size
        placement = (devices[dispatch.agent_id.handle], _get_stream(record), dispatch.queue_id.handle)
        shape = (symbol.arch_vgpr_count, dispatch.group_segment_size, grid.x, grid.y, grid.z, block.x, block.y, block.z)
        yield symbol.formatted_kernel_name, *_get_interval(record), *placement, *shape


def _iterate_copies(output: _ProcessOutput, devices: dict[int, int]) -> Iterator[tuple[Any, ...]]:
    for record in output.buffer_records.memory_copy:
        name = output.strings.buffer_records[record.kind].operations[record.operation]
        endpoints = (devices[record.src_agent_id.handle], devices[record.dst_agent_id.handle])
        yield name, *_get_interval(record), *endpoints, _get_stream(record), record.bytes


def _iterate_calls(output: _ProcessOutput) -> Iterator[tuple[Any, ...]]:
    messages = {message.key: message.value for message in output.strings.marker_api}
    for buffer in _CALL_BUFFERS:
        for record in getattr(output.buffer_records, buffer):
            domain = output.strings.buffer_records[record.kind]
            name = messages.get(record.correlation_id.internal) or domain.operations[record.operation]
            arguments = {argument.name: argument.value for argument in record.args}
            handles = (arguments.get("stream"), arguments.get("event"))
            yield name, *_get_interval(record), record.thread_id, domain.kind, *handles
