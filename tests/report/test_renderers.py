"""The terminal, JSON and HTML reports and `hpcaudit.load` show the same tables."""

import html
import io
import json
import re
import sys
from functools import reduce

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from hpcaudit.model.formatting import format_count
from hpcaudit.report import sections
from hpcaudit.report.columns import COUNT, NAME, SECONDS, SOURCE, build_fraction_column
from hpcaudit.report.renderers.html.page import render_html
from hpcaudit.report.renderers.json.report import render_json
from hpcaudit.report.renderers.terminal.blocks import print_blocks
from hpcaudit.report.renderers.terminal.report import print_report
from hpcaudit.report.table import Column, Table

NEW_SECTION = """
from hpcaudit.report.columns import COUNT, NAME
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table

def build_blocks(report):
    columns = [Column("Queue", "name", NAME), Column("Depth", "depth", COUNT, "entries")]
    yield Table("queues", "Queues", [{"name": "inbox", "depth": 1234}], columns)

SECTION = Section("queues", "Queues", 55, build_blocks)
"""


def capture_terminal(print_function, content, width=1000, **options):
    output = io.StringIO()
    print_function(Console(file=output, width=width, markup=False, highlight=False), content, **options)
    return output.getvalue()


def parse_terminal_tables(report):
    """The title, and the sorted cells of the header and the first row, of each table. Text columns are moved there."""
    text = capture_terminal(print_report, report, show_all=True)
    return [
        (heading.split("  ")[0], *(sorted(re.split(r" {2,}", line.strip())) for line in (header, first_row)))
        for heading, header, first_row in re.findall(r"(.+)\n(.+)\n─+\n(.+)\n", text)
    ]


def parse_html_tables(report):
    """The cells of the header and the first row of each table, by key."""

    def parse_cells(row):
        cells = re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row, re.DOTALL)
        return [html.unescape(re.sub("<.*?>", "", cell)) for cell in cells]

    tables = re.findall(r'data-key="(.*?)">.*?<tr>(.*?)</tr>.*?<tr>(.*?)</tr>', render_html(report), re.DOTALL)
    return {key: (parse_cells(header), parse_cells(first_row)) for key, header, first_row in tables}


def test_all_renderers_show_the_same_tables_under_the_same_headers(any_report):
    headers = {key: table.build_frame().columns for key, table in any_report.tables.items()}
    document, html_tables = json.loads(render_json(any_report)), parse_html_tables(any_report)

    assert headers
    assert {table["key"]: [column["header"] for column in table["columns"]] for table in document["tables"]} == headers
    assert {key: header for key, (header, _) in html_tables.items()} == headers
    assert parse_terminal_tables(any_report) == [
        (table["title"], *(sorted(filter(None, cells)) for cells in html_tables[table["key"]]))
        for table in document["tables"]
    ]


def test_json_has_data_at_the_key_of_each_table(any_report):
    document, tables = json.loads(render_json(any_report)), any_report.tables

    for table in document["tables"]:
        data = reduce(
            lambda value, key: value if isinstance(value, list) else value[key], table["key"].split("."), document
        )
        assert data, table["key"]
        if not tables[table["key"]].is_tree:
            assert {column["key"] for column in table["columns"]} - {None} <= data[0].keys(), table["key"]


def test_json_has_the_same_top_level_keys_for_every_source(any_report, load_report):
    assert json.loads(render_json(any_report)).keys() == json.loads(render_json(load_report("audit"))).keys()


def test_json_and_python_give_the_raw_values_of_a_column(load_report):
    report = load_report("run")
    document = json.loads(render_json(report))
    (table,) = (table for table in document["tables"] if table["key"] == "mpi_sites")
    columns = {column["header"]: (column["key"], column["unit"]) for column in table["columns"]}

    assert (columns["Max"], columns["Sent"], columns["Source"]) == (("max_s", "s"), ("sent_bytes", "B"), (None, None))
    assert report.tables["mpi_sites"].build_frame()["Max"].to_list() == [row["max_s"] for row in document["mpi_sites"]]


def test_one_new_module_adds_a_table_to_every_renderer(load_report, tmp_path, monkeypatch):
    (tmp_path / "queues.py").write_text(NEW_SECTION)
    monkeypatch.setattr(sections, "__path__", [*sections.__path__, str(tmp_path)])
    monkeypatch.delitem(sys.modules, "hpcaudit.report.sections.queues", raising=False)
    report = load_report("one-rank")

    assert ("Queues", ["Depth", "Queue"], ["1,234", "inbox"]) in parse_terminal_tables(report)
    assert parse_html_tables(report)["queues"] == (["Queue", "Depth"], ["inbox", "1,234"])
    assert json.loads(render_json(report))["queues"] == [{"name": "inbox", "depth": 1234}]
    assert report.tables["queues"].build_frame().to_dicts() == [{"Queue": "inbox", "Depth": 1234}]


def test_the_source_column_falls_back_to_the_address():
    rows = [
        {"function": "solve", "file": "/src/solve.c", "line": 7, "module": "/bin/app", "offset": 16},
        {"function": "solve", "module": "/bin/app", "offset": 16},
        {"function": "app+0x10", "module": "/bin/app", "offset": 16},
        {"name": "solve", "module": "app"},
    ]

    assert [SOURCE.get_cell(row).text for row in rows] == ["solve.c:7", "app+0x10", "", ""]


def test_the_summary_has_the_top_rows_and_no_detail_columns():
    rows = [{"name": name, "time_s": time_s} for name, time_s in {"first": 60, "second": 39.5, "tiny": 0.5}.items()]
    columns = [
        Column("Name", "name", NAME),
        build_fraction_column(100),
        Column("Time", "time_s", SECONDS, is_detail=True),
    ]
    table = Table("rows", "Rows", rows, columns, summary_rows=5)

    summary, everything = (capture_terminal(print_blocks, [table], show_all=show_all) for show_all in (False, True))

    assert re.findall(r"top 2 of 3|39\.5[% ]|tiny", summary) == ["top 2 of 3", "39.5%"]
    assert re.findall(r"top 2 of 3|39\.5[% ]|tiny", everything) == ["39.5%", "39.5 ", "tiny"]


@given(
    width=st.integers(60, 200),
    name_length=st.integers(1, 300),
    counts=st.lists(st.integers(0, 10**12), min_size=1, max_size=20),
    show_all=st.booleans(),
)
def test_the_terminal_never_truncates_a_number(width, name_length, counts, show_all):
    row = {"name": "n" * name_length, **{f"c{index}": count for index, count in enumerate(counts)}}
    columns = [Column("Name", "name", NAME), *(Column("Count", key, COUNT) for key in row if key != "name")]

    text = capture_terminal(print_blocks, [Table("rows", "Rows", [row], columns)], width, show_all=show_all)

    assert re.findall(r"[\d,…]+", text) == list(map(format_count, counts))
    assert max(map(len, text.splitlines())) <= width
