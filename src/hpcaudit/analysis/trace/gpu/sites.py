"""The call sites that the GPU analysis adds to those of MPI, and the role of each."""

import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from hpcaudit.model.trace import CallSite
from hpcaudit.model.trace_scratch import Array


class SiteRole(IntEnum):
    MPI = 0
    THREAD_WAIT = 1  # A host thread blocks until another one wakes it.
    DEVICE_WORK = 2  # A kernel, copy or memset.
    DEVICE_COLLECTIVE = 3  # An NCCL or RCCL kernel.
    DEVICE_GAP = 4  # The time between two operations of a GPU stream.
    # The remaining roles are calls of the GPU runtime.
    DEVICE_SYNC = 5
    SYNC = 6  # Of one stream or event.
    POLL = 7
    FREE = 8
    BLOCKING_COPY = 9
    OTHER_CALL = 10


DEVICE_ROLES = (SiteRole.DEVICE_WORK, SiteRole.DEVICE_COLLECTIVE, SiteRole.DEVICE_GAP)
# The first pattern that matches the name of a CUDA or HIP call gives its role.
_CALL_PATTERNS = {
    SiteRole.DEVICE_SYNC: r"(Device|Thread|Ctx)Synchronize",
    SiteRole.SYNC: r"Synchronize",
    SiteRole.POLL: r"(Stream|Event)Query",
    SiteRole.FREE: r"Free(?!Async)",
    SiteRole.BLOCKING_COPY: r"Memcpy(?!.*Async)",
    SiteRole.OTHER_CALL: r"",
}


def classify_runtime_call(name: str) -> SiteRole:
    return next(role for role, pattern in _CALL_PATTERNS.items() if re.search(pattern, name))


class SiteTable:
    """Appends sites to `mpi_sites`, whose indices stay valid."""

    def __init__(self, mpi_sites: Sequence[CallSite]) -> None:
        self.sites, self._roles = list(mpi_sites), [SiteRole.MPI] * len(mpi_sites)
        self._indices: dict[tuple[CallSite, SiteRole], int] = {}

    def intern_site(self, site: CallSite, role: SiteRole) -> int:
        index = self._indices.setdefault((site, role), len(self.sites))
        if index == len(self.sites):
            self.sites.append(site)
            self._roles.append(role)
        return index

    def get_roles(self) -> Array:
        return np.array(self._roles, np.int8)
