"""The exceptions that hpcaudit raises deliberately, and how errors are printed."""

import contextlib
import sys


class HpcauditError(Exception):
    """An error that the user can fix. The message names the cause and the next step, in one or two lines."""


class SignalInterrupt(KeyboardInterrupt):
    """Unwinds like Ctrl-C for any terminating signal. `args[0]` is the signal number."""


def print_error(message: str) -> None:
    """Never raises, so that a full or closed stderr cannot change the exit code."""
    with contextlib.suppress(OSError):
        print(f"hpcaudit: {message}", file=sys.stderr)
