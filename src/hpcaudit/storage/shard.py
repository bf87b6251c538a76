"""Converts the rank files of one shard of ranks to the run's tables."""

from collections.abc import Sequence

import polars as pl

from hpcaudit.model.categories import GPU_GROUPS
from hpcaudit.model.tables import PHASES, SCHEMAS
from hpcaudit.storage.gpu import GpuRecords
from hpcaudit.storage.launch_grouping import MPI_FINALIZED, MPI_UNUSED, PROCESS_COLUMNS
from hpcaudit.storage.locations import LocationDecoder, list_open_regions
from hpcaudit.storage.profile import SCOPE, build_profile, build_scopes, name_gil_waits
from hpcaudit.storage.rank_file import RankFile, decode_table
from hpcaudit.symbols.cache import SymbolCache

OTHER_FILES = "(other files)"
_SITE_COLUMNS = (
    "site thread phase context call size_class data_file calls ticks min_ticks_plus_1 max_ticks transfers "
    "sent_bytes received_bytes off_cpu_ticks module offset"
)
_MAIN_THREAD = pl.col("thread") == 0


def _convert_to_seconds(ticks: str | pl.Expr) -> pl.Expr:
    return (pl.col(ticks) if isinstance(ticks, str) else ticks) * pl.col("tick_s")


class _Shard:
    def __init__(self, ranks: Sequence[int], files: Sequence[RankFile]) -> None:
        self.files = files
        self.locations = LocationDecoder(files)
        self.processes = decode_table(files, "process", PROCESS_COLUMNS).sort("source")
        self.processes = self.processes.with_columns(
            rank=pl.Series(ranks, dtype=pl.Int32),
            file=pl.Series([file.path.name for file in files]),
            tick_s=(pl.col("end_ns") - pl.col("start_ns")) / (pl.col("end_ticks") - pl.col("start_ticks")) / 1e9,
        )

    def decode_table(self, name: str, columns: str) -> pl.DataFrame:
        """With each row's rank, host and tick_s."""
        process_columns = self.processes.select("source", "rank", "host", "tick_s")
        return decode_table(self.files, name, columns).join(process_columns, on="source", maintain_order="left")

    def decode_sites(self, contexts: pl.DataFrame) -> pl.DataFrame:
        calls = decode_table(self.files, "calls", "call $name $group $kind")
        file_names = decode_table(self.files, "files", "data_file $path")
        was_timed = pl.col("min_ticks_plus_1") > 0
        return (
            self.locations.add_locations(self.decode_table("sites", _SITE_COLUMNS))
            .rename({"context": "number"})
            .join(contexts.select("source", "number", "context"), on=["source", "number"], how="left")
            .join(calls, on=["source", "call"])
            .join(file_names, on=["source", "data_file"], how="left")
            .with_columns(
                pl.col("context").fill_null(0),
                pl.col("thread").cast(pl.Int32),
                call="name",
                phase=pl.col("phase").replace_strict(dict(enumerate(PHASES)), return_dtype=pl.String),
                data_file=pl.when(pl.col("data_file") > 0).then(pl.col("path").fill_null(OTHER_FILES)),
                time_s=_convert_to_seconds("ticks"),
                off_cpu_s=_convert_to_seconds("off_cpu_ticks"),
                min_s=pl.when(was_timed).then(_convert_to_seconds(pl.col("min_ticks_plus_1") - 1)),
                max_s=pl.when(was_timed).then(_convert_to_seconds("max_ticks")),
            )
        )

    def decode_samples(self, paths: pl.DataFrame) -> pl.DataFrame:
        return (
            self.decode_table("samples", "site path kiloticks")
            .rename({"path": "number"})
            .join(paths, on=["source", "number"])
            .select("source", "site", "path", weight_s=_convert_to_seconds("kiloticks") * 1000)
        )

    def decode_threads(self) -> pl.DataFrame:
        threads = self.locations.add_locations(
            self.decode_table("threads", "thread is_openmp cpu_ns module offset $cpu_mask")
        )
        masks = threads["cpu_mask"].unique()
        cpus = [[cpu for cpu, bit in enumerate(reversed(f"{int(mask or '0', 16):b}")) if bit == "1"] for mask in masks]
        kind = pl.when(_MAIN_THREAD).then(pl.lit("main")).when(pl.col("is_openmp") > 0).then(pl.lit("openmp"))
        return threads.join(
            pl.DataFrame([masks, pl.Series("cpus", cpus, pl.List(pl.Int32))]), on="cpu_mask"
        ).with_columns(
            pl.col("thread").cast(pl.Int32), kind=kind.otherwise(pl.lit("pthread")), cpu_s=pl.col("cpu_ns") / 1e9
        )

    def build_ranks(self, scopes: pl.DataFrame) -> pl.DataFrame:
        main_threads = scopes.filter(_MAIN_THREAD).group_by("rank").agg(pl.sum("elapsed_s"))
        loads_mpi = self.locations.modules.group_by("source").agg(loads_mpi=pl.max("is_mpi") > 0)
        return (
            self.processes.join(main_threads, on="rank", how="left")
            .join(loads_mpi, on="source", how="left")
            .with_columns(
                pl.col("ending").replace("", None),
                pl.col("peak_memory_bytes").replace(0, None),
                uses_mpi=pl.col("mpi_state") != MPI_UNUSED,
                finalized=pl.col("mpi_state") == MPI_FINALIZED,
                was_launched=pl.col("launcher_rank_plus_1") > 0,
                start_unix_s=pl.col("start_unix_ns") / 1e9,
                user_s=pl.col("user_us") / 1e6,
                system_s=pl.col("system_us") / 1e6,
            )
        )

    def decode_counters(self, sites: pl.DataFrame) -> pl.DataFrame:
        counted = (
            self.decode_table("counters", "site event value counted_ticks")
            .join(decode_table(self.files, "events", "event $name"), on=["source", "event"])
            .with_columns(event="name", counted_s=_convert_to_seconds("counted_ticks"))
        )
        declared = self.decode_table("declared_work", "site is_bytes value").with_columns(
            event=pl.when(pl.col("is_bytes") > 0).then(pl.lit("declared_bytes")).otherwise(pl.lit("declared_flops"))
        )
        scopes = sites.select("source", "site", *SCOPE[1:])
        return pl.concat([counted, declared], how="diagonal").join(scopes, on=["source", "site"])

    def decode_activity(self) -> pl.DataFrame:
        points = self.decode_table("history", "age_ticks mpi_ticks openmp_ticks io_ticks memory_bytes")
        in_cuda = self.decode_table("cuda_history", "age_ticks cuda_ticks").select("source", "age_ticks", "cuda_ticks")
        return points.join(in_cuda, on=["source", "age_ticks"], how="left", maintain_order="left").with_columns(
            *(_convert_to_seconds(f"{name}_ticks").alias(f"{name}_s") for name in ("mpi", "openmp", "io", "cuda")),
            time_s=_convert_to_seconds("age_ticks"),
        )


def build_node_tables(files: Sequence[RankFile]) -> dict[str, pl.DataFrame]:
    """The tables that one process on each node has recorded. That process need not be a rank."""
    hosts = decode_table(files, "process", "$host")
    is_energy = pl.col("is_energy") > 0
    cpus = decode_table(files, "cpus", "cpu core numa_node_plus_1").join(hosts, on="source")
    sensors = decode_table(files, "sensors", "is_energy value span_ns $name").join(hosts, on="source")
    return _cast_to_schemas(
        {
            "cpus": cpus.with_columns(numa_node=pl.col("numa_node_plus_1").replace(0, None) - 1),
            "sensors": sensors.with_columns(
                kind=pl.when(is_energy).then(pl.lit("energy")).otherwise(pl.lit("temperature")),
                value=pl.col("value") / pl.when(is_energy).then(1e6).otherwise(1e3),
                span_s=pl.col("span_ns") / 1e9,
            ),
        }
    )


def build_rank_tables(ranks: Sequence[int], files: Sequence[RankFile], symbols: SymbolCache) -> dict[str, pl.DataFrame]:
    """All tables except the node tables, `locations` and `frames`. Adds the ranks' code addresses to `symbols`."""
    shard = _Shard(ranks, files)
    contexts, paths, threads = shard.locations.decode_contexts(), shard.locations.decode_paths(), shard.decode_threads()
    sites = shard.decode_sites(contexts)
    gpu = GpuRecords(shard.decode_table, shard.locations)
    symbols.resolve_locations(shard.locations.get_used_locations())
    sites = name_gil_waits(sites, symbols.locations)
    gpu_tables, gpu_calls = gpu.build_tables(contexts, symbols.locations)
    calls = sites.filter(pl.col("kind") != "own", pl.sum_horizontal("calls", "transfers", "ticks") > 0)
    if gpu_calls.height:
        calls = pl.concat([calls.filter(~pl.col("group").is_in(GPU_GROUPS)), gpu_calls], how="diagonal_relaxed")
    tree = paths.select("path", "parent", "location").unique("path")
    profile, added_paths = build_profile(sites, shard.decode_samples(paths), tree, symbols.locations)
    scopes = build_scopes(sites, profile, threads)
    return _cast_to_schemas(
        {
            "ranks": shard.build_ranks(scopes),
            "threads": threads,
            "scopes": scopes,
            "calls": calls,
            "profile": profile,
            "paths": pl.concat([tree, added_paths]).unique("path"),
            "regions": contexts,
            "contexts": list_open_regions(contexts),
            "peers": shard.decode_table("peers", "peer messages sent_bytes"),
            "activity": shard.decode_activity(),
            "counters": shard.decode_counters(sites),
            "notes": shard.decode_table("notes", "$topic $text"),
            **gpu_tables,
        }
    )


def _cast_to_schemas(tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    return {
        name: table.select(pl.col(column).cast(dtype) for column, dtype in SCHEMAS[name].items())
        for name, table in tables.items()
    }
