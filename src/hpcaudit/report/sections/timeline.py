"""What each rank does over time."""

from collections.abc import Iterator

from hpcaudit.analysis.rank_bins import build_timeline
from hpcaudit.report.blocks import Block, Plot
from hpcaudit.report.model import Report
from hpcaudit.report.plots.timeline import build_timeline_plot
from hpcaudit.report.sections import Section


def build_blocks(report: Report) -> Iterator[Block]:
    yield Plot("timeline", lambda: build_timeline_plot(build_timeline(report), has_gpu=report.gpu is not None))


SECTION = Section("timeline", "Timeline", 70, build_blocks)
