"""The probe's entry in LD_PRELOAD, chosen so that programs which cannot load the probe still start."""

import os
import struct
from pathlib import Path

_AT_PLATFORM = 15


def get_preload_entry(probe_path: str) -> str:
    """glibc replaces `$PLATFORM` by the process's architecture, and musl leaves it as it is.

    So a 64-bit glibc program gets the probe, and a 32-bit or musl program gets a stub (see probe/build.py).
    The loader takes the value from the kernel, and some sandboxes do not provide it.
    """
    probe = Path(probe_path)
    auxiliary_vector = dict(struct.iter_unpack("LL", Path("/proc/self/auxv").read_bytes()))
    if _AT_PLATFORM in auxiliary_vector and (probe.parent / os.uname().machine).is_dir():
        return f"{probe.parent}/$PLATFORM/{probe.name}"
    return probe_path
