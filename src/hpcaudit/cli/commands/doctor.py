"""Check which measurements this node supports, and explain those that it does not.

Run it where your program runs, since login nodes differ:  srun -n 1 hpcaudit doctor
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no arguments."""


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.doctor import print_checks, run_checks

    checks = run_checks()
    print_checks(checks)
    return 0 if checks[0].is_supported else 1
