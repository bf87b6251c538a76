"""Runs a command under the probe."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from hpcaudit.execution.inheritance import get_inherited_environment
from hpcaudit.execution.manifest import Manifest, write_manifest
from hpcaudit.execution.process import FOREGROUND, ProcessResult, RunOptions
from hpcaudit.execution.remote import build_forwarding_variables
from hpcaudit.execution.runner import run_process
from hpcaudit.execution.settings import ProbeSettings, build_environment_changes


def build_probe_environment(command: Sequence[str], directory: Path, settings: ProbeSettings) -> dict[str, str]:
    """The inherited environment, plus the variables that make the probe record into `directory` on every host."""
    changes = build_environment_changes(settings)
    environment = changes.apply_to(get_inherited_environment())
    environment |= {"HPCAUDIT_OUTPUT": str(directory), "HPCAUDIT_PARENT": str(os.getpid())}
    names = ["HPCAUDIT_OUTPUT", *changes.assigned, *changes.defaults, *changes.prepended]
    return environment | build_forwarding_variables(command, directory, names, environment)


def profile_command(
    command: Sequence[str], directory: Path, settings: ProbeSettings, options: RunOptions = FOREGROUND
) -> ProcessResult:
    """Records one run of `command` into the empty `directory`."""
    write_manifest(directory, Manifest(list(command), settings.sample_hz))
    result = run_process(command, build_probe_environment(command, directory, settings), options)
    with contextlib.suppress(OSError):  # the disk may be full by now, and the report says what is missing
        write_manifest(directory, Manifest(list(command), settings.sample_hz, result.exit_code))
    return result
