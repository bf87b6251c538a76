"""Places measured work under the roofs, after Williams, Waterman and Patterson, CACM 52(4), 2009."""

from dataclasses import dataclass

from msgspec.structs import replace

from hpcaudit.model.machine import Machine, compute_ceiling_name
from hpcaudit.model.roofline import Bound, FlopKind, Point, PointKind, Work


@dataclass(frozen=True)
class TimedCode:
    """A function, loop or region, with its time in the profiled run."""

    name: str
    kind: PointKind
    time_s: float
    time_error: float
    threads: int
    nodes: int
    file: str | None = None
    line: int | None = None


def place_point(
    timed: TimedCode, work: Work, machine: Machine, note: str | None = None, loops: tuple[Point, ...] = ()
) -> Point:
    min_times_s = _compute_min_times_s(work, machine, timed)
    bound = max(min_times_s, key=min_times_s.__getitem__, default=None)
    roof_fraction = min_times_s[bound] / timed.time_s if bound else None
    flops, mix = work.flops, work.mix
    point = Point(
        function=timed.name,
        kind=timed.kind,
        file=timed.file,
        line=timed.line,
        time_s=timed.time_s,
        time_error=timed.time_error,
        threads=timed.threads,
        flops=flops,
        flops_source=work.flops_source,
        l1_bytes=work.l1_bytes,
        dram_bytes=work.dram_bytes,
        bytes_source=work.bytes_source,
        gflops=_divide_optional(flops, timed.nodes * timed.time_s * 1e9),
        dram_gb_per_s=_divide_optional(work.dram_bytes, timed.nodes * timed.time_s * 1e9),
        l1_intensity=_divide_optional(flops, work.l1_bytes),
        dram_intensity=_divide_optional(flops, work.dram_bytes),
        precision_bits=mix[0][0].precision_bits if mix else None,
        vector_bits=mix[0][0].vector_bits if mix else None,
        vector_share=sum(kind_flops for kind, kind_flops in mix if kind.vector_bits > kind.precision_bits) / flops
        if mix and flops
        else None,
        fma_share=sum(kind_flops for kind, kind_flops in mix if kind.fma) / flops if mix and flops else None,
        bound=bound,
        roof_gflops=_divide_optional(flops, timed.nodes * min_times_s[bound] * 1e9) if bound else None,
        roof_share=roof_fraction,
        above_roof=(roof_fraction or 0) > 1,
        note=note,
        loops=loops,
    )
    reason = (
        "which is impossible: a count, time or ceiling is wrong"
        if point.contradicts_roof
        else "within the measurement error"
    )
    return (
        replace(point, note="; ".join(filter(None, [note, f"above its roof, {reason}"]))) if point.above_roof else point
    )


def _divide_optional(amount: float | None, divisor: float | None) -> float | None:
    return amount / divisor if amount is not None and divisor else None


def _compute_min_times_s(work: Work, machine: Machine, timed: TimedCode) -> dict[Bound, float]:
    """The time that each resource needs for `work` at its ceiling. The longest is the limiting roof."""
    unit = machine.topology.vector_unit

    def compute_time_s(amount: float | None, ceiling: str) -> float:
        roof = machine.interpolate_roof(ceiling, timed.threads)
        return amount / (timed.nodes * roof * 1e9) if amount and roof else 0

    # Where the instructions are not known, the widest FMA in double precision is the roof.
    mix = work.mix or ((FlopKind(64, unit.bits, fma=True), work.flops or 0),)
    times: dict[Bound, float] = {
        "compute": sum(
            compute_time_s(flops, compute_ceiling_name(kind.precision_bits, kind.vector_bits, kind.fma, unit))
            for kind, flops in mix
        ),
        "l1": compute_time_s(work.l1_bytes, "l1"),
        "dram": compute_time_s(work.dram_bytes, "dram"),
    }
    return {bound: time_s for bound, time_s in times.items() if time_s}
