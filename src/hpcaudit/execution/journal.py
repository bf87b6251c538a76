"""The stored state of a resumable procedure: a plan file, and an append-only journal with one event on each line."""

import contextlib
import fcntl
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from hpcaudit.atomic_files import write_atomically
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.events import JournalEvent

JOURNAL_NAME = "runs.jsonl"
PLAN_SCHEMA = 1


@dataclass
class Journal:
    """Call `flush_events` before each run. Then not even SIGKILL loses a finished run, and a run costs one write."""

    _file: IO[bytes]

    def append_event(self, event: JournalEvent) -> None:
        self._file.write(msgspec.json.encode(event) + b"\n")

    def flush_events(self) -> None:
        self._file.flush()


@contextlib.contextmanager
def open_journal(directory: Path) -> Iterator[Journal]:
    """Locks the journal for appending, and removes a last line that an interrupted write left incomplete."""
    with (directory / JOURNAL_NAME).open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise HpcauditError(f"another hpcaudit process is using {directory}. Wait for it to exit.") from error
        except OSError:
            pass  # Lustre is often mounted without flock support
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        yield Journal(file)


def read_events(directory: Path) -> Iterator[JournalEvent | None]:
    """Yields each line's event, or None for a corrupt line. An incomplete last line is skipped."""
    decode_event = msgspec.json.Decoder(JournalEvent).decode
    with contextlib.suppress(FileNotFoundError), (directory / JOURNAL_NAME).open("rb") as file:
        for line in file:
            try:
                yield decode_event(line)
            except msgspec.DecodeError, UnicodeDecodeError:
                if line.endswith(b"\n"):
                    yield None


def write_plan_file(path: Path, plan: msgspec.Struct) -> None:
    with open_journal(path.parent):  # the lock keeps a running session's plan from being replaced
        # Unlike msgspec, the json module round-trips the surrogates that represent undecodable bytes in paths.
        write_atomically(path, json.dumps(msgspec.to_builtins(plan), indent=2).encode())


def read_plan_file[Plan: msgspec.Struct](path: Path, plan_type: type[Plan], noun: str) -> Plan:
    """`noun` names the procedure in errors. The file is named after its command, as in bench.json."""
    if not path.is_file():
        raise HpcauditError(f"{path.parent} holds no {noun}. Give a directory that `hpcaudit {path.stem}` created.")
    try:
        fields = msgspec.convert(json.loads(path.read_bytes()), dict)
        if (schema := fields.get("schema", PLAN_SCHEMA)) != PLAN_SCHEMA:
            raise HpcauditError(f"{path.parent} was written by a newer hpcaudit (format {schema}). Upgrade to read it.")
        return msgspec.convert(fields, plan_type)
    except (ValueError, RecursionError) as error:
        raise HpcauditError(f"{path} is corrupt, or from a newer hpcaudit: {error}.") from error
