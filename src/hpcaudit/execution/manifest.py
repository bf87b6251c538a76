"""`run.json`: the metadata of a run that the probe cannot know."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from hpcaudit.atomic_files import write_atomically
from hpcaudit.errors import HpcauditError

MANIFEST_NAME = "run.json"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    command: list[str]
    sample_hz: int
    exit_code: int | None = None


def write_manifest(directory: Path, manifest: Manifest) -> None:
    text = json.dumps({"format": _FORMAT_VERSION, **asdict(manifest)}, indent=1)
    write_atomically(directory / MANIFEST_NAME, f"{text}\n".encode())


def read_manifest(directory: Path) -> Manifest | None:
    """None for a run recorded through `prefix`. Raises ValueError if the file is corrupt."""
    try:
        fields = json.loads((directory / MANIFEST_NAME).read_bytes())
        if fields["format"] > _FORMAT_VERSION:
            raise HpcauditError(f"{directory} was recorded by a newer hpcaudit. Upgrade to read it.")
        exit_code = None if fields["exit_code"] is None else int(fields["exit_code"])
        return Manifest(list(map(str, fields["command"])), int(fields["sample_hz"]), exit_code)
    except FileNotFoundError:
        return None
    except (KeyError, TypeError) as error:
        raise ValueError(error) from error
