"""Prints the result of a command on stdout."""

from collections.abc import Iterable

from hpcaudit.report.blocks import Block
from hpcaudit.report.renderers.json.blocks import render_json_blocks
from hpcaudit.report.renderers.terminal.blocks import print_blocks
from hpcaudit.report.renderers.terminal.style import make_console


def print_result(blocks: Iterable[Block], *, as_json: bool = False, show_all: bool = False) -> None:
    if as_json:
        print(render_json_blocks(blocks, indent=2))
    else:
        print_blocks(make_console(), blocks, show_all)
