"""TAU's profiles: one file `profile.NODE.CONTEXT.THREAD` per thread."""

import re
from collections import Counter, defaultdict

from hpcaudit.importers.builders.device_totals import add_device_total
from hpcaudit.importers.builders.mpi_names import FINALIZE_CALL, INIT_CALLS, get_call_kind
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.tau.profile_file import ThreadProfile, TimerName, read_thread_profile
from hpcaudit.model.categories import GPU_GROUPS
from hpcaudit.model.imported import UNKNOWN_CALLER, ImportedFunction
from hpcaudit.model.naming import format_ranks
from hpcaudit.model.run import Run

_Profiles = dict[tuple[int, int], ThreadProfile]
# Some of TAU's timers are 32-bit counts of microseconds, which gain this much when they wrap around.
_TIMER_WRAP_S = 2**32 / 1e6
_MAX_CLOCK_SKEW_S = 300


def read_tau_profiles(source: InputFile) -> Run:
    profiles = _drop_stale_ranks(source, _read_profiles(source))
    main_threads = {rank: profile for (rank, thread), profile in profiles.items() if thread == 0}
    if not main_threads:
        raise source.build_error("is a TAU profile, but no main thread's file (profile.N.0.0) here holds a timer.")
    if len(main_threads) <= max(main_threads):
        source.mark_incomplete(
            f"and its siblings cover only {len(main_threads):,} of at least {max(main_threads) + 1:,} ranks"
        )
    metadata = next(iter(main_threads.values())).metadata
    run = RunBuilder(source, f"TAU {metadata.get('TAU Version', '')}".strip())
    run.command = metadata.get("Command Line") or metadata.get("Executable", "")
    # TAU writes the starting timestamp only into the files of its first metric.
    first_metric = source.path.parent.parent / "MULTI__TIME" / source.path.name
    is_other_metric = source.path.parent.name.startswith("MULTI__") and first_metric.is_file()
    reference = read_thread_profile(InputFile(first_metric)) if is_other_metric else None
    cpu_threads: _Profiles = {}
    for (rank, thread), profile in profiles.items():
        if rank in main_threads and thread and profile.is_gpu_stream:
            for timer in profile.flat_timers:
                add_device_total(run, rank, timer.stack[0].name, timer.calls, timer.self_s)
        elif rank in main_threads:
            cpu_threads[rank, thread] = profile
            _check_totals(
                source, profile, main_threads[rank].interval_s or (reference.interval_s if reference else None)
            )
            _add_profile(run, rank, thread, profile)
            _add_scopes(run, rank, thread, profile)
    uses_mpi = any(timer.stack[0].group == "MPI" for profile in cpu_threads.values() for timer in profile.flat_timers)
    hosts = {
        rank: profile.metadata["Hostname"] for rank, profile in main_threads.items() if "Hostname" in profile.metadata
    }
    run.add_ranks(main_threads, uses_mpi, hosts if len(hosts) == len(main_threads) else None)
    run.imported.missing_fields.add("message_sizes")
    run.imported.threads = max(Counter(rank for rank, _ in cpu_threads).values())
    run.imported.functions = _average_inclusive_times(list(main_threads.values()))
    workers = [profile for (_, thread), profile in cpu_threads.items() if thread]
    run.imported.thread_functions = _average_inclusive_times(workers)
    if uses_mpi:
        run.warn_of_unordered_profile()
    if workers:
        run.mark_estimated(
            "The threads' efficiencies are estimates: waiting counts as useful unless TAU has a timer for it.",
            *("efficiency.parallel", "efficiency.load_balance", "efficiency.communication"),
        )
    return run.build_run()


def _read_profiles(source: InputFile) -> _Profiles:
    profiles = {}
    for file in source.siblings:
        indices = re.search(r"profile\.(\d{1,9})\.(\d{1,3})\.(\d{1,6})", file.path.name)
        node, context, thread = map(int, indices.groups()) if indices else (0, 0, 0)
        if profile := read_thread_profile(file):
            profiles[source.check_rank_count(node), context * 10**6 + thread] = profile
    return dict(sorted(profiles.items()))


def _drop_stale_ranks(source: InputFile, profiles: _Profiles) -> _Profiles:
    """A run overwrites only its own ranks' files, so those of an earlier, larger run remain in the directory."""
    intervals_s = {
        rank: interval for (rank, thread), p in profiles.items() if not thread and (interval := p.interval_s)
    }
    start_s, end_s = intervals_s.get(0, (-float("inf"), float("inf")))
    gaps_s = {rank: max(start_s - interval[1], interval[0] - end_s) for rank, interval in intervals_s.items()}
    stale_ranks = {rank for rank, gap_s in gaps_s.items() if gap_s > _MAX_CLOCK_SKEW_S}
    if stale_ranks:
        source.add_warning(
            f"The files of {format_ranks(sorted(stale_ranks))} have another run's timestamps, and are omitted."
        )
    elif disjoint_ranks := [rank for rank, gap_s in gaps_s.items() if gap_s > 1]:
        source.add_warning(
            f"The timestamps of {format_ranks(disjoint_ranks)} do not overlap rank 0's. "
            "Either the clocks differ, or those files are from another run and must be removed."
        )
    return {key: profile for key, profile in profiles.items() if key[0] not in stale_ranks}


def _check_totals(source: InputFile, profile: ThreadProfile, interval_s: tuple[float, float] | None) -> None:
    exclusive_s, root_s = profile.sum_exclusive_s(), max(timer.total_s for timer in profile.flat_timers)
    if interval_s and (excess_s := root_s - (interval_s[1] - interval_s[0])) > 0.99 * _TIMER_WRAP_S:
        raise source.build_error(
            f"has a timer of {root_s:,.0f} s, which is {excess_s:,.0f} s longer than the run by its timestamps.\n"
            "The timer has wrapped around. Give another metric's directory, such as MULTI__TIME."
        )
    if source.complete and exclusive_s < 0.99 * root_s:
        source.add_warning(
            "The exclusive times of some threads do not add up to the inclusive time of their top timer."
        )


def _add_profile(run: RunBuilder, rank: int, thread: int, profile: ThreadProfile) -> None:
    # Call paths are used only if they reach the root. TAU_CALLPATH_DEPTH may have truncated them.
    callees = {timer.stack[-1] for timer in profile.path_timers}
    tree = [*(timer for timer in profile.flat_timers if timer.stack[0] not in callees), *profile.path_timers]
    tree_s, flat_s = sum(timer.self_s for timer in tree), profile.sum_exclusive_s()
    is_tree_complete = abs(tree_s - flat_s) <= 1e-6 * flat_s and all(timer.stack[0] not in callees for timer in tree)
    for timer in tree if is_tree_complete else profile.flat_timers:
        path = 0
        for name, group in timer.stack:
            path = run.intern_path(run.intern_location(name, group), path)
        run.add_row("profile", rank=rank, thread=thread, path=path, group=timer.stack[-1].group, self_s=timer.self_s)
    unknown_caller = run.intern_location(UNKNOWN_CALLER, "USER")
    for timer in profile.flat_timers:
        name, group = timer.stack[0]
        site = {"location": unknown_caller, "kind": get_call_kind(name), "time_s": timer.total_s}
        columns = {"call": name, "group": group, "calls": timer.calls, **(site if group == "MPI" else {})}
        run.add_row("calls", rank=rank, thread=thread, **columns)


def _add_scopes(run: RunBuilder, rank: int, thread: int, profile: ThreadProfile) -> None:
    phases_s = {"startup": profile.sum_inclusive_s(*INIT_CALLS), "shutdown": profile.sum_inclusive_s(FINALIZE_CALL)}
    for phase, time_s in phases_s.items():
        run.add_row("scopes", rank=rank, thread=thread, phase=phase, elapsed_s=time_s, useful_s=0.0, mpi_s=time_s)
    useful_s = profile.sum_exclusive_s("USER")
    mpi_s = max(0.0, profile.sum_exclusive_s("MPI", "MPI_SYNC") - sum(phases_s.values()))
    elapsed_s = useful_s + mpi_s + profile.sum_exclusive_s("OMP", "PTHREAD", *GPU_GROUPS)
    run.add_row("scopes", rank=rank, thread=thread, elapsed_s=elapsed_s, useful_s=useful_s, mpi_s=mpi_s)
    run.add_row("threads", rank=rank, thread=thread, kind="pthread" if thread else "main")


def _average_inclusive_times(profiles: list[ThreadProfile]) -> list[ImportedFunction]:
    means_s: defaultdict[TimerName, float] = defaultdict(float)
    for profile in profiles:
        for timer in profile.flat_timers:
            means_s[timer.stack[0]] += timer.total_s / len(profiles)
    return [ImportedFunction(name, group, total_s) for (name, group), total_s in means_s.items()]
