"""Generates the C statements with which each MPI wrapper records its operations in the trace; see messages.h."""

import re
from collections.abc import Mapping
from typing import Any

# The ordering between ranks that a collective with data implies. The other collectives imply none.
_SYNCHRONISATION_KINDS = {
    "OPERATION_BARRIER": "barrier|allreduce|allgather|alltoall|reduce_scatter_block",
    "OPERATION_FROM_ROOT": "bcast|scatterv?",
    "OPERATION_TO_ROOT": "reduce|gatherv?",
}
# These are not collective over one parent communicator.
_WITHOUT_PARENT = "comm_create_(from_)?group|intercomm_create.*|comm_(spawn.*|accept|connect|join)"
_FILE_COLLECTIVES = "file_(i?(read|write).*_(all|ordered)|sync|preallocate|set_.*|seek_shared)"
_NO_DATA = "(struct traffic){0}"


def generate_trace_statements(name: str, kind: str, parameters: Mapping[str, Any]) -> list[str]:
    request = "request" if "request" in parameters else "0"
    if "dest" in parameters or "source" in parameters:
        return _generate_point_to_point(name, parameters, request)
    if kind in ("collective", "icollective"):
        shape, root = re.sub("^i|_init$", "", name), "root" if "root" in parameters else "-1"
        operation = next(
            (key for key, shapes in _SYNCHRONISATION_KINDS.items() if re.fullmatch(shapes, shape)),
            "OPERATION_COLLECTIVE",
        )
        if name.endswith("_init"):
            return [f"trace_persistent_collective(entry, {operation}, comm, {root});"]
        if shape == "gatherv":  # The root need not wait for a rank whose count is 0.
            operation = f"transfer.traffic.received_bytes ? OPERATION_COLLECTIVE : {operation}"
        return [
            f"trace_collective(thread, {operation}, get_traced_communicator(comm), {root}, "
            f"transfer.traffic, {request});"
        ]
    if name == "cancel":
        return ["trace_cancel(request);"]
    if name == "win_fence":
        return [f"trace_collective(thread, OPERATION_COLLECTIVE, get_traced_window(win), -1, {_NO_DATA}, 0);"]
    if re.fullmatch(_FILE_COLLECTIVES, name):
        return [
            f"trace_collective(thread, OPERATION_COLLECTIVE, get_traced_file(fh), -1, transfer.traffic, {request});"
        ]
    return _generate_creation(name, parameters, request)


def _generate_point_to_point(name: str, parameters: Mapping[str, Any], request: str) -> list[str]:
    send = "OPERATION_SYNCHRONOUS_SEND" if "ssend" in name else "OPERATION_SEND"
    send_tag, receive_tag = ("sendtag", "recvtag") if "sendtag" in parameters else ("tag", "tag")
    if name.endswith("_init"):
        side = "dest" if "dest" in parameters else "source"
        return [
            f"trace_persistent_message(entry, {'OPERATION_RECEIVE' if 'recv' in name else send}, comm, {side}, tag);"
        ]
    if name.startswith("isendrecv"):
        return ["trace_exchange(thread, comm, dest, sendtag, transfer.traffic.sent_bytes, source, recvtag, request);"]
    statements = []
    if "dest" in parameters:
        statements.append(
            f"trace_send(thread, {send}, comm, dest, {send_tag}, transfer.traffic.sent_bytes, {request});"
        )
    if "source" in parameters:
        # MPI_Mprobe takes its message out of the channel, as a receive does.
        receive = "OPERATION_PROBE" if name in ("probe", "iprobe") else "OPERATION_RECEIVE"
        status, condition = "status" if "status" in parameters else "0", "if (*(int *)flag) " * ("flag" in parameters)
        statements.append(
            f"{condition}entry = trace_receive(thread, {receive}, comm, source, {receive_tag}, {status}, {request});"
        )
    return statements


def _generate_creation(name: str, parameters: Mapping[str, Any], request: str) -> list[str]:
    def find_parameter(direction: str, kind: str) -> str | None:
        matching = (
            key
            for key, parameter in parameters.items()
            if (parameter.direction.name, parameter.kind.name) == (direction, kind)
        )
        return next(matching, None)

    communicator, window, parent = (
        find_parameter("OUT", "COMMUNICATOR"),
        find_parameter("OUT", "WINDOW"),
        find_parameter("IN", "COMMUNICATOR"),
    )
    created = f"trace_new_window(parent, {window});" if window else f"trace_new_communicator(parent, {communicator});"
    if name == "file_open":
        created = "trace_new_file(parent, fh);"
    elif not communicator and not window:
        return []
    if re.fullmatch(_WITHOUT_PARENT, name):
        return [f"trace_new_communicator(NULL, {communicator});"]
    return [
        f"struct traced_communicator *parent = get_traced_communicator({parent});",
        f"trace_collective(thread, OPERATION_COLLECTIVE, parent, -1, {_NO_DATA}, {request});",
        created,
    ]
