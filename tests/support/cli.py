"""Runs the installed command, as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

HPCAUDIT = Path(sys.executable).with_name("hpcaudit")


def run_command(*words, env=None, exit_code=0, timeout=120, **options):
    """Runs any command with `env` added to ours. `exit_code=None` accepts every exit code."""
    result = subprocess.run(
        [str(word) for word in words],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        **options,
    )
    assert exit_code in (None, result.returncode), f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def run_hpcaudit(*words, **options):
    result = run_command(HPCAUDIT, *words, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def run_hpcaudit_json(*words, **options):
    return json.loads(run_hpcaudit(*words, "--json", **options).stdout)
