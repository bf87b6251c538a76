"""Parses one of TAU's `profile.NODE.CONTEXT.THREAD` files, whose times are microseconds."""

import html
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from hpcaudit.importers.builders.mpi_names import normalise_mpi_name
from hpcaudit.importers.builders.runtime_names import classify_gpu_call
from hpcaudit.importers.parsing.input_file import InputFile

_TIMER = re.compile(r'\s*"(.*)"\s+(\S+)\s+\S+\s+(\S+)\s+(\S+)\s+\S+\s+GROUP="(.*)"\s*')
_SOURCE_LOCATION = re.compile(r"\s\[\{[^{}]*\}\s*\{[^\]]*\]")
_ATTRIBUTE = re.compile(r"<name>([^<]*)</name>\s*<value>([^<]*)</value>")
_WALL_CLOCK_METRIC = re.compile(r"(TAUGPU_)?TIME|GET_TIME_OF_DAY|CLOCK_GET_TIME|\w+_TIMERS|\w*(WALL_CLOCK_|_W)TIME")
_WAIT_TIMER = re.compile(
    r"OpenMP_(Sync_Region|\w*Barrier|\w*WAIT|IDLE)|barrier enter/exit|pthread_(join|barrier|cond)", re.IGNORECASE
)
# These timers repeat time that a plain timer has counted: by parameter, by call site, or by sampling.
_DUPLICATE_TIMER = re.compile(r"\[(SAMPLE|CONTEXT|UNWIND|SUMMARY|CALLSITE)\]|\[ <.*> = <")
_GPU_METADATA = re.compile(r"(CUDA|OpenCL|OpenACC) (Device|Stream)|ROCM_(GPU|QUEUE)_ID|L0_(GPU|QUEUE)_ID")


class TimerName(NamedTuple):
    name: str
    group: str


@dataclass(frozen=True)
class TauTimer:
    stack: tuple[TimerName, ...]
    calls: int | None
    self_s: float
    total_s: float


@dataclass(frozen=True)
class ThreadProfile:
    metadata: dict[str, str]
    flat_timers: list[TauTimer]
    path_timers: list[TauTimer]

    @property
    def is_gpu_stream(self) -> bool:
        """TAU stores the activity of each GPU stream as a virtual thread."""
        return any(map(_GPU_METADATA.fullmatch, self.metadata))

    @property
    def interval_s(self) -> tuple[float, float] | None:
        """The Unix times of the start and the end of the measurement."""
        start, end = (self.metadata.get(f"{key} Timestamp", "") for key in ("Starting", "Ending"))
        return (int(start) / 1e6, int(end) / 1e6) if re.fullmatch(r"[0-9]{16} [0-9]{16}", f"{start} {end}") else None

    def sum_exclusive_s(self, *groups: str) -> float:
        return sum(timer.self_s for timer in self.flat_timers if not groups or timer.stack[0].group in groups)

    def sum_inclusive_s(self, *names: str) -> float:
        return sum(timer.total_s for timer in self.flat_timers if timer.stack[0].name in names)


def read_thread_profile(source: InputFile) -> ThreadProfile | None:
    lines = [line for line in source.read_text().split("\n") if line.strip()]
    header = re.match(r"\s*(\d{1,12})\s+templated_functions(?:_MULTI_(\S+))?", lines[0]) if lines else None
    if not header:
        source.mark_incomplete("is empty or corrupt")
        return None
    if header[2] and not _WALL_CLOCK_METRIC.fullmatch(header[2]):
        raise source.build_error(f"measures {header[2]} and not wall-clock time. Give the directory MULTI__TIME.")
    rows = [match.groups() for match in map(_TIMER.fullmatch, lines) if match]
    timer_count = int(header[1])
    if len(rows) < timer_count:
        source.mark_incomplete(f"has {len(rows):,} of its {timer_count:,} timers")
    metadata = {key: html.unescape(value) for key, value in _ATTRIBUTE.findall("".join(lines[1:2]))}
    profile = ThreadProfile(metadata, [], [])
    for label, calls, exclusive, inclusive, groups in rows:
        if _DUPLICATE_TIMER.search(label) or "TAU_PARAM" in groups:
            continue
        stack = tuple(map(_parse_timer_name, label.split(" => ")))
        name = stack[-1].name
        self_us, total_us = (source.parse_metric(text, f"the time of {name}") for text in (exclusive, inclusive))
        if self_us is not None and total_us is not None:
            timer = TauTimer(stack, source.parse_count(calls, f"the calls of {name}"), self_us / 1e6, total_us / 1e6)
            (profile.path_timers if len(stack) > 1 else profile.flat_timers).append(timer)
    return profile if profile.flat_timers else None


@lru_cache(maxsize=65536)
def _parse_timer_name(label: str) -> TimerName:
    name = _SOURCE_LOCATION.sub("", label).replace("[THROTTLED]", "").strip()
    if call := normalise_mpi_name(name):
        return TimerName(call, "MPI")
    if name == "MPI Collective Sync":
        return TimerName(name, "MPI_SYNC")
    if _WAIT_TIMER.search(name):
        return TimerName(name, "PTHREAD" if name.startswith("pthread") else "OMP")
    # A C prototype, such as "int main(int, char **) C".
    prototype = re.fullmatch(r"[\w *]+[ *](\w+)\([^()]*\) C", name)
    name = prototype[1] if prototype else name
    return TimerName(name, classify_gpu_call(name) or "USER")
