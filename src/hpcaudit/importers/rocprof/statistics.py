"""The statistics CSV files. Every domain has the same columns, so the file's name or its rows must tell which it is."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.parsing.delimited import read_csv_rows
from hpcaudit.importers.parsing.input_file import InputFile, scale_optional
from hpcaudit.importers.rocprof.records import COPY_DIRECTIONS, KERNEL_SUFFIX_PATTERN
from hpcaudit.model.gpu import build_gpu_table
from hpcaudit.model.imported import ImportedRegion
from hpcaudit.model.naming import format_list
from hpcaudit.model.run import Run

HIP_CALL_KINDS = {
    "synchronise": r"Synchronize",
    "poll": r"(Stream|Event)Query",
    "launch": r"Launch|^nccl",
    "copy": r"Memcpy|Memset|MemPrefetch",
    "allocate": r"Malloc|HostAlloc|HostRegister",
    "free": r"Free|HostUnregister",
}
_TIME_HEADERS = {"time_s": "TotalDurationNs", "min_s": "MinNs", "max_s": "MaxNs"}
_HEADERS = ("Name", "Calls", *_TIME_HEADERS.values())
_COPY_PATTERN = r"(?i)(?:MEMORY_COPY_|Copy)(HOST|DEVICE)_?TO_?(HOST|DEVICE)"
# A file has one of these domains if all its rows' names match. Otherwise they are kernels or ROCTx ranges.
_DOMAIN_PATTERNS = {
    "domain": r"[A-Z]+(_[A-Z]+)*_API(_EXT)?|KERNEL_DISPATCH|MEMORY_(COPY|ALLOCATION)|SCRATCH_MEMORY|COUNTER_COLLECTION|"
    r"PC_SAMPLING_\w+|KFD\w*|OMPT",
    "call": r"(_*hip[A-Z]|hsa_|[nm]s?ccl(?!\w*Kernel)[A-Z])\w+",
    "copy": _COPY_PATTERN,
    "unsupported": r"(MEMORY_ALLOCATION|SCRATCH_MEMORY)_\w+|roc(Dec|Jpeg|shmem_)\w+",
}
_ALL_KERNELS = "(all kernels)"


def is_statistics_file(source: InputFile) -> bool:
    return "TotalDurationNs" in next(read_csv_rows(source, _HEADERS), {})


def count_reported_records(trace_source: InputFile, name_header: str) -> int | None:
    """The calls in the statistics file beside a trace file of kernels or copies, if there is one."""
    path = trace_source.path.with_name(re.sub(r"_trace\.csv.*", "_stats.csv", trace_source.path.name))
    if name_header == "Function" or path == trace_source.path or not path.is_file():
        return None
    return sum(metrics["calls"] or 0 for _, metrics in _read_statistics(trace_source.open_sibling(path)))


def read_statistics_file(source: InputFile) -> Run:
    rows, run = list(_read_statistics(source)), RunBuilder(source, "rocprof")
    domain = _identify_domain(source.path.name, [name for name, _ in rows])
    if domain == "unsupported":
        raise source.build_error(f"has statistics such as {rows[0][0]}, which are not read. Give kernel_stats.csv.")
    work, ignored = [], []
    for name, metrics in rows:
        if domain == "call" or (domain == "domain" and name == "HIP_API"):
            kind = next((kind for kind, pattern in HIP_CALL_KINDS.items() if re.search(pattern, name)), "other")
            run.add_row("calls", rank=0, call=name, group="HIP", kind=kind, **metrics)
            run.add_row("profile", rank=0, name=name, group="HIP", self_s=metrics["time_s"])
            source.add_warning(
                "Of the host's time, the file has only that in the runtime's calls, which is shown as the elapsed time."
            )
        elif domain == "marker":
            run.imported.regions.append(ImportedRegion(name, metrics["calls"], metrics["time_s"]))
        elif domain == "copy" or (domain == "domain" and name == "MEMORY_COPY"):
            match = re.fullmatch(_COPY_PATTERN, name)
            work.append(
                {"kind": "copy", "direction": match and COPY_DIRECTIONS["_TO_".join(match.groups()).upper()], **metrics}
            )
        elif domain == "kernel" or name == "KERNEL_DISPATCH":
            work.append({"kind": "kernel", "name": name if domain == "kernel" else _ALL_KERNELS, **metrics})
        else:
            ignored.append(name)
    if ignored:
        source.add_warning(f"The totals of {format_list(ignored, 5)} are not read.")
    if work:
        run.add_frame("gpu_work", build_gpu_table("gpu_work", pl.from_dicts(work, infer_schema_length=None)))
    return run.build_run()


def _identify_domain(file_name: str, names: list[str]) -> str:
    if match := re.search(r"(kernel|marker|roctx)(_api)?_stats", file_name):
        return "kernel" if match[1] == "kernel" else "marker"
    matching = (
        key for key, pattern in _DOMAIN_PATTERNS.items() if names and all(re.fullmatch(pattern, name) for name in names)
    )
    return next(matching, "kernel")


def _read_statistics(source: InputFile) -> Iterator[tuple[str, dict[str, Any]]]:
    for row in read_csv_rows(source, _HEADERS):
        metrics: dict[str, Any] = {
            key: scale_optional(source.parse_metric(row.get(header), header), 1e-9)
            for key, header in _TIME_HEADERS.items()
        }
        metrics["calls"] = source.parse_count(row.get("Calls"), "Calls") or None
        if "Name" not in row:
            raise source.build_error("has rocprof's statistics, but no column Name.")
        if metrics["time_s"] is not None and row["Name"]:
            yield re.sub(KERNEL_SUFFIX_PATTERN, "", row["Name"]), metrics
