"""The costs of Python itself, and imports by module."""

from collections.abc import Iterator

from hpcaudit.analysis.profile.python_costs import summarise_python
from hpcaudit.report.blocks import Block, JsonValue
from hpcaudit.report.columns import NAME, SECONDS, TEXT, build_fraction_column
from hpcaudit.report.model import Report
from hpcaudit.report.sections import Section
from hpcaudit.report.table import Column, Table

_COST_LABELS = {
    "interpreter_s": "Interpreter",
    "native_s": "Native extensions",
    "import_s": "Imports",
    "gil_wait_s": "Waiting for the GIL",
    "garbage_collection_s": "Garbage collection",
    "pickle_s": "Pickling in mpi4py",
    "compilation_s": "JIT compilation",
}


def build_blocks(report: Report) -> Iterator[Block]:
    python = summarise_python(report.selection)
    if python is None:
        yield JsonValue("python", None)
        return
    costs = [
        {"name": label, "time_s": python.main_thread[key], "other_threads_s": python.other_threads[key] or None}
        for key, label in _COST_LABELS.items()
        if python.main_thread[key] != 0 or python.other_threads[key]
    ]
    yield JsonValue("python", {**vars(python), "costs": costs})
    cost_columns = [
        Column("Cost", "name", TEXT),
        build_fraction_column(report.run.elapsed_s),
        Column("Time", "time_s", SECONDS, "main thread, mean over ranks"),
        Column("Other threads", "other_threads_s", SECONDS, "sum over a rank's other threads"),
    ]
    yield Table("python.costs", "Python", costs, cost_columns)
    import_columns = [
        Column("Module", "module", NAME),
        build_fraction_column(report.run.elapsed_s, "total_s"),
        Column("Inclusive", "total_s", SECONDS, "with the modules that it imports"),
        Column("Exclusive", "self_s", SECONDS),
    ]
    description = "CPU time on the main thread, mean over ranks"
    yield Table(
        "python.imports",
        "Imports",
        python.imports,
        import_columns,
        description,
        is_detail=True,
        html_rows=30,
        terminal_rows=30,
    )


SECTION = Section("python", "Python", 45, build_blocks)
