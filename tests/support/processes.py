"""Polling for the state of other processes."""

import time
from pathlib import Path


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.03)
    return value


def get_process_state(pid):
    """The state letter of proc(5), or None if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except FileNotFoundError, ProcessLookupError:
        return None


def is_alive(pid):
    return get_process_state(pid) not in ("Z", None)


def count_saved_rounds(directory):
    journal = Path(directory, "runs.jsonl")
    return journal.read_text().count('"round"') if journal.exists() else 0
