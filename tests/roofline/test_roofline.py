"""`hpcaudit roofline` on real programs."""

import dataclasses
import json
import os
import platform
import re
import shutil
import sys
from pathlib import Path

import msgspec
import polars as pl
import pytest
from support.cli import run_command, run_hpcaudit, run_hpcaudit_json

import hpcaudit as api
from hpcaudit.execution.cache_directory import get_cache_directory
from hpcaudit.model.tables import SCHEMAS
from hpcaudit.roofline.ceilings import measure
from hpcaudit.roofline.ceilings.node import read_cached_machine, write_cached_machine
from hpcaudit.roofline.regions import iterate_region_points
from hpcaudit.storage.run_directory import open_run

MELT = Path(__file__).parents[1] / "programs" / "melt.lmp"
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the counting run needs x86-64")
PROGRAMS = Path(__file__).parent / "programs"
INCLUDE = Path(api.__file__).with_name("include")
NBODY = ("nbody", 3000, 10)
NBODY_FLOPS = 10 * 3000**2 * 10


@pytest.fixture(scope="module", autouse=True)
def machine(idle_machine):
    write_cached_machine(idle_machine)
    yield idle_machine
    shutil.rmtree(get_cache_directory() / "machines")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    program = tmp_path_factory.mktemp("kernels") / "kernels"
    run_command("gcc", "-O1", "-s", "-fno-math-errno", PROGRAMS / "kernels.c", "-o", program, "-lm")
    return program


def run_roofline(directory, *arguments, **options):
    result = run_hpcaudit("roofline", "-o", directory / "out", *arguments, cwd=directory, **options)
    return result, api.load_roofline(directory / "out")


def test_an_openmp_stencil_in_fortran(tmp_path):
    run_command("gfortran", "-O3", "-g", "-fopenmp", PROGRAMS / "heat.f90", "-o", "heat", cwd=tmp_path)
    command, env = (tmp_path / "heat", 500, 1000), {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    result, _ = run_roofline(tmp_path, "--plot", "svg", "--plot", "png", "--plot", "pdf", "--", *command, env=env)
    assert result.stdout == run_command(*command, env=env).stdout == (tmp_path / "out/counting/output.txt").read_text()
    assert "runs twice" in result.stderr
    hottest = run_hpcaudit_json("report", tmp_path / "out")["roofline"][0]
    assert "relax" in hottest["function"]
    assert (hottest["flops"], hottest["flops_source"]) == (4 * 498**2 * 2000, "counted")
    assert (hottest["vector_bits"], hottest["fma_share"]) == (128, 0)
    assert hottest["threads"] == min(2, len(os.sched_getaffinity(0)))
    assert (Path(hottest["loops"][0]["file"]).name, hottest["loops"][0]["line"]) == ("heat.f90", 13)
    assert "relax" in (tmp_path / "out/roofline.svg").read_text()
    assert (tmp_path / "out/roofline.png").read_bytes()[1:4] == b"PNG"
    assert (tmp_path / "out/roofline.pdf").read_bytes()[1:4] == b"PDF"


def test_lammps_on_two_ranks_reading_a_pipe(tmp_path):
    env = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = ("mpirun.openmpi", "--oversubscribe", "-n", "2", "lmp", "-log", "none", "-var", "steps", "30")
    result, roofline = run_roofline(tmp_path, "--", *command, env=env, input=MELT.read_text())
    outputs = (result.stdout, (tmp_path / "out/counting/output.txt").read_text())
    first, second = (re.search(r"Step.*?(?=Loop time)", text, re.DOTALL)[0] for text in outputs)
    assert first == second
    pair = next(point for point in roofline.roofline if "PairLJCut::compute" in point.function)
    pairs = 31 * int(re.search(r"Total # of neighbors = (\d+)", result.stdout)[1])
    # A pair costs 8 FLOPs beyond the cutoff, and about 25 within it.
    assert (pair.flops_source, 8 < pair.flops / pairs < 28) == ("counted", True)


def test_the_notebook_places_numpys_dgemm(tmp_path):
    cells = json.loads((Path(__file__).parents[2] / "docs/roofline.ipynb").read_text())["cells"]
    script = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    run_command(sys.executable, "-c", script, cwd=tmp_path)
    points = api.load_roofline(next(tmp_path.glob("hpcaudit-*"))).roofline
    assert max(point.flops or 0 for point in points) == pytest.approx(5 * 2 * 1500**3, rel=0.02)
    assert (tmp_path / "roofline.pdf").exists()


def test_a_stripped_program_on_another_host_gets_that_hosts_ceilings(tmp_path, kernels, machine, monkeypatch):
    remote_launcher = ("unshare", "--uts", "sh", "-c", 'hostname node7; XDG_CACHE_HOME=$PWD/cache exec "$@"', "-")
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        write_cached_machine(msgspec.structs.replace(machine, host="node7"))
    _, roofline = run_roofline(tmp_path, "--", *remote_launcher, kernels, *NBODY)
    assert roofline.machine.host == "node7"
    assert roofline.roofline[0].flops == NBODY_FLOPS


@pytest.mark.parametrize(("second_run", "reason"), [("exit 3", "exit code 3"), ("true", "reported it")])
def test_counts_from_a_run_that_did_other_work_are_not_used(tmp_path, kernels, second_run, reason):
    script = f'if [ -e done ]; then {second_run}; else touch done; "$@"; fi'
    result, roofline = run_roofline(tmp_path, "--", "sh", "-c", script, "-", kernels, *NBODY)
    assert roofline.roofline[0].flops is None
    assert reason in " ".join(result.stderr.split())


def test_a_failing_program_runs_once_and_keeps_its_exit_code(tmp_path):
    result = run_hpcaudit("roofline", "--", "sh", "-c", "echo ran >> log; exit 7", cwd=tmp_path, exit_code=7)
    assert "not run again" in result.stderr
    assert (tmp_path / "log").read_text() == "ran\n"


@pytest.mark.parametrize("corrupt", [lambda text: text[:99], lambda text: re.sub(r'"dram"', '"other"', text)])
def test_a_bad_machine_file_is_refused_before_the_program_runs(tmp_path, machine, corrupt):
    (tmp_path / "node.json").write_text(corrupt(msgspec.json.encode(machine).decode()))
    result = run_hpcaudit("roofline", "--machine", "node.json", "--", "touch", "ran", cwd=tmp_path, exit_code=2)
    assert "node.json" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["node.json"]


def test_regions_take_declared_work_and_else_hardware_counters(tmp_path, machine):
    run_command("gcc", "-O1", f"-I{INCLUDE}", PROGRAMS / "declared.c", "-o", tmp_path / "declared")
    _, roofline = run_roofline(tmp_path, "--once", "--", "./declared")
    declared = [point for point in roofline.roofline if point.flops_source == "declared"]
    assert [(point.function, point.flops, point.dram_bytes) for point in declared] == [("solver", 6e7, 8e7)]
    assert not (tmp_path / "out/counting").exists()

    # Injected readings of an Intel core: 3e6 scalar and 1e6 four-lane operations, and 1e5 misses, in "solver".
    run = open_run(tmp_path / "out")
    scope = run.get_table("scopes").sort("elapsed_s").tail(1).rename({"elapsed_s": "counted_s"})
    readings = {"r03c7": 3e6, "r04c7": 0.0, "r18c7": 1e6, "r60c7": 0.0, "r80c7": 0.0, "r412e": 1e5}
    counters = scope.join(pl.LazyFrame({"event": list(readings), "value": list(readings.values())}), how="cross")
    run = dataclasses.replace(run, tables={**run.tables, "counters": counters.select(*SCHEMAS["counters"])})

    def get_points_on(microarchitecture):
        topology = msgspec.structs.replace(machine.topology, microarchitecture=microarchitecture)
        return {
            point.function: point
            for point in iterate_region_points(run, msgspec.structs.replace(machine, topology=topology))
        }

    assert get_points_on("znver4") == {}
    points = get_points_on("cascadelake")
    assert set(points) == {"(whole program)", "outer", "solver"}
    solver = points["solver"]
    assert (solver.flops, solver.dram_bytes) == pytest.approx((7e6, 6.4e6))
    assert (solver.flops_source, solver.bytes_source) == ("counters", "lower bound")


@pytest.mark.parametrize("language", ["fortran", "python"])
def test_work_can_be_declared_in_each_language(tmp_path, language):
    command = [sys.executable, "-c", "from hpcaudit.regions import *; start('r'); work(5, 7); work(-1); stop('r')"]
    if language == "fortran":
        source = "use hpcaudit\ncall hpcaudit_start('r')\ncall hpcaudit_work(5d0, 7d0)\ncall hpcaudit_stop('r')\nend\n"
        (tmp_path / "main.f90").write_text(source)
        run_command("gfortran", INCLUDE / "hpcaudit.f90", "main.f90", cwd=tmp_path)
        command = [tmp_path / "a.out"]
    run_command(*command)
    run_hpcaudit("run", "--quiet", "-o", tmp_path / "out", "--", *command)
    counters = open_run(tmp_path / "out").get_table("counters").filter(pl.col("event").str.starts_with("declared"))
    assert dict(counters.select("event", "value").collect().rows()) == {"declared_flops": 5, "declared_bytes": 7}


@pytest.mark.parametrize(("second_repeats", "is_counted"), [(1, False), (10, True), (60, False)])
def test_a_counting_run_that_does_different_work_is_detected(tmp_path, kernels, machine, second_repeats, is_counted):
    script = f'if [ -e "$1" ]; then "$0" nbody 4000 {second_repeats}; else touch "$1"; "$0" nbody 4000 10; fi'
    command = ["sh", "-c", script, str(kernels), str(tmp_path / "restart")]
    roofline = api.measure_roofline(command, tmp_path / "out", machine=machine)
    assert roofline.roofline[0].flops == (10 * 4000**2 * 10 if is_counted else None)
    assert any("of CPU time where the profiled run used" in warning for warning in roofline.warnings) != is_counted


@pytest.mark.parametrize("program_exit_code", [0, 1])
def test_an_interrupt_in_the_counting_run_exits_with_130(tmp_path, kernels, program_exit_code):
    interrupt = f"trap 'exit {program_exit_code}' INT; kill -INT $PPID; while :; do sleep 0.05; done"
    script = f'if [ -e done ]; then {interrupt}; else touch done; "$@"; fi'
    command = ("sh", "-c", script, "-", kernels, *NBODY)
    result = run_hpcaudit("roofline", "-o", "out", "--", *command, cwd=tmp_path, exit_code=130)
    assert "same work" not in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "out/roofline.json").exists()


def test_a_point_above_a_cached_roof_makes_the_ceilings_be_measured_again(tmp_path, kernels, machine, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(measure, "_FULL", measure._QUICK)
    ceilings = tuple(msgspec.structs.replace(ceiling, value=1e-3, low=1e-3) for ceiling in machine.ceilings)
    write_cached_machine(too_slow := msgspec.structs.replace(machine, ceilings=ceilings))
    roofline = api.measure_roofline([str(kernels), *map(str, NBODY)], tmp_path / "out")
    assert all(ceiling.value > 1e-3 for ceiling in roofline.machine.ceilings)
    assert read_cached_machine(machine.kind) != too_slow
