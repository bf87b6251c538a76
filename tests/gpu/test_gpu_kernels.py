"""Theoretical occupancy, and the names of generated kernels."""

import ctypes
import random

import polars as pl
import pytest
from support.cli import run_command
from support.cuda import INCLUDES, SOURCES

from hpcaudit.analysis.gpu.occupancy import add_occupancy
from hpcaudit.model.gpu import DEVICE_LIMITS, build_gpu_table
from hpcaudit.symbols.kernel_names import name_kernel

# By compute capability: threads, blocks and shared KiB per multiprocessor, and the reserved bytes per block.
ARCHITECTURES = {
    (7, 0): (2048, 32, 96, 0),
    (7, 5): (1024, 16, 64, 0),
    (8, 0): (2048, 32, 164, 1024),
    (8, 6): (1536, 16, 100, 1024),
    (9, 0): (2048, 32, 228, 1024),
    (10, 0): (2048, 32, 228, 1024),
}


@pytest.fixture(scope="module")
def nvidia_calculator(tmp_path_factory):
    library = tmp_path_factory.mktemp("occupancy") / "occupancy.so"
    run_command("g++", "-shared", "-fPIC", *INCLUDES[13], SOURCES / "programs" / "occupancy.cpp", "-o", library)
    return ctypes.CDLL(library)


def compute_occupancy(architecture, launches):
    """`launches` are (threads per block, registers, shared bytes), each with a grid of 50 blocks."""
    threads, blocks, shared_kib, reserved_bytes = ARCHITECTURES[architecture]
    limits = (architecture[0], 100, threads, blocks, 65536, shared_kib << 10, reserved_bytes)
    devices = build_gpu_table("gpu_devices", pl.DataFrame([limits], DEVICE_LIMITS, orient="row"))
    work = pl.DataFrame(launches, ["block", "registers", "shared_bytes"], orient="row")
    work = build_gpu_table("gpu_work", work.with_columns(block=pl.format("{}x1x1", "block"), grid=pl.lit("5x5x2")))
    return add_occupancy(work.lazy(), devices.lazy()).collect()


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=str)
def test_occupancy_equals_nvidias_calculator(nvidia_calculator, architecture):
    generator = random.Random(1)
    threads, _, shared_kib, reserved_bytes = ARCHITECTURES[architecture]
    device = (*architecture, threads, shared_kib << 10, reserved_bytes)
    launches = [
        (generator.randint(1, 1024), generator.randint(8, 255), generator.choice([0, generator.randrange(60_000)]))
        for _ in range(1000)
    ]
    block_counts = {launch: nvidia_calculator.count_resident_blocks(*device, *launch) for launch in launches}
    expected = {launch: count * -(-launch[0] // 32) * 32 / threads for launch, count in block_counts.items() if count}

    assert len(expected) > 400
    assert compute_occupancy(architecture, list(expected))["occupancy"].to_list() == pytest.approx([*expected.values()])


def test_the_limiting_resource_is_named():
    result = compute_occupancy((9, 0), [(256, 32, 0), (256, 128, 0), (64, 32, 40 << 10), (32, 32, 0)])

    assert result["occupancy_limit"].to_list() == [None, "registers", "shared_memory", "block_size"]
    assert result.select("occupancy", "waves", "sm_fraction").row(1) == (0.25, 0.25, 0.5)


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        ("__omp_offloading_fd02_1a2b3c_main_l42", "main:42 (OpenMP target)"),
        ("__omp_offloading_10303_9c2__ZN6solver5sweepEPdi_l7_debug__", "solver::sweep:7 (OpenMP target)"),
        ("__omp_offloading_34_8f1_step_l2_l19.kd", "step_l2:19 (OpenMP target)"),
        ("nvkernel__Z5saxpyifPfS__F1L12_2", "saxpy:12 (OpenMP target)"),
        ("calc_next_35_gpu", "calc_next:35 (OpenACC)"),
        ("_Z8calcNextPdS_ii_53_gpu__red", "calcNext:53 (OpenACC reduction)"),
        ("_7model_c_softmax_401_gpu", "softmax:401 (OpenACC)"),
        ("jacobi_$ck_L88_3_cce$noloop$form", "jacobi:88 (offload region)"),
        ("MAIN__$_omp_fn$1", "MAIN__ (offload region 1)"),
        ("_Z11stencil_gpuPd", "stencil_gpu"),
    ],
)
def test_generated_kernels_are_named_by_function_and_line(symbol, expected):
    assert name_kernel(symbol) == expected
