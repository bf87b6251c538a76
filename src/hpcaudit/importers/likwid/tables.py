"""Parses the tables that likwid prints, either boxed or, with -O, as CSV. A column is a hardware thread."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field

from hpcaudit.importers.parsing.input_file import InputFile, split_complete_lines

WHOLE_PROGRAM = "(whole program)"
_HEADINGS = ("Region Info", "Event", "Metric")
# likwid-perfctr from version 4.1, its version 4.0, and its CSV. Without a region, the tables are the whole program's.
_GROUP_TITLES = (
    re.compile(r"(?:TABLE\W+)?(?:Region (?P<region>.*?)[,;\t] ?)?Group (?P<group>\d+)(?:: (?!Region )| Raw| Metric).*"),
    re.compile(r"Group (?P<group>\d+): Region (?P<region>.*)"),
)


@dataclass
class LikwidTable:
    region: str
    group: str
    heading: str
    columns: list[str]
    rows: dict[str, list[str]] = field(default_factory=dict)


def read_tables(source: InputFile) -> list[LikwidTable]:
    """Returns the tables of the selected run. The nth occurrence of a table belongs to the nth run."""
    runs: list[list[LikwidTable]] = [[]]
    occurrences = Counter[tuple[str, str, str]]()
    for table in _parse_tables(source):
        index = occurrences[key := (table.region, table.group, table.heading)]
        occurrences[key] += 1
        if index == len(runs):
            runs.append([])
        runs[index].append(table)
    return source.select_report(runs)


def _parse_tables(source: InputFile) -> list[LikwidTable]:
    tables, table = [], None
    region, group, previous_line = WHOLE_PROGRAM, "1", ""
    text = source.read_text()
    for raw_line in split_complete_lines(text + "\n" * text.rstrip(" ").endswith(("+", "|", ",", '"'))):
        line = raw_line.replace('"', "").strip()
        if title := next(filter(None, (pattern.fullmatch(line) for pattern in _GROUP_TITLES)), None):
            region, group, table = title["region"] or WHOLE_PROGRAM, title["group"], None
        elif title := re.fullmatch(r"Region: (.*)", line):  # likwid-mpirun, and version 3
            region, table = title[1], None
        elif title := re.fullmatch(r"Group: (\d+)", line):
            region, group = region if previous_line.startswith("Region: ") else WHOLE_PROGRAM, title[1]
        elif line and not line.startswith("+-"):
            cells = _split_cells(raw_line.strip())
            if len(cells) > 1 and cells[0] in _HEADINGS:
                table = LikwidTable(region, group, cells[0], cells[1 + (cells[0] == "Event") :])
                # A statistics table repeats the sum over the threads.
                tables += [] if "Sum" in cells else [table]
            elif table and len(cells) == len(table.columns) + 1 + (table.heading == "Event"):
                table.rows.setdefault(cells[0], cells[len(cells) - len(table.columns) :])
            elif table and line.startswith("|") and previous_line.startswith(("|", "+-")) and "Sum" not in cells:
                source.mark_incomplete(f"has a corrupt row, {line[:40]!r}")
            else:
                table = None
        previous_line = line
    return tables


def _split_cells(line: str) -> list[str]:
    delimiter = "|" if line.startswith("|") else next((character for character in ";\t" if character in line), ",")
    try:
        cells = [cell.strip() for cell in next(csv.reader([line.strip("|")], delimiter=delimiter), [])]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells
