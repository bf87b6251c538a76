"""Maps each process's local indices of sites, regions and call paths to indices of the whole trace."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from hpcaudit.model.categories import GPU_GROUPS, SPAN_GROUPS
from hpcaudit.model.python import PYTHON_GROUPS, find_folded_paths
from hpcaudit.model.trace import NONE, CallSite, SampledStack, SpanLabel
from hpcaudit.model.trace_scratch import Array
from hpcaudit.storage.locations import LocationDecoder
from hpcaudit.storage.rank_file import RankFile, decode_table
from hpcaudit.storage.trace_decoder import CONTEXT, SITE_MAPPING

_ATTRIBUTED_GROUPS = ("USER", "BLAS", "JIT", *PYTHON_GROUPS)
_UNKNOWN_LOCATION = ("(unknown)", "ETC", None, None)


class _Interner[Entry: Hashable]:
    def __init__(self, *entries: Entry) -> None:
        self._indices = {entry: index for index, entry in enumerate(entries)}

    def __getitem__(self, entry: Entry) -> int:
        return self._indices.setdefault(entry, len(self._indices))

    def list_entries(self) -> list[Entry]:
        return list(self._indices)


@dataclass(frozen=True)
class ProcessMappings:
    """Arrays indexed by the process's local site, context and call path indices."""

    site_mappings: Array
    contexts: Array
    stacks: Array


class TraceNameTable:
    def __init__(self, tables: Mapping[str, pl.LazyFrame]) -> None:
        self.sites, self.labels = _Interner[CallSite](), _Interner[SpanLabel]()
        self.stacks, self.span_sites = _Interner[SampledStack](), _Interner[CallSite | None](None)
        locations = tables["locations"].select("location", "function", "group", "file", "line").collect()
        self._locations = {row[0]: row[1:] for row in locations.iter_rows()}
        self._folded_paths = find_folded_paths(tables["paths"].collect(), tables["locations"].collect())
        self._path_stacks: dict[int, tuple[SampledStack, bool]] = {0: (SampledStack("", ()), False)}

    def register_processes(self, files: Sequence[RankFile]) -> list[ProcessMappings]:
        locations_decoder = LocationDecoder(files)
        sites = (
            locations_decoder.add_locations(decode_table(files, "sites", "site call data_file module offset"))
            .join(decode_table(files, "calls", "call $name $group $kind"), on=["source", "call"])
            .join(decode_table(files, "files", "data_file $path"), on=["source", "data_file"], how="left")
        )
        keys = ["name", "group", "location", "path"]
        distinct = sites.select(keys).unique().sort(keys)
        mapped = np.array([self._map_site(*row) for row in distinct.iter_rows()], np.int32).reshape(-1, 2)
        sites = sites.join(distinct.with_columns(call_site=mapped[:, 0], label=mapped[:, 1]), on=keys, nulls_equal=True)

        contexts = locations_decoder.decode_contexts()
        labels = [self._map_region(*row) for row in contexts.select("name", "location").iter_rows()]
        outer = decode_table(files, "contexts", "parent")["parent"]
        contexts = contexts.with_columns(label=pl.Series(labels, dtype=pl.Int32), outer=outer)

        paths = locations_decoder.decode_paths()
        distinct = paths.unique("path", keep="first", maintain_order=True).select("path", "parent", "location")
        stacks = pl.Series([self._map_stack(*row) for row in distinct.iter_rows()], dtype=pl.Int32)
        paths = paths.join(distinct.select("path", stack=stacks), on="path")

        def split_by_source(table: pl.DataFrame, index: str, dtype: DTypeLike, *columns: str) -> list[Array]:
            arrays = []
            parts = table.partition_by("source", as_dict=True)
            for part in (parts.get((source,), table.clear()) for source in range(len(files))):
                array = np.full((part[index].to_numpy().max(initial=0) + 1, len(columns)), NONE, np.int32)
                array[part[index].to_numpy()] = part.select(columns).to_numpy()
                arrays.append(array.view(dtype).ravel())
            return arrays

        return list(
            map(
                ProcessMappings,
                split_by_source(sites, "site", SITE_MAPPING, "call_site", "label"),
                split_by_source(contexts, "number", CONTEXT, "outer", "label"),
                split_by_source(paths, "number", np.int32, "stack"),
                strict=True,
            )
        )

    def _map_site(self, call: str, group: str, location: int, data_file: str | None) -> tuple[int, int]:
        function, _, file, line = self._locations.get(location, (None,) * 4)
        site = CallSite(call, function, file, line)
        if group == "MPI":
            return self.sites[site], NONE
        if group not in SPAN_GROUPS:
            return NONE, NONE
        label = self.labels[SpanLabel(SPAN_GROUPS[group], f"{call} {data_file}" if data_file else call)]
        return self.span_sites[site if group in GPU_GROUPS else None], label

    def _map_region(self, name: str | None, location: int) -> int:
        if name is not None:
            return self.labels[SpanLabel("Region", name)]
        function, _, file, line = self._locations.get(location, _UNKNOWN_LOCATION)
        return self.labels[SpanLabel("OpenMP", f"{function} ({PurePath(file).name}:{line})" if file else function)]

    def _map_stack(self, path: int, parent: int, location: int) -> int:
        """Called in topological order. Library time is attributed to the calling user function, if there is one."""
        if path not in self._path_stacks:
            callers, has_user_caller = self._path_stacks[parent]
            function, group, file, line = self._locations.get(location, _UNKNOWN_LOCATION)
            is_user_code = group in _ATTRIBUTED_GROUPS and function != "_start" and path not in self._folded_paths
            stack = callers if has_user_caller and not is_user_code else SampledStack(function, (), file, line)
            self._path_stacks[path] = (
                replace(stack, frames=(*callers.frames, function)),
                is_user_code or has_user_caller,
            )
        return self.stacks[self._path_stacks[path][0]]
