"""CSV, as a tool wrote it or as a spreadsheet saved it again."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from hpcaudit.importers.parsing.input_file import MAX_LINE_BYTES, InputFile, decode_text

_TOTAL_LABEL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)


def read_csv_rows(
    source: InputFile, columns: Iterable[str] = (), has_user_labels: bool = False
) -> Iterator[dict[str, str]]:
    """Streams the rows under the header, which is the first line of `source`.

    A header cell that equals one of `columns` but for case, spaces and underscores takes that spelling. Blank rows,
    repeated headers, notes of one cell and a spreadsheet's total rows are skipped. With `has_user_labels`, "Total" may
    be a real row's label, so it marks a total row only if that row also has an empty cell.
    """
    lines = _iter_lines(source)
    header = next(lines, "")
    # The tools' column names contain none of these characters.
    delimiter = max(",;\t|", key=header.count)
    csv.field_size_limit(MAX_LINE_BYTES)
    rows = csv.reader(itertools.chain([header], lines), delimiter=delimiter, skipinitialspace=True)
    spellings = {_normalise_name(name): name for name in columns}
    try:
        header_cells = [cell.strip() for cell in next(rows, [])]
        names = [spellings.get(_normalise_name(cell), cell) for cell in header_cells]
        min_cell_count = max((index for index, name in enumerate(names, 1) if name), default=0)
        for row in rows:
            cells = [cell.strip() for cell in row]
            if sum(map(bool, cells)) < 2 or cells == header_cells or _is_total_row(cells, has_user_labels):
                continue
            if len(cells) < min_cell_count:
                source.mark_incomplete(f"has a truncated row, {delimiter.join(cells)[:40]!r}")
                return
            yield dict(zip(names, cells, strict=False))
    except csv.Error as error:
        source.mark_incomplete(f"is corrupt CSV ({error})")


def _iter_lines(source: InputFile) -> Iterator[str]:
    for block in source.iter_line_blocks():
        yield from io.StringIO(re.sub(r"\n\n++", "\n", decode_text(block).replace("\0", "")))


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _is_total_row(cells: list[str], has_user_labels: bool) -> bool:
    label = next(filter(None, cells))
    if all(cells):
        # A kernel may be named "sum" or "total", but hardly with a capital.
        return not has_user_labels and label[0].isupper() and bool(_TOTAL_LABEL.fullmatch(label))
    return any(map(_TOTAL_LABEL.fullmatch, cells)) and (not has_user_labels or bool(_TOTAL_LABEL.fullmatch(label)))
