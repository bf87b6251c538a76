"""The process state that a command inherits from hpcaudit's caller, without the changes that Python and we make."""

import contextlib
import os
import re
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

# Python ignores these at start-up, and does not record their previous dispositions.
IGNORED_BY_PYTHON: set[int] = {signal.SIGPIPE, signal.SIGXFSZ}
_SHELLS = {"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"}


@dataclass
class _CallerState:
    environment: dict[str, str]
    ignored_signals: set[int]


_caller_state: _CallerState | None = None


def save_caller_state() -> None:
    """Call first in a process that hpcaudit owns. From then on, it and its libraries may change the process state."""
    global _caller_state
    _caller_state = _CallerState(get_inherited_environment(), get_ignored_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the kernel discards every child's exit code
    # A closed standard descriptor would be reused for the next file. The placeholders close on exec.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stdout = sys.stdout or open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.stderr or open(2, "w", closefd=False)  # noqa: SIM115


def is_own_process() -> bool:
    """False if hpcaudit is a library in another program."""
    return _caller_state is not None


def set_default_variables(variables: dict[str, str]) -> None:
    """Adds `variables` to the environment of all later commands, unless the caller has set them."""
    for name, value in variables.items():
        (_caller_state.environment if _caller_state else os.environ).setdefault(name, value)


def get_inherited_environment() -> dict[str, str]:
    if _caller_state:
        return dict(_caller_state.environment)
    environment = dict(os.environ)
    # In the C locale Python overrides LC_CTYPE (PEP 538), which would change the program's behaviour.
    if environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        del environment["LC_CTYPE"]
        if original := re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", Path("/proc/self/environ").read_bytes()):
            environment["LC_CTYPE"] = os.fsdecode(original[1])
    return environment


def get_ignored_signals() -> set[int]:
    if _caller_state:
        return _caller_state.ignored_signals
    ignored = {int(number) for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN}
    return ignored - (IGNORED_BY_PYTHON - _read_signals_ignored_by_shell())


def _read_signals_ignored_by_shell() -> set[int]:
    """A parent that is a shell passes its ignored signals on. Other parents, such as Python, may reset them."""
    with contextlib.suppress(OSError):
        parent = Path(f"/proc/{os.getppid()}")
        mask = re.search(rb"SigIgn:\s*(\w+)", (parent / "status").read_bytes())
        if mask and (parent / "exe").readlink().name in _SHELLS:
            return {number for number in IGNORED_BY_PYTHON if int(mask[1], 16) >> (number - 1) & 1}
    return set()
