import shutil

import pytest
from support.cli import run_command, run_hpcaudit
from support.programs import build_program, get_row, record_program

import hpcaudit as package
from hpcaudit.analysis.profile.trees import walk_tree
from hpcaudit.symbols.demangling import demangle_symbol

HEAVY, LIGHT = "physics::heavy<double>", "physics::light"


def test_time_lands_in_the_right_functions_without_frame_pointers(tmp_path):
    program = build_program("plain.cpp", "-fomit-frame-pointer", "-no-pie")
    report, _ = record_program(tmp_path, program, "functions", options=["--sample-hz", "997"])

    heavy, light, step = (get_row(report.functions, name=name) for name in (HEAVY, LIGHT, "physics::step"))
    assert heavy["total_s"] / step["total_s"] == pytest.approx(0.75, abs=0.1)
    assert heavy["total_s"] + light["total_s"] == pytest.approx(step["total_s"], rel=0.02)
    assert (heavy["calls"], heavy["imbalance_s"]) == (None, None)
    assert get_row(report.functions, name="(off CPU)")["self_s"] >= 0.19
    assert report.functions["self_s"].sum() == pytest.approx(report.run.elapsed_s)
    assert report.run.elapsed_s == pytest.approx(report.selection.ranks["elapsed_s"][0])
    assert report.lines["file"][0].endswith("known_answer.h")
    assert "(unknown callers)" not in [node.name for node in report.calltree]

    def list_hot_path(tree):
        return [
            (node.name, node.inlined) for _, node in walk_tree(tree, heavy["self_s"] * 0.7) if node.name != "(off CPU)"
        ]

    assert list_hot_path(report.calltree) == [("main", False), ("physics::step", False), (HEAVY, False), ("spin", True)]
    assert list_hot_path(report.callers) == [(HEAVY, False), ("physics::step", False), ("main", False)]


def test_sampling_falls_back_to_a_timer_where_perf_is_forbidden(tmp_path):
    report, _ = record_program(tmp_path, build_program("forbid_perf.c"), build_program("plain.cpp"), "functions")

    assert report.functions.filter(group="USER")["name"][0] == HEAVY
    assert report.counters is None
    assert "forbidden" in report.not_measured["counters"]


def test_without_samples_the_time_is_shown_as_such(tmp_path):
    report, _ = record_program(tmp_path, build_program("hostile.cpp"), "sigprof", options=["--sample-hz", "0"])

    assert set(report.functions["name"]) <= {"(not sampled)", "(off CPU)"}
    assert "sampling was turned off" in report.warnings[0]


def test_names_come_from_a_debug_link_and_outlive_a_rebuild(tmp_path):
    program = tmp_path / "app"
    shutil.copy(build_program("imbalance.c"), program)
    run_command("objcopy", "--only-keep-debug", program, tmp_path / "app.debug")
    run_command("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path}/app.debug", program)
    run_hpcaudit("run", "--quiet", "-o", tmp_path / "run", "--", program)
    unreported_run = shutil.copytree(tmp_path / "run", tmp_path / "unreported_run")
    assert package.load(tmp_path / "run").lines["function"][0] == "uneven_work"

    shutil.copy(build_program("plain.cpp"), program)
    shutil.rmtree(next((tmp_path / "run").glob("tables-*")))

    assert package.load(tmp_path / "run").lines["function"][0] == "uneven_work"
    late_report = package.load(unreported_run)
    assert late_report.functions.filter(group="USER")["name"][0].startswith("app+0x")
    assert "has been rebuilt" in late_report.warnings[0]


@pytest.mark.parametrize(
    ("symbol", "file", "name"),
    [
        ("_ZN9LAMMPS_NS9PairLJCut7computeEii", None, "LAMMPS_NS::PairLJCut::compute"),
        ("_ZNK4Mesh4sizeEv.isra.0.cold", None, "Mesh::size"),
        ("_Z5solveIdEvPT_i._omp_fn.2", None, "solve<double>._omp_fn.2"),
        ("_ZN4GridclEii", None, "Grid::operator()"),
        ("_Z6reduceIZN3SumclEvEUlvE_EvT_", None, "reduce<Sum::operator()()::'lambda'()>"),
        ("_ZlsIiEjR4GridT_", None, "operator<<<int>"),
        ("_ZZ4mainENKUlvE_clEv", None, "main::'lambda'()::operator()"),
        ("_ZN12_GLOBAL__N_14stepEv", None, "(anonymous namespace)::step"),
        ("__solver_MOD_jacobi", None, "solver::jacobi"),
        ("solver_mp_jacobi_", None, "solver::jacobi"),
        ("_QMsolverPjacobi", None, "solver::jacobi"),
        ("advect_", "advect.F90", "advect"),
        ("advect_", "advect.c", "advect_"),
        ("_Znonsense", None, "_Znonsense"),
    ],
)
def test_readable_names(symbol, file, name):
    assert demangle_symbol(symbol, file) == name
