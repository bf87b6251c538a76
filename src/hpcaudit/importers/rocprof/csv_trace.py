"""CSV files with a row for each kernel, copy or host call, as any version of rocprof writes them."""

import re
from collections.abc import Sequence
from itertools import chain

import polars as pl

from hpcaudit.importers.parsing.delimited import read_csv_rows
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.rocprof import records
from hpcaudit.importers.rocprof.records import CALL_SCHEMA, COPY_SCHEMA, KERNEL_SCHEMA, Agent, RocprofProcess
from hpcaudit.importers.rocprof.statistics import count_reported_records

TRACE_FILE_PATTERN = (
    r"(.*)_(kernel|memory_copy|hip_api|marker_api|rccl_api|hsa_api|regions)_trace\.csv(\.gz|\.xz|\.bz2)?"
)
# The header of each column, in the spellings of the various versions.
_HEADERS = {
    "name": ("Kernel_Name", "Direction", "Function"),
    "start_ns": ("BeginNs", "Start_Timestamp"),
    "end_ns": ("EndNs", "End_Timestamp"),
    "correlation": ("Correlation_Id",),
    "device": ("gpu-id", "GPU_ID", "Agent_Id"),
    "source_device": ("Source_Agent_Id",),
    "target_device": ("Destination_Agent_Id",),
    "stream": ("Stream_Id",),
    "queue": ("queue-id", "Queue_Id"),
    "registers": ("Arch_VGPR", "vgpr", "VGPR_Count"),
    "shared_bytes": ("lds", "LDS_Per_Workgroup", "Group_Segment_Size", "LDS_Block_Size"),
    "bytes": ("Bytes", "Size"),
    # The first version gives only the product of the sides.
    "grid_x": ("Grid_Size_X", "grd", "Grid_Size"),
    "block_x": ("Workgroup_Size_X", "wgr", "Workgroup_Size"),
    **{f"grid_{axis.lower()}": (f"Grid_Size_{axis}",) for axis in "YZ"},
    **{f"block_{axis.lower()}": (f"Workgroup_Size_{axis}",) for axis in "YZ"},
    "domain": ("Domain",),
    "thread_id": ("Thread_Id", "tid"),
    "pid": ("Process_Id", "pid"),
    "guid": ("Guid",),
}
_TEXT_COLUMNS = ("name", "domain", "guid")
_SCHEMAS = {"Kernel_Name": KERNEL_SCHEMA, "Direction": COPY_SCHEMA, "Function": CALL_SCHEMA}
_ALL_HEADERS = (*chain.from_iterable(_HEADERS.values()), "Kind", "Counter_Name")
# Before rocprofv3, each counter was a column, so any column that is not one of these is a counter.
_LEGACY_HEADER_PATTERN = (
    r"(?i)|index|queue.index|scr|scratch.*|(accum.)?[sv]gpr|wave.size|sig|obj|fbar|(dispatch|complete)ns|duration.*|"
    r"(dispatch|kernel).id"
)


def read_csv_trace(sources: Sequence[InputFile]) -> list[RocprofProcess]:
    """`sources` are trace files with one name prefix. Those of `rocpd convert` may hold several processes."""
    tables = {
        header: [pl.DataFrame(schema={**schema, "pid": pl.Int64, "thread_id": pl.Int64, "guid": pl.String})]
        for header, schema in _SCHEMAS.items()
    }
    has_counters = False
    for source in sources:
        if table := _read_table(source):
            header, rows, table_has_counters = table
            tables[header].append(rows)
            has_counters |= table_has_counters
    frames = {header: pl.concat(parts, how="diagonal") for header, parts in tables.items()}
    thread_ids = pl.concat(rows.select("guid", "thread_id") for rows in frames.values())
    guids = pl.concat(rows["guid"] for rows in frames.values()).unique().sort()
    processes = []
    for guid in guids:
        is_own = pl.col("guid").eq_missing(guid)
        pids = pl.concat(rows.filter(is_own)["pid"] for rows in frames.values()).drop_nulls().unique()

        process = records.build_process(
            sources[0],
            *(frames[header].filter(is_own).select(schema.names()) for header, schema in _SCHEMAS.items()),
            pid=pids.item() if len(pids) == 1 else None,
            agents=_read_agents(sources[0]) if len(guids) == 1 else {},
            thread_ids=set(thread_ids.filter(is_own)["thread_id"].drop_nulls().unique()),
            has_counters=has_counters,
        )
        processes.append(process)
    return processes


def _read_table(source: InputFile) -> tuple[str, pl.DataFrame, bool] | None:
    """The header that identifies the kind of file, its rows, and whether it has counters. None if it has no rows."""
    csv_rows = read_csv_rows(source, _ALL_HEADERS)
    if (first_row := next(csv_rows, None)) is None:
        return None
    headers = {key: name for key, names in _HEADERS.items() for name in reversed(names) if name in first_row}
    if "name" not in headers:
        raise source.build_error(
            f"has rocprof's records of {first_row.get('Kind', 'an unknown kind')}, which are not read. "
            "Give its directory, or a trace of kernels, copies or HIP calls."
        )
    if not {"start_ns", "end_ns"} <= headers.keys():
        raise source.build_error("is rocprof's, but has no times. Record with --timestamp on, or with --kernel-trace.")
    cells = ([row.get(name) or None for name in headers.values()] for row in chain([first_row], csv_rows))
    texts = records.build_frame(cells, pl.Schema(dict.fromkeys(headers, pl.String)))
    if texts.select(pl.any_horizontal(pl.col("start_ns", "end_ns").str.contains(r"\d[eE]\+").any())).item():
        raise source.build_error(
            "has rounded timestamps, as a spreadsheet saves them. Give the file that rocprof wrote."
        )
    # Timestamps need all 64 bits, so they never pass through a float.
    # rocprof-compute averages them over passes, and so writes fractions of a nanosecond.
    whole_part = pl.exclude(_TEXT_COLUMNS).str.replace(r"^(\d{4,})[.,]\d+$", "$1")
    digits = whole_part.str.replace_all(r"^(Agent|[CG]PU) |[.,]0{1,2}$|[,'_ \u00a0\u202f]", "")
    rows = texts.with_columns(digits.cast(pl.Int64, strict=False))
    if "Counter_Name" in first_row:  # A row for each counter of each kernel.
        return headers["name"], rows.unique(maintain_order=True), True
    records.check_record_count(source, "rows", rows.height, count_reported_records(source, headers["name"]))
    is_legacy = headers["name"] == "Kernel_Name" and "Kind" not in first_row
    extra_headers = [name for name in first_row.keys() - _ALL_HEADERS if not re.fullmatch(_LEGACY_HEADER_PATTERN, name)]
    return headers["name"], rows, is_legacy and bool(extra_headers)


def _read_agents(source: InputFile) -> dict[int, Agent]:
    """The GPUs in the file agent_info.csv beside `source`, by logical node ID."""
    match = re.fullmatch(TRACE_FILE_PATTERN, source.path.name)
    if not match or not (path := source.path.with_name(f"{match[1]}_agent_info.csv")).is_file():
        return {}
    return {
        int(row["Logical_Node_Id"]): Agent(int(row["Node_Id"]), row.get("Product_Name", ""))
        for row in read_csv_rows(
            source.open_sibling(path), ("Logical_Node_Id", "Node_Id", "Product_Name", "Agent_Type")
        )
        if row.get("Agent_Type") == "GPU"
        and row.get("Logical_Node_Id", "").isdecimal()
        and row.get("Node_Id", "").isdecimal()
    }
