"""mpiP's reports, both the verbose one and the concise one of `-c`."""

import re

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.mpip.call_sites import add_call_sites
from hpcaudit.importers.mpip.sections import ALL_RANKS, MpipReport, split_report
from hpcaudit.importers.parsing.input_file import InputFile, divide_optional
from hpcaudit.model.imported import NOT_LISTED, OUTSIDE_MPI
from hpcaudit.model.run import Run

# The application time and the MPI time of each rank. The key None stands for the sum over all ranks.
_RankTimes = dict[int | None, tuple[float, float]]
# mpiP prints three digits, so two sums may differ by this fraction through rounding alone.
_ROUNDING_ERROR = 0.011


def read_mpip_report(source: InputFile) -> Run:
    report = split_report(source)
    run = RunBuilder(source, f"mpiP {dict(report.header).get('Version', '')}".strip())
    run.command = dict(report.header).get("Command", "")
    run.imported.missing_fields |= {"message_sizes", "whole"}
    times = _add_verbose_times(report, run) or _add_concise_times(report, run)
    if not times:
        raise source.build_error("is an mpiP report without its table of times. It may be truncated.")
    site_times_s = add_call_sites(report, run, {rank: mpi_s for rank, (_, mpi_s) in times.items()})
    # A table cannot mix per-rank rows with sums over all ranks.
    if None in site_times_s:
        times = {None: (sum(app_s for app_s, _ in times.values()), sum(mpi_s for _, mpi_s in times.values()))}
    for rank, (app_s, mpi_s) in times.items():
        run.add_row("profile", rank=rank, name=OUTSIDE_MPI, group="USER", self_s=app_s - mpi_s)
        if (unlisted_s := mpi_s - site_times_s[rank]) > 0.01 * mpi_s:
            run.add_row("profile", rank=rank, name=NOT_LISTED, group="MPI", self_s=unlisted_s)
    return run.build_run()


def _add_verbose_times(report: MpipReport, run: RunBuilder) -> _RankTimes:
    source, times = report.source, _parse_rank_times(report)
    totals = times.pop(None, None) or _infer_totals(report)
    if not times:
        return {}
    assignments = (re.fullmatch(r"(\d{1,9}) +(\S+)", value) for key, value in report.header if "Assignment" in key)
    hosts = {int(match[1]): match[2] for match in assignments if match}
    ranks = [rank for rank in times if rank is not None]
    min_rank_count = source.check_rank_count(max([*ranks, *hosts]) + 1)
    listed_s = sum(app_s for app_s, _ in times.values())
    if totals and listed_s:
        has_gaps = min_rank_count > len(ranks)
        if totals[0] > listed_s * (1 + _ROUNDING_ERROR * (not has_gaps)):
            return _add_abridged_times(run, times, totals, min_rank_count)
        if totals[0] < listed_s * (1 - 5 * _ROUNDING_ERROR):
            raise source.build_error(f"lists {listed_s:g} s for its tasks but a total of {totals[0]:g} s.")
    if min_rank_count > len(ranks):
        source.mark_incomplete(f"has times for only {len(ranks):,} of {min_rank_count:,} ranks")
    run.add_ranks(ranks, True, hosts)
    for rank, (app_s, mpi_s) in times.items():
        run.add_row("threads", rank=rank, kind="main")
        run.add_row("scopes", rank=rank, elapsed_s=app_s, useful_s=app_s - mpi_s, mpi_s=mpi_s)
    return times


def _parse_rank_times(report: MpipReport) -> _RankTimes:
    source = report.source
    times: _RankTimes = {}
    for row in report.parse_table("MPI Time", "Task", "AppTime", "MPITime", "MPI%"):
        rank = None if row["Task"] == ALL_RANKS else source.parse_count(row["Task"], "a task's number")
        app_s, mpi_s, percent = (
            source.parse_metric(row[key], f"{key} of task {row['Task']}") for key in ("AppTime", "MPITime", "MPI%")
        )
        if (rank is None and row["Task"] != ALL_RANKS) or app_s is None or mpi_s is None or percent is None:
            continue
        if percent > 100.5 or mpi_s > 1.01 * app_s:
            source.mark_invalid(f"task {row['Task']}, whose MPITime exceeds its AppTime")
            continue
        # Times have three digits, and a percentage above 10 has four.
        times[rank] = app_s, min(app_s, app_s * percent / 100 if percent >= 10 else mpi_s)
    return times


def _infer_totals(report: MpipReport) -> tuple[float, float] | None:
    """Derives the total times from the top call site's percentages, for a table without its `*` row."""
    for row in report.parse_table("Aggregate Time", "Time", "App%", "MPI%")[:1]:
        time_ms, app_pct, mpi_pct = (report.source.parse_metric(row[key], key) for key in ("Time", "App%", "MPI%"))
        if time_ms and app_pct and mpi_pct and 1 <= app_pct <= mpi_pct:
            return time_ms / 10 / app_pct, time_ms / 10 / mpi_pct
    return None


def _add_abridged_times(run: RunBuilder, times: _RankTimes, totals: tuple[float, float], min_count: int) -> _RankTimes:
    """Uses only the totals if some ranks' rows are omitted, since the other tables sum over all ranks."""
    source, (app_s, mpi_s) = run.source, totals
    app_times_s = [rank_s for rank_s, _ in times.values()]
    estimate = app_s * len(times) / sum(app_times_s)
    known_counts = (_parse_count_from_name(source), min_count)
    exact_count = next((n for n in known_counts if n and n >= min_count and abs(n / estimate - 1) < 0.03), None)
    rank_count = source.check_rank_count(exact_count or max(min_count, round(estimate)))
    elapsed_s = max(*app_times_s, app_s / rank_count)
    run.add_ranks(range(rank_count), True)
    useful_s = app_s - mpi_s
    run.imported.efficiency = {
        "parallel": useful_s / rank_count / elapsed_s,
        "elapsed_s": elapsed_s,
        "useful_s": useful_s,
    }
    source.mark_incomplete(
        f"has times for only {len(times):,} of {'' if exact_count else 'about '}{rank_count:,} ranks"
    )
    run.mark_estimated(
        "Parallel efficiency is estimated from the totals over all ranks. Load balance needs every rank's row.",
        "efficiency.parallel",
        *([] if exact_count else ["run.ranks"]),
    )
    return {None: totals}


def _add_concise_times(report: MpipReport, run: RunBuilder) -> _RankTimes:
    source = report.source
    rows = {words[0]: words[1:] for words in map(str.split, report.get_lines("Task Time Statistics")) if len(words) > 2}
    parsed = [
        source.parse_metric(text, f"the {name} time")
        for name in ("Max", "Mean", "Min", "Aggregate")
        for text in rows.get(name, [])[:2]
    ]
    values = [value for value in parsed if value is not None]
    if len(values) < 8 or not all(values[0:8:2]):
        return {}
    max_s, _, mean_s, _, min_s, min_mpi_s, app_s, mpi_s = values
    if mpi_s > app_s or not min_s <= mean_s <= min(max_s, app_s):
        raise source.build_error("has task times that contradict one another, so it is corrupt.")
    rank_count = _compute_rank_count(source, app_s, mean_s)
    run.add_ranks(range(rank_count), True)
    useful_s = (app_s - mpi_s) / rank_count

    # The rank with the minimum MPI time is assumed to compute most. Its AppTime is known if that is an extreme too.
    extreme_tasks = {name: rows[name][2:] for name in ("Max", "Min")}
    is_longest, is_shortest = (extreme_tasks[name][:1] == extreme_tasks["Min"][1:2] for name in ("Max", "Min"))
    rank_s = max_s if is_longest else min_s if is_shortest else mean_s
    max_useful_s, upper_bound_s = (min(max_s, max(useful_s, time_s - min_mpi_s)) for time_s in (rank_s, max_s))
    useful_s = min(useful_s, max_useful_s)
    run.imported.efficiency = {
        "parallel": useful_s / max_s,
        "load_balance": divide_optional(useful_s, max_useful_s),
        "communication": max_useful_s / max_s,
        "elapsed_s": max_s,
        "useful_s": app_s - mpi_s,
    }
    if upper_bound_s > 2 * max_useful_s:
        run.imported.efficiency |= {"load_balance": None, "communication": None}
        source.add_warning("A concise report has no per-rank times, and they vary too much to estimate load balance.")
    elif not is_longest and upper_bound_s:
        run.mark_estimated(
            "Load balance and communication are estimates, since a concise report has no per-rank times. "
            f"Load balance is at least {useful_s / upper_bound_s:.1%}.",
            *("efficiency.load_balance", "efficiency.communication"),
        )
    return {None: (app_s, mpi_s)}


def _compute_rank_count(source: InputFile, app_s: float, mean_s: float) -> int:
    """A concise report does not state the rank count. It is the total over the mean, which has six decimals."""
    min_count, max_count = (app_s - 1e-6) / (mean_s + 1e-6), (app_s + 1e-6) / max(mean_s - 1e-6, mean_s / 2)
    named_count = _parse_count_from_name(source)
    return source.check_rank_count(named_count if 0 < min_count <= named_count <= max_count else round(app_s / mean_s))


def _parse_count_from_name(source: InputFile) -> int:
    """mpiP names its report PROGRAM.RANKS.PID.INDEX.mpiP. Returns 0 for another name."""
    match = re.search(r"\.(\d{1,9})\.\d+\.\d+\.mpiP", source.path.name)
    return int(match[1]) if match else 0
