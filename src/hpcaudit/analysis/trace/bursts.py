"""Compute bursts (the time between MPI calls), and how a what-if scenario changes them."""

import difflib
import re
from collections.abc import Collection

import numpy as np

from hpcaudit.analysis.trace.chunks import ChunkIndex
from hpcaudit.analysis.trace.dependencies import is_in_window
from hpcaudit.analysis.trace.replay import BURST_CHANGE
from hpcaudit.errors import HpcauditError
from hpcaudit.model.jit import compile_kernel
from hpcaudit.model.trace import Trace
from hpcaudit.model.trace_scratch import Array

_TOTAL = np.dtype([("time_ns", "i8"), ("count", "i8")])


def sum_bursts(trace: Trace, chunks: ChunkIndex, ranges: Array) -> Array:
    """Time and count of bursts by stream and terminating call site. The last column is the window's final burst."""
    totals = np.zeros((len(ranges), len(trace.sites) + 1), _TOTAL)
    totals[:, -1]["count"] = 1
    totals[:, -1]["time_ns"] = ranges["end_ns"] - ranges["begin_ns"]
    for rows in chunks.iterate_call_rows("Summing compute bursts"):
        _accumulate_bursts(rows, trace.calls, ranges, totals)
    return totals


@compile_kernel
def _accumulate_bursts(rows: Array, calls: Array, ranges: Array, totals: Array) -> None:
    for call in rows:
        if is_in_window(call, calls, ranges):
            stream = calls[call]["stream"]
            stream_range, total = ranges[stream], totals[stream, calls[call]["site"]]
            total["time_ns"] += calls[call]["start_ns"] - (
                stream_range["begin_ns"] if call == stream_range["first"] else calls[call - 1]["end_ns"]
            )
            total["count"] += 1
            if call == stream_range["stop"] - 1:
                totals[stream, -1]["time_ns"] = stream_range["end_ns"] - calls[call]["end_ns"]


def find_matching_names(name: str, candidates: Collection[str]) -> set[str]:
    """The candidates equal to `name`, or else equal without parameters, or else without template arguments too."""
    for ignored in (r"^$", r"^void |(?<=.)\(.*", r"^void |(?<=.)[(<].*"):
        if matches := {candidate for candidate in candidates if re.sub(ignored, "", candidate) == name}:
            return matches
    return set()


def build_unknown_name_error(name: str, candidates: Collection[str]) -> HpcauditError:
    suggestions = difflib.get_close_matches(name, sorted(candidates), n=3)
    hint = f"Did you mean {' or '.join(suggestions)}?" if suggestions else "`hpcaudit report --all` lists the names."
    return HpcauditError(f"This trace has no sampled function and no kernel named {name!r}.\n{hint}")


def compute_function_fractions(trace: Trace, ranges: Array, matching_names: set[str]) -> Array:
    """Indexed like `sum_bursts`: the fraction of the samples that are in one of these functions or their callees."""
    includes_function = np.array([not matching_names.isdisjoint(stack.frames) for stack in trace.stacks])
    function_weights, total_weights = np.zeros((2, len(ranges), len(trace.sites) + 1))
    offsets = trace.find_stream_offsets(trace.samples)
    for stream in trace.scratch.iterate_steps("Reading samples", range(len(ranges))):
        stream_range, samples = ranges[stream], trace.samples[offsets[stream] : offsets[stream + 1]]
        samples = samples[
            (samples["time_ns"] >= stream_range["begin_ns"]) & (samples["time_ns"] < stream_range["end_ns"])
        ]
        calls = trace.calls[stream_range["first"] : stream_range["stop"]]
        following = trace.search_sorted(calls["end_ns"], samples["time_ns"])
        sites = np.full(len(samples), len(trace.sites))
        sites[following < len(calls)] = calls["site"][following[following < len(calls)]]
        np.add.at(total_weights[stream], sites, samples["weight"])
        np.add.at(function_weights[stream], sites, includes_function[samples["stack"]] * samples["weight"])
    # Where a stream has no sample for a site, the fraction over all streams is used.
    fractions: Array = np.where(
        total_weights > 0,
        function_weights / np.maximum(total_weights, 1e-9),
        function_weights.sum(0) / np.maximum(total_weights.sum(0), 1e-9),
    )
    return fractions


def build_speedup_changes(fractions: Array, factor: float) -> Array:
    changes = np.zeros(fractions.shape, BURST_CHANGE)
    changes["scale"], changes["call_scale"] = 1 - fractions * (1 - 1 / factor), 1
    return changes


def build_balance_changes(fractions: Array, totals: Array, main_streams: Array) -> Array:
    """Every rank spends the mean time in the function, spread evenly over the bursts where it runs on any rank."""
    changes = build_speedup_changes(fractions * 0, 1)
    fractions, totals = fractions[main_streams], totals[main_streams]
    function_ns = fractions * totals["time_ns"]
    weights = np.tile(function_ns.sum(0) / np.maximum(totals["count"].sum(0), 1), (len(totals), 1))
    weights[(weights * totals["count"]).sum(1) == 0] = 1
    weights /= (weights * totals["count"]).sum(1, keepdims=True)
    changes["scale"][main_streams] = 1 - fractions
    changes["extra_ns"][main_streams] = weights * function_ns.sum() / len(totals)
    return changes


def combine_changes(changes: list[Array]) -> Array:
    combined = np.zeros(changes[0].shape, BURST_CHANGE)
    for column in ("scale", "call_scale"):
        combined[column] = np.maximum(1 + sum(change[column] - 1 for change in changes), 0)
    combined["extra_ns"] = sum(change["extra_ns"] for change in changes)
    return combined
