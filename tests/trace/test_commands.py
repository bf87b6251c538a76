"""The `report` and `export` commands on a traced run."""

import json
import re

import polars as pl
import pytest
from support.cli import run_command, run_hpcaudit, run_hpcaudit_json

from hpcaudit.cli.main import main


@pytest.fixture(scope="module")
def traced(record):
    return record("patterns", "imbalance", 10, 15)[0]


@pytest.fixture(scope="module")
def untraced(record):
    return record("patterns", "imbalance", 10, 15, options=())[0]


@pytest.fixture(scope="module")
def document(traced):
    return run_hpcaudit_json("report", traced, "--faster", "uneven_work=2", "--latency", "1ms")


def run_cli(*arguments):
    return main([str(word) for word in arguments])


def test_the_json_report(document):
    efficiency, wait = document["efficiency"], document["waits"][0]
    assert efficiency["serialisation"] * efficiency["transfer"] == pytest.approx(efficiency["communication"])
    assert (wait["kind"], wait["call"], wait["caused_by"]) == ("collective", "MPI_Allreduce", "uneven_work")
    assert [prediction["scenario"] for prediction in document["what_if"]] == [
        *("uneven_work 2 times as fast", "latency 1ms, bandwidth unlimited", "all of these")
    ]
    [synchronising] = (row for row in document["functions"] if row["group"] == "MPI_SYNC")
    assert synchronising["self_s"] == pytest.approx(sum(wait["time_s"] for wait in document["waits"]))


def test_the_terminal_report(traced):
    text = run_hpcaudit("report", traced, "--balance", "uneven_work").stdout
    assert re.search(r"collective +1 +MPI_Allreduce +main +patterns.c:\d+ +uneven_work", text)
    assert all(part in text for part in ("Serialisation", "Critical path", "uneven_work balanced"))
    assert "(estimate)" not in text


def test_trace_keys_are_null_without_a_trace(untraced, capsys):
    assert run_cli("report", untraced, "--json") == 0
    document = json.loads(capsys.readouterr().out)
    assert [document["waits"], document["trace"], document["efficiency"]["transfer"]] == [None] * 3


def test_callgrind_annotate_agrees_with_the_report(traced, document, tmp_path):
    assert run_cli("export", traced, "--to", "callgrind", "-o", tmp_path / "new/callgrind.out") == 0
    for key, option in (("self_s", "--inclusive=no"), ("total_s", "--inclusive=yes")):
        printed = run_command(
            "callgrind_annotate", option, "--auto=no", "--threshold=100", tmp_path / "new/callgrind.out"
        )
        rows = re.findall(r"^ *([\d,]+) \([ \d.]+%\) +\S+:(\w+)", printed.stdout, re.M)
        times_s = {name: int(time_ns.replace(",", "")) / 1e9 for time_ns, name in rows}
        for function in (row for row in document["functions"] if row["name"] in ("uneven_work", "common", "main")):
            assert times_s.get(function["name"], 0) == pytest.approx(function[key], abs=1e-6)
        assert printed.stderr == ""


def test_speedscope_for_one_rank_without_a_trace(untraced, tmp_path):
    assert run_cli("export", untraced, "--to", "speedscope", "--ranks", "0", "-o", tmp_path / "out.json") == 0
    document = json.loads((tmp_path / "out.json").read_text())
    [profile], names = document["profiles"], [frame["name"] for frame in document["shared"]["frames"]]
    assert ["main", "common"] in [[names[frame] for frame in sample] for sample in profile["samples"]]
    assert "uneven_work" not in names
    assert sum(profile["weights"]) == pytest.approx(profile["endValue"])


@pytest.mark.parametrize("table", ["functions", "mpi_sites", "waits"])
def test_tables_are_those_of_the_report(traced, document, table, tmp_path):
    assert run_cli("export", traced, "--to", "parquet", "--table", table, "-o", tmp_path / "out") == 0
    assert pl.read_parquet(tmp_path / "out").to_dicts() == [pytest.approx(row) for row in document[table]]


def test_paraver_export_overwrites_no_companion_file(traced, tmp_path, capsys):
    run_hpcaudit("export", traced, "--to", "paraver", "-o", tmp_path / "app.prv")
    (tmp_path / "app.prv").unlink()
    assert run_cli("export", traced, "--to", "paraver", "-o", tmp_path / "app.prv") == 2
    assert "app.pcf exists already" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["app.pcf", "app.row"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export UNTRACED --to perfetto -o OUT", "Record one with `hpcaudit run --trace`"),
        ("export TRACED --to callgrind --from 1s -o OUT", "cannot be filtered by time"),
        ("export TRACED --to chrome --ranks 5-2 -o OUT", "such as 0,4-7"),
        ("export TRACED --to chrome --ranks 2-99999999999 -o OUT", "none of these ranks"),
        ("export TRACED --to csv --from 1h -o OUT", "The trace covers"),
        ("report UNTRACED --balance uneven_work", "needs a trace"),
        ("report TRACED --faster uneven_work", "such as solve=2"),
        ("report TRACED --faster uneven_wrok=2", "Did you mean uneven_work"),
        ("report TRACED --bandwidth 100Gb/s", "such as 25GB/s"),
        ("run --trace-budget 128 -o OUT -- true", "such as 500MB"),
        ("run --trace-from 2s --trace-until 1s -o OUT -- true", "must be later"),
    ],
)
def test_invalid_arguments_are_explained_and_write_no_file(traced, untraced, arguments, message, tmp_path, capsys):
    paths = {"TRACED": traced, "UNTRACED": untraced, "OUT": tmp_path / "out"}
    assert run_cli(*(paths.get(word, word) for word in arguments.split())) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
