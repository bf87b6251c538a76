"""Finds and opens the runs under a path. docs/format.md describes the contents of a run directory."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.manifest import MANIFEST_NAME
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.run import Run
from hpcaudit.storage.raw_files import PACKS_DIRECTORY
from hpcaudit.storage.recording import Recording

_RUN_FILE_PATTERNS = (MANIFEST_NAME, "*.rank", "*.unmeasured", ".claim-*", f"{PACKS_DIRECTORY}/*.zip")
_USAGE = "Give the directory that `hpcaudit run` or `prefix` recorded into."


def list_launch_directories(directory: Path) -> list[Path]:
    """The runs that `prefix` has recorded in `directory`, oldest first."""
    return sorted((path for path in directory.glob("launch-*") if path.is_dir()), key=_get_claim_time)


def list_run_directories(path: Path) -> list[Path]:
    """The repeats in a directory of runs or of `prefix` directories. Any other path is returned as one run."""
    if not path.is_dir() or _is_run_directory(path):
        return [path]
    children = sorted(child for child in path.iterdir() if child.is_dir())
    runs = (
        run for child in children for run in ([child] if _is_run_directory(child) else list_launch_directories(child))
    )
    return [run for run in runs if not run.name.startswith("launch-spawned-")] or [path]


def is_recording(path: Path) -> bool:
    """Whether `path` is a run directory, a file in one, or a `prefix` directory."""
    return _is_run_file(path) or _is_run_directory(path) or bool(list_launch_directories(path))


def open_run(
    path: Path, progress: ProgressCallback | None = None, executor: Executor | None = None, *, force_pack: bool = False
) -> Run:
    """Opens the main launch under `path`. A directory is packed when a launch in it is opened, if that is due.

    If `force_pack` is true, packs even a small run, or one whose manifest has no exit code.
    """
    recordings, warnings = _open_recordings(path, executor)
    entries = [(recording, entry) for recording in recordings for entry in recording.discovery.launches]
    entries.sort(key=lambda pair: pair[1].launch.start_unix_s)
    launches = tuple(replace(entry.launch, number=number) for number, (_, entry) in enumerate(entries, 1))

    def open_entry(index: int) -> Run:
        recording, entry = entries[index]
        run = recording.open_launch(entry, progress)
        recording.pack(force=force_pack)
        return replace(run, launch=launches[index], launches=launches, warnings=(*run.warnings, *warnings))

    def open_launch(number: int) -> Run:
        # The manifest's command and exit code are those of the script that started all launches.
        return replace(open_entry(number - 1), path=path, command=tuple(launches[number - 1].command), exit_code=None)

    run = open_entry(main_index := max(range(len(entries)), key=lambda index: entries[index][1].priority))
    if len(launches) == 1:
        return run
    notice = f"The run has {len(launches)} launches, and these results are those of launch {main_index + 1} alone."
    return replace(run, path=path, warnings=(notice, *run.warnings), open_launch=open_launch)


def _open_recordings(path: Path, executor: Executor | None) -> tuple[Sequence[Recording], list[str]]:
    """Also returns a warning for each directory of `prefix` that cannot be read."""
    if not path.exists():
        raise HpcauditError(f"{path} does not exist. {_USAGE}")
    if _is_run_file(path):
        raise HpcauditError(f"{path} is only a part of a run. Give its directory, {path.parent}.")
    recordings, errors = [], []
    for directory in [path] if _is_run_directory(path) else list_launch_directories(path):
        try:
            recordings.append(Recording(directory, executor))
        except HpcauditError as error:
            errors.append((directory, error))
    if not recordings:
        raise errors[0][1] if errors else HpcauditError(f"{path} holds no run. {_USAGE}")
    return recordings, [f"{directory.name} is left out: {' '.join(str(error).split())}" for directory, error in errors]


def _is_run_file(path: Path) -> bool:
    return path.suffix == ".rank" or path.name == MANIFEST_NAME


def _is_run_directory(path: Path) -> bool:
    return any(any(path.glob(pattern)) for pattern in _RUN_FILE_PATTERNS)


def _get_claim_time(launch_directory: Path) -> float:
    return min((claim.stat().st_mtime for claim in launch_directory.glob(".claim-*")), default=0)
