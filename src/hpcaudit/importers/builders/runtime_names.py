"""Recognises calls to GPU runtimes by the names that other tools give them."""

import re

_GPU_CALL_KINDS = {
    "launch": r"Launch",
    "copy": r"Memcpy|Memset",
    "synchronise": r"Synchronize",
    "poll": r"(Stream|Event)Query",
    "allocate": r"Malloc|Alloc",
    "free": r"Free",
}


def classify_gpu_call(name: str) -> str | None:
    """Returns the group of a call to the CUDA or HIP API, or None for any other function."""
    if re.match(r"_*hip[A-Z]", name):
        return "HIP"
    return "CUDA" if re.match(r"_*cuda[A-Z]|cu(Launch|Mem|Ctx|Stream|Event|Module|Device|Graph|Init\b)", name) else None


def get_gpu_call_kind(name: str) -> str:
    """Returns the `kind` column of the `calls` table, as `model.gpu` defines it."""
    return next((kind for kind, pattern in _GPU_CALL_KINDS.items() if re.search(pattern, name)), "other")
