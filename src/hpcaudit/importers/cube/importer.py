"""CUBE 4 profiles (profile.cubex), the default output of Score-P and Scalasca."""

import re
import struct
import zlib
from collections import Counter
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl

from hpcaudit.importers.builders.device_totals import add_device_total
from hpcaudit.importers.builders.mpi_names import FINALIZE_CALL, INIT_CALLS, get_call_kind
from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.cube.archive import MAX_CELLS, CubeArchive
from hpcaudit.importers.cube.definitions import NO_PARENT, CubeCallTree, parse_locations
from hpcaudit.importers.parsing.input_file import MAX_METRIC_VALUE, InputFile
from hpcaudit.model.imported import UNKNOWN_CALLER
from hpcaudit.model.run import Run
from hpcaudit.model.trace_scratch import Array

_SCOPE = ["rank", "thread", "phase"]
_COUNTS = {"calls": "visits", "sent_bytes": "bytes_sent", "received_bytes": "bytes_received"}
_COUNTERS = {"instructions": "PAPI_TOT_INS", "cycles": "PAPI_TOT_CYC"}
_USEFUL_GROUPS = ["USER", "IO"]
# An exclusive time is a difference of two measurements, so some are negative. Up to this much is read as zero.
_MAX_NEGATIVE_FRACTION = 1e-3


def read_cube_profile(source: InputFile) -> Run:
    try:
        with source.open_stream() as file:
            return _CubeImporter(source, CubeArchive(source, file)).build_run()
    except (ParseError, KeyError, IndexError, ValueError, OverflowError, struct.error, zlib.error) as error:
        raise source.build_error(f"is a corrupt or truncated CUBE archive ({str(error)[:100]}).") from error
    raise source.build_error("is a corrupt or truncated archive. Copy it again.")


class _CubeImporter:
    def __init__(self, source: InputFile, archive: CubeArchive) -> None:
        self._source, self._archive = source, archive
        self._tree = CubeCallTree(archive.anchor.findall("program")[0])
        self._locations = parse_locations(archive.anchor.findall("system")[0])
        self._attributes = {entry.get("key"): entry.get("value", "") for entry in archive.anchor.findall("attr")}
        creator = self._attributes.get("Creator")
        self._run = RunBuilder(source, f"CUBE ({creator})" if creator else "CUBE")

    def build_run(self) -> Run:
        self._check_support()
        times_s = self._read_exclusive("time")
        if self._archive.has_values("omp_idle_threads"):
            # Scalasca's remapping adds the time in which a thread did not exist.
            times_s -= self._read_exclusive("omp_idle_threads")
        is_finite = (np.abs(times_s) < MAX_METRIC_VALUE).all()
        if not is_finite or -times_s[times_s < 0].sum() > _MAX_NEGATIVE_FRACTION * times_s.sum():
            raise self._source.build_error(
                "has negative or invalid exclusive times. It may be a difference of profiles."
            )
        if (negative_s := -times_s[times_s < 0].sum()) > 1e-6 * times_s.sum():
            self._source.add_warning(f"Negative exclusive times, of {negative_s:.3g} s in all, are read as zero.")
        if (is_task := self._tree.mark_subtrees("TASKS")).any():
            self._source.add_warning("The call tree under TASKS is omitted. A task's time is shown where it was run.")
            times_s[is_task] = 0
        cells = self._build_cells(times_s.clip(0), ~is_task)
        self._add_gpu_work(cells.filter(location_kind="gpu"))
        cells = cells.filter(location_kind="thread")
        if not cells["self_s"].sum() > 0:
            raise self._source.build_error("is a CUBE profile without any time on a CPU thread.")
        self._add_threads(uses_mpi=(cells["group"] == "MPI").any())
        self._add_tables(cells)
        return self._run.build_run()

    def _check_support(self) -> None:
        problem = None
        if not self._archive.anchor.get("version", "").startswith("4"):
            problem = f"is CUBE version {self._archive.anchor.get('version')}, and only version 4 is read."
        elif not self._archive.has_values("time") or self._archive.metrics["time"].findtext("uom") != "sec":
            problem = "has no stored metric 'time' in seconds. Give the profile.cubex that Score-P wrote."
        elif self._attributes.get("CLUSTERING") == "ON":
            problem = "has clustered iterations. Record with SCOREP_PROFILING_ENABLE_CLUSTERING=false."
        elif any(re.search("(?i)aggregate|cluster|slowest|fastest", location.name) for location in self._locations):
            problem = "has aggregated threads. Record with SCOREP_PROFILING_FORMAT=cube4."
        elif not 0 < len(self._tree.nodes) * len(self._locations) <= MAX_CELLS:
            problem = f"has no call paths, or over {MAX_CELLS:,} call paths times threads. Shrink it with cube_cut."
        if problem:
            raise self._source.build_error(problem)

    def _read_exclusive(self, name: str) -> Array:
        """Returns a matrix with a row per call tree node and a column per location."""
        tree, is_inclusive = self._tree, self._archive.metrics[name].get("type") == "INCLUSIVE"
        positions, rows = self._archive.read_rows(name, len(tree.nodes), len(self._locations))
        values = np.zeros((len(tree.nodes), len(self._locations)))
        with np.errstate(all="ignore"):
            values[tree.get_row_order(is_inclusive)[positions]] = rows
            # In depth-first order, a node is still inclusive when it is subtracted from its parent.
            for index, parent in enumerate(tree.parents.tolist() if is_inclusive else []):
                if parent != NO_PARENT:
                    values[parent] -= values[index]
        return values

    def _build_cells(self, times_s: Array, is_node_read: Array) -> pl.DataFrame:
        """Returns a row for each node and location that has time or visits."""
        has_visits = self._read_exclusive("visits") > 0 if self._archive.has_values("visits") else False
        nodes, columns = np.nonzero(((times_s > 0) | has_visits) & is_node_read[:, None])
        metrics = {}
        for column, name in (_COUNTS | _COUNTERS).items():
            values = self._read_exclusive(name)[nodes, columns] if self._archive.has_values(name) else None
            # Counters are read at slightly different moments, so a small exclusive count may be negative.
            if values is not None and not (np.abs(values) < MAX_METRIC_VALUE / 2**8).all():
                self._source.mark_invalid(f"the metric {name}")
                values = None
            metrics[column] = pl.lit(None, pl.Float64) if values is None else pl.lit(pl.Series(values))
        thread_counts = Counter[tuple[int | None, str]]()
        threads = []
        for location in self._locations:
            threads.append((location.rank, thread_counts[location[:2]], location.kind))
            thread_counts[location[:2]] += 1
        schema = {"rank": pl.Int32, "thread": pl.Int32, "location_kind": pl.String}
        cells = self._build_node_table()[nodes].hstack(pl.DataFrame(threads, schema, orient="row")[columns])
        return cells.with_columns(self_s=times_s[nodes, columns], **metrics)

    def _build_node_table(self) -> pl.DataFrame:
        """An MPI call has a `name`, and the `path` and `location` of its caller."""
        run, tree = self._run, self._tree
        phases = np.select(
            [tree.mark_subtrees(*INIT_CALLS), tree.mark_subtrees(FINALIZE_CALL)], ["startup", "shutdown"], "window"
        )
        paths, locations, rows = {NO_PARENT: 0}, {NO_PARENT: run.intern_location(UNKNOWN_CALLER, "USER")}, []
        for index, (node, phase) in enumerate(zip(tree.nodes, phases.tolist(), strict=True)):
            paths[index], locations[index] = paths[node.parent], locations[node.parent]
            if not (is_mpi := node.group == "MPI"):
                locations[index] = run.intern_location(node.name, node.group, node.file, node.line)
                paths[index] = run.intern_path(locations[index], paths[node.parent])
            mpi_columns = (node.name, get_call_kind(node.name)) if is_mpi else (None, None)
            rows.append((paths[index], locations[index], node.name, node.group, phase, *mpi_columns))
        run.command = tree.nodes[0].name if self._attributes.get("Creator", "") >= "Score-P 5" else ""
        schema = pl.Schema(
            dict.fromkeys(("path", "location"), pl.UInt64)
            | dict.fromkeys(("call", "group", "phase", "name", "kind"), pl.String)
        )
        return pl.DataFrame(rows, schema, orient="row")

    def _add_threads(self, uses_mpi: bool) -> None:
        run, thread_counts, hosts = self._run, Counter[int](), dict[int, str]()
        for rank, kind, name, host in self._locations:
            if kind == "thread" and rank is not None:
                thread_kind = "main" if not thread_counts[rank] else "pthread" if "Pthread" in name else "openmp"
                run.add_row(
                    "threads",
                    rank=self._source.check_rank_count(abs(rank)),
                    thread=thread_counts[rank],
                    kind=thread_kind,
                )
                thread_counts[rank] += 1
                hosts |= {rank: host} if host else {}
        run.add_ranks(
            sorted(thread_counts),
            uses_mpi or len(thread_counts) > 1,
            hosts if len(hosts) == len(thread_counts) else None,
        )
        run.imported.threads = max(thread_counts.values())
        run.imported.missing_fields.add("message_sizes")
        if uses_mpi:
            run.warn_of_unordered_profile()
        elif len(thread_counts) > 1:
            self._source.add_warning("The profile has no MPI calls, so time in MPI counts as useful.")

    def _add_tables(self, cells: pl.DataFrame) -> None:
        run, self_s, is_mpi = self._run, pl.col("self_s"), pl.col("group") == "MPI"
        is_useful = pl.col("group").is_in(_USEFUL_GROUPS)
        scopes = cells.group_by(_SCOPE).agg(
            pl.col(*_COUNTERS).filter(is_useful).sum(),
            elapsed_s=self_s.sum(),
            useful_s=self_s.filter(is_useful).sum(),
            mpi_s=self_s.filter(is_mpi).sum(),
        )
        run.add_frame("scopes", scopes)
        for event in _COUNTERS:
            if scopes[event].sum() > 0:
                run.add_frame("counters", scopes.with_columns(event=pl.lit(event), value=event, counted_s="elapsed_s"))
        run.add_frame("profile", cells.filter(self_s > 0))
        site_columns = pl.when(is_mpi).then(pl.col("location", "sent_bytes", "received_bytes"))
        run.add_frame("calls", cells.with_columns(site_columns, time_s=pl.when(is_mpi).then(self_s)))

    def _add_gpu_work(self, cells: pl.DataFrame) -> None:
        if cells["rank"].has_nulls():
            self._source.add_warning("GPU streams whose process is not known are omitted.")
        for rank, name, calls, time_s in cells.drop_nulls("rank").select("rank", "call", "calls", "self_s").rows():
            if calls and name != self._tree.nodes[0].name:
                add_device_total(self._run, rank, name, round(calls), time_s)
