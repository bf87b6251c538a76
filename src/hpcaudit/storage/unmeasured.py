"""Reads the markers of programs that ran unmeasured; see probe/foreign/unmeasured.h."""

from pathlib import Path

from hpcaudit.model.naming import format_list

_REASONS = {
    "32-bit": "32-bit programs cannot be measured",
    "musl": "programs that are linked with musl cannot be measured",
    "thread-sanitizer": "ThreadSanitizer would report the probe's memory accesses as the program's",
    "memory-sanitizer": "MemorySanitizer would report the probe's memory accesses as the program's",
    "valgrind": "valgrind would report the probe's thread and memory as the program's",
    "memory-limit": "the probe needs more than an eighth of the limit on address space (ulimit -v or -d)",
}


def find_unmeasured_warnings(run_directory: Path) -> list[str]:
    """One warning for each reason, with the names of the programs."""
    markers = [path.name.rsplit(".", 2) for path in sorted(run_directory.glob("*.*.unmeasured"))]
    return [
        f"{format_list(programs)} ran unmeasured: {explanation}."
        for reason, explanation in _REASONS.items()
        if (programs := [program for program, marked_reason, _ in markers if marked_reason == reason])
    ]
