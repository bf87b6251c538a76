"""Fits the analysis into a login node's limits on processes and memory, and names the limit behind a failure."""

import contextlib
import os
import re
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Polars starts three pools of POLARS_MAX_THREADS threads. The rest is left for the user's other processes.
_TASKS_PER_POLARS_THREAD = 8
_ADDRESS_BYTES_PER_POLARS_THREAD = 1_000_000_000
# A limit above this many tasks per CPU, plus the base, leaves room for default thread pools and a busy session.
_AMPLE_TASKS_PER_CPU, _AMPLE_BASE_TASKS = 16, 1024
_M_ARENA_MAX = -8  # from malloc.h
_THREAD_ERROR = r"(?i)(spawn|start new|create)\S* (\w+ ){0,2}thread|pthread_create|temporarily unavailable|WouldBlock"
_MEMORY_ERROR = r"(?i)memory|alloc|map segment|mmap|cannot map|binary is missing|Killed|Segmentation fault|Aborted"


@dataclass(frozen=True)
class Limit:
    description: str
    available: int
    """In tasks (processes and threads) or bytes."""


@dataclass(frozen=True)
class ResourceLimits:
    """The tightest limit of each kind, or None if there is none that could matter."""

    tasks: Limit | None
    memory: Limit | None

    def explain_failure(self, error_text: str) -> str | None:
        """One line that names the limit, if `error_text` shows that a thread or an allocation failed."""
        limit = None
        if re.search(_THREAD_ERROR, error_text):
            limit = self.tasks or self.memory  # a thread's stack needs address space too
        elif re.search(_MEMORY_ERROR, error_text):
            limit = self.memory or self.tasks  # Polars aborts if it cannot start a thread
        return f"stopped by the limit of {limit.description}. Raise it, or use a compute node." if limit else None


def read_limits() -> ResourceLimits:
    tasks, memory = (
        min(limits, key=lambda limit: limit.available, default=None)
        for limits in (_read_task_limits(), _read_memory_limits())
    )
    return ResourceLimits(tasks, memory)


def limit_thread_pools(limits: ResourceLimits) -> None:
    """Call before NumPy and Polars are imported. By default, they and malloc reserve resources for every CPU."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # no analysis multiplies large matrices
    if not (limits.tasks or limits.memory):
        return
    requested = os.environ.get("POLARS_MAX_THREADS", "")
    thread_counts = [int(requested) if requested.isdecimal() else len(os.sched_getaffinity(0))]
    os.environ["_RJEM_MALLOC_CONF"] = "background_thread:false"
    if limits.tasks:
        thread_counts.append(limits.tasks.available // _TASKS_PER_POLARS_THREAD)
    if limits.memory:
        import ctypes

        thread_counts.append(limits.memory.available // _ADDRESS_BYTES_PER_POLARS_THREAD)
        # glibc reserves 64 MB of address space for each thread's arena, and jemalloc never unmaps by default.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
        os.environ["_RJEM_MALLOC_CONF"] += ",narenas:1,retain:false"
    os.environ["POLARS_MAX_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = str(max(1, min(thread_counts)))


def _read_task_limits() -> Iterator[Limit]:
    ample_count = _AMPLE_BASE_TASKS + _AMPLE_TASKS_PER_CPU * (os.cpu_count() or 1)
    max_count = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if 0 <= max_count < ample_count:
        yield Limit(f"{max_count} processes and threads (ulimit -u)", max_count - _count_user_tasks())
    for cgroup in _list_cgroups("pids"):
        with contextlib.suppress(OSError, ValueError):  # the file is missing, or says "max"
            max_count = int((cgroup / "pids.max").read_bytes())
            if (available := max_count - int((cgroup / "pids.current").read_bytes())) < ample_count:
                yield Limit(f"{max_count} processes and threads (cgroup pids.max)", available)


def _read_memory_limits() -> Iterator[Limit]:
    for kind, name in ((resource.RLIMIT_AS, "address space (ulimit -v)"), (resource.RLIMIT_DATA, "data (ulimit -d)")):
        if (max_bytes := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield Limit(f"{max_bytes / 1e6:,.0f} MB of {name}", max_bytes)


def _count_user_tasks() -> int:
    task_count = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (status := (process / "task").stat()).st_uid == os.getuid():
                task_count += status.st_nlink - 2  # one link for each thread's subdirectory
    return task_count


def _list_cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, in the v2 hierarchy and in the v1 hierarchy of `controller`."""
    with contextlib.suppress(OSError):
        for line in os.fsdecode(Path("/proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", controller):
                relative_path = Path(path.lstrip("/"))
                yield from (
                    Path("/sys/fs/cgroup", controllers, part) for part in (relative_path, *relative_path.parents)
                )
