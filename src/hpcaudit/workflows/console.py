"""Status messages and interruption, for the long-running commands."""

import signal
import sys

from hpcaudit.errors import SignalInterrupt
from hpcaudit.model.formatting import escape_control_characters


def print_status(text: str) -> None:
    sys.stdout.flush()
    print(escape_control_characters(text), file=sys.stderr)


def interrupt_on_sigterm() -> None:
    """Makes the SIGTERM at a job's time limit unwind like Ctrl-C, so that the partial results are reported."""

    def raise_interrupt(signal_number: int, _: object) -> None:
        raise SignalInterrupt(signal_number)

    signal.signal(signal.SIGTERM, raise_interrupt)
