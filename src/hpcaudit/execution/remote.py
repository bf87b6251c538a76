"""Makes launchers export the probe's variables to remote ranks. Hydra and PALS export all variables by default."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from hpcaudit.execution.settings import get_preload_path

_ENV_LIST = "mca_base_env_list"
_SRUN_EXPORT_VARIABLES = ("SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV")
_MAX_SCRIPT_BYTES = 1 << 20


def build_forwarding_variables(
    command: Sequence[str], directory: Path, names: Sequence[str], environment: Mapping[str, str]
) -> dict[str, str]:
    """The launcher settings that export the variables `names`. An options file may be written to `directory`."""

    def extend_list(variable: str, separator: str, items: Sequence[str], default: str = "") -> dict[str, str]:
        return {variable: separator.join(filter(None, [environment.get(variable, default), *items]))}

    variables = {
        **extend_list("PMIX_MCA_pmdl_ompi_include_envars", ",", names, "OMPI_*,OPAL_*"),  # Open MPI 5
        **extend_list("OMPI_LD_PRELOAD_PREPEND", ":", [environment["LD_PRELOAD"]]),  # jsrun replaces LD_PRELOAD
        **extend_srun_exports(names, environment),
    }
    # Open MPI 4 exports through either mca_base_env_list or -x, and refuses to start if both are used.
    if f"OMPI_MCA_{_ENV_LIST}" in environment:
        return variables | extend_list(
            f"OMPI_MCA_{_ENV_LIST}", environment.get(f"OMPI_MCA_{_ENV_LIST}_delimiter", ";"), names
        )
    if any(_ENV_LIST in text for text in _read_open_mpi_settings(command)):
        return variables
    options_file = directory / ".open-mpi-options"
    options_file.write_text("".join(f"-x {name}\n" for name in names))
    return variables | extend_list("OMPI_MCA_mca_base_envar_file_prefix", ",", [get_preload_path(options_file)])


def extend_srun_exports(names: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Adds `names` to srun's default for --export, which it inherits from `sbatch --export` or a site's module.

    The rest of the list is kept, so that a step does not receive variables that the user excluded.
    """
    variables, added_names = {}, list(names)
    for variable in _SRUN_EXPORT_VARIABLES:
        entries = [entry for entry in environment.get(variable, "").split(",") if entry]
        if entries and added_names and [entry.upper() for entry in entries] != ["ALL"]:
            # srun stops parsing at NONE, and a list without ALL means the same.
            entries = list(itertools.takewhile(lambda entry: entry.upper() not in ("NONE", "NIL"), entries))
            assigned_names = {entry.partition("=")[0] for entry in entries if "=" in entry}
            entries = [
                _prepend_preload(entry, environment) if "LD_PRELOAD" in added_names else entry for entry in entries
            ]
            variables[variable] = ",".join([*entries, *(name for name in added_names if name not in assigned_names)])
    return variables


def _prepend_preload(entry: str, environment: Mapping[str, str]) -> str:
    """An entry LD_PRELOAD=LIBRARY, with which some sites load Darshan, would otherwise replace the probe."""
    return re.sub("^LD_PRELOAD=", lambda match: f"{match[0]}{environment['LD_PRELOAD']}:", entry)


def _read_open_mpi_settings(command: Sequence[str]) -> Iterator[str]:
    """Yields the arguments of `command`, and the lines of the scripts that it names and of Open MPI's MCA files."""
    yield from command
    programs = [Path(program).resolve() for argument in (*command, "mpirun") if (program := shutil.which(argument))]
    files = [
        *(Path(argument) for argument in command if argument.endswith(("sh", ".conf"))),
        *programs,
        *(program.parent.parent / "etc/openmpi-mca-params.conf" for program in programs),
        Path("/etc/openmpi/openmpi-mca-params.conf"),
        Path(os.path.expanduser("~/.openmpi/mca-params.conf")),  # noqa: PTH111 (Path.home raises if there is no home)
    ]
    for path in files:
        with contextlib.suppress(OSError):
            if (
                path.is_file()
                and path.stat().st_size < _MAX_SCRIPT_BYTES
                and b"\0" not in (content := path.read_bytes())
            ):
                yield from (line for line in content.decode(errors="replace").splitlines() if not line.startswith("#"))
