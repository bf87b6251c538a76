"""Writes the records of one process in each of rocprofv3's output formats, with the fields that hpcaudit reads."""

import csv
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

CPU_AGENT = 0
# An agent's node ID differs from its logical ID when a cgroup hides devices.
HIDDEN_AGENT_COUNT = 4
DEVICE_NAME = "AMD Instinct MI250X"
DOMAINS = {"hip_api": "HIP_RUNTIME_API_EXT", "rccl_api": "RCCL_API", "marker_api": "MARKER_CORE_RANGE_API"}


class HostRecord(NamedTuple):
    buffer: str
    name: str
    correlation: int
    start_ns: int
    end_ns: int
    thread_id: int
    arguments: dict


class DeviceRecord(NamedTuple):
    name: str
    correlation: int
    start_ns: int
    end_ns: int
    stream: int


@dataclass
class TracedProcess:
    pid: int = 4242
    host: str = "nid005001"
    device: int = 2
    lifetime_ns: tuple = (0, 0)
    calls: list = field(default_factory=list)
    kernels: list = field(default_factory=list)
    copies: list = field(default_factory=list)

    def add_call(self, name, start_ns, end_ns, buffer="hip_api", thread_id=None, **arguments):
        """Returns the call's correlation ID."""
        correlation = len(self.calls) + 1
        self.calls.append(HostRecord(buffer, name, correlation, start_ns, end_ns, thread_id or self.pid, arguments))
        return correlation

    def launch(self, kernel, launch_ns, start_ns, end_ns, stream=1, thread_id=None):
        call = self.add_call("hipLaunchKernel", launch_ns, launch_ns + 1000, thread_id=thread_id, stream=f"0x{stream}0")
        self.kernels.append(DeviceRecord(kernel, call, start_ns, end_ns, stream))

    def copy(self, direction, start_ns, end_ns):
        call = self.add_call("hipMemcpy", start_ns, end_ns)
        self.copies.append(DeviceRecord(f"MEMORY_COPY_{direction}", call, start_ns, end_ns, 1))

    def get_endpoints(self, copy):
        return (CPU_AGENT, self.device) if copy.name.endswith("TO_DEVICE") else (self.device, CPU_AGENT)

    def write(self, output_format, directory):
        """Uses rocprofv3's default names. Returns the path of the main file."""
        (directory / self.host).mkdir(parents=True, exist_ok=True)
        return WRITERS[output_format](self, directory / self.host)


def write_rows(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows([header.split(), *rows])
    return path


def write_csv(process, directory):
    interval = "Correlation_Id Start_Timestamp End_Timestamp"
    for buffer, domain in DOMAINS.items():
        rows = [
            (domain, call.name, process.pid, call.thread_id, *call[2:5])
            for call in process.calls
            if call.buffer == buffer
        ]
        write_rows(
            directory / f"{process.pid}_{buffer}_trace.csv", f"Domain Function Process_Id Thread_Id {interval}", rows
        )
    write_rows(
        directory / f"{process.pid}_memory_copy_trace.csv",
        f"Kind Direction {interval} Stream_Id Source_Agent_Id Destination_Agent_Id",
        [
            ("MEMORY_COPY", *copy, *(f"Agent {agent}" for agent in process.get_endpoints(copy)))
            for copy in process.copies
        ],
    )
    write_rows(
        directory / f"{process.pid}_agent_info.csv",
        "Node_Id Logical_Node_Id Agent_Type Product_Name",
        [(0, 0, "CPU", "EPYC"), (process.device + HIDDEN_AGENT_COUNT, process.device, "GPU", DEVICE_NAME)],
    )
    shapes = " ".join(f"{shape}_Size_{axis}" for shape in ("Grid", "Workgroup") for axis in "XYZ")
    constants = (f"Agent {process.device}", 9, process.pid, 24, 512, 4096, 2, 1, 256, 1, 1)
    return write_rows(
        directory / f"{process.pid}_kernel_trace.csv",
        f"Kind Kernel_Name {interval} Stream_Id Agent_Id Queue_Id Thread_Id VGPR_Count LDS_Block_Size {shapes}",
        [("KERNEL_DISPATCH", *kernel, *constants) for kernel in process.kernels],
    )


def write_json(process, directory):
    names = {
        "KERNEL_DISPATCH": ["KERNEL_DISPATCH_COMPLETE"],
        "MEMORY_COPY": sorted({copy.name for copy in process.copies}),
        **{domain: sorted({call.name for call in process.calls}) for domain in DOMAINS.values()},
    } | {DOMAINS["marker_api"]: ["roctxThreadRangeA"]}
    symbols = sorted({kernel.name for kernel in process.kernels})

    def build_record(domain, record, **fields):
        return {
            "kind": list(names).index(domain),
            "operation": names[domain].index(record.name) if record.name in names[domain] else 0,
            "correlation_id": {"internal": record.correlation, "external": 0},
            "start_timestamp": record.start_ns,
            "end_timestamp": record.end_ns,
        } | {
            key: {"handle": value} if key.endswith(("agent_id", "stream_id")) else value
            for key, value in fields.items()
        }

    buffers = {buffer: [] for buffer in (*DOMAINS, "kernel_dispatch", "memory_copy")}
    for call in process.calls:
        arguments = [{"type": "void*", "name": name, "value": value} for name, value in call.arguments.items()]
        buffers[call.buffer].append(build_record(DOMAINS[call.buffer], call, thread_id=call.thread_id, args=arguments))
    for copy in process.copies:
        source, target = (100 + agent for agent in process.get_endpoints(copy))
        fields = {"src_agent_id": source, "dst_agent_id": target, "stream_id": copy.stream, "bytes": 8000}
        buffers["memory_copy"].append(build_record("MEMORY_COPY", copy, **fields))
    for kernel in process.kernels:
        dispatch = {
            "agent_id": {"handle": 100 + process.device},
            "queue_id": {"handle": 9},
            "kernel_id": symbols.index(kernel.name),
            "group_segment_size": 512,
            "grid_size": {"x": 4096, "y": 2, "z": 1},
            "workgroup_size": {"x": 256, "y": 1, "z": 1},
        }
        buffers["kernel_dispatch"].append(
            build_record("KERNEL_DISPATCH", kernel, dispatch_info=dispatch, stream_id=kernel.stream)
        )
    output = {
        "metadata": {"pid": process.pid, "node": {"hostname": process.host}, "command": ["./app"]}
        | dict(zip(("init_time", "fini_time"), process.lifetime_ns, strict=True)),
        "agents": [
            {
                "id": {"handle": 100 + agent},
                "type": kind,
                "logical_node_id": agent,
                "node_id": node,
                "product_name": name,
            }
            for agent, kind, node, name in [
                (0, 1, 0, "EPYC"),
                (process.device, 2, process.device + HIDDEN_AGENT_COUNT, DEVICE_NAME),
            ]
        ],
        "strings": {
            "buffer_records": [{"kind": domain, "operations": operations} for domain, operations in names.items()],
            "marker_api": [
                {"key": call.correlation, "value": call.name} for call in process.calls if call.buffer == "marker_api"
            ],
        },
        "kernel_symbols": [
            {"kernel_id": index, "formatted_kernel_name": name, "arch_vgpr_count": 24}
            for index, name in enumerate(symbols)
        ],
        "summary": [{"domain": "KERNEL_DISPATCH", "stats": {"count": len(process.kernels)}}],
        "buffer_records": buffers,
    }
    path = directory / f"{process.pid}_results.json"
    path.write_text(json.dumps({"rocprofiler-sdk-tool": [output]}))
    return path


def write_database(process, directory, version="3"):
    """Plain tables take the place of rocpd's views."""
    agent = {"3": "agent_log_index"}.get(version, "agent_logical_index")
    shapes = " ".join(f"{shape}_{axis}" for shape in ("grid", "workgroup") for axis in "xyz")
    markers = [call.buffer == "marker_api" for call in process.calls]
    tables = {
        "rocpd_metadata tag value": [("schema_version", version)],
        "processes hostname pid command start end": [(process.host, process.pid, "./app", *process.lifetime_ns)],
        "rocpd_info_agent type logical_index absolute_index product_name": [
            ("GPU", process.device, process.device + HIDDEN_AGENT_COUNT, DEVICE_NAME)
        ],
        "rocpd_info_kernel_symbol id arch_vgpr_count": [(1, 24)],
        "rocpd_pmc_event event_id": [],
        "rocpd_kernel_dispatch id event_id group_segment_size": [
            (row, -row, 512) for row in range(len(process.kernels))
        ],
        f"kernels id name stack_id start end stream_id {agent} queue_id kernel_id {shapes}": [
            (row, *kernel, process.device, 9, 1, 4096, 2, 1, 256, 1, 1) for row, kernel in enumerate(process.kernels)
        ],
        "rocpd_memory_copy id": [(row,) for row in range(len(process.copies))],
        f"memory_copies name stack_id start end stream_id src_{agent} dst_{agent} size": [
            (*copy, *process.get_endpoints(copy), 8000) for copy in process.copies
        ],
        "regions category name extdata event_id stack_id start end tid": [
            (
                DOMAINS[call.buffer],
                "roctxThreadRangeA" if is_marker else call.name,
                json.dumps({"message": call.name} if is_marker else {}),
                call.correlation,
                *call[2:6],
            )
            for call, is_marker in zip(process.calls, markers, strict=True)
        ],
        "rocpd_arg event_id name value": [
            (call.correlation, *item) for call in process.calls for item in call.arguments.items()
        ],
    }
    path = directory / f"{process.pid}_results.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        for declaration, rows in tables.items():
            table, *columns = declaration.split()
            connection.execute(f"CREATE TABLE {table} (guid, {', '.join(columns)})")
            connection.executemany(f"INSERT INTO {table} VALUES ('a-guid'{', ?' * len(columns)})", rows)
    return path


WRITERS = {
    "csv": write_csv,
    "json": write_json,
    "database": write_database,
    "database 4": lambda process, directory: write_database(process, directory, "4.1.0"),
}
