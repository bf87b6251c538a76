"""Finds the hot functions in a run's samples, and builds the roofline points of the functions and their loops."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hpcaudit.model.categories import RUNTIME_GROUPS
from hpcaudit.model.machine import Machine
from hpcaudit.model.roofline import FlopKind, Point, PointKind, Work
from hpcaudit.model.run import Run
from hpcaudit.roofline.concurrency import Concurrency
from hpcaudit.roofline.counting.results import FunctionCounts, FunctionFinder, FunctionRange
from hpcaudit.roofline.placement import TimedCode, place_point

SAMPLE_HZ = 499
MAX_FUNCTIONS = 30
_MIN_TIME_FRACTION = 0.01
_MIN_SAMPLES = 10
_MAX_LOOPS = 4
_MIN_LOOP_FRACTION = 0.1
_MIN_LOOP_SAMPLES = 25
# These run while threads start and end, when their counters are not attached, and they do no arithmetic.
_SYSTEM_LIBRARY = re.compile(r"(libc|libpthread|libdl|ld|ld-linux.*|linux-vdso)[-.]|\[")


@dataclass(frozen=True)
class HotFunction:
    code: FunctionRange | None
    """None if it cannot be copied, and `rejection_reason` says why."""
    rejection_reason: str | None
    samples: pl.DataFrame

    @property
    def sampled_s(self) -> float:
        return float(self.samples["self_s"].sum())

    @property
    def process_count(self) -> int:
        return self.samples["rank"].n_unique()


def select_user_samples(run: Run) -> pl.DataFrame:
    """Time by thread and instruction, outside MPI, the OpenMP runtime and the probe."""
    tables = run.tables
    return (
        tables["profile"]
        .filter(pl.col("name").is_null() & (pl.col("self_s") > 0))
        .join(tables["paths"], on="path")
        .group_by("rank", "thread", "location")
        .agg(pl.sum("self_s"))
        .join(tables["locations"].unique("location"), on="location")
        .filter(~pl.col("group").is_in(RUNTIME_GROUPS).fill_null(False))
        .with_columns(pl.col("module", "function").fill_null("?"))
        .filter(~pl.col("module").str.contains("/libhpcaudit[^/]*$"))
        .collect()
    )


def find_hot_functions(samples: pl.DataFrame, find_code: FunctionFinder | None) -> list[HotFunction]:
    """Hottest first. Stripped code has no symbols, so samples are grouped by the functions' address ranges."""
    keys: dict[int, int] = {}
    functions: dict[FunctionRange | tuple[str, str], int] = {}
    locations = samples.unique("location").select("location", "module", "offset", "function")
    for location, module, offset, function in locations.iter_rows():
        code = find_code(module, offset) if find_code and offset is not None else None
        keys[location] = functions.setdefault(code or (module, function), len(functions))
    keyed = samples.with_columns(key=pl.col("location").replace_strict(keys, return_dtype=pl.Int64))
    min_time_s = max(_MIN_TIME_FRACTION * float(samples["self_s"].sum()), _MIN_SAMPLES / SAMPLE_HZ)
    hot, identities = [], list(functions)
    for (key,), rows in keyed.filter(pl.sum("self_s").over("key") >= min_time_s).group_by("key"):
        identity = identities[key]
        if find_code is None:
            hot.append(HotFunction(None, None, rows))
        elif _SYSTEM_LIBRARY.match(Path(identity[0]).name):
            hot.append(HotFunction(None, "not instrumented, because it is part of the C library", rows))
        elif isinstance(identity, FunctionRange):
            hot.append(HotFunction(identity, None, rows))
        else:
            hot.append(HotFunction(None, "not instrumented, because its address range is unknown", rows))
    return sorted(hot, key=lambda function: -function.sampled_s)[:MAX_FUNCTIONS]


def place_function(
    function: HotFunction, counts: FunctionCounts | None, machine: Machine, concurrency: Concurrency
) -> Point:
    samples = function.samples
    threads, nodes = concurrency.count_threads_and_nodes(samples, "self_s")

    def build_timed_code(rows: pl.DataFrame, kind: PointKind, name: str) -> TimedCode:
        total_s = float(rows["self_s"].sum())
        lines = rows.drop_nulls(["file", "line"]).group_by("file", "line").agg(pl.sum("self_s"))
        file, line, _ = lines.sort("self_s", "line").row(-1) if len(lines) else (None, None, None)
        return TimedCode(
            name, kind, total_s / (threads * nodes), _compute_sampling_error(total_s), threads, nodes, file, line
        )

    timed_function = build_timed_code(
        samples,
        "function",
        samples.group_by("function").agg(pl.sum("self_s")).sort("self_s", "function")["function"][-1],
    )
    if counts is None:
        return place_point(timed_function, Work(), machine, function.rejection_reason)
    loops = []
    for loop in counts.loops:
        rows = samples.filter(_match_blocks(loop.blocks))
        if float(rows["self_s"].sum()) >= max(_MIN_LOOP_FRACTION * function.sampled_s, _MIN_LOOP_SAMPLES / SAMPLE_HZ):
            loops.append(
                place_point(build_timed_code(rows, "loop", f"loop at {loop.blocks[0].start:#x}"), loop.work, machine)
            )
    hottest = sorted(loops, key=lambda loop: -(loop.time_s or 0))[:_MAX_LOOPS]
    return place_point(timed_function, counts.work, machine, counts.note, tuple(hottest))


def place_all_functions(
    counts: Sequence[tuple[HotFunction, Work]], machine: Machine, concurrency: Concurrency, elapsed_s: float
) -> Point | None:
    """All counted functions as one point, which approximates the whole program."""
    if len(counts) < 2:
        return None
    functions, works = zip(*counts, strict=True)
    samples = pl.concat(function.samples for function in functions)
    # The functions' times add up, unless different ranks or threads execute different functions.
    time_s = min(
        elapsed_s,
        sum(
            function.sampled_s / math.prod(concurrency.count_threads_and_nodes(function.samples, "self_s"))
            for function in functions
        ),
    )
    error = _compute_sampling_error(float(samples["self_s"].sum()))
    timed = TimedCode(
        "(counted functions together)",
        "program",
        time_s,
        error,
        *concurrency.count_threads_and_nodes(samples, "self_s"),
    )
    return place_point(timed, _sum_work(works), machine)


def _sum_work(works: Sequence[Work]) -> Work:
    mix: dict[FlopKind, float] = defaultdict(float)
    for kind, flops in (item for work in works for item in work.mix):
        mix[kind] += flops
    modelled = [work.dram_bytes for work in works if work.dram_bytes is not None]
    return Work(
        flops=sum(mix.values()),
        flops_source="counted" if all(work.flops_source == "counted" for work in works) else "lower bound",
        mix=tuple(sorted(mix.items(), key=lambda item: -item[1])),
        l1_bytes=sum(work.l1_bytes or 0 for work in works),
        dram_bytes=sum(modelled) if modelled else None,
        bytes_source="modelled" if len(modelled) == len(works) else "lower bound" if modelled else None,
    )


def _compute_sampling_error(sampled_s: float) -> float:
    return 1 / math.sqrt(max(1, sampled_s * SAMPLE_HZ))


def _match_blocks(blocks: Sequence[range]) -> pl.Expr:
    return pl.col("offset").is_in([address for block in blocks for address in block])
