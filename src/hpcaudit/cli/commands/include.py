"""Print the directory of hpcaudit.h and hpcaudit.f90, which mark regions.

mpicc -I"$(hpcaudit include)" solver.c
mpif90 "$(hpcaudit include)/hpcaudit.f90" solver.f90
"""

import argparse
from pathlib import Path

import hpcaudit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command takes no arguments."""


def execute(arguments: argparse.Namespace) -> int:
    print(Path(hpcaudit.__file__).resolve().with_name("include"))
    return 0
