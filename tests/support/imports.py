"""Imports other tools' files in this process, which is much faster than running a command for each."""

import json
import shutil
from pathlib import Path

import hpcaudit
from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.report.bench_data import build_benchmark_document
from hpcaudit.report.renderers.json.report import render_json

FIXTURES = Path(__file__).parents[1] / "formats/files"
# The path to pass for each fixture result.
FIXTURE_NAMES = [
    *sorted(path.name for path in FIXTURES.iterdir() if path.is_file() and path.name != "README.md"),
    *("tau/profile.0.0.0", "paraver/heat.prv", "apex/trace_events.0.json"),
]


def convert_to_json(result):
    return json.loads(render_json(result)) if isinstance(result, RunAnalysis) else build_benchmark_document(result)


def load_document(path, **options):
    """Returns what `report --json` prints."""
    return convert_to_json(hpcaudit.load(path, **options))


def copy_fixture(name, directory, transform=lambda data: data):
    """Copies a fixture with `transform` applied to its bytes. Its sibling files are copied unchanged."""
    source, target = FIXTURES / name, directory / name
    if source.parent != FIXTURES:
        shutil.copytree(source.parent, target.parent, dirs_exist_ok=True)
    target.write_bytes(transform(source.read_bytes()))
    return target


def copy_with_replacement(name, directory, old, new):
    assert old.encode() in (FIXTURES / name).read_bytes()
    return copy_fixture(name, directory, lambda data: data.replace(old.encode(), new.encode()))


def index_by(rows, key="name"):
    return {row[key]: row for row in rows}


def pick_values(row, names):
    return tuple(row[name] for name in names.split())


def get_efficiency_factors(document):
    return pick_values(document["efficiency"], "parallel load_balance communication")
