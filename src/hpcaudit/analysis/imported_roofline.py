"""Places the roofline points of an imported file under the ceilings in the same file."""

from msgspec.structs import replace

from hpcaudit.model.imported import ImportedCeiling, ImportedData
from hpcaudit.model.roofline import Bound, Point


def place_imported_points(source: ImportedData) -> tuple[tuple[Point, ...], list[str]]:
    """The points, and a warning for each that is above its roof."""
    points = tuple(_place_point(point, source.ceilings) for point in source.points)
    return points, [
        f"{point.function} lies above its roof, so its data came from a cache or a value is wrong."
        for point in points
        if point.above_roof
    ]


def _place_point(point: Point, ceilings: list[ImportedCeiling]) -> Point:
    """The roofs are the highest FLOP rate and the lowest bandwidth, which is that of main memory."""
    peak, bandwidth = (
        select((ceiling.value for ceiling in ceilings if ceiling.unit == unit and ceiling.value), default=None)
        for select, unit in ((max, "GFLOP/s"), (min, "GB/s"))
    )
    has_all_ceilings = all(ceiling.value is not None for ceiling in ceilings)
    if not (has_all_ceilings and peak and bandwidth and point.dram_intensity and point.gflops is not None):
        return point
    bound: Bound = "compute" if peak <= bandwidth * point.dram_intensity else "dram"
    roof_gflops = min(peak, bandwidth * point.dram_intensity)
    fraction = point.gflops / roof_gflops
    return replace(point, bound=bound, roof_gflops=roof_gflops, roof_share=fraction, above_roof=fraction > 1)
