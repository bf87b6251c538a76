"""Recognises and classifies MPI calls by the names that other tools give them."""

import re
from functools import lru_cache

from hpcaudit.model.trace import OperationKind

INIT_CALLS, FINALIZE_CALL = ("MPI_Init", "MPI_Init_thread"), "MPI_Finalize"

# Matches the C name, the Fortran symbol names, and a whole C prototype.
_CALL = re.compile(r"(?:(?:int|void|double) +)?p?mpi_([a-z][a-z0-9_]*?)(?:_f08)?_* *(?:\(.*\)(?: C)?)?", re.IGNORECASE)
_COLLECTIVES = {
    OperationKind.BARRIER: "barrier|allreduce|allgather|alltoall|reduce_scatter(_block)?",
    OperationKind.FROM_ROOT: "bcast|scatterv?",
    OperationKind.TO_ROOT: "reduce|gatherv?",
    OperationKind.COLLECTIVE: "allgatherv|alltoall[vw]|(ex)?scan|neighbor_all\\w+",
}
_KINDS = {
    "collective": "|".join(_COLLECTIVES.values()),
    "icollective": f"i({'|'.join(_COLLECTIVES.values())})",
    "send": "i?[bsr]?send|i?sendrecv(_replace)?|start(all)?",
    "receive": "i?m?recv",
    "wait": "wait(all|any|some)?",
    "io": "file_\\w+",
}
# User routines may also start with "mpi_", so a name in a non-C spelling must match a known MPI call.
_OTHER_CALLS = (
    r"init(_thread|ialized)?|finalized?|abort|wtime|wtick|test(all|any|some)?|i?m?probe|put|get|accumulate|cancel|"
    r"(un)?pack|[bsr]?send_init|recv_init|(comm|cart|graph|dist_graph|group|type|win|info|op|get|request|dims)_\w+"
)


@lru_cache(maxsize=4096)
def normalise_mpi_name(name: str) -> str | None:
    """Returns the C spelling of `name`, or None if it is not an MPI call."""
    match = _CALL.fullmatch(name.strip())
    if not match:
        return None
    stem = match[1]
    is_known = stem == stem.capitalize() or re.fullmatch("|".join([*_KINDS.values(), _OTHER_CALLS]), stem.lower())
    return f"MPI_{stem.capitalize()}" if is_known else None


@lru_cache(maxsize=4096)
def get_call_kind(call: str) -> str:
    """Returns the `kind` column of the `calls` table for `call`."""
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, _get_stem(call))), "other")


def get_operation_kind(call: str) -> OperationKind:
    """Returns the kind of the operation that a collective or a synchronous send posts."""
    if _get_stem(call) in ("ssend", "issend"):
        return OperationKind.SYNCHRONOUS_SEND
    return next(
        (kind for kind, pattern in _COLLECTIVES.items() if re.fullmatch(f"i?({pattern})", _get_stem(call))),
        OperationKind.COLLECTIVE,
    )


def _get_stem(call: str) -> str:
    return call.removeprefix("MPI_").removesuffix("_c").lower()
