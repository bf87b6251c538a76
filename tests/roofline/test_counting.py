"""The counting run, on functions picked by name."""

import platform
from pathlib import Path

import pytest
from support.cli import run_command
from support.flop_counts import count_callgrind_flops, count_functions
from support.random_functions import generate_random_program

from hpcaudit.roofline.ceilings.topology import detect_topology

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the counting run needs x86-64")
VECTOR_UNIT = detect_topology().vector_unit.name
avx2 = pytest.mark.skipif(VECTOR_UNIT not in ("AVX2", "AVX-512"), reason="needs AVX2")
avx512 = pytest.mark.skipif(VECTOR_UNIT != "AVX-512", reason="needs AVX-512")

PROGRAMS = Path(__file__).parent / "programs"
AVX512 = "-march=skylake-avx512 -mprefer-vector-width=512"
ARRAY_BYTES = 8 << 22


def build_program(directory, compiler, source, name="program"):
    run_command(*compiler.split(), source, "-o", directory / name, "-lm")
    return directory / name


@pytest.fixture(scope="module")
def hazards(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hazards")
    build_program(directory, "gcc -O2 -shared -fPIC", PROGRAMS / "kernels.c", "libkernels.so")
    return build_program(directory, "g++ -O2 -pthread -Wl,-rpath,$ORIGIN", PROGRAMS / "hazards.cpp")


def count_and_check_output(command, pattern, module=None, **options):
    result, counts_by_name = count_functions(command, module or command[0], pattern, **options)
    assert (result.stdout, result.stderr) == (run_command(*command).stdout, "")
    return result, counts_by_name


@pytest.mark.parametrize(
    ("seed", "compiler"),
    [
        (1, "gcc -O0"),
        (2, "gcc -O1"),
        (3, "gcc -Os"),
        (4, "gcc -O2 -no-pie -fno-pie"),
        (5, "clang -O2"),
        pytest.param(6, "gcc -O3 -march=haswell", marks=avx2),
        pytest.param(7, f"gcc -O3 -fno-trapping-math {AVX512}", marks=avx512),
        pytest.param(8, f"clang -O3 {AVX512}", marks=avx512),
    ],
)
def test_random_functions_compute_the_same_and_count_what_callgrind_does(tmp_path, seed, compiler):
    (tmp_path / "random.c").write_text(generate_random_program(seed, 40))
    program = build_program(tmp_path, compiler, tmp_path / "random.c")
    _, counts_by_name = count_and_check_output([program], r"f\d+")
    exact = {
        name: counts.work.flops for name, counts in counts_by_name.items() if counts.work.flops_source == "counted"
    }
    assert len(exact) >= 36
    if "512" not in compiler:
        expected_flops = count_callgrind_flops([program])
        assert exact == pytest.approx({name: expected_flops[name] for name in exact}, rel=0.01)
        assert all((counts.work.flops or 0) <= expected_flops[name] for name, counts in counts_by_name.items())


@pytest.mark.parametrize(
    ("flags", "vector_bits", "fma"),
    [
        ("-O1", 64, False),
        pytest.param("-O3 -march=haswell", 256, True, marks=avx2),
        pytest.param(f"-O3 {AVX512}", 512, True, marks=avx512),
    ],
)
def test_flops_match_the_analytic_counts(tmp_path, flags, vector_bits, fma):
    program = build_program(tmp_path, f"gcc {flags} -fno-math-errno", PROGRAMS / "kernels.c")
    for kernel, size in {"stencil": 203, "nbody": 301, "dgemm": 67, "choose": 9999, "triad": 9999}.items():
        result, counts_by_name = count_and_check_output([program, kernel, size, 3], kernel)
        work = counts_by_name[kernel].work
        assert (work.flops_source, work.flops) == ("counted", pytest.approx(int(result.stdout.split()[0]), rel=0.01))
    assert (work.mix[0][0].vector_bits, work.mix[0][0].fma) == (vector_bits, fma)
    assert work.l1_bytes == pytest.approx(24 * 9999 * 3, rel=0.01)
    assert max(loop.work.flops for loop in counts_by_name["triad"].loops) == pytest.approx(work.flops, rel=0.01)


@pytest.mark.parametrize(
    ("elements", "repeats", "is_continuous", "bytes_per_element"),
    [(1_000_000, 4, True, 32), (10_000, 400, True, 0), (1_000_000, 300, False, 32)],
)
def test_dram_traffic_of_a_triad_includes_write_allocation(
    tmp_path, elements, repeats, is_continuous, bytes_per_element
):
    program = build_program(tmp_path, "gcc -O3", PROGRAMS / "kernels.c")
    _, counts_by_name = count_functions(
        [program, "triad", elements, repeats], program, "triad", is_continuous=is_continuous
    )
    work = counts_by_name["triad"].work
    assert (work.flops, work.bytes_source) == (2 * elements * repeats, "modelled")
    assert work.dram_bytes / (elements * repeats) == pytest.approx(bytes_per_element, abs=1)


@pytest.mark.parametrize(
    ("case", "function", "flops"),
    [
        ("threads", "work", 2 * 20 * 1_000_000),
        ("c11_threads", "work", 2 * 2 * 30_000_000),
        ("main_exits", "work", 2 * 1_000_000),
        ("fork", "work", 2 * 1500),
        ("exceptions", "work_then_throw", 2 * 1000),
        ("signals", "work_assembly", 20_000_000),
    ],
)
def test_control_flow_hazards(hazards, case, function, flops):
    assert (
        count_and_check_output([hazards, case], function, is_continuous=case == "signals")[1][function].work.flops
        == flops
    )


@pytest.mark.parametrize(
    ("case", "flops", "l1_bytes", "dram_bytes"),
    [
        pytest.param("masked", 3 / 64, 6 / 8, 2, marks=avx512),
        pytest.param("gather", 1 / 64, 2 / 8, 2, marks=avx512),
        ("strided", 1 / 4096, 2 / 512, 2 / 64),
        ("streaming", 0, 1, 1),
    ],
)
def test_work_for_each_byte_of_an_array(hazards, case, flops, l1_bytes, dram_bytes):
    work = count_and_check_output([hazards, case], f"work_{case}")[1][f"work_{case}"].work
    assert work.flops == flops * ARRAY_BYTES
    assert work.l1_bytes == pytest.approx(l1_bytes * ARRAY_BYTES, rel=0.01)
    assert work.dram_bytes == pytest.approx(dram_bytes * ARRAY_BYTES, rel=0.1)


def test_a_library_that_is_loaded_late_and_again_is_found_on_its_callers_path(hazards):
    _, counts_by_name = count_and_check_output([hazards, "dlopen"], "triad", module=hazards.with_name("libkernels.so"))
    assert counts_by_name["triad"].work.flops == 600


def test_a_function_with_data_in_it_is_not_instrumented(hazards):
    counts_by_name = count_and_check_output([hazards, "data"], "work_with_data")[1]["work_with_data"]
    assert (counts_by_name.work.flops, counts_by_name.note) == (None, "not instrumented, because it reads its own code")


def test_a_killed_process_gives_no_count_rather_than_zero(hazards):
    assert count_functions([hazards, "killed"], hazards, "work", exit_code=-9)[1]["work"].work.flops is None


def test_a_rebuilt_program_is_not_patched(tmp_path):
    planned, rebuilt = (build_program(tmp_path, f"gcc -O{level}", PROGRAMS / "kernels.c", level) for level in "12")
    assert count_and_check_output([rebuilt, "triad", 99, 1], "triad", module=planned)[1]["triad"].work.flops is None
