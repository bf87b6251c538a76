"""The data.txt of NERSC's roofline scripts, which people type: a keyword on each line, then its values."""

import re
from itertools import zip_longest

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.imported import ImportedCeiling
from hpcaudit.model.roofline import Point
from hpcaudit.model.run import Run

_ENTRY = re.compile(r"^[ \t]*(\w+)[ \t:=]++(.*)", re.MULTILINE)
# A name in straight or typographic quotes, without its opening quote, or without quotes.
_NAME = re.compile(r"""['"‘“]([^'"’”]*)['"’”]|([^\s'",#][^'"]*)['"]|(#.*)|([^\s'",]+)""")  # noqa: RUF001
# The hierarchical form has one arithmetic intensity per memory level.
_DRAM_INTENSITIES = ("ai", "ai_hbm", "ai_dram", "ai_ddr")


def read_nersc_roofline(source: InputFile) -> Run:
    source.start_offset = 0  # the keywords come in any order
    entries = {keyword.lower(): text for keyword, text in _ENTRY.findall(source.read_text())}

    def parse_values(*keywords: str) -> list[float | None]:
        keyword = next((keyword for keyword in keywords if keyword in entries), "")
        words = re.findall(r"[^\s;]*[^\s;,]", entries.get(keyword, "").partition("#")[0])
        return [source.parse_metric(word, keyword) for word in words]

    def parse_names(keyword: str, count: int, default: str) -> list[str]:
        matches = _NAME.findall(entries.get(keyword, ""))
        names = ["".join(groups).strip() for groups in matches if not groups[2]]
        if count and names and len(names) != count:
            source.add_warning(f"{keyword} has {len(names)} names for {count} values. They are paired in order.")
        return [*names, *(f"{default} {index + 1}" for index in range(len(names), count))][:count]

    run = RunBuilder(source, "nersc-roofline")
    for prefix, default, unit in (("comp", "compute", "GFLOP/s"), ("mem", "memory", "GB/s")):
        values = parse_values(f"{prefix}roofs")
        named_values = zip(parse_names(f"{prefix}_roof_names", len(values), default), values, strict=True)
        run.imported.ceilings += [ImportedCeiling(name, value, unit) for name, value in named_values]
    if not run.imported.ceilings:
        raise source.build_error("has no line that starts with memroofs or comproofs.")
    rates, intensities = parse_values("flops", "gflops"), parse_values(*_DRAM_INTENSITIES)
    if len(rates) != len(intensities):
        source.add_warning(f"FLOPS has {len(rates)} values and AI has {len(intensities)}. They are paired in order.")
    points = list(zip_longest(rates, intensities))
    run.imported.points = [
        Point(
            function=name,
            gflops=gflops,
            flops_source=None if gflops is None else "declared",
            dram_intensity=intensity,
            bytes_source=None if intensity is None else "declared",
        )
        for name, (gflops, intensity) in zip(parse_names("labels", len(points), "point"), points, strict=True)
    ]
    return run.build_run()
