"""The plan and counts files exchanged with the counting library. probe/counting/counting.h has the same layouts."""

import enum
import itertools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hpcaudit.roofline.counting.results import CacheModel
from hpcaudit.roofline.counting.rewriter import InstrumentedCopy
from hpcaudit.roofline.counting.x86 import LINES_PER_SAMPLE

LINE_BYTES = 64
_WAYS = 16
_MAX_CPUS = 4096


class InstallOutcome(enum.IntEnum):
    NOT_FOUND = 0
    INSTALLED = 1
    REFUSED = 2


@dataclass(frozen=True)
class ProcessCounts:
    totals: list[int]
    """Of each counter, over all processes."""
    observed: list[int]
    """The part of the totals that the cache model saw."""
    used: NDArray[np.bool_]
    """For each process and counter, whether the count is non-zero."""
    outcomes: NDArray[np.uint64]
    """For each process and function."""
    user_times_s: list[float]
    """The user CPU time of each process that counted anything."""
    corrupt_files: list[str]


def write_plan(directory: Path, copies: Sequence[InstrumentedCopy], model: CacheModel) -> None:
    caches = bytes(model.cache_of_cpu.get(cpu, 0) % 256 for cpu in range(_MAX_CPUS))
    sets = math.ceil(model.capacity_bytes / (LINE_BYTES * LINES_PER_SAMPLE * _WAYS))
    header = struct.pack(
        "<8s6I", b"HAPLAN01", _compute_counter_count(copies), len(copies), model.is_continuous, max(caches) + 1, sets, 0
    )
    with (directory / "plan").open("wb") as file:
        file.write(header + caches)
        for copy in copies:
            words = [len(copy.original), len(copy.code), len(copy.patches), len(copy.fixups)]
            words += [*itertools.chain.from_iterable(copy.patches), *copy.fixups]
            record = struct.pack(f"<Q{len(words)}I", copy.span.start, *words) + copy.original + copy.code
            file.write(record + bytes(-len(record) % 8))


def read_counts(directory: Path, copies: Sequence[InstrumentedCopy]) -> ProcessCounts:
    counter_words = 2 * _compute_counter_count(copies)
    rows, corrupt_files = [], []
    for path in sorted(directory.glob("*.counts")):
        contents = path.read_bytes()
        if contents.startswith(b"HACOUT02") and len(contents) == 8 * (2 + counter_words + len(copies)):
            rows.append(np.frombuffer(contents, np.uint64, offset=8))
        else:
            corrupt_files.append(path.name)
    table = np.array(rows, np.uint64).reshape(len(rows), 1 + counter_words + len(copies))
    user_us, table = table[:, 0], table[:, 1:]
    used = table[:, :counter_words:2] > 0
    user_times_s = (user_us[used.any(axis=1)] / 1e6).tolist()
    sums = table[:, :counter_words].sum(axis=0).tolist()
    return ProcessCounts(sums[::2], sums[1::2], used, table[:, counter_words:], user_times_s, corrupt_files)


def _compute_counter_count(copies: Sequence[InstrumentedCopy]) -> int:
    return 1 + max(
        (max(counter.index, counter.transfers or 0) for copy in copies for counter in copy.counters), default=0
    )
