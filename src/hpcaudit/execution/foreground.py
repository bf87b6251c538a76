"""Runs a command in the foreground, with the streams, descriptors and signals that it would have without hpcaudit."""

import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.process import ProcessResult, RunOptions
from hpcaudit.execution.signals import SignalWitness, block_signals, relay_signals

_HEADER_BYTES = 80  # shells look for a NUL byte in this much of a file to tell binaries from scripts


def run_in_foreground(argv: Sequence[str], environment: Mapping[str, str], options: RunOptions) -> ProcessResult:
    with ExitStack() as stack:
        stdin = stack.enter_context(options.input_file.open("rb")) if options.input_file else None
        output = stack.enter_context(options.output_file.open("wb")) if options.output_file else None
        start_process = partial(
            subprocess.Popen,
            env=environment,
            cwd=options.directory,
            stdin=stdin,
            stdout=output,
            stderr=output,
            close_fds=False,
        )
        start_s, interrupt_signal = time.monotonic(), None
        if threading.current_thread() is threading.main_thread():
            relay = stack.enter_context(relay_signals())
            with block_signals():
                witness = stack.enter_context(SignalWitness(argv))

                def prepare_child() -> None:
                    witness.send_request(os.getpid())
                    relay.reset_child_signals()

                child = _start_command(partial(start_process, preexec_fn=prepare_child), argv)
            relay.wait_for_child(child.pid, witness)
            interrupt_signal = relay.interrupt_signal
        else:  # only the main thread can handle signals
            child = _start_command(start_process, argv)
        exit_code = child.wait()
        return ProcessResult(
            128 - exit_code if exit_code < 0 else exit_code,
            time.monotonic() - start_s,
            interrupt_signal=interrupt_signal,
        )


def _start_command(
    start_process: Callable[[Sequence[str]], subprocess.Popen[Any]], argv: Sequence[str]
) -> subprocess.Popen[Any]:
    program = shutil.which(argv[0]) or argv[0]
    try:
        return start_process(_add_interpreter(program, argv))
    except FileNotFoundError as error:
        raise HpcauditError(
            f"cannot run {argv[0]!r}: its interpreter was not found. Check its #! line, and for Windows line endings."
        ) from error


def _add_interpreter(program: str, argv: Sequence[str]) -> Sequence[str]:
    """Like execvp, runs a text file without a #! line through /bin/sh."""
    try:
        with Path(program).open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError:  # it may be executable but not readable
        return argv
    return argv if header.startswith(b"#!") or b"\0" in header else ["/bin/sh", program, *argv[1:]]
