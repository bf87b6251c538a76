"""The sections of a run's report. Each module of this package defines one `SECTION`, and is discovered by name."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from hpcaudit.report.blocks import Block
from hpcaudit.report.model import Report

type BlockBuilder = Callable[[Report], Iterable[Block]]


@dataclass(frozen=True)
class Section:
    anchor: str
    """Its address in the HTML report."""
    title: str
    order: int
    """Sections are drawn in ascending order."""
    build_blocks: BlockBuilder
    """Must yield each of the section's top-level JSON keys for every report, with None where nothing was measured."""
    views: Mapping[str, BlockBuilder] = field(default_factory=dict)
    """What the section shows for each value of --view that it takes part in."""


def discover_sections() -> list[Section]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return sorted((module.SECTION for module in modules), key=lambda section: section.order)


def build_report_blocks(report: Report, view: str | None = None) -> list[Block]:
    builders = (section.views.get(view) if view else section.build_blocks for section in discover_sections())
    return [block for builder in builders if builder for block in builder(report)]
