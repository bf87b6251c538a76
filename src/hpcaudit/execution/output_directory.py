"""Chooses and creates the directory for a new result."""

import itertools
import re
import time
from pathlib import Path

from hpcaudit.errors import HpcauditError


def create_output_directory(requested: Path | None, label: str) -> Path:
    """Returns the absolute path of an empty directory: `requested`, or a new one named after `label` and the time."""
    try:
        if requested is None:
            return _create_timestamped_directory(label)
        requested.mkdir(parents=True, exist_ok=True)
        if any(requested.iterdir()):
            raise HpcauditError(f"{requested} is not empty. Give -o a new directory, or omit -o.")
        return requested.resolve()
    except OSError as error:
        raise HpcauditError(
            f"cannot create the directory {error.filename}: {error.strerror}. Choose another with -o."
        ) from error


def _create_timestamped_directory(label: str) -> Path:
    stem = f"hpcaudit-{re.sub(r'[^\w.-]+', '_', label)[:40]}-{time.strftime('%Y%m%d-%H%M%S')}"
    directory, suffixes = Path(stem), itertools.count(2)
    while True:
        try:
            directory.mkdir()
            return directory.resolve()
        except FileExistsError:
            directory = Path(f"{stem}-{next(suffixes)}")
