"""Draws blocks as one JSON document."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from hpcaudit.report.blocks import Block, JsonValue
from hpcaudit.report.table import Table

SCHEMA_VERSION = 1


def render_json_blocks(blocks: Iterable[Block], indent: int | None = None) -> str:
    return json.dumps(build_document(blocks), default=_encode_value, allow_nan=False, indent=indent)


def build_document(blocks: Iterable[Block]) -> dict[str, Any]:
    """The values and rows under their keys, and under "tables" the specification of each table that has rows."""
    document: dict[str, Any] = {"schema": SCHEMA_VERSION}
    tables = {}
    for block in blocks:
        if isinstance(block, JsonValue):
            document[block.key] = block.value
        elif isinstance(block, Table):
            if "." not in block.key:
                document.setdefault(block.key, block.rows)
            if block.row_count:
                tables[block.key] = _describe_table(block)
    return document | {"tables": list(tables.values())}


def _describe_table(table: Table) -> dict[str, Any]:
    columns = [
        {
            "key": None if callable(column.value) or table.is_tree else column.value,
            "header": column.header,
            "unit": column.unit.name,
            "description": column.description,
        }
        for column in table.visible_columns
    ]
    return {"key": table.key, "title": table.title, "description": table.description, "columns": columns}


def _encode_value(value: Any) -> Any:
    if hasattr(value, "to_dicts"):  # a Polars frame; `bench` must start without importing Polars
        return value.to_dicts()
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    return str(value) if isinstance(value, Path) else vars(value)
