"""Atomic writes: a temporary path, then a rename. There are no locks, since Lustre and NFS may not support them."""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

_MIN_UNUSED_AGE_S = 600


def make_temporary_path(path: Path) -> Path:
    """A hidden sibling of `path` whose name is unique across processes and hosts."""
    return path.with_name(f".{path.name}-{os.urandom(16).hex()}")


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path at which to create a file or directory. On success, it is renamed to `path`.

    The rename replaces an existing file, but raises OSError for an existing directory that is not empty.
    """
    temporary_path = make_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def hash_content(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def remove_unused_directories(directories: Iterable[Path], *, keep_recent: bool) -> None:
    """`keep_recent` skips recently modified directories, which another process may still be using."""
    for directory in directories:
        with contextlib.suppress(OSError):
            if not keep_recent or time.time() - directory.stat().st_mtime > _MIN_UNUSED_AGE_S:
                shutil.rmtree(directory)
