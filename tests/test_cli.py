import sys

from support.cli import run_command, run_hpcaudit


def test_unknown_command_is_a_two_line_error():
    result = run_hpcaudit("--bogus", exit_code=2)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 2
    assert "--help" in result.stderr


def test_help_imports_no_heavy_library():
    imports = run_command(sys.executable, "-X", "importtime", "-m", "hpcaudit", "--help").stderr
    packages = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "argparse" in packages
    assert not packages & {"numpy", "polars", "rich", "scipy", "numba", "llvmlite", "matplotlib"}
