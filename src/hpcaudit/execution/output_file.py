"""Creates an output file that the user named, without overwriting anything or leaving a partial file."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hpcaudit.errors import HpcauditError


@contextmanager
def create_output_file(path: Path, side_suffixes: Sequence[str] = (), option: str = "-o") -> Iterator[Path]:
    """Yields a temporary path with the same name as `path`, since some formats store that name or depend on its suffix.

    On success, the file or directory written there and its sidecar files (`side_suffixes`) are renamed to `path`.
    `option` is the command-line option to name in an error.
    """
    if path.suffix in side_suffixes:
        raise HpcauditError(f"{path} is the name of a sidecar file of this format. Give -o another extension.")
    for target in [path, *(path.with_suffix(suffix) for suffix in side_suffixes if path.name)]:
        if os.path.lexists(target):
            raise HpcauditError(f"{target} exists already. Give {option} a new name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".hpcaudit-", dir=path.parent) as temporary_directory:
        yield Path(temporary_directory, path.name)
        for entry in Path(temporary_directory).iterdir():
            entry.rename(path.with_name(entry.name))
