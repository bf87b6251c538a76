"""Groups the NCCL and RCCL kernels of all devices into collectives."""

from collections import Counter

import numpy as np

from hpcaudit.model.trace import Communicator
from hpcaudit.model.trace_scratch import Array

# `device` is unique across ranks. Only kernels with equal `site` and `communicator` can be members of one collective.
COLLECTIVE_KERNEL = np.dtype([(name, "i8") for name in ("start_ns", "end_ns", "device", "site", "communicator")])


def group_collectives(kernels: Array, communicators: list[Communicator]) -> tuple[Array, Array]:
    """The communicator and sequence number of each kernel. Appends one communicator for each size of collective.

    A kernel spins until its peers have started, so the members of a collective overlap in time, one on each device.
    Unlike counting, this also works if the trace lacks the start of the run.
    """
    order = np.lexsort((kernels["start_ns"], kernels["site"], kernels["communicator"]))
    groups, group, key, first_end_ns, devices = np.zeros(len(kernels), np.int64), -1, None, 0, set[int]()
    for index, (start_ns, end_ns, device, *kernel_key) in zip(order.tolist(), kernels[order].tolist(), strict=True):
        if kernel_key != key or device in devices or start_ns > first_end_ns:
            group, key, first_end_ns, devices = group + 1, kernel_key, end_ns, set()
        groups[index], first_end_ns = group, min(first_end_ns, end_ns)
        devices.add(device)

    sizes = np.bincount(groups)
    communicator_indices, sequence_numbers = np.zeros((2, len(sizes)), np.int32)
    for size, count in Counter(sizes.tolist()).items():
        communicator_indices[sizes == size], sequence_numbers[sizes == size] = len(communicators), np.arange(count)
        communicators.append(Communicator(size, ()))
    return communicator_indices[groups], sequence_numbers[groups]
