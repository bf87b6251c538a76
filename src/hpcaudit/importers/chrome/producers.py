"""What the processes and categories of a Chrome JSON trace mean, which depends on the tool that wrote it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from hpcaudit.importers.builders.events import TraceRegion, create_mpi_region
from hpcaudit.importers.builders.mpi_names import normalise_mpi_name
from hpcaudit.importers.builders.runtime_names import classify_gpu_call
from hpcaudit.importers.chrome.event_store import ChromeEvent, ChromeTrack, EventStore, ProcessId
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.naming import format_list

# The role of the event that spans a whole profiling session.
SESSION_ROLE = "session"
TORCH_PROFILER = "torch.profiler"
_DEVICE_CATEGORIES = ("GPU", "kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")
# The categories of Kineto, the library behind torch.profiler. The capitalised ones are those of its first versions.
_TORCH_OPERATORS = ("cpu_op", "user_annotation", "Operator")
_TORCH_RUNTIME = ("cuda_runtime", "cuda_driver", "xpu_runtime", "xpu_driver", "Runtime")
_TORCH_PYTHON = "python_function"
# These repeat time that other events account for.
_TORCH_DERIVED = ("cuda_sync", "gpu_user_annotation", "cuda_profiler_range", "overhead")
_BROWSER_CATEGORY = re.compile(r"devtools\.timeline|disabled-by-default-|\btoplevel\b|\bv8\b")
_CALL_SITE = re.compile(r"(.*) (\S+):(\d{1,9})")

_Process = tuple[int, ProcessId]


@dataclass
class TraceLayout:
    tool: str
    regions: list[TraceRegion | None]
    """The region of each label, or None if its events are ignored."""
    ranks: dict[ChromeTrack, int] = field(default_factory=dict)
    """The rank of each track that is read."""
    clock_offsets_ns: dict[int, int] = field(default_factory=dict)
    """What to add to the times of each file."""


def get_sort_key(identifier: ProcessId) -> tuple[int, str]:
    return (identifier, "") if isinstance(identifier, int) else (len(identifier), identifier)


def identify_layout(source: InputFile, store: EventStore) -> TraceLayout:
    categories = {store.labels[label].cat for _, label in store.event_counts}
    if any(map(_BROWSER_CATEGORY.search, categories)):
        raise source.build_error("is a trace of a web browser or of Node.js, whose processes are not ranks.")
    has_torch_header = any(re.search(rb'"(distributedInfo|deviceProperties)"', text) for text in store.envelopes)
    if has_torch_header or categories & {*_TORCH_OPERATORS, *_TORCH_RUNTIME, _TORCH_PYTHON}:
        return _build_torch_layout(source, store, categories)
    layout = TraceLayout("Chrome JSON", list(map(_classify_event, store.labels)))
    _assign_ranks_by_process(source, store, layout)
    return layout


def _classify_event(event: ChromeEvent) -> TraceRegion:
    if event.ph == "i":
        return TraceRegion(event.name, role="sample")
    if event.cat in _DEVICE_CATEGORIES:
        return TraceRegion(event.name.removeprefix("GPU: "), role="device")
    if call := normalise_mpi_name(event.name):
        caller = event.args.at if event.args and isinstance(event.args.at, str) else None
        site = _CALL_SITE.fullmatch(caller or "")
        return create_mpi_region(call, site[1], site[2], int(site[3])) if site else create_mpi_region(call, caller)
    if re.match(r"OpenMP.*(Barrier|Wait)|pthread_(join|barrier_wait|cond_\w*wait)", event.name):
        return TraceRegion(event.name, "OMP" if event.name.startswith("OpenMP") else "PTHREAD", is_useful=False)
    gpu_group = classify_gpu_call(event.name)
    return TraceRegion(event.name or "(unnamed)", gpu_group or "USER", is_useful=not gpu_group)


def _assign_ranks_by_process(source: InputFile, store: EventStore, layout: TraceLayout) -> None:
    """Takes each process for a rank only on evidence, since many producers use processes to group other tracks."""
    tracks = {store.tracks[track] for track, label in store.event_counts if layout.regions[label]}
    pids = sorted({track.pid for track in tracks}, key=get_sort_key)
    roles = defaultdict[ProcessId, set[str]](set)
    for track, label in store.event_counts:
        roles[store.tracks[track].pid] |= {region.role for region in [layout.regions[label]] if region}
    names = {pid: name for (_, pid), name in store.process_names.items()}
    is_apex = bool(re.fullmatch(r"trace_events\.\d+\.json.*", source.path.name))
    is_numbered = pids == list(range(len(pids))) and not any(pid in names for pid in pids)
    # A process with only GPU work beside one with host work is a device of that host, and not a rank.
    is_uniform = len({roles[pid] == {"device"} for pid in pids}) == 1
    is_named = all(re.search(r"(?i)\b(rank|process|task|node)[ _#]?\d", names.get(pid, str(pid))) for pid in pids)
    calls_mpi = all("call" in roles[pid] for pid in pids)
    if len(pids) > 1 and not (is_apex or is_named or calls_mpi or (is_numbered and is_uniform)):
        listed = format_list((names.get(pid, str(pid)) for pid in pids), 4)
        raise source.build_error(
            f"is Chrome JSON from an unknown producer, with several processes ({listed}).\n"
            "They are read as ranks only if all call MPI, are named 'Rank N', or have the IDs 0, 1, 2..."
        )
    if is_apex and pids and isinstance(pids[-1], int) and pids[-1] >= len(pids):
        source.mark_incomplete(f"and its siblings cover only {len(pids):,} of at least {pids[-1] + 1:,} ranks")
    ranks = {pid: rank for rank, pid in enumerate(pids)}
    layout.ranks = {track: ranks[track.pid] for track in tracks}


def _classify_torch_event(event: ChromeEvent) -> TraceRegion | None:
    if event.cat == "Trace":
        return TraceRegion(event.name, role=SESSION_ROLE)
    if event.cat in _TORCH_RUNTIME:
        group = classify_gpu_call(event.name) or ("ETC" if event.cat.startswith("xpu") else "CUDA")
        return TraceRegion(event.name, group, is_useful=False)
    if event.cat in (*_TORCH_OPERATORS, _TORCH_PYTHON):
        # torch.profiler's own tables merge the steps too. An address would make a function of each object.
        return TraceRegion(re.sub(r"(?<=^ProfilerStep)#\d+$", "*", re.sub(r" at 0x[0-9a-f]+(?=>$)", "", event.name)))
    return TraceRegion(event.name, role="device") if event.cat in _DEVICE_CATEGORIES else None


def _build_torch_layout(source: InputFile, store: EventStore, categories: set[str]) -> TraceLayout:
    """Kineto writes one file per process, with one more "process" for each GPU and for the session's span."""
    layout = TraceLayout(TORCH_PROFILER, list(map(_classify_torch_event, store.labels)))
    known = {*_TORCH_OPERATORS, *_TORCH_RUNTIME, *_TORCH_DERIVED, *_DEVICE_CATEGORIES, _TORCH_PYTHON, "Trace"}
    if unknown := sorted(categories - known):
        source.add_warning(f"Events of these categories are not known, and are omitted: {format_list(unknown)}.")
    processes = defaultdict[str, set[_Process]](set)
    for track, label in store.event_counts:
        processes[store.labels[label].cat].add(store.tracks[track][:2])
    hosts = set().union(*(processes[category] for category in _TORCH_OPERATORS)) or set().union(
        *(processes[category] for category in _TORCH_RUNTIME)
    )
    if len(hosts) > len({file_index for file_index, _ in hosts}):
        if len(store.envelopes) > 1 or processes["Trace"] or not set().union(*processes.values()) <= hosts:
            raise source.build_error("merges several processes' torch.profiler traces. Give the per-rank files.")
        _assign_ranks_by_process(source, store, layout)
        return layout
    ranks = _parse_torch_ranks(source, store.envelopes)
    for track, label in store.event_counts:
        # Kineto gives process 0 to the Python frames of the threads that ran no operator.
        is_stray = store.labels[label].cat == _TORCH_PYTHON and hosts and store.tracks[track][:2] not in hosts
        if layout.regions[label] and not is_stray:
            layout.ranks[store.tracks[track]] = ranks[store.tracks[track].file_index]
    bases_ns = [_find_integer(text, b"baseTimeNanoseconds") or 0 for text in store.envelopes]
    layout.clock_offsets_ns = {index: (base_ns - min(bases_ns)) % 2**61 for index, base_ns in enumerate(bases_ns)}
    return layout


def _parse_torch_ranks(source: InputFile, envelopes: list[bytes]) -> list[int]:
    sections = [text.partition(b'"distributedInfo"')[2] for text in envelopes]
    reported_ranks = [_find_integer(section, b"rank") for section in sections]
    if len(envelopes) > 1 and (None in reported_ranks or len(set(reported_ranks)) < len(envelopes)):
        names = format_list(path.name for path in source.sibling_offsets)
        raise source.build_error(f"holds torch.profiler traces that are not one per rank of one run. Give one: {names}")
    ranks = [source.check_rank_count(rank or 0) for rank in reported_ranks]
    if (world_size := max(_find_integer(section, b"world_size") or 0 for section in sections)) > len(ranks):
        source.mark_incomplete(f"has the traces of only {len(ranks):,} of {world_size:,} ranks")
    return ranks


def _find_integer(text: bytes, key: bytes) -> int | None:
    """The envelope is searched and not parsed, since Kineto writes users' metadata into it unescaped."""
    match = re.search(rb'"%s"\s*:\s*(\d{1,19})\b' % key, text)
    return int(match[1]) if match else None
