"""Parses the tables in the text of pat_report, whose columns are separated by bars and whose rows form a tree."""

import re
from dataclasses import dataclass, field

_TITLE = re.compile(r"\s*Table \d+: +(.*)")
# Bars give a row's depth. From the third level on, a digit replaces the first bar.
_DEPTH = re.compile(r"\s*(?:(\d{1,2})(?=\|)\|*|(\|*))")


@dataclass
class CrayPatRow:
    """`labels` are those of its ancestors and then its own."""

    labels: tuple[str, ...]
    cells: dict[str, str]


@dataclass
class CrayPatTable:
    """`levels` says what the labels at each depth are, such as Group and Function."""

    title: str
    columns: list[str] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)
    total: dict[str, str] = field(default_factory=dict)
    rows: list[CrayPatRow] = field(default_factory=list)
    is_closed: bool = False


def parse_tables(lines: list[str]) -> list[CrayPatTable]:
    starts = [(index, title[1].strip()) for index, line in enumerate(lines) if (title := _TITLE.match(line))]
    ends = [*(index for index, _ in starts[1:]), len(lines)]
    return [
        _parse_table(title, [line for line in lines[start + 1 : end] if line.strip()])
        for (start, title), end in zip(starts, ends, strict=False)
    ]


def _parse_table(title: str, lines: list[str]) -> CrayPatTable:
    table = CrayPatTable(title)
    if lines and "|" not in lines[0]:
        return _parse_paragraphs(table, lines)
    heading: list[list[str]] = []
    for line in lines:
        if "|" not in line or (re.match(r"\s*(\||[\d,.]+%? *\|)", line) and not re.match(r"\s{3,}\|", line)):
            break
        heading.append([cell.strip() for cell in line.split("|", len(heading[0]) - 1 if heading else 99)])
    width = len(heading[0]) if heading else 0
    heading = [cells for cells in heading if len(cells) == width]
    table.columns = [" ".join(filter(None, words)).replace(" %", "%") for words in zip(*heading, strict=True)][:-1]
    table.levels = [cells[-1].partition("=")[0] for cells in heading if cells[-1] and "=HIDE" not in cells[-1]]
    labels: list[str] = []
    for line in lines[len(heading) :]:
        if re.fullmatch(r"\s*\|*(-+|=+)\s*", line):
            if table.is_closed or re.match(r"\s*\|?=", line):
                table.is_closed = True
                break
            continue
        prefix = _DEPTH.match(line)
        assert prefix is not None  # it can match nothing
        depth = int(prefix[1]) if prefix[1] else len(prefix[2])
        *cells, label = (cell.strip() for cell in line[prefix.end() :].split("|", width - 1))
        if len(cells) != len(table.columns) or not cells:
            break
        if depth == 0:
            table.total = table.total or dict(zip(table.columns, cells, strict=True))
            continue
        # An only child has empty cells, since its values equal its parent's.
        row_cells = (
            dict(zip(table.columns, cells, strict=True)) if any(cells) or not table.rows else table.rows[-1].cells
        )
        labels = [*labels[: depth - 1], label]
        table.rows.append(CrayPatRow(tuple(labels), row_cells))
    return table


def _parse_paragraphs(table: CrayPatTable, lines: list[str]) -> CrayPatTable:
    """With hardware counters, each row is a paragraph under a title such as "USER / main"."""
    table.levels = [name.strip() for name in lines[0].split("/") if "=" not in name]
    cells: dict[str, str] = {}
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        if next_line.strip().startswith("-----"):
            cells = {}
            if line.strip() == "Total":
                table.total = cells
            else:
                table.rows.append(CrayPatRow(tuple(line.strip().split(" / ")), cells))
        elif line.startswith(("Notes for", "Observation")):
            break
        elif len(parts := re.split(r"\s{2,}", line.strip())) > 1 and (words := parts[-1].split()):
            cells[parts[0]] = words[0]
        table.is_closed = table.is_closed or line.strip().startswith("=====")
    table.columns = list(table.total)
    return table
