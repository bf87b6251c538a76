"""The SQLite output (rocpd), read through the views that it defines, which schema versions 3 and 4 have in common."""

import sqlite3
from contextlib import closing
from itertools import count

import polars as pl

from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.rocprof import records
from hpcaudit.importers.rocprof.records import CALL_SCHEMA, COPY_SCHEMA, KERNEL_SCHEMA, Agent, RocprofProcess

# By major schema version: the views' name for an agent's logical index.
_AGENT_COLUMNS = {"3": "agent_log_index", "4": "agent_logical_index"}
# A corrupt view may never end. Real files take under 2 of SQLite's instructions for each of their bytes.
_MAX_INSTRUCTIONS_PER_BYTE, _INSTRUCTIONS_PER_CHECK = 100, 1_000_000
_KERNEL_QUERY = """
    SELECT K.guid, K.name, K.stack_id, K.start, K.end, K.{agent}, K.stream_id, K.queue_id, S.arch_vgpr_count,
        D.group_segment_size, K.grid_x, K.grid_y, K.grid_z, K.workgroup_x, K.workgroup_y, K.workgroup_z
    FROM kernels K
    JOIN rocpd_kernel_dispatch D ON D.id = K.id AND D.guid = K.guid
    JOIN rocpd_info_kernel_symbol S ON S.id = K.kernel_id AND S.guid = K.guid"""
_COPY_QUERY = "SELECT guid, name, stack_id, start, end, src_{agent}, dst_{agent}, stream_id, size FROM memory_copies"
_CALL_QUERY = """
    SELECT guid, coalesce(CASE WHEN category LIKE '%marker%' THEN json_extract(extdata, '$.message') END, name),
        stack_id, start, end, tid, category, event_id
    FROM regions"""
_HANDLE_QUERY = "SELECT guid, event_id, value FROM rocpd_arg WHERE name = '{name}'"
_COUNTER_QUERY = "SELECT 1 FROM rocpd_pmc_event WHERE event_id IN (SELECT event_id FROM rocpd_kernel_dispatch) LIMIT 1"
_AGENT_QUERY = (
    "SELECT logical_index, absolute_index, product_name FROM rocpd_info_agent WHERE type = 'GPU' AND guid = ?"
)


def read_database(source: InputFile) -> list[RocprofProcess]:
    if source.is_compressed:
        raise source.build_error("is a compressed SQLite database. Decompress it first.")
    try:
        # `immutable` needs no lock, which parallel file systems and read-only directories may not grant.
        with closing(sqlite3.connect(f"{source.path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
            checks, max_checks = (
                count(),
                1 + source.path.stat().st_size * _MAX_INSTRUCTIONS_PER_BYTE // _INSTRUCTIONS_PER_CHECK,
            )
            connection.set_progress_handler(lambda: next(checks) > max_checks, _INSTRUCTIONS_PER_CHECK)
            return _read_processes(source, connection)
    except (sqlite3.Error, pl.exceptions.PolarsError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise source.build_error(
            f"is not a complete rocpd database ({cause}). rocprofv3 may have been killed."
        ) from error


def _read_processes(source: InputFile, connection: sqlite3.Connection) -> list[RocprofProcess]:
    versions = connection.execute("SELECT value FROM rocpd_metadata WHERE tag = 'schema_version'").fetchone()
    if not (agent_column := _AGENT_COLUMNS.get(str(versions and versions[0]).partition(".")[0])):
        raise source.build_error(
            f"has rocpd schema version {versions and versions[0]}, and only 3 and 4 are read. "
            "Convert it with `rocpd convert --output-format csv`."
        )

    def read_frame(query: str, columns: dict[str, pl.DataType]) -> pl.DataFrame:
        return records.build_frame(connection.execute(query), pl.Schema({"guid": pl.String(), **columns}))

    kernels = read_frame(_KERNEL_QUERY.format(agent=agent_column), KERNEL_SCHEMA)
    copies = read_frame(_COPY_QUERY.format(agent=agent_column), COPY_SCHEMA)
    event_id = {"event_id": pl.Int64()}
    calls = read_frame(
        _CALL_QUERY, {name: kind for name, kind in CALL_SCHEMA.items() if "handle" not in name} | event_id
    )
    for name in ("stream", "event"):
        handles = read_frame(_HANDLE_QUERY.format(name=name), event_id | {f"{name}_handle": pl.String()})
        calls = calls.join(handles.unique(["guid", "event_id"]), on=["guid", "event_id"], how="left")
    # The views join many tables, and so silently omit a record whose metadata is missing.
    for noun, table, rows in (("kernels", "kernel_dispatch", kernels), ("copies", "memory_copy", copies)):
        [row_count] = connection.execute(f"SELECT count(*) FROM rocpd_{table}").fetchone()
        records.check_record_count(source, f"complete records of {noun}", rows.height, row_count)

    has_counters = bool(connection.execute(_COUNTER_QUERY).fetchone())
    processes = connection.execute("SELECT guid, hostname, pid, command, start, end FROM processes").fetchall()
    if len({guid for guid, *_ in processes}) != len(processes):
        raise source.build_error("has several processes under one GUID, which rocprofv3 does not write.")
    return [
        records.build_process(
            source,
            *(rows.filter(guid=guid).drop("guid", "^event_id$") for rows in (kernels, copies, calls)),
            host=host or None,
            pid=pid,
            command=command or "",
            lifetime_ns=(int(start_ns), int(end_ns)) if start_ns and end_ns else None,
            agents={index: Agent(node_id, name) for index, node_id, name in connection.execute(_AGENT_QUERY, [guid])},
            has_counters=has_counters,
        )
        for guid, host, pid, command, start_ns, end_ns in processes
    ]
