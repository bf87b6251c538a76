"""The text of CrayPat's pat_report and of perftools-lite. Its values are means over ranks."""

import re
from collections import defaultdict

import polars as pl

from hpcaudit.importers.builders.mpi_names import get_call_kind, normalise_mpi_name
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.craypat.tables import CrayPatRow, CrayPatTable, parse_tables
from hpcaudit.importers.parsing.input_file import InputFile, divide_optional, scale_optional, split_complete_lines
from hpcaudit.model.categories import GPU_GROUPS
from hpcaudit.model.gpu import build_gpu_table
from hpcaudit.model.imported import NOT_LISTED, UNKNOWN_CALLER, ImportedFunction, ImportedGpuFunction
from hpcaudit.model.run import Run

_DEFAULT_INTERVAL_S = 0.01
_MIB = 2**20
_ACCELERATOR_COLUMNS = {
    "host": "Host Time",
    "time": "Acc Time",
    "in": "Acc Copy In",
    "out": "Acc Copy Out",
    "events": "Events",
}
_DIRECTIONS = ("in", "out")
_COUNTERS = {
    "cycles": r"PAPI_TOT_CYC|CPU_CLK_(THREAD_)?UNHALTED(:THREAD_P)?|UNHALTED_CORE_CYCLES|CYCLES_NOT_IN_HALT",
    "instructions": r"PAPI_TOT_INS|INST_RETIRED(:ANY_P)?|INSTRUCTIONS?_RETIRED|RETIRED_INSTRUCTIONS",
}


def read_craypat_report(source: InputFile) -> Run:
    return _CrayPatImporter(source).build_run()


def _is_function_profile(table: CrayPatTable) -> bool:
    """Other titles, or a level such as PE above the functions, mean that the rows are not exclusive means."""
    has_title = re.match(r"(Sample |Time |Trace )?Profile by (Function|Group)", table.title)
    return bool(has_title and table.total) and (
        table.levels[:1] == ["Function"] or table.levels[:2] == ["Group", "Function"]
    )


class _CrayPatImporter:
    def __init__(self, source: InputFile) -> None:
        self._source = source
        # In excerpts without headers, only the numbering of the tables shows where another report begins.
        has_header = b"CrayPat/X" in next(source.iter_blocks(), b"")
        self._text = source.read_report(r"CrayPat/X: +Version" if has_header else "Table 1: ", r"Table \d+: ")
        self._tables = parse_tables(split_complete_lines(self._text))
        self._run = RunBuilder(source, f"CrayPat {self._find_header_value('CrayPat/X: +Version') or ''}".strip())
        rank_count = source.parse_count(self._find_header_value(r"Number of PEs[^:\n]*:"), "the number of PEs")
        self._rank_count = source.check_rank_count(rank_count or 1)
        if not rank_count:
            self._run.imported.missing_fields |= {"ranks", "calls"}
            source.add_warning("The report's header is missing, so the number of ranks and all counts are unknown.")

    def _find_header_value(self, label: str) -> str | None:
        match = re.search(rf"{label}[ \t]*(\S+)\s", self._text)
        return match[1] if match else None

    def _parse_cell(self, cells: dict[str, str], column: str) -> float | None:
        return self._source.parse_metric(cells.get(column), column)

    def build_run(self) -> Run:
        source, run = self._source, self._run
        profiles = list(filter(_is_function_profile, self._tables))
        if not profiles:
            raise source.build_error(
                "is a CrayPat report without a table 'Profile by Function'. Run pat_report -O profile."
            )
        # `pat_report -T` repeats the table without its threshold.
        profile = max(
            profiles, key=lambda table: ("Line" not in table.levels, table.columns[1:2] == ["Time"], len(table.rows))
        )
        self._is_profile_complete = any(table.is_closed for table in profiles)
        if not re.search("Program invocation|End of CrayPat", self._text):
            source.add_warning("The report is abridged: its closing details are missing.")
        if not self._is_profile_complete:
            source.mark_incomplete()
        elif not profile.is_closed:
            source.add_warning("The most detailed function table is abridged. What it omits is shown as not listed.")
        self._unit = "Time" if "Time" in profile.columns else "Samp"
        self._unit_s = 1.0 if self._unit == "Time" else self._get_sampling_interval_s()
        total_s = self._parse_seconds(profile.total, self._unit)
        if not total_s:
            raise source.build_error(
                "is a CrayPat report whose profile has no total time, so it is corrupt or abridged."
            )
        self._check_totals(profile, total_s)
        self._add_metadata()
        groups = self._add_profile(profile, total_s)
        run.add_ranks(range(self._rank_count), self._rank_count > 1 or "MPI" in groups)
        self._add_efficiency(groups, total_s)
        self._add_counters()
        self._add_accelerator()
        return run.build_run()

    def _check_totals(self, table: CrayPatTable, total_s: float) -> None:
        rows_s = sum(self._parse_seconds(row.cells, self._unit) or 0 for row in table.rows if len(row.labels) == 1)
        if rows_s > 1.05 * total_s:
            raise self._source.build_error(f"has rows that add up to {rows_s:g} s under a total of {total_s:g} s.")
        process_s = self._source.parse_metric(self._find_header_value("Avg Process Time:"), "the process time")
        if process_s and abs(process_s - total_s) > 1 + 0.2 * process_s:
            self._source.add_warning(
                f"The profile accounts for {total_s:g} s, but the report states a process time of {process_s:g} s."
            )

    def _parse_seconds(self, cells: dict[str, str], column: str) -> float | None:
        return scale_optional(self._parse_cell(cells, column), self._unit_s)

    def _get_sampling_interval_s(self) -> float:
        if experiment := re.search(r"Experiment:.*(samp_\w+_ovfl)", self._text):
            raise self._source.build_error(f"counts samples of counter overflows ({experiment[1]}), and not of time.")
        if interval_us := self._source.parse_metric(
            self._find_header_value("Sampling interval(?: was|:)"), "the sampling interval"
        ):
            return interval_us / 1e6
        warning = "Times are estimates: the report counts samples, which are taken to be 10 ms apart as by default."
        self._run.mark_estimated(warning, "run.elapsed_s", "functions")
        return _DEFAULT_INTERVAL_S

    def _add_metadata(self) -> None:
        source, run, imported = self._source, self._run, self._run.imported
        command = re.search(r"Program invocation:\s*(.*)", self._text)
        run.command = command[1] if command else ""
        if status := re.search(r"Exit Status: +(\d{1,3}) for [\d,]+ PEs?\s*\n(?!\s*\d+ for)", self._text):
            run.exit_code = int(status[1])
        imported.threads = source.parse_count(self._find_header_value("Numbers of Threads per PE:"), "threads")
        node_layout = re.search(r"Numbers of PEs per Node:(.*(?:\n\s+[\d,]+ +PEs? on.*)*)", self._text)
        counts = re.findall(r"on (?:each of)? *([\d,]+) +Node", node_layout[1]) if node_layout else []
        imported.nodes = sum(source.parse_count(count, "nodes") or 0 for count in counts) or (
            1 if node_layout else None
        )
        memory = [
            self._parse_cell(row.cells, column)
            for table in self._tables
            for column in table.columns
            if "HiMem" in column
            for row in table.rows
            if len(table.rows) == self._rank_count  # otherwise they are the maximum, median and minimum ranks
        ]
        imported.peak_rank_bytes = source.parse_count(max(filter(None, memory), default=0) * _MIB, "memory") or None
        imported.missing_fields.add("message_sizes")

    def _add_profile(self, table: CrayPatTable, total_s: float) -> dict[str, CrayPatRow]:
        """Returns the row of each group."""
        depth = table.levels.index("Function") + 1
        groups = {row.labels[0]: row for row in table.rows if len(row.labels) == 1 and depth > 1}
        listed_s: defaultdict[str, float] = defaultdict(float)
        lines = self._parse_source_lines()
        for row in table.rows:
            if len(row.labels) == depth and (time_s := self._parse_seconds(row.cells, self._unit)) is not None:
                group = row.labels[0] if depth > 1 else "MPI" if normalise_mpi_name(row.labels[0]) else "USER"
                self._add_function(row, group, time_s, lines.pop(row.labels[-1], []))
                listed_s[group] += time_s
        for group, row in groups.items():
            group_s = max(self._parse_seconds(row.cells, self._unit) or 0, listed_s[group])
            self._add_unlisted_time(group, group_s - listed_s[group])
            listed_s[group] = group_s
        self._add_unlisted_time("ETC", total_s - sum(listed_s.values()))
        return groups

    def _add_unlisted_time(self, group: str, time_s: float) -> None:
        if time_s > 1e-9:
            self._run.add_row("profile", name=NOT_LISTED, group=group, self_s=time_s * self._rank_count)

    def _parse_source_lines(self) -> dict[str, list[tuple[str, int, float]]]:
        """The file, line and time of each function's hot lines."""
        lines = defaultdict(list)
        for table in [table for table in self._tables if table.levels[-3:] == ["Function", "Source", "Line"]][:1]:
            for row in table.rows:
                line_match = re.fullmatch(r"line\.(\d{1,9})", row.labels[-1])
                if line_match and len(row.labels) >= 3 and (time_s := self._parse_seconds(row.cells, self._unit)):
                    lines[row.labels[-3]].append((row.labels[-2], int(line_match[1]), time_s))
        return lines

    def _add_function(self, row: CrayPatRow, group: str, time_s: float, lines: list[tuple[str, int, float]]) -> None:
        run, label, rank_count = self._run, row.labels[-1], self._rank_count
        call = normalise_mpi_name(label.removesuffix("(sync)")) if group.startswith("MPI") else None
        name = label if not call else call + "(sync)" * (group == "MPI_SYNC")
        # Rounding can lift the lines' sum a little over the function's time.
        lines_s = sum(line_s for _, _, line_s in lines)
        for file, line, line_s in lines:
            path = run.intern_path(run.intern_location(name, group, file, line))
            run.add_row("profile", path=path, group=group, self_s=line_s * min(1, time_s / lines_s) * rank_count)
        run.add_row(
            "profile",
            path=run.intern_path(run.intern_location(name, group)),
            group=group,
            self_s=max(0, time_s - lines_s) * rank_count,
        )
        calls = self._source.parse_count(scale_optional(self._parse_cell(row.cells, "Calls"), rank_count), "Calls")
        site = {
            "kind": get_call_kind(name),
            "location": run.intern_location(UNKNOWN_CALLER, "USER"),
            "time_s": time_s * rank_count,
        }
        known_calls = None if "calls" in run.imported.missing_fields else calls
        run.add_row("calls", call=name, group=group, calls=known_calls, **(site if group == "MPI" else {}))
        imbalance = (
            self._parse_seconds(row.cells, f"Imb. {self._unit}"),
            self._parse_cell(row.cells, f"Imb. {self._unit}%"),
        )
        run.imported.functions.append(ImportedFunction(name, group, None, *imbalance))

    def _add_efficiency(self, groups: dict[str, CrayPatRow], total_s: float) -> None:
        imported = self._run.imported
        times_s = {name: self._parse_seconds(row.cells, self._unit) for name, row in groups.items()}
        mpi_times_s = [times_s[name] for name in ("MPI", "MPI_SYNC") if name in times_s]
        mpi_s = sum(filter(None, mpi_times_s))
        if self._rank_count == 1 or None in mpi_times_s or mpi_s > total_s or not self._is_profile_complete:
            return
        useful_s = total_s - mpi_s
        factors = {"parallel": useful_s / total_s if mpi_times_s else None}
        excess_s = self._parse_seconds(groups["USER"].cells, f"Imb. {self._unit}") if "USER" in groups else None
        if excess_s is not None:
            max_useful_s = min(useful_s + excess_s, total_s) if mpi_times_s else useful_s + excess_s
            factors["load_balance"] = divide_optional(useful_s, max_useful_s)
            factors["communication"] = max_useful_s / total_s if mpi_times_s else None
        if known_names := [name for name, value in factors.items() if value is not None]:
            # The waiting of threads, and that for a GPU, are not known.
            is_hybrid = (imported.threads or 1) > 1 or bool(groups.keys() & {*GPU_GROUPS, "OACC"})
            imported.efficiency = {
                **({} if is_hybrid else {**factors, "useful_s": useful_s * self._rank_count}),
                **{f"mpi.{name}": value for name, value in factors.items()},
                "elapsed_s": total_s,
            }
            self._run.mark_estimated(
                "The efficiencies are estimates from CrayPat's means and the imbalance of the group USER.",
                *(f"efficiency.{'mpi.' * is_hybrid}{name}" for name in known_names),
            )

    def _add_counters(self) -> None:
        totals = {name: value for table in self._tables for name, value in table.total.items()}
        for name in totals:
            if re.fullmatch(r"[A-Z][A-Z\d]*[_:][\w:]+", name) and "calls" not in self._run.imported.missing_fields:
                event = next((event for event, names in _COUNTERS.items() if re.fullmatch(names, name)), name)
                self._run.imported.counters[event] = scale_optional(self._parse_cell(totals, name), self._rank_count)

    def _add_accelerator(self) -> None:
        """A row is a host function with the device work that it launched. It ran kernels if it copied nothing."""
        work = []
        for table in [table for table in self._tables if table.title.startswith("Accelerator Table")][:1]:
            columns = {
                key: next((c for c in table.columns if c.startswith(prefix) and "%" not in c), "")
                for key, prefix in _ACCELERATOR_COLUMNS.items()
            }
            unlisted = {key: self._parse_cell(table.total, column) or 0 for key, column in columns.items()}
            entries = []
            for row in (row for row in table.rows if len(row.labels) == 1):
                metrics = {key: self._parse_cell(row.cells, column) for key, column in columns.items()}
                unlisted = {key: value - (metrics[key] or 0) for key, value in unlisted.items()}
                entries.append((row.labels[0], metrics))
            entries.append((NOT_LISTED, {key: unlisted[key] if unlisted[key] > 1e-9 else None for key in _DIRECTIONS}))
            for name, metrics in entries:
                site = {"rank": None, "phase": "window", "location": self._run.intern_location(name, "USER")}
                time_s = scale_optional(metrics.get("time"), self._rank_count)
                calls = (
                    self._source.parse_count(scale_optional(metrics.get("events"), self._rank_count), "Events") or None
                )
                sizes = {
                    direction: self._source.parse_count(
                        scale_optional(metrics[direction], _MIB * self._rank_count), "a copy"
                    )
                    for direction in _DIRECTIONS
                }
                copies = {direction: size for direction, size in sizes.items() if size}
                if name != NOT_LISTED or copies:
                    times_s = metrics.get("host"), metrics.get("time")
                    function = ImportedGpuFunction(name, *times_s, sizes["in"], sizes["out"], calls)
                    self._run.imported.gpu_functions.append(function)
                if time_s is not None:
                    kind = "kernel" if not copies else "copy" if re.search("copy|cpy", name, re.I) else None
                    work.append({**site, "kind": kind, "name": name, "time_s": time_s, "calls": calls})
                work += [
                    {**site, "kind": "copy", "direction": direction, "bytes": size}
                    for direction, size in copies.items()
                ]
        if work:
            self._run.add_frame("gpu_work", build_gpu_table("gpu_work", pl.from_dicts(work, infer_schema_length=None)))
