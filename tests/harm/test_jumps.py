"""Recording goes on correctly after an exception or a jump has left a wrapped call."""

import pytest
from support.probe import HARM_PROGRAMS, run_with_probe
from support.programs import MPICH, build_program, get_row, list_modes

import hpcaudit

JUMPS = HARM_PROGRAMS / "jumps.cpp"


@pytest.mark.parametrize(
    ("mode", "flags"),
    [*((mode, ()) for mode in list_modes(JUMPS)), ("exception", ("-static-libstdc++", "-static-libgcc"))],
)
def test_calls_after_a_non_local_exit_are_recorded(mode, flags, tmp_path):
    program = build_program(JUMPS, "-D_FORTIFY_SOURCE=2", *flags, compiler="mpicxx.mpich")
    run_directory, finished = run_with_probe(tmp_path, *MPICH.launch(2, program, mode))

    report = hpcaudit.load(run_directory)
    work_s = [float(line) for line in finished.stdout.split()]
    assert get_row(report.mpi_sites, call="MPI_Allreduce")["calls"] == 20
    assert get_row(report.functions, name="pwrite" if mode == "signal" else "MPI_Send")["calls"] == 2
    assert report.efficiency.load_balance == pytest.approx(sum(work_s) / 2 / max(work_s), abs=0.05)
