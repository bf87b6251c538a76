"""The output of `hyperfine --export-json`, in the schemas of versions 1 and 2."""

import statistics
from collections import defaultdict

import msgspec

from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.imported import ImportedBenchmark, TimedCase, TimedCommand

_MAX_SCHEMA_VERSION = 2


class _Quantity(msgspec.Struct):
    value: float | None = None
    mean: float | None = None
    unit: str = "second"


class _Measurement(msgspec.Struct):
    time_wall_clock: _Quantity | None = None
    memory_peak_resident: _Quantity | None = None
    exit_code: int | None = 0


class _CommandResult(msgspec.Struct):
    command: str = ""
    parameters: dict[str, str | dict[str, str]] = {}
    # Version 1.
    times: list[float | None] = []
    exit_codes: list[int | None] = []
    mean: float | None = None
    user: float | None = None
    system: float | None = None
    memory_usage_byte: list[float | None] = []
    # Version 2.
    name: str | None = None
    measurements: list[_Measurement] = []
    summary: dict[str, _Quantity] = {}


class _HyperfineDocument(msgspec.Struct):
    schema_version: int = 1
    results: list[_CommandResult] = []


def read_hyperfine_benchmark(source: InputFile) -> ImportedBenchmark:
    document = source.read_json(_HyperfineDocument)
    if document.schema_version > _MAX_SCHEMA_VERSION:
        raise source.build_error(f"has hyperfine's schema version {document.schema_version}, and 1 and 2 are read.")
    for result in document.results:
        if result.measurements:
            _convert_to_version_1(source, result)
    results = [result for result in document.results if result.times]
    if not results:
        raise source.build_error("is a hyperfine result without any run times.")
    parameters = [
        tuple(
            (name, value if isinstance(value, str) else value.get("value", ""))
            for name, value in result.parameters.items()
        )
        for result in results
    ]
    # One command scanned over a parameter is a set of alternatives, as in hyperfine's own summary.
    is_scan = len(set(parameters)) == len(results)
    cases: defaultdict[tuple[tuple[str, str], ...], list[TimedCommand]] = defaultdict(list)
    for result, key in zip(results, parameters, strict=True):
        cases[() if is_scan else key].append(_build_command(source, result))
    timed_cases = [TimedCase("", dict(key), commands) for key, commands in cases.items()]
    return ImportedBenchmark("hyperfine", timed_cases, source.get_warnings(), source.complete)


def _convert_to_version_1(source: InputFile, result: _CommandResult) -> None:
    times = [run.time_wall_clock for run in result.measurements if run.time_wall_clock]
    if units := {time.unit for time in times} - {"second"}:
        raise source.build_error(f"has times in the unknown unit {units.pop()!r}.")
    result.command = result.name or result.command
    result.times = [time.value for time in times]
    result.exit_codes = [run.exit_code for run in result.measurements]
    result.memory_usage_byte = [
        run.memory_peak_resident.value for run in result.measurements if run.memory_peak_resident
    ]
    result.mean, result.user, result.system = (
        result.summary.get(f"time_{name}", _Quantity()).mean for name in ("wall_clock", "user", "system")
    )


def _build_command(source: InputFile, result: _CommandResult) -> TimedCommand:
    if failure_count := sum(code != 0 for code in result.exit_codes):
        return TimedCommand(result.command, [], f"{failure_count:,} of {len(result.exit_codes):,} runs failed")
    parsed = (source.parse_metric(time, f"a time of {result.command}") for time in result.times)
    times_s = [time_s for time_s in parsed if time_s is not None]
    if times_s and result.mean and abs(statistics.fmean(times_s) / result.mean - 1) > 1e-3:
        source.add_warning(f"The times of {result.command!r} do not have the mean that the file states.")
    return TimedCommand(
        result.command,
        times_s,
        user_s=source.parse_metric(result.user, "the user time"),
        system_s=source.parse_metric(result.system, "the system time"),
        peak_bytes=source.parse_count(max(filter(None, result.memory_usage_byte), default=None), "the memory"),
    )
