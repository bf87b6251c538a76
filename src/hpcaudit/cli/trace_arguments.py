"""Command-line options for recording a trace and for what-if replay."""

import argparse
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.quantities import parse_duration_s
from hpcaudit.execution.trace_options import DEFAULT_BUDGET_BYTES, MIN_BUDGET_BYTES, TraceOptions

if TYPE_CHECKING:
    from hpcaudit.analysis.trace.analyse import Scenario

_BYTE_UNITS = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_RATE_UNITS = {f"{unit}/s": scale for unit, scale in _BYTE_UNITS.items()} | {"mbit/s": 1e6 / 8, "gbit/s": 1e9 / 8}
_LATENCY_UNITS = {"ns": 1e-9, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "ms": 1e-3, "s": 1.0}


def add_recording_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tracing", "Each of these options turns tracing on.")
    group.add_argument("--trace", action="store_true", help="also record every call, for wait states and timelines")
    group.add_argument("--trace-budget", metavar="SIZE", help="disk space for each rank's trace (default: 128MB)")
    group.add_argument(
        "--trace-keep", choices=("start", "end"), help="part to keep if the budget is exceeded (default: start)"
    )
    group.add_argument("--trace-from", metavar="TIME", help="trace from this long after the start, such as 90s")
    group.add_argument("--trace-until", metavar="TIME", help="trace until this long after the start")
    group.add_argument("--trace-region", metavar="NAME", help="trace from this region's first start to its last end")
    group.add_argument("--trace-counters", action="store_true", help="count instructions and cycles in every burst")


def parse_recording_options(arguments: argparse.Namespace) -> TraceOptions | None:
    if not any(value for name, value in vars(arguments).items() if name.startswith("trace")):
        return None
    budget_bytes = parse_trace_budget_bytes(arguments.trace_budget) if arguments.trace_budget else DEFAULT_BUDGET_BYTES
    from_s, until_s = parse_time_range(arguments.trace_from, arguments.trace_until, "--trace-from", "--trace-until")
    keeps_end = arguments.trace_keep == "end"
    return TraceOptions(budget_bytes, keeps_end, from_s, until_s, arguments.trace_region, arguments.trace_counters)


def parse_trace_budget_bytes(text: str) -> int:
    budget_bytes = _parse_quantity(text, _BYTE_UNITS, "--trace-budget", "500MB")
    if not MIN_BUDGET_BYTES <= budget_bytes <= 1e12:
        raise HpcauditError(f"--trace-budget cannot be {text}. Give between 250kB and 1TB.")
    return int(budget_bytes)


def parse_time_range(start: str | None, end: str | None, start_name: str, end_name: str) -> tuple[float, float | None]:
    from_s, until_s = parse_duration_s(start or 0, start_name), parse_duration_s(end, end_name) if end else None
    if until_s is not None and until_s <= from_s:
        raise HpcauditError(f"{end_name} {end} must be later than {start_name} {start or 0}.")
    return from_s, until_s


def add_what_if_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what if", "Replays a trace with each change, and then with all together.")
    group.add_argument(
        "--faster",
        metavar="FUNCTION=FACTOR",
        help="speed up a function or kernel by this factor",
        action="append",
        default=[],
    )
    group.add_argument(
        "--balance",
        metavar="FUNCTION",
        help="balance a function or kernel across the ranks",
        action="append",
        default=[],
    )
    group.add_argument("--latency", metavar="TIME", help="network latency, such as 2us")
    group.add_argument("--bandwidth", metavar="RATE", help="network bandwidth, such as 25GB/s")


def parse_scenarios(arguments: argparse.Namespace) -> list[Scenario]:
    if not (arguments.faster or arguments.balance or arguments.latency or arguments.bandwidth):
        return []
    from hpcaudit.analysis.trace.analyse import Scenario
    from hpcaudit.analysis.trace.replay import Network

    speedups = tuple(_parse_speedup(text) for text in arguments.faster)
    scenarios = [Scenario(f"{name} {factor:g} times as fast", speedups=((name, factor),)) for name, factor in speedups]
    scenarios += [Scenario(f"{name} balanced", balanced=(name,)) for name in arguments.balance]
    network = None
    if arguments.latency or arguments.bandwidth:
        latency, bandwidth = arguments.latency or "0s", arguments.bandwidth
        bytes_per_s = _parse_quantity(bandwidth, _RATE_UNITS, "--bandwidth", "25GB/s") if bandwidth else math.inf
        network = Network(_parse_quantity(latency, _LATENCY_UNITS, "--latency", "2us"), bytes_per_s)
        if network.bytes_per_s < 1000 or network.latency_s > 10:
            raise HpcauditError("--latency must be at most 10s, and --bandwidth at least 1kB/s.")
        scenarios.append(Scenario(f"latency {latency}, bandwidth {bandwidth or 'unlimited'}", network))
    combined = Scenario("all of these", network, speedups, tuple(arguments.balance))
    return [*scenarios, combined] if len(scenarios) > 1 else scenarios


def _parse_speedup(text: str) -> tuple[str, float]:
    match = re.fullmatch(r"(.+)=(\d*\.?\d+)x?", text.strip())
    if not match or float(match[2]) < 0.001:
        raise HpcauditError(
            f"--faster cannot be {text!r}. Give a function and a factor from 0.001 up, such as solve=2."
        )
    return match[1].strip(), float(match[2])


def _parse_quantity(text: str, units: Mapping[str, float], option: str, example: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+) *(\S+)", text.strip())
    # Gb/s means bits to a network engineer, and bytes to many others.
    if not match or match[2].lower() not in units or match[2].endswith("b/s"):
        raise HpcauditError(f"{option} cannot be {text!r}. Give a number and a unit, such as {example}.")
    return float(match[1]) * units[match[2].lower()]
