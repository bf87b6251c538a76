"""The launcher command line that starts a program's ranks."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from hpcaudit.execution.schedulers import get_current_allocation


def build_launcher_argv(launcher: Sequence[str], ranks: int | None, threads: int | None) -> list[str]:
    """Adds the options for `ranks` and `threads` to a known launcher's bare name. A longer `launcher` is unchanged.

    The default launcher depends on the allocation, so call this on the host where the program will run.
    """
    if not launcher and ranks is not None:
        launcher = [_get_default_launcher()]
    if len(launcher) != 1:
        return list(launcher)
    rank_count = str(ranks or 1)
    match Path(launcher[0]).name.partition(".")[0]:
        case "srun":
            # Since Slurm 22.05, srun does not inherit sbatch's --cpus-per-task.
            cores = threads or os.environ.get("SLURM_CPUS_PER_TASK")
            return [*launcher, f"--ntasks={rank_count}", *([f"--cpus-per-task={cores}"] if cores else [])]
        case "jsrun":
            cores = threads or 1
            return [
                *launcher,
                f"--nrs={rank_count}",
                "--tasks_per_rs=1",
                f"--cpu_per_rs={cores}",
                f"--bind=packed:{cores}",
            ]
        case "mpirun" | "mpiexec" | "aprun":
            return [*launcher, "-n", rank_count]
        case _:
            return list(launcher)


def _get_default_launcher() -> str:
    match get_current_allocation():
        case ("slurm", _):
            return "srun"
        case ("lsf", _) if shutil.which("jsrun"):
            return "jsrun"
        case _:
            return "mpiexec"
