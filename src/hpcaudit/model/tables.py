"""The tables of a run. Times are seconds; null means not measured.

A thread's time is split by `phase` (one of `PHASES`) and by `context`, the set of regions that were open (0 for none).
The ids `context`, `region`, `location` and `path` are hashes of what they name, so they agree between ranks and shards.
Thread 0 is a rank's main thread. In a run read from another tool's file, a null `rank` is the sum over all ranks.
"""

import polars as pl

from hpcaudit.model.gpu import GPU_SCHEMAS

# `startup` lasts until MPI_Init returns, and so for the whole of a process without MPI. `paused` is MPI_Pcontrol(0).
PHASES = ("startup", "window", "shutdown", "paused")

# Profile entries for time that has no code address.
OFF_CPU, NOT_SAMPLED, PAUSED = "(off CPU)", "(not sampled)", "(paused by MPI_Pcontrol)"
# Reserved location IDs: no location, the root of incomplete stacks, and code outside any library.
NO_LOCATION, UNKNOWN_CALLERS, UNKNOWN_CODE = 0, 1, 2

_Id = pl.UInt64
_SCOPE = {"rank": pl.Int32, "thread": pl.Int32, "phase": pl.String, "context": _Id}
_COUNT, _REAL, _TEXT = pl.Int64, pl.Float64, pl.String

SCHEMAS: dict[str, dict[str, pl.DataType | type[pl.DataType]]] = {
    "ranks": {
        "rank": pl.Int32,
        "host": _TEXT,
        "pid": _COUNT,
        "file": _TEXT,  # the name of its rank file
        "ending": _TEXT,  # the exit reason: "exit", "exec", "abort", or null when the last record is a checkpoint
        "was_launched": pl.Boolean,  # by a launcher that assigned it a rank
        "loads_mpi": pl.Boolean,  # an MPI library is among its modules
        "uses_mpi": pl.Boolean,  # it was seen to initialise MPI
        "finalized": pl.Boolean,
        "start_unix_s": _REAL,
        "elapsed_s": _REAL,
        "user_s": _REAL,
        "system_s": _REAL,
        "peak_memory_bytes": _COUNT,
        "minor_faults": _COUNT,
        "major_faults": _COUNT,
        "voluntary_switches": _COUNT,
        "involuntary_switches": _COUNT,
    },
    # kind: "main", "openmp" or "pthread". Threads that ran one after another with one start routine share a row.
    "threads": {
        "rank": pl.Int32,
        "thread": pl.Int32,
        "kind": _TEXT,
        "location": _Id,  # of the start routine
        "cpus": pl.List(pl.Int32),
        "cpu_s": _REAL,
    },
    # `entries` counts how often the context's innermost region was entered.
    "scopes": {**_SCOPE, "entries": _COUNT, "elapsed_s": _REAL, "useful_s": _REAL, "mpi_s": _REAL},
    # Timed calls. `kind` is listed in probe/core/calls.h and probe/mpi/generate.py. A transfer of size class n
    # has 2**(n-1) <= bytes < 2**n. For file I/O, `sent_bytes` were written and `received_bytes` were read.
    "calls": {
        **_SCOPE,
        "call": _TEXT,
        "group": _TEXT,
        "kind": _TEXT,
        "location": _Id,
        "size_class": pl.Int32,
        "data_file": _TEXT,
        "calls": _COUNT,
        "time_s": _REAL,
        "min_s": _REAL,
        "max_s": _REAL,
        "transfers": _COUNT,
        "sent_bytes": _COUNT,
        "received_bytes": _COUNT,
    },
    # All of a thread's time. With a `name`, a row is a timed call made at the end of `path`, or time without a code
    # address, such as "(off CPU)"; without, it is sampled time in the code at the end of `path`.
    "profile": {**_SCOPE, "path": _Id, "name": _TEXT, "group": _TEXT, "self_s": _REAL},
    # The call-path tree; the root is path 0, which has no row.
    "paths": {"path": _Id, "parent": _Id, "location": _Id},
    # `function` is the real, non-inlined one; `file` and `line` are those of the innermost frame outside system
    # headers. `offset` is an address in the ELF file `module`, inside the instruction.
    "locations": {
        "location": _Id,
        "module": _TEXT,
        "offset": _COUNT,
        "function": _TEXT,
        "group": _TEXT,
        "file": _TEXT,
        "line": _COUNT,
    },
    # The frames at a location, from the real function (depth 0) to the innermost inlined one.
    "frames": {"location": _Id, "depth": pl.Int32, "function": _TEXT, "file": _TEXT, "line": _COUNT},
    # kind: "user" or "openmp". An OpenMP region has a location instead of a name.
    "regions": {
        "region": _Id,
        "kind": _TEXT,
        "name": _TEXT,
        "location": _Id,
        "overlapped": pl.Boolean,
        "unstopped": pl.Boolean,
        "unstarted": pl.Boolean,
    },
    "contexts": {"context": _Id, "region": _Id, "innermost": pl.Boolean},
    # Point-to-point and one-sided messages from `rank` to `peer`.
    "peers": {"rank": pl.Int32, "peer": pl.Int32, "messages": _COUNT, "sent_bytes": _COUNT},
    # The main thread's cumulative times at `time_s` after the rank's start.
    "activity": {
        "rank": pl.Int32,
        "time_s": _REAL,
        "mpi_s": _REAL,
        "openmp_s": _REAL,
        "io_s": _REAL,
        "cuda_s": _REAL,
        "memory_bytes": _COUNT,
    },
    # `value` was counted during `counted_s` of the scope's time outside timed calls. The events
    # "declared_flops" and "declared_bytes" are declared by the program, and have no `counted_s`.
    "counters": {**_SCOPE, "event": _TEXT, "value": _REAL, "counted_s": _REAL},
    # kind: "energy" (joules used during `span_s`) or "temperature" (the highest, in degrees Celsius).
    "sensors": {"host": _TEXT, "kind": _TEXT, "name": _TEXT, "value": _REAL, "span_s": _REAL},
    # `core` is the lowest CPU number of the physical core.
    "cpus": {"host": _TEXT, "cpu": pl.Int32, "core": pl.Int32, "numa_node": pl.Int32},
    # The probe's diagnostics: why something was not measured.
    "notes": {"rank": pl.Int32, "topic": _TEXT, "text": _TEXT},
    **GPU_SCHEMAS,
}
