"""Runs and times an unattended command through the C program in probe/programs/spawner.c."""

import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.process import ProcessResult, RunOptions
from hpcaudit.native import get_native_path

_REPLY = struct.Struct("9q")  # struct reply in spawner.c
_TAIL_BYTES = 2000
# The probe ignores files with this prefix, so that our capture is not reported as the program's I/O.
_CAPTURE_PREFIX = ".hpcaudit-output-"
# At a job's time limit the scheduler signals every process, possibly the command first. Waiting this long lets our
# own SIGTERM arrive, so that the run counts as interrupted rather than failed.
_SIGNAL_GRACE_S = 0.3


def find_program(name: str, environment: Mapping[str, str], directory: Path) -> str | None:
    """The executable that `execvp(name)` would run with this `environment` and working `directory`."""
    if "/" in name:
        return shutil.which(str(directory / name))
    search_path = os.pathsep.join(str(directory / entry) for entry in os.get_exec_path(environment))
    return shutil.which(name, path=search_path)


class Spawner(ExitStack):
    """A context manager. Leaving it kills the command and all its descendants, as does the death of this process."""

    def __init__(self, argv: Sequence[str], environment: Mapping[str, str], options: RunOptions) -> None:
        super().__init__()
        self._program_name, self._options = argv[0], options
        self._buffered_replies: deque[tuple[int, ...]] = deque()
        directory = options.directory or Path.cwd()
        program = find_program(argv[0], environment, directory)
        if program is None:
            raise HpcauditError(f"{argv[0]} was not found, or is not executable")
        variables = {
            "HPCAUDIT_COMMAND_PRELOAD" if name == "LD_PRELOAD" else name: value for name, value in environment.items()
        }
        self._stderr = self._open_output(options.output_file)
        stdout_path = Path(os.devnull) if options.capture == "stderr_tail" else None
        self._stdout = self._stderr if options.output_file else self._open_output(stdout_path)
        descriptors = [self._stdout.fileno(), self._stderr.fileno()]
        parameters = [options.timeout_s, options.input_file or os.devnull, *descriptors, program]
        spawner = subprocess.Popen(
            [get_native_path("spawner"), *map(str, parameters), *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=descriptors,
            cwd=directory,
            env=variables | {"PWD": str(directory)},
            process_group=0,  # so that only hpcaudit receives Ctrl-C
        )
        self.callback(self.enter_context(spawner).terminate)
        assert spawner.stdin and spawner.stdout
        self._request_fd, self._reply_fd = spawner.stdin.fileno(), spawner.stdout.fileno()
        self._reply_poller = select.poll()
        self._reply_poller.register(self._reply_fd, select.POLLIN)

    @property
    def has_buffered_results(self) -> bool:
        return bool(self._buffered_replies)

    def run_command(self, max_batch_size: int = 1) -> ProcessResult:
        """Returns the next run's result. Up to `max_batch_size` short runs are batched, which saves wake-ups."""
        captures_all = self._options.capture == "all"
        if not self._buffered_replies:
            with suppress(BrokenPipeError):
                os.write(self._request_fd, bytes([1 if captures_all else min(max_batch_size, 255)]))
                self._reply_poller.poll()  # unlike read, Ctrl-C interrupts it even after Polars has set SA_RESTART
                self._buffered_replies.extend(_REPLY.iter_unpack(os.read(self._reply_fd, select.PIPE_BUF)))
        if not self._buffered_replies:
            time.sleep(_SIGNAL_GRACE_S)
            return ProcessResult(1, error="the spawner process was killed")
        *times_ns, peak_bytes, status, exec_errno, timed_out, left_processes, lost_output = (
            self._buffered_replies.popleft()
        )
        exit_code, error = os.waitstatus_to_exitcode(status), None
        if timed_out:
            exit_code = -signal.SIGTERM
            error = f"it was killed after {self._options.timeout_s:g} s; if it needs longer, raise --timeout"
        elif exec_errno:
            exit_code, error = 127, f"{self._program_name} could not be started: {os.strerror(exec_errno)}"
        elif exit_code:
            time.sleep(_SIGNAL_GRACE_S)
            error = _describe_exit(exit_code)
        elif lost_output and captures_all:
            error = "it printed over 256 MB, which is too much to search"
        max_bytes = _TAIL_BYTES if error else sys.maxsize * captures_all
        wall_s, user_s, system_s = (time_ns / 1e9 for time_ns in times_ns)
        return ProcessResult(
            128 - exit_code if exit_code < 0 else exit_code,
            *(wall_s, user_s, system_s, peak_bytes, bool(left_processes), error, bool(timed_out)),
            stdout=_read_tail(self._stdout, max_bytes) if max_bytes else "",
            stderr=_read_tail(self._stderr, max_bytes) if max_bytes and self._stderr is not self._stdout else "",
        )

    def _open_output(self, path: Path | None) -> IO[bytes]:
        if path:
            return self.enter_context(path.open("w+b"))
        descriptor, name = tempfile.mkstemp(prefix=_CAPTURE_PREFIX)
        Path(name).unlink()
        return self.enter_context(os.fdopen(descriptor, "w+b"))


def _describe_exit(exit_code: int) -> str:
    if exit_code > 0:
        return f"it exited with code {exit_code}"
    return f"it was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"


def _read_tail(file: IO[bytes], max_bytes: int) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), min(size, max_bytes), max(0, size - max_bytes)).decode(errors="backslashreplace")
