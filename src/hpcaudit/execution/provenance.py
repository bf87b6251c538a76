"""The provenance of a result: the host, the git revision and the compilers."""

import datetime
import hashlib
import os
import platform
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

import hpcaudit
from hpcaudit.execution.events import PreparedVariant, SessionStart, escape_undecodable
from hpcaudit.execution.schedulers import get_current_allocation
from hpcaudit.execution.spawner import find_program

_MAX_PROGRAM_BYTES = 2_000_000_000


def describe_session(directory: Path) -> SessionStart:
    cpu = re.search(r"^(?:model name|cpu)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    revision = _run_git(directory, "rev-parse", "HEAD")
    changes = _run_git(directory, "status", "--porcelain", "--untracked-files=no") if revision else None
    allocation = get_current_allocation()
    return SessionStart(
        started=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        host=platform.node(),
        cpu=cpu[1] if cpu else platform.machine(),
        cpus=len(os.sched_getaffinity(0)),
        kernel=platform.release(),
        git_revision=revision,
        git_dirty=None if changes is None else bool(changes),
        job_id=allocation[1] if allocation else None,
        hpcaudit=hpcaudit.__version__,
    )


def describe_programs(
    variant: int, argv: Sequence[str], environment: Mapping[str, str], directory: Path
) -> PreparedVariant:
    """Inspects every executable in `argv`, since launchers, wrappers and shells precede the program."""
    tokens = [token for argument in argv for token in (argument, *argument.split())]
    programs = dict.fromkeys(Path(path) for token in tokens if (path := find_program(token, environment, directory)))
    digest = hashlib.sha256()
    compilers: list[str] = []
    for program in programs:
        if os.access(program, os.R_OK) and program.stat().st_size <= _MAX_PROGRAM_BYTES:
            with program.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
            compilers = _read_compiler_versions(program) or compilers
    return PreparedVariant(variant, tuple(map(escape_undecodable, argv)), tuple(compilers), digest.hexdigest()[:16])


def _read_compiler_versions(program: Path) -> list[str]:
    """From the ELF .comment section, since the `cc` on PATH may not be the compiler that built `program`."""
    try:
        with program.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".comment")
            text = section.data().decode(errors="replace") if section else ""
    except ELFError:
        return []
    return [entry for entry in text.split("\0") if entry]


def _run_git(directory: Path, *arguments: str) -> str | None:
    try:
        result = subprocess.run(
            ["git", "--no-optional-locks", *arguments], cwd=directory, capture_output=True, timeout=20
        )
    except OSError, subprocess.TimeoutExpired:
        return None
    return None if result.returncode else result.stdout.decode(errors="replace").strip()
