"""A command's environment: the inherited one, then its environment modules, then its `env` table."""

import functools
import os
import string
import subprocess

from hpcaudit.bench.plan import BenchmarkCommand
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.inheritance import get_inherited_environment
from hpcaudit.execution.remote import extend_srun_exports

# `module` is a shell function, which batch jobs often do not inherit. A login shell would have it, but resets PATH.
_LOAD_MODULES = """
for init in "$MODULESHOME/init/bash" /etc/profile.d/{lmod,modules,z00_lmod}.sh; do
    if ! declare -F module >/dev/null && [ -r "$init" ]; then . "$init" >&2; fi
done
module load "$@" >&2 && exec env -0
"""


def build_command_environment(command: BenchmarkCommand) -> dict[str, str]:
    inherited = get_inherited_environment()
    base = _load_modules(command.modules) if command.modules else inherited
    environment = base | {name: _expand_variables(value, base) for name, value in command.env.items()}
    changed_names = [name for name, value in environment.items() if name in command.env or inherited.get(name) != value]
    return environment | extend_srun_exports(changed_names, environment)


def _expand_variables(value: str, variables: dict[str, str]) -> str:
    template = string.Template(value)
    return template.safe_substitute({name: variables.get(name, "") for name in template.get_identifiers()})


@functools.cache
def _load_modules(modules: tuple[str, ...]) -> dict[str, str]:
    result = subprocess.run(
        ["bash", "-c", _LOAD_MODULES, "bash", *modules], capture_output=True, input=b"", env=get_inherited_environment()
    )
    if result.returncode:
        message = " ".join(result.stderr.decode(errors="replace").split())[:300]
        raise HpcauditError(f"`module load {' '.join(modules)}` failed: {message}")
    return dict(entry.split("=", 1) for entry in os.fsdecode(result.stdout).split("\0") if "=" in entry)
