"""Splits an mpiP report into its header and the tables of its sections."""

import re
from dataclasses import dataclass, field

from hpcaudit.importers.parsing.input_file import InputFile, split_complete_lines

TableRow = dict[str, str]
# The rank of a row that sums over all ranks.
ALL_RANKS = "*"


@dataclass
class MpipReport:
    source: InputFile
    header: list[tuple[str, str]] = field(default_factory=list)
    sections: dict[str, list[str]] = field(default_factory=dict)

    def get_lines(self, title: str) -> list[str]:
        return next((lines for name, lines in self.sections.items() if name.startswith(title)), [])

    def parse_table(self, title: str, *required_columns: str) -> list[TableRow]:
        """Keys the cells by column name, since the columns differ between versions."""
        lines = self.get_lines(title)
        header_index = next((i for i, line in enumerate(lines) if set(required_columns) <= set(line.split())), None)
        if header_index is None:
            return []
        names, *rows = map(str.split, lines[header_index:])
        # Every table has a number in its second column, which tells a row from other output of the job.
        valid_rows = [row for row in rows if len(row) == len(names) and re.match(r"-?(\d|nan|inf)", row[1])]
        if len(valid_rows) < len(rows):
            self.source.mark_incomplete(f"has omitted or corrupt rows under '{title}'")
        return [dict(zip(names, row, strict=True)) for row in valid_rows]


def split_report(source: InputFile) -> MpipReport:
    report, text = MpipReport(source), source.read_report(r"@ mpiP\s*$", "@--- ")
    section_lines: list[str] = []
    for line in split_complete_lines(text):
        if title := re.match(r"\s*-*@--- (.*[^- ])", line):
            if title[1].startswith("End of Report"):
                return report
            # A repeated title belongs to another report, whose rows must not be mixed in.
            section_lines = []
            report.sections.setdefault(title[1], section_lines)
        elif line.lstrip().startswith("@ "):
            key, _, value = line.lstrip()[2:].partition(":")
            report.header.append((key.strip(), value.strip()))
        elif line.strip("- \t"):
            section_lines.append(line)
    if "@--- End of Report" not in text:
        source.mark_incomplete()
    return report
