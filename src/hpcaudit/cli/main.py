"""Parses the command line, runs one command, and turns errors into short messages."""

import argparse
import errno
import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import hpcaudit
from hpcaudit.cli import commands
from hpcaudit.errors import HpcauditError, SignalInterrupt, print_error
from hpcaudit.execution.inheritance import save_caller_state
from hpcaudit.execution.limits import ResourceLimits, limit_thread_pools, read_limits

# These can run in a forked child, since they start no program that depends on our stderr or signals.
_ANALYSIS_COMMANDS = {"report", "compare", "scaling", "export", "pack", "doctor", "machine"}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise HpcauditError(f"{message}\nSee `{self.prog} --help`.")


def make_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="hpcaudit",
        description=hpcaudit.__doc__,
        epilog="Start with: hpcaudit run -- mpirun -n 2 ./app",
    )
    parser.add_argument("--version", action="version", version=f"hpcaudit {hpcaudit.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module_info in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{module_info.name}")
        description = module.__doc__ or ""
        command = subparsers.add_parser(
            module_info.name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may not encode all symbol names
    try:
        arguments = make_parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
        exit_code: int = arguments.execute(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has exited, as in `| head`
        return 128 + signal.SIGPIPE
    except (HpcauditError, OSError) as error:
        is_exhausted = isinstance(error, OSError) and error.errno in (errno.EAGAIN, errno.ENOMEM)
        print_error((is_exhausted and read_limits().explain_failure(str(error))) or str(error))
        return 2
    except KeyboardInterrupt as interrupt:
        return 128 + (int(interrupt.args[0]) if isinstance(interrupt, SignalInterrupt) else signal.SIGINT)
    return exit_code


def run_process_main() -> int:
    """The entry point of a process that runs nothing but hpcaudit."""
    save_caller_state()
    limits = read_limits()
    limit_thread_pools(limits)
    gc.set_threshold(100_000)  # collections during imports and at exit would add 20% to a report's time
    try:
        return _run_within_limits(limits) if limits.tasks or limits.memory else main()
    finally:
        gc.freeze()
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python's own flush at exit would fail too, and replace the exit code with 120
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run_within_limits(limits: ResourceLimits) -> int:
    """Replaces the traceback or abort that follows an exhausted limit with one line that names the limit."""
    from hpcaudit.execution.isolation import run_isolated

    try:
        if not _ANALYSIS_COMMANDS.intersection(sys.argv[1:2]) or "--mpi" in sys.argv:
            return main()
        result = run_isolated(main)
    except SystemExit:
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        if not (explanation := limits.explain_failure(repr(error))):
            raise
    else:
        if not (explanation := limits.explain_failure(result.error_text) if result.has_crashed else None):
            sys.stderr.write(result.error_text)
            return result.exit_code
    print_error(explanation)
    return 2
