"""Gets the ceilings of the node that a program ran on, through the program's own launcher if that is another node.

As a script, on that node: remote.py OUTPUT_FILE cached|refresh [CPU...]
"""

import os
import shutil
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.inheritance import get_inherited_environment
from hpcaudit.execution.process import RunOptions
from hpcaudit.execution.runner import run_process
from hpcaudit.model.machine import Machine
from hpcaudit.model.run import Run
from hpcaudit.roofline.ceilings.node import get_local_machine, read_machine
from hpcaudit.roofline.concurrency import get_cpus_by_host

# Only the rank that creates the directory starts Python. The others exit, so that the node is idle.
_FIRST_RANK_ONLY = 'mkdir "$0" 2>/dev/null || exit 0; exec "$@"'


def get_program_machine(
    run: Run, run_options: RunOptions, print_status: Callable[[str], None], *, refresh: bool = False
) -> Machine:
    """The ceilings of the node on which `run` executed. `refresh` measures them even if they are cached."""
    cpus_by_host, command = get_cpus_by_host(run), run.command
    if socket.gethostname() in cpus_by_host:
        return get_local_machine(print_status, refresh=refresh)
    modules = run.get_table("locations").select(pl.col("module").drop_nulls().unique()).collect()["module"]
    files = {Path(module).resolve() for module in modules}
    paths = (Path(run_options.directory or "", shutil.which(argument) or argument).resolve() for argument in command)
    output = run.path / ("machine-refreshed" if refresh else "machine") / "machine.json"
    if launcher := command[: next((index for index, path in enumerate(paths) if path in files), 0)]:
        print_status("the program ran on another host, so its launcher is started again to measure the ceilings there.")
        cpus = sorted(set().union(*cpus_by_host.values()))
        script = [sys.executable, "-m", __name__, str(output), "refresh" if refresh else "cached", *map(str, cpus)]
        argv = [*launcher, "sh", "-c", _FIRST_RANK_ONLY, str(output.parent), *script]
        log_path = output.parent.with_suffix(".txt")
        run_process(
            argv, get_inherited_environment(), replace(run_options, input_file=Path(os.devnull), output_file=log_path)
        )
    if not output.exists():
        raise HpcauditError(
            f"the program ran on {min(cpus_by_host)}, and its ceilings could not be measured from here.\n"
            "Run `hpcaudit machine --json > node.json` there, and add `--machine node.json`."
        )
    return read_machine(output)


if __name__ == "__main__":
    # This rank is bound to its own cores, and the node's ceilings need those of all ranks.
    os.sched_setaffinity(0, {*os.sched_getaffinity(0), *map(int, sys.argv[3:])})
    machine = get_local_machine(refresh=sys.argv[2] == "refresh")
    Path(sys.argv[1]).write_bytes(msgspec.json.encode(machine))
