"""Runs an analysis in a forked child, because native libraries abort the process when they hit a resource limit."""

import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from hpcaudit.execution.signals import block_signals, relay_signals

_PIPE_CAPACITY_BYTES = 1 << 16


@dataclass(frozen=True)
class IsolatedResult:
    exit_code: int
    has_crashed: bool
    error_text: str
    """What native libraries wrote to stderr, followed after a crash by the traceback or the signal."""


def run_isolated(function: Callable[[], int]) -> IsolatedResult:
    """Call only in a single-threaded process. In the child, this raises SystemExit with the result of `function`."""
    read_fd, write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with relay_signals() as relay, os.fdopen(read_fd, "rb", buffering=0) as pipe:
        relay.interrupt_signal = None
        with block_signals():
            if not (pid := os.fork()):
                relay.reset_python_child_signals()
                _run_child(function, write_fd)
        os.close(write_fd)
        exit_code = relay.wait_for_child(pid)
        os.waitpid(pid, 0)
        error_text = (pipe.read(_PIPE_CAPACITY_BYTES) or b"").decode(errors="replace")
    if relay.interrupt_signal:
        return IsolatedResult(128 + relay.interrupt_signal, False, "")
    if exit_code < 0:
        return IsolatedResult(128 - exit_code, True, f"{error_text}{signal.strsignal(-exit_code)}\n")
    # A library that gives up, as OpenBLAS does, prints a message and exits with 1.
    return IsolatedResult(exit_code, exit_code == 1 and bool(error_text), error_text)


def _run_child(function: Callable[[], int], error_fd: int) -> NoReturn:
    """sys.stderr stays the user's, while descriptor 2, warnings and tracebacks go to `error_fd`."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    os.dup2(error_fd, 2)

    def write_traceback(error: BaseException | None) -> None:
        os.write(2, "".join(traceback.format_exception(error)).encode(errors="backslashreplace"))

    warnings.showwarning = lambda message, *_, **__: write_traceback(Warning(message))
    threading.excepthook = lambda arguments: write_traceback(arguments.exc_value)
    try:
        raise SystemExit(function())
    except SystemExit:
        raise
    except BaseException as error:  # a Rust panic is not an Exception, and the parent's handlers must not run
        write_traceback(error)
        raise SystemExit(1) from None
