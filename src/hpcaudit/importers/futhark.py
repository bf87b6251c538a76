"""The output of `futhark bench --json`: each program's run times on each data set, in microseconds."""

import msgspec

from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.imported import ImportedBenchmark, TimedCase, TimedCommand


class _DatasetRuns(msgspec.Struct):
    runtimes: list[float | None] = []


class _ProgramResult(msgspec.Struct):
    datasets: dict[str, _DatasetRuns | str] = {}
    """A string is the error message of a failed run."""


def read_futhark_benchmark(source: InputFile) -> ImportedBenchmark:
    cases = [
        TimedCase(name, {"dataset": dataset}, [_build_command(source, name, runs)])
        for name, program in source.read_json(dict[str, _ProgramResult]).items()
        for dataset, runs in program.datasets.items()
    ]
    if not cases:
        raise source.build_error("is a futhark bench result without any data set.")
    return ImportedBenchmark("futhark bench", cases, source.get_warnings(), source.complete)


def _build_command(source: InputFile, name: str, runs: _DatasetRuns | str) -> TimedCommand:
    if isinstance(runs, str):
        return TimedCommand(name, [], runs.strip().partition("\n")[0] or "it failed")
    times_us = (source.parse_metric(time, f"a time of {name}") for time in runs.runtimes)
    return TimedCommand(name, [time_us / 1e6 for time_us in times_us if time_us is not None])
