"""Finds and reads all the files of one launch, given one of them or their directory."""

import re
from collections import defaultdict
from itertools import product
from pathlib import Path

from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.rocprof.csv_trace import TRACE_FILE_PATTERN, read_csv_trace
from hpcaudit.importers.rocprof.database import read_database
from hpcaudit.importers.rocprof.json_trace import read_json_trace
from hpcaudit.importers.rocprof.records import RocprofProcess

# A directory may hold one launch in several formats. They are listed from the most to the least informative.
_DATABASE_PATTERN, _JSON_PATTERN = r"(.*)_results\.db", r"(.*)_results\.json(\.gz|\.xz|\.bz2)?"
_FILE_PATTERNS = (_DATABASE_PATTERN, _JSON_PATTERN, TRACE_FILE_PATTERN)
# rocprofv3 writes to DIRECTORY/HOST/PID_*, unless it is given another name.
_FILE_GLOBS = ("*", "*/*")


def identify_format(source: InputFile) -> str:
    """Returns "directory", "database", "json" or "csv"."""
    if source.path.is_dir():
        return "directory"
    head = next(source.iter_blocks(1 << 12), b"")
    return "database" if head.startswith(b"SQLite format 3") else "json" if b'"rocprofiler-sdk-tool"' in head else "csv"


def read_processes(source: InputFile) -> list[RocprofProcess]:
    """The processes that used a GPU or, if none did, all that have records."""
    groups = _group_directory(source) if source.path.is_dir() else [_list_group(source)]
    processes = []
    for index, group in enumerate(groups):
        if source.progress and len(groups) > 1:
            source.progress("Reading the GPU trace", index / len(groups))
        processes += _read_group(group)
    processes = [process for process in processes if process.work.height] or [
        process for process in processes if (process.calls["domain"] != "HSA").any()
    ]
    if not processes:
        problem = "has no valid record" if source.get_warnings() else "has no record"
        raise source.build_error(f"{problem} of a kernel, copy or HIP call. Record with rocprofv3 --runtime-trace.")
    return processes


def _read_group(group: list[InputFile]) -> list[RocprofProcess]:
    readers = {"database": read_database, "json": read_json_trace}
    if reader := readers.get(identify_format(group[0])):
        return reader(group[0])
    if not re.fullmatch(TRACE_FILE_PATTERN, group[0].path.name) and group[0].path.suffix in (".db", ".json"):
        raise group[0].build_error("is empty or is not rocprofv3's output. rocprofv3 may have been killed.")
    processes = read_csv_trace(group)
    # CSV files name neither the host nor, in a trace of kernels, the process. By default, their paths do.
    prefix = group[0].path.name.partition("_")[0]
    for process in processes:
        if prefix.isdecimal() and int(prefix) in {process.pid, *process.thread_ids}:
            process.pid, process.directory_host = int(prefix), group[0].path.absolute().parent.name
    return processes


def _list_group(source: InputFile) -> list[InputFile]:
    """`source` and, if it is one of rocprofv3's CSV traces, the others with the same prefix."""
    if not (match := re.fullmatch(TRACE_FILE_PATTERN, source.path.name)):
        return [source]
    paths = _index_files(sorted(source.path.parent.iterdir()), TRACE_FILE_PATTERN).get(
        (source.path.parent, match[1]), {}
    )
    return [source, *(source.open_sibling(path) for domain, path in paths.items() if domain != match[2])]


def _group_directory(source: InputFile) -> list[list[InputFile]]:
    for glob, pattern in product(_FILE_GLOBS, _FILE_PATTERNS):
        if groups := _index_files(sorted(source.path.glob(glob)), pattern):
            return [[source.open_sibling(path) for path in group.values()] for group in groups.values()]
    raise source.build_error("holds no output of rocprofv3: no *_results.db, *_results.json or *_kernel_trace.csv.")


def _index_files(paths: list[Path], pattern: str) -> dict[tuple[Path, str], dict[str, Path]]:
    """The matching files by directory and prefix, and then by domain. A file hides its compressed copy."""
    groups: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for path in paths:
        if (match := re.fullmatch(pattern, path.name)) and not path.name.startswith(".") and path.is_file():
            groups[path.parent, match[1]].setdefault(match[2] if pattern == TRACE_FILE_PATTERN else "", path)
    return groups
