"""Writes the script that goes before a program to preload the probe. It runs once per rank, so it is not Python."""

import shlex
from pathlib import Path

from hpcaudit.atomic_files import replace_atomically
from hpcaudit.execution.settings import ProbeSettings, build_environment_changes, get_preload_path
from hpcaudit.native import get_native_path


def write_prefix_script(path: Path, settings: ProbeSettings) -> str:
    """Writes a script that records each launch into a directory beside `path`. Returns one shell word that runs it."""
    changes = build_environment_changes(settings)
    claim_command = shlex.join([str(get_native_path("claim_launch")), str(path.parent)])
    lines = [
        "#!/bin/bash -p",  # -p skips BASH_ENV, which module systems make slow
        f'export HPCAUDIT_OUTPUT="$(LD_PRELOAD= exec {claim_command})" HPCAUDIT_PARENT=$PPID',
        f"export HPCAUDIT_PREFIX={shlex.quote(str(path))}",  # for the ranks that MPI_Comm_spawn starts
        *(f"export {name}={shlex.quote(value)}" for name, value in changes.assigned.items()),
        *(f"[[ ${{{name}+set}} ]] || export {name}={shlex.quote(value)}" for name, value in changes.defaults.items()),
        *(
            f'[[ ${name} == {shlex.quote(value)}* ]] || export {name}={shlex.quote(value)}"${{{name}:+:${name}}}"'
            for name, value in changes.prepended.items()
        ),
        'exec "$@"\n',
    ]
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text("\n".join(lines), errors="surrogateescape")
        temporary_path.chmod(0o755)
    return get_preload_path(path)
