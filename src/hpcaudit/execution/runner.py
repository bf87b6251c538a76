"""The process runner, through which `run`, `bench`, `audit` and `roofline` start every measured command."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.foreground import run_in_foreground
from hpcaudit.execution.process import FOREGROUND, ProcessResult, RunOptions


def run_process(argv: Sequence[str], environment: Mapping[str, str], options: RunOptions = FOREGROUND) -> ProcessResult:
    """Runs `argv` once. To repeat an unattended run without the set-up cost, keep a `Spawner` open."""
    if options.timeout_s is None:
        return run_in_foreground(argv, environment, options)
    from hpcaudit.execution.spawner import Spawner  # `hpcaudit run` should not pay for this import

    with Spawner(argv, environment, options) as spawner:
        return spawner.run_command()


def check_runnable(command: Sequence[str]) -> None:
    if not command:
        raise HpcauditError("no command was given. Put it after `--`, as in: hpcaudit run -- mpirun -n 2 ./app")
    if shutil.which(command[0]):
        return
    if Path(command[0]).is_file():
        advice = "Make it executable with chmod +x." if "/" in command[0] else f"Write it as ./{command[0]}."
        raise HpcauditError(f"cannot run {command[0]!r}. {advice}")
    raise HpcauditError(f"cannot find the command {command[0]!r}. Check its name, and that its module is loaded.")
