"""The output of McCalpin's STREAM benchmark, in its C, Fortran and MPI versions."""

import re

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.parsing.input_file import InputFile, scale_optional
from hpcaudit.model.imported import ImportedCeiling
from hpcaudit.model.run import Run

_TABLE_HEADER = re.compile(r"Function\s+(?:Best )?Rate \(?(\w+)/s")
_RATE = re.compile(r"\b(Copy|Scale|Add|Triad):[ \t]+(\S+)[ \t]+\S")
_UNITS_GB = {"MB": 1e-3, "GB": 1.0}
_KERNEL_COUNT = 4


def read_stream_output(source: InputFile) -> Run:
    # Processes that run at once print all their headers first, so the tables of rates delimit the reports.
    preamble, *parts = _TABLE_HEADER.split(source.read_text())
    if not parts:
        raise source.build_error("is STREAM output without its table of rates. It is truncated, or STREAM failed.")
    index = source.select_report(list(range(0, len(parts), 2)))
    unit, table, preamble = (
        parts[index],
        parts[index + 1].partition("STREAM version")[0],
        preamble + "".join(parts[:index]),
    )
    version, _, settings = preamble.rpartition("STREAM version")[2].partition("\n")
    revision = re.search(r"Revision: (\S+)", version)
    rates = _RATE.findall(table)
    if unit not in _UNITS_GB:
        raise source.build_error(f"has rates in {unit}/s, which STREAM does not print.")
    if not rates or len(rates) > len(dict(rates)):
        raise source.build_error("is STREAM output whose rates are missing, or interleaved with another process's.")
    if len(rates) < _KERNEL_COUNT:
        source.mark_incomplete()
    if has_failed := "Failed Validation" in table:
        source.mark_invalid("all rates, since STREAM's own validation failed")
    run = RunBuilder(source, f"STREAM {revision[1] if revision else ''}".strip())
    run.imported.ceilings = [
        ImportedCeiling(
            f"dram_{kernel.lower()}",
            None if has_failed else scale_optional(source.parse_metric(rate, f"the {kernel} rate"), _UNITS_GB[unit]),
            "GB/s",
            _parse_thread_count(version + "\n" + settings),
        )
        for kernel, rate in rates
    ]
    return run.build_run()


def _parse_thread_count(settings: str) -> int | None:
    """Returns the thread count summed over all MPI ranks."""
    threads = re.findall(r"Number of Threads[^=\n]{0,40}= *([0-9]{1,9})", settings)
    ranks = re.findall(r"distributed across ([0-9]{1,9}) MPI ranks", settings)
    return int(threads[-1] if threads else 1) * int(ranks[-1] if ranks else 1) if threads or ranks else None
