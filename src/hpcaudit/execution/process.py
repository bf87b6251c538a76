"""The options and the result of running a process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class RunOptions:
    """By default the process runs in the foreground: it inherits our streams and signals, as under a shell."""

    timeout_s: float | None = None
    """If set, the process runs unattended: stdin is empty, output is captured, and leftover descendants are killed."""
    directory: Path | None = None
    input_file: Path | None = None
    output_file: Path | None = None
    """Receives both stdout and stderr."""
    capture: Literal["stderr_tail", "tail", "all"] = "tail"
    """Which output of an unattended process to return. A tail is returned only if the process fails."""


FOREGROUND = RunOptions()


@dataclass(frozen=True)
class ProcessResult:
    """Resource usage and output are available only for an unattended process."""

    exit_code: int
    """128 + N if signal N killed the process."""
    wall_s: float = 0.0
    user_s: float = 0.0
    system_s: float = 0.0
    peak_bytes: int = 0
    left_processes: bool = False
    error: str | None = None
    """Why an unattended process failed, as in "it exited with code 1"."""
    timed_out: bool = False
    stdout: str = ""
    stderr: str = ""
    interrupt_signal: int | None = None
    """The terminating signal, such as SIGINT, that hpcaudit received while a foreground process ran."""
