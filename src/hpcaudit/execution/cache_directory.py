"""The user's cache directory."""

import os
from pathlib import Path

from hpcaudit.errors import HpcauditError


def get_cache_directory() -> Path:
    """The directory for data that can be regenerated. It may not exist yet."""
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hpcaudit")
    except RuntimeError:  # no HOME and no passwd entry, as in some containers and on some compute nodes
        directory = Path(os.environ.get("TMPDIR") or "/tmp", f"hpcaudit-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():  # it will hold symlinks to preloaded libraries
        raise HpcauditError(f"the cache directory {directory} belongs to another user. Set XDG_CACHE_HOME.")
    return directory
