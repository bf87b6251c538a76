"""Relays hpcaudit's signals to a child process, so that the child receives each signal exactly once."""

import contextlib
import os
import select
import signal
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from hpcaudit.execution.inheritance import IGNORED_BY_PYTHON, get_ignored_signals
from hpcaudit.native import get_native_path

_INTERRUPT_SIGNALS = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP}
_STOP_SIGNALS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# A Python handler for a hardware fault would return to the faulting instruction forever.
_FAULT_SIGNALS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_CAUGHT_SIGNALS = signal.valid_signals() - _FAULT_SIGNALS - {signal.SIGKILL, signal.SIGSTOP}
# `timeout` signals its child and then the process group, and Slurm signals a job's processes one after another.
# A signal is forwarded only if the witness has not received it within this time.
_BROADCAST_TIMEOUT_S = 0.25
_WITNESS_POLL_S = 0.005


class SignalWitness(ExitStack):
    """A context manager for the process of probe/programs/signal_witness.c."""

    def __init__(self, command: Sequence[str]) -> None:
        super().__init__()
        # Keeping the read end open here means that a write never raises SIGPIPE, which the relay would forward.
        read_fd, self._request_fd = os.pipe()
        for descriptor in (read_fd, self._request_fd):
            self.callback(os.close, descriptor)
        # With this command line, a `pkill -f` pattern matches the witness if it matches the command.
        self._process = subprocess.Popen(
            ["signal-witness", *command],
            executable=get_native_path("signal_witness"),
            env={},
            stdin=read_fd,
            stdout=subprocess.PIPE,
        )
        self.callback(self.enter_context(self._process).kill)

    def send_request(self, pid_or_signal: int) -> bool:
        """First the command's PID, then signal numbers. Returns whether the witness had received that signal."""
        assert self._process.stdout
        os.write(self._request_fd, struct.pack("i", pid_or_signal))
        return os.read(self._process.stdout.fileno(), 1) == b"\1"


class SignalRelay:
    """Queues all signals while it is active. It uses handlers, since a signal mask would cover only one thread."""

    def __init__(self, wakeup_fd: int, original_mask: set[int | signal.Signals], ignored_signals: set[int]) -> None:
        self._wakeup_fd, self._original_mask, self._ignored_signals = wakeup_fd, original_mask, ignored_signals
        self._queue: list[int] = []
        self._last_received_s: dict[int, float] = {}
        self.interrupt_signal: int | None = None
        """The last terminating signal that was received."""

    def reset_child_signals(self) -> None:
        """Restores the dispositions and mask of hpcaudit's caller. Call it after fork, with all signals blocked."""
        signal.set_wakeup_fd(-1)
        for signal_number in _CAUGHT_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN if signal_number in self._ignored_signals else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._original_mask)

    def reset_python_child_signals(self) -> None:
        """`reset_child_signals` for a child that does not exec, and so needs Python's usual dispositions."""
        _active_relays.clear()
        self._ignored_signals = (self._ignored_signals - {signal.SIGCHLD}) | IGNORED_BY_PYTHON
        self.reset_child_signals()
        if signal.SIGINT not in self._ignored_signals:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def wait_for_child(self, pid: int, witness: SignalWitness | None = None) -> int:
        """Forwards the signals that `witness` did not receive, and returns the exit code (-N after signal N)."""
        stop_signal = None
        while not (exit_info := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if self._queue:
                signal_number = self._queue.pop(0)
                self._relay_signal(signal_number, pid, witness)
                if signal_number in _STOP_SIGNALS or signal_number == signal.SIGCONT:
                    stop_signal = signal_number if signal_number in _STOP_SIGNALS else None
            elif stop_signal and _is_stopped(pid):
                _stop_self(stop_signal)  # the shell's job control watches hpcaudit rather than the command
                stop_signal = None
            else:
                self._read_signals(timeout_s=None)
        self._read_signals(timeout_s=0)
        self._queue.clear()
        return exit_info.si_status if exit_info.si_code == os.CLD_EXITED else -exit_info.si_status

    def _relay_signal(self, signal_number: int, pid: int, witness: SignalWitness | None) -> None:
        deadline_s = self._last_received_s[signal_number] + _BROADCAST_TIMEOUT_S
        while witness:
            is_last_query = time.monotonic() >= deadline_s
            if witness.send_request(signal_number):
                self._discard_duplicates(signal_number, witness)
                return
            self._read_signals(_WITNESS_POLL_S)
            if is_last_query:
                break
        # As in the kernel, SIGCONT and the stop signals cancel each other while pending.
        is_cancelled = signal_number in _STOP_SIGNALS and signal.SIGCONT in self._queue
        if not (is_cancelled or (signal_number == signal.SIGCONT and _STOP_SIGNALS.intersection(self._queue))):
            with contextlib.suppress(PermissionError):  # a setuid command
                os.kill(pid, signal_number)

    def _discard_duplicates(self, signal_number: int, witness: SignalWitness) -> None:
        """Drops further copies of a broadcast signal: `timeout` sends hpcaudit two."""
        self._read_signals(timeout_s=0)
        while signal_number in self._queue:
            self._queue = [queued for queued in self._queue if queued != signal_number]
            witness.send_request(signal_number)
            self._read_signals(timeout_s=0)

    def _read_signals(self, timeout_s: float | None) -> None:
        poller = select.poll()
        poller.register(self._wakeup_fd, select.POLLIN)
        if poller.poll(None if timeout_s is None else timeout_s * 1000):
            received = os.read(self._wakeup_fd, select.PIPE_BUF)
            self._queue += [signal_number for signal_number in received if signal_number != signal.SIGCHLD]
            self._last_received_s |= dict.fromkeys(received, time.monotonic())
            for signal_number in _INTERRUPT_SIGNALS.intersection(received) - self._ignored_signals:
                self.interrupt_signal = signal_number


_active_relays: list[SignalRelay] = []


@contextlib.contextmanager
def relay_signals() -> Iterator[SignalRelay]:
    """Main thread only. A nested call yields the outer relay."""
    if _active_relays:
        yield _active_relays[0]
        return
    ignored_signals = get_ignored_signals()
    with ExitStack() as stack:
        read_fd, write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for descriptor in (read_fd, write_fd):
            stack.callback(os.close, descriptor)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False))
        for signal_number in _CAUGHT_SIGNALS:
            if (handler := signal.getsignal(signal_number)) is not None:  # None: installed by a C library
                stack.callback(signal.signal, signal_number, handler)
                signal.signal(signal_number, lambda *_: None)
        original_mask = signal.pthread_sigmask(signal.SIG_SETMASK, [])
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, original_mask)
        _active_relays.append(SignalRelay(read_fd, original_mask, ignored_signals))
        stack.callback(_active_relays.clear)
        yield _active_relays[0]


@contextlib.contextmanager
def block_signals() -> Iterator[None]:
    """Wraps a fork, so that the child's first signals stay pending until it has reset its handlers."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CAUGHT_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _is_stopped(pid: int) -> bool:
    status = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return status is not None and status.si_code == os.CLD_STOPPED


def _stop_self(stop_signal: int) -> None:
    handler = signal.signal(stop_signal, signal.SIG_DFL)
    signal.raise_signal(stop_signal)
    signal.signal(stop_signal, handler)
