"""Decides when a run's rank files are packed: only once no process can still be writing them."""

import contextlib
import os
import time
from collections.abc import Collection
from pathlib import Path

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.manifest import Manifest
from hpcaudit.storage.packing import pack_files
from hpcaudit.storage.rank_discovery import Discovery
from hpcaudit.storage.raw_files import RawFile
from hpcaudit.storage.table_cache import remove_stale_caches

# With its table cache and symbols, a directory with this many rank files and marker files holds at most 100 files.
_MAX_LOOSE_FILES = 70
# A live process writes a checkpoint after at most 1/40 of its age (probe/output/writer.c). The margin allows for slow
# disks, and for the clock skew of a file server.
_IDLE_FRACTION, _MIN_IDLE_S = 0.05, 120


def pack_if_due(
    cache: Path, raw_files: Collection[RawFile], discovery: Discovery, manifest: Manifest | None, *, force: bool
) -> None:
    """Packs the run directory that contains `cache` if the run has ended and has many files.

    If `force` is true, packs any number of files, and takes idle files as proof that the run has ended. Otherwise
    they are not proof, because a suspended job is idle too.
    """
    directory = cache.parent
    last_write_s = max(file.state.modified_ns for file in raw_files) / 1e9
    remaining_idle_s = last_write_s + _MIN_IDLE_S + _IDLE_FRACTION * discovery.max_lifetime_s - time.time()
    if manifest is None:
        has_ended = discovery.has_ended
    else:
        has_ended = manifest.exit_code is not None and (discovery.has_ended or remaining_idle_s <= 0)
    if not force:
        if has_ended and _count_loose_files(directory) > _MAX_LOOSE_FILES and directory.stat().st_uid == os.geteuid():
            with contextlib.suppress(OSError, HpcauditError):  # the report does not depend on it
                _pack_run(cache, raw_files)
        return
    if not has_ended and remaining_idle_s > 0:
        raise HpcauditError(
            f"{directory} may still be written to, so it is not packed. "
            f"If its job is over, try again in {remaining_idle_s / 60 + 0.5:.0f} min."
        )
    try:
        _pack_run(cache, raw_files)
    except OSError as error:
        raise HpcauditError(f"cannot pack {directory}: {error.strerror or error}. No record was lost.") from error


def _count_loose_files(directory: Path) -> int:
    return sum(path.suffix == ".rank" or path.name.startswith(".") for path in directory.iterdir())


def _pack_run(cache: Path, raw_files: Collection[RawFile]) -> None:
    pack_files(cache.parent, [file.state for file in raw_files if not file.packed])
    remove_stale_caches(cache, keep_recent=False)
