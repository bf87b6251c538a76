"""Writes the MPI wrappers, from the standard's own list of procedures.

A wrapper forwards its arguments as pointer-sized words. `_build_body` says what each procedure transfers, in terms of
the standard's parameter names and the helpers in wrapping.h.
"""

import re
import runpy
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pympistandard

# By path, because the build runs this before the package exists.
_generate_trace_statements = runpy.run_path(str(Path(__file__).parents[1] / "trace" / "generate.py"))[
    "generate_trace_statements"
]

_PATTERNS = "bcast|reduce|allreduce|scan|exscan|gather|scatter|allgather|alltoall|reduce_scatter"
_COLLECTIVE = rf"(barrier|(neighbor_)?({_PATTERNS})(v|w|_block)?)"

# Every procedure that communicates, waits or does I/O, by kind. The first match decides.
_KINDS = {
    "collective": _COLLECTIVE,
    "icollective": rf"i{_COLLECTIVE}|{_COLLECTIVE}_init",
    "send": r"i?[bsr]?send|[bsrp]?send_init|i?sendrecv(_replace)?|start(all)?|pready.*",
    "receive": r"i?m?recv|p?recv_init",
    "wait": r"wait.*|m?probe|cancel|request_free|buffer_detach|.*_detach_buffer|.*flush_buffer|buffer_i?flush",
    "poll": r"test(all|any|some)?|im?probe|parrived|request_get_status.*",
    "rma": r"r?(put|get|accumulate|get_accumulate)|fetch_and_op|compare_and_swap"
    r"|win_(fence|start|complete|post|wait|test|sync|(un)?lock.*|flush.*)",
    "io": r"file_(open|close|delete|sync|preallocate|i?read.*|i?write.*|seek.*|get_size|set_(size|view|atomicity))",
    "setup": r"init(_thread)?|finalize|abort|pcontrol|session_(init|finalize)|(cart|graph)_create|cart_sub"
    r"|dist_graph_create.*|intercomm_.*|comm_(i?dup.*|split.*|spawn.*|create(_group|_from_group)?)"
    r"|comm_(free|accept|connect|disconnect|join)|win_(allocate.*|create(_dynamic)?|free)",
}

# The `completed` and `indices` arguments of completion_end.
_COMPLETIONS = {
    "wait": "1, NULL",
    "test": "!error && *(int *)flag, NULL",
    "waitall": "count, NULL",
    "testall": "!error && *(int *)flag ? (int)count : 0, NULL",
    "waitany": "1, (int *)index",
    "testany": "!error && *(int *)flag, (int *)index",
    "waitsome": "error ? 0 : *(int *)outcount, (int *)array_of_indices",
    "testsome": "error ? 0 : *(int *)outcount, (int *)array_of_indices",
}

_SPAWN_CLEANUP = "struct spawn_arguments spawn __attribute__((cleanup(release_spawn_arguments), unused))"
# The statements that run before and after a call, even if it is not timed.
_LIFE_CYCLE = {
    "init": ("mpi_before_init(caller);", "mpi_after_init();"),
    "init_thread": ("mpi_before_init(caller);", "mpi_after_init();"),
    "session_init": ("mpi_before_init(caller);", "mpi_after_session_init(session);"),
    "comm_create_from_group": ("", "mpi_after_create_from_group();"),
    "session_finalize": ("mpi_before_session_finalize(session);", "mpi_after_session_finalize();"),
    "comm_spawn": (f"{_SPAWN_CLEANUP} = redirect_spawn(&command, &argv, root, comm);", ""),
    "comm_spawn_multiple": (
        f"{_SPAWN_CLEANUP} = redirect_spawn_multiple(count, &array_of_commands, &array_of_argv, root, comm);",
        "",
    ),
    "finalize": ("mpi_before_finalize();", "mpi_after_finalize();"),
    "abort": ("mpi_before_abort(caller);", ""),
    "pcontrol": ("", "mpi_control_profiling(level);"),
    "request_free": ("invalidate_request(request);", ""),
    "comm_free": ("invalidate_communicator(comm);", ""),
    "comm_disconnect": ("invalidate_communicator(comm);", ""),
    "win_free": ("invalidate_communicator(win);", ""),
}


@dataclass
class _WrapperBody:
    """C statements, in the order in which they run. `transfer` is the call's `struct transfer`."""

    always_before: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    on_success: list[str] = field(default_factory=list)
    traced: list[str] = field(default_factory=list)
    always_on_success: list[str] = field(default_factory=list)


class _CSignature:
    """The parameters of a procedure's plain or large-count form."""

    def __init__(self, expression: Any) -> None:
        self.name: str = expression.name
        self.parameters = {
            parameter.name: parameter for parameter in expression.parameters if parameter.kind.name != "VARARGS"
        }

    def __contains__(self, name: str) -> bool:
        return name in self.parameters

    def find_parameter(self, *names: str) -> str:
        return next(name for name in names if name in self)

    def format_integer(self, *names: str) -> str:
        name = self.find_parameter(*names)
        return f"(int){name}" if self.parameters[name].type == "int" else name

    def format_blocks(self, side: str) -> str:
        """A `struct blocks`. Reductions and broadcasts have one count and one type for both sides."""
        buffer = self.find_parameter(f"{side}buf", "buffer")
        count = self.find_parameter(f"{side}count", f"{side}counts", "count", "recvcount", "recvcounts")
        datatype = self.find_parameter(f"{side}type", f"{side}types", "datatype")
        count_bytes = 0 if not count.endswith("s") else 4 if self.parameters[count].type == "int" else 8
        count = count if count_bytes else self.format_integer(count)
        return f"&(struct blocks){{{buffer}, {count}, {datatype}, {count_bytes}, {int(datatype.endswith('s'))}}}"


def _use_status(body: _WrapperBody) -> None:
    body.before += ["struct private_status private;", "status = ensure_status(status, &private);"]


def _add_point_to_point(name: str, call: _CSignature, body: _WrapperBody) -> None:
    partitions = "(int)partitions * " if "partitions" in call else ""
    if "dest" in call:
        count, datatype = call.format_integer("sendcount", "count"), call.find_parameter("sendtype", "datatype")
        body.on_success.append(f"add_send(&transfer, {partitions}{count}, {datatype}, dest, comm);")
    if "recv" not in name:
        return
    if "status" in call:
        _use_status(body)
        body.on_success.append("transfer.traffic.received_bytes = get_received_bytes((void *)status);")
    elif partitions or "dest" in call:  # libraries leave the status of these unfilled
        count, datatype = call.format_integer("recvcount", "count"), call.find_parameter("recvtype", "datatype")
        body.on_success.append(f"add_fetch(&transfer, {partitions}{count}, {datatype}, source);")
    else:
        body.on_success.append(f"transfer.will_receive = {'(int)source != mpi.proc_null' if 'source' in call else 1};")


def _add_collective(name: str, call: _CSignature, body: _WrapperBody) -> None:
    shape = re.sub(r"^i|(v|w|_block)?(_init)?$", "", name)
    if shape != "barrier":
        pattern = "ALLREDUCE" if shape == "scan" else shape.upper()
        arguments = [pattern, *map(call.format_blocks, ("send", "recv")), "root" if "root" in call else "0", "comm"]
        body.on_success.append(f"transfer.traffic = compute_collective_traffic({', '.join(arguments)});")


def _add_one_sided(name: str, call: _CSignature, body: _WrapperBody) -> None:
    if "origin_addr" not in call:
        return
    if "origin_count" in call:
        origin = result = f"{call.format_integer('origin_count')}, origin_datatype"
    else:
        origin, result = f"{2 if 'compare_addr' in call else 1}, datatype", "1, datatype"
    if "result_count" in call:
        result = f"{call.format_integer('result_count')}, result_datatype"
    if not name.endswith("get"):
        condition = "if (normalize_handle(op) != mpi.no_op) " if "op" in call else ""
        body.on_success.append(f"{condition}add_put(&transfer, {origin}, target_rank, win);")
    if name.endswith("get") or "result_addr" in call:
        body.on_success.append(f"add_fetch(&transfer, {result}, target_rank);")


def _add_file_access(name: str, call: _CSignature, body: _WrapperBody) -> None:
    if name == "file_open":
        body.on_success.append("transfer.traffic.file = register_file(*(word *)fh, (char *)filename);")
    elif name == "file_close":
        body.before.append(
            "if (fh) transfer.traffic.file = get_mpi_file_index(*(word *)fh), invalidate_handle(*(word *)fh);"
        )
    elif "fh" in call:
        body.before.append("transfer.traffic.file = get_mpi_file_index(fh);")
    if "count" not in call:
        return
    requested_bytes = f"compute_bytes({call.format_integer('count')}, datatype)"
    if "read" in name and "status" in call:  # the file may end early
        _use_status(body)
        body.on_success.append("add_file_transfer(&transfer, READS, get_received_bytes((void *)status));")
    else:
        body.on_success.append(
            f"add_file_transfer(&transfer, {'READS' if 'read' in name else 'WRITES'}, {requested_bytes});"
        )


def _build_body(name: str, kind: str, call: _CSignature) -> _WrapperBody:
    always_before, always_on_success = _LIFE_CYCLE.get(name, ("", ""))
    body = _WrapperBody(always_before=[always_before], always_on_success=[always_on_success])
    if name in _COMPLETIONS or name in ("start", "startall"):
        requests = (
            "1, request" if "request" in call else f"{call.find_parameter('count', 'incount')}, array_of_requests"
        )
        if name in _COMPLETIONS:
            statuses = call.find_parameter("status", "array_of_statuses")
            body.before.append(f"struct completion completion = completion_begin(thread, {requests}, &{statuses});")
            body.after.append(f"completion_end(&completion, error, {_COMPLETIONS[name]});")
        else:
            body.on_success.append(f"start_persistent_requests(thread, call, {requests});")
    elif kind in ("send", "receive"):
        _add_point_to_point(name, call, body)
    elif kind in ("collective", "icollective"):
        _add_collective(name, call, body)
    elif kind == "rma":
        _add_one_sided(name, call, body)
    elif kind == "io":
        _add_file_access(name, call, body)
    if name.endswith("_init") and "request" in call:
        body.on_success += ["entry = register_persistent_request(request, &transfer);", "transfer = EMPTY_TRANSFER;"]
    if "probe" in name:
        body.before += [
            "struct private_status private;",
            "if (thread->tracer) status = ensure_status(status, &private);",
        ]
    body.traced = _generate_trace_statements(name, kind, call.parameters)
    for parameter in call.parameters.values():
        is_new = parameter.kind.name in ("COMMUNICATOR", "WINDOW") and parameter.direction.name == "OUT"
        if is_new and "request" not in call:
            body.on_success.append(f"invalidate_communicator({parameter.name});")
            body.always_on_success.append(f"if (!thread) invalidate_communicator({parameter.name});")
    return body


def _generate_c_wrappers(name: str, kind: str, base_name: str, call: _CSignature) -> str:
    body = _build_body(name, kind, call)
    names = [*call.parameters, *(["extra_1", "extra_2", "extra_3"] if name == "pcontrol" else [])]
    arguments, parameters = ", ".join(names), ", ".join(f"word {argument}" for argument in names)
    request = "request" if "request" in call else "0"
    text = f"""
INLINE int measure_{call.name}({", ".join(filter(None, [parameters, f"int (*real)({parameters or 'void'})"]))},
                               uintptr_t caller, bool is_pmpi_name) {{
    const enum call call = CALL_{base_name};
    {" ".join(body.always_before)}
    struct thread *thread = mpi_begin(call, caller, is_pmpi_name);
    int error;
    if (likely(thread)) {{
        struct transfer transfer = EMPTY_TRANSFER;
        struct handle_entry *entry = NULL;
        {" ".join(body.before)}
        error = real({arguments});
        {" ".join(body.after)}
        if (!error) {{ {" ".join(body.on_success)} }}
        if (!error && unlikely(thread->tracer)) {{ {" ".join(body.traced)} }}
        struct site *site = mpi_end(thread, call, &transfer);
        if (transfer.will_receive) register_pending_receive({request}, entry, site);
    }} else {{
        error = real({arguments});
    }}
    if (!error) {{ {" ".join(body.always_on_success)} }}
    return error;
}}"""
    for symbol in (call.name, f"P{call.name}"):
        text += f"""
EXPORT int wrap_{symbol}({parameters or "void"}) {{
    FIND_REAL({symbol});
    return measure_{call.name}({", ".join([*names, "real", "CALLER", str(int(symbol != call.name))])});
}}
EXPORT_HIDDEN({symbol})"""
    return text


def _generate_fortran_wrappers(procedure: Any) -> Iterator[str]:
    """These only store the return address. The C wrapper that the binding calls does the measuring."""
    base_name, parameters = procedure.express.iso_c.name, procedure.express.f08.parameters
    hidden_lengths = sum("STRING" in parameter.kind.name for parameter in parameters)
    names = [f"a{index}" for index in range(len(parameters) + hidden_lengths)]
    lower = base_name.lower()
    symbols = [base_name.upper(), lower, f"{lower}_", f"{lower}__", f"{lower}_f08_", f"{lower}_f08ts_"]
    if procedure.has_embiggenment():
        # The standard's names, then those of MPICH 4.0 and 4.1.
        symbols += [f"{lower}_c_f08_", f"{lower}_c_f08ts_", f"{lower}_f08_large_", f"{lower}_f08ts_large_"]
    if any(parameter.kind.name == "BUFFER" for parameter in parameters):
        symbols.append(f"{lower}_fts_")  # `use mpi` with assumed-rank buffers
    if lower.startswith("mpi_win_allocate"):
        symbols.append(f"{lower}_cptr_")
    for symbol in symbols:
        yield f"""
EXPORT word wrap_{symbol}({", ".join(f"word {name}" for name in names)}) {{
    FIND_REAL({symbol});
    struct thread *thread = fortran_begin(CALL_{base_name}, CALLER);
    word result = real({", ".join(names)});
    fortran_end(thread);
    return result;
}}
EXPORT_HIDDEN({symbol})"""


def generate(directory: Path) -> list[Path]:
    """Writes `mpi_calls.h` and the wrappers into `directory`, and returns the C files."""
    pympistandard.use_api_version(1)
    calls, c_layer = [], []
    fortran_layer: list[str] = []
    for procedure in sorted(pympistandard.all_iso_c_procedures(), key=lambda procedure: procedure.name):
        name, base_name = procedure.name.removeprefix("mpi_"), procedure.express.iso_c.name
        kind = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), None)
        if kind is None:
            continue
        calls.append(f"X({base_name}, MPI, {kind})")
        forms = [procedure.express.iso_c, *([procedure.express.embiggen.iso_c] if procedure.has_embiggenment() else [])]
        c_layer += [_generate_c_wrappers(name, kind, base_name, _CSignature(form)) for form in forms]
        fortran_layer += _generate_fortran_wrappers(procedure)
    (directory / "mpi_calls.h").write_text("#define MPI_CALLS(X) \\\n" + " \\\n".join(calls) + "\n")
    sources = {"mpi_c_0.c": c_layer[::2], "mpi_c_1.c": c_layer[1::2], "mpi_fortran.c": fortran_layer}
    for file_name, wrappers in sources.items():
        (directory / file_name).write_text('#include "mpi/wrapping.h"\n' + "\n".join(wrappers) + "\n")
    return [directory / file_name for file_name in sources]
