"""The call site tables of an mpiP report."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from hpcaudit.importers.builders.mpi_names import get_call_kind
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.mpip.sections import ALL_RANKS, MpipReport, TableRow
from hpcaudit.importers.parsing.input_file import scale_optional
from hpcaudit.model.imported import Metrics

_FRAME = re.compile(r"\s*(\d{1,9}) +(\d{1,3}) +(?:(0x[0-9a-fA-F]{1,16})|(\S.*?) +(\d{1,9})) +(\S.*)")
# Addresses above this belong to position-independent code, which each rank has loaded at a different page.
_MIN_RANDOMISED_ADDRESS, _PAGE_BYTES = 2**40, 4096


class _SiteRow(NamedTuple):
    site_id: str
    call: str
    rank: int | None
    metrics: Metrics


def add_call_sites(
    report: MpipReport, run: RunBuilder, mpi_times_s: Mapping[int | None, float]
) -> defaultdict[int | None, float]:
    """Returns the time that the call sites account for, by rank."""
    rows = _parse_verbose_rows(report)
    rank_rows = [row for row in rows if row.rank is not None and row.rank in mpi_times_s]
    totals = _parse_aggregate_rows(report) | {row.site_id: row for row in rows if row.rank is None}
    if not rank_rows or not _covers_totals(rank_rows, totals):
        if rank_rows:
            report.source.mark_incomplete("lacks some per-rank rows of its call sites, so only their totals are used")
        rank_rows = list(totals.values())
        if sum(row.metrics["time_s"] or 0 for row in rank_rows) > 1.05 * sum(mpi_times_s.values()) + 1e-5:
            report.source.mark_invalid("the call sites, whose time exceeds the MPI time of the listed tasks")
            rank_rows = []
    sites, site_times_s = _intern_sites(report, run), defaultdict[int | None, float](float)
    for site_id, name, rank, metrics in rank_rows:
        if (time_s := metrics["time_s"]) is None:
            continue
        if site_id not in sites:
            location = run.intern_location(f"(site {site_id})", "USER")
            sites[site_id] = location, run.intern_path(location)
        (location, path), call = sites[site_id], f"MPI_{name}"
        run.add_row("calls", **metrics, rank=rank, call=call, group="MPI", kind=get_call_kind(call), location=location)
        run.add_row("profile", rank=rank, path=path, name=call, group="MPI", self_s=time_s)
        site_times_s[rank] += time_s
    return site_times_s


def _covers_totals(rank_rows: list[_SiteRow], totals: Mapping[str, _SiteRow]) -> bool:
    times_s = defaultdict[str, float](float)
    for row in rank_rows:
        times_s[row.site_id] += row.metrics["time_s"] or 0
    # Times have three digits.
    return all(times_s[site_id] >= 0.98 * (row.metrics["time_s"] or 0) for site_id, row in totals.items())


def _intern_sites(report: MpipReport, run: RunBuilder) -> dict[str, tuple[int, int]]:
    """Returns the location and the call path of each site."""
    stacks: defaultdict[str, list[int]] = defaultdict(list)
    first_addresses: dict[tuple[int, str], str] = {}
    for match in filter(None, map(_FRAME.fullmatch, report.get_lines("Callsites"))):
        site_id, level, address, file, line, names = match.groups()
        function = (names.rsplit(None, 1)[0] if level == "0" else names).strip()
        if address and int(address, 16) > _MIN_RANDOMISED_ADDRESS:
            address = first_addresses.setdefault((int(address, 16) % _PAGE_BYTES, names), address)
        name = address if address and function == "[unknown]" else function
        stacks[site_id].append(run.intern_location(name, "USER", file, int(line or 0)))
    sites = {}
    for site_id, locations in stacks.items():
        path = 0
        for location in reversed(locations):
            path = run.intern_path(location, path)
        sites[site_id] = locations[0], path
    return sites


def _parse_verbose_rows(report: MpipReport) -> list[_SiteRow]:
    source = report.source
    sent_rows = report.parse_table("Callsite Message Sent", "Site", "Rank", "Sum")
    sent_bytes = {(row["Site"], row["Rank"]): source.parse_count(row["Sum"], "bytes sent") for row in sent_rows}
    time_rows = report.parse_table("Callsite Time", "Name", "Site", "Rank", "Count", "Max", "Mean", "Min")
    # mpiP omits the sites that sent nothing. In an abridged report, an absent row means nothing.
    is_abridged = not source.complete or (not sent_rows and report.get_lines("Aggregate Sent"))
    rows = []
    for row in time_rows:
        calls = source.parse_count(row["Count"], "a site's calls")
        mean_s, min_s, max_s = (
            scale_optional(source.parse_metric(row[key], "a site's time"), 1e-3) for key in ("Mean", "Min", "Max")
        )
        metrics = {
            "calls": calls,
            "time_s": None if calls is None else scale_optional(mean_s, calls),
            "min_s": min_s,
            "max_s": max_s,
            "sent_bytes": sent_bytes.get((row["Site"], row["Rank"]), None if is_abridged else 0),
        }
        if row["Rank"] == ALL_RANKS:
            # The analysis estimates each rank's wait time from `min_s`, which it cannot do for a sum over ranks.
            rows.append(_SiteRow(row["Site"], row["Name"], None, metrics | {"min_s": None}))
        elif (rank := source.parse_count(row["Rank"], "a site's rank")) is not None:
            rows.append(_SiteRow(row["Site"], row["Name"], rank, metrics))
    return rows


def _parse_aggregate_rows(report: MpipReport) -> dict[str, _SiteRow]:
    """The top-twenty tables have call counts. A concise report's site tables have all sites, and a fourth digit."""
    source = report.source
    rows: dict[str, _SiteRow] = {}

    def get_metrics(row: TableRow) -> Metrics:
        new_row = _SiteRow(row["Site"], row.get("Call") or row["Name"], None, {"time_s": None})
        return rows.setdefault(row["Site"], new_row).metrics

    def sum_over_tasks(row: TableRow, name: str) -> float | None:
        task_count = source.parse_metric(row["Tasks"], "a site's tasks")
        total = scale_optional(source.parse_metric(row["Mean"], name), task_count) if task_count else None
        return source.parse_metric(total, name)

    for row in report.parse_table("Aggregate Sent", "Call", "Site", "Count", "Total"):
        get_metrics(row)["calls"] = source.parse_count(row["Count"], "a site's calls")
        get_metrics(row)["sent_bytes"] = source.parse_count(row["Total"], "bytes sent")
    for row in report.parse_table("Aggregate Time", "Call", "Site", "Time"):
        get_metrics(row)["time_s"] = scale_optional(source.parse_metric(row["Time"], "a site's time"), 1e-3)
        if "Count" in row:
            get_metrics(row)["calls"] = source.parse_count(row["Count"], "a site's calls")
    for row in report.parse_table("Callsite Time", "Name", "Site", "Tasks", "Mean"):
        get_metrics(row)["time_s"] = scale_optional(sum_over_tasks(row, "a site's time"), 1e-3)
    for row in report.parse_table("Callsite Message Sent", "Name", "Site", "Tasks", "Mean"):
        get_metrics(row)["sent_bytes"] = source.parse_count(sum_over_tasks(row, "bytes sent"), "bytes sent")
    return rows
