import re

import polars as pl
import pytest
from support.programs import OPEN_MPI, PROGRAMS, record_program


def test_profile_agrees_with_the_timers_of_lammps(tmp_path):
    melt = ("lmp", "-in", PROGRAMS / "melt.lmp", "-var", "side", 8, "-var", "steps", 1500)
    report, finished = record_program(tmp_path, *melt, mpi=OPEN_MPI)

    lammps_timers_s = {
        name: float(mean) for name, mean in re.findall(r"^(\w+) +\|[^|]*\| *([\d.e-]+)", finished.stdout, re.MULTILINE)
    }
    loop_s = sum(lammps_timers_s.values())
    user_functions = report.functions.filter(group="USER")
    assert user_functions["name"][0] == "LAMMPS_NS::PairLJCut::compute"
    # Its Comm timer covers packing too, and its Pair timer any time off the CPU.
    in_comm_s = report.mpi_sites.filter(pl.col("function").str.contains("CommBrick::"))["time_s"].sum()
    packing_s = user_functions.filter(pl.col("name").str.contains(r"::(un)?pack_|CommBrick::"))["self_s"].sum()
    off_cpu_s = report.functions.filter(name="(off CPU)")["self_s"].sum()
    assert in_comm_s <= lammps_timers_s["Comm"] + 0.02 * loop_s
    assert in_comm_s + packing_s == pytest.approx(lammps_timers_s["Comm"], abs=0.05 * loop_s + 0.2 * off_cpu_s)
