"""`run`: profiles one command and prints its report."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from hpcaudit.errors import HpcauditError, print_error
from hpcaudit.execution.inheritance import is_own_process
from hpcaudit.execution.isolation import run_isolated
from hpcaudit.execution.limits import read_limits
from hpcaudit.execution.output_directory import create_output_directory
from hpcaudit.execution.recording import profile_command
from hpcaudit.execution.runner import check_runnable
from hpcaudit.execution.settings import ProbeSettings
from hpcaudit.execution.signals import relay_signals


def profile_and_report(
    command: Sequence[str], requested: Path | None, label: str, settings: ProbeSettings, *, is_quiet: bool
) -> int:
    """Returns the exit code of `command`, whatever happens to the report."""
    check_runnable(command)
    directory = create_output_directory(requested, label)
    with relay_signals():  # also between the command and the report, so that no signal replaces the exit code
        exit_code = profile_command(command, directory, settings).exit_code
        try:
            has_data = any(directory.glob("*.rank"))
            if exit_code and not has_data:
                message = f"the command exited with code {exit_code} before anything was recorded."
            elif not is_quiet:
                message = _try_report(directory)
            elif not has_data:
                message = f"nothing was recorded in {directory}. `hpcaudit report` on it lists likely causes."
            else:
                message = "" if requested else f"recorded in {directory.name}"
        except Exception as error:
            message = _describe_failure(repr(error), directory)
    if message:
        print_error(message)
    return exit_code


def _try_report(directory: Path) -> str:
    """Returns the message for a failure that has not been printed yet, or an empty string."""

    def print_report_or_error() -> int:
        try:
            _print_run_report(directory)
        except HpcauditError as error:
            print_error(str(error))
        return 0

    if not is_own_process():  # the calling program may have threads, which rules out fork
        print_report_or_error()
    elif (result := run_isolated(print_report_or_error)).has_crashed:
        return _describe_failure(result.error_text, directory)
    return ""


def _describe_failure(error_text: str, directory: Path) -> str:
    explanation = read_limits().explain_failure(error_text)
    cause = f"was {explanation}" if explanation else f"failed: {error_text.strip().rpartition('\n')[2]}."
    return f"the report {cause} The run is saved: hpcaudit report {shlex.quote(str(directory))}"


def _print_run_report(directory: Path) -> None:
    from hpcaudit.api import load_run
    from hpcaudit.report.progress_bar import show_progress_bar
    from hpcaudit.report.renderers.terminal.report import print_report
    from hpcaudit.report.renderers.terminal.style import make_console

    with show_progress_bar() as progress:
        report = load_run(directory, progress=progress)
    print_report(make_console(sys.stderr), report)
