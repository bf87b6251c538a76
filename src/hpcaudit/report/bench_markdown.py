"""Draws a benchmark's blocks as Markdown."""

import re

from hpcaudit.bench.summary import Benchmark
from hpcaudit.model.formatting import escape_control_characters
from hpcaudit.report.bench import build_benchmark_blocks
from hpcaudit.report.blocks import Block, Note, Properties
from hpcaudit.report.table import Table


def render_benchmark_markdown(benchmark: Benchmark) -> str:
    return "\n\n".join(filter(None, map(_render_block, build_benchmark_blocks(benchmark)))) + "\n"


def _render_block(block: Block) -> str:
    match block:
        case Table(visible_columns=columns) if columns:
            rows = [
                [_escape_markdown(column.header) for column in columns],
                ["--:" if column.unit.name else ":--" for column in columns],
                *([_escape_markdown(column.get_cell(row).text) for column in columns] for row in block.iterate_rows()),
            ]
            return f"### {_escape_markdown(block.title)}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)
        case Properties():
            return "\n".join(f"- {_escape_markdown(f'{label}: {text}')}" for label, text in block.items.items() if text)
    return _escape_markdown(block.text) if isinstance(block, Note) else ""


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", escape_control_characters(text))
