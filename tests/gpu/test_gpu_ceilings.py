"""`machine` on the mock driver, which runs PTX at known rates by counting its instructions."""

import ctypes
import io
import re
import sys

import msgspec
import pytest
from support.cli import run_command, run_hpcaudit
from support.cuda import INCLUDES, TOOLKIT

from hpcaudit.model.machine import Machine
from hpcaudit.report.machine import build_machine_blocks
from hpcaudit.report.renderers.terminal.blocks import print_blocks
from hpcaudit.report.renderers.terminal.style import make_console
from hpcaudit.roofline.ceilings import cuda_driver
from hpcaudit.roofline.ceilings.gpu_kernels import COPY_PTX, generate_fma_ptx

RATES = {"fp64_fma": 10_000, "fp32_fma": 20_000, "memory_copy": 1000, "host_to_device": 10, "device_to_host": 10}
# The driver starts once in a process, so each fault needs its own.
MEASURE_SCRIPT = """import sys, msgspec
from hpcaudit.roofline.ceilings.gpu import Machine, add_gpu_ceilings
print(msgspec.json.encode(add_gpu_ceilings(msgspec.json.decode(sys.stdin.read(), type=Machine))).decode())"""


@pytest.fixture(scope="module")
def machine(mock_cuda, tmp_path_factory):
    variables = {
        "LD_LIBRARY_PATH": str(mock_cuda.driver.parent),
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
    }
    return msgspec.json.decode(run_hpcaudit("machine", "--quick", "--json", env=variables).stdout, type=Machine)


def render_machine(machine):
    print_blocks(make_console(text := io.StringIO()), build_machine_blocks(machine))
    return text.getvalue()


def test_each_gpu_has_the_mocks_rates(machine):
    assert [(gpu.device, gpu.name, gpu.memory_bytes) for gpu in machine.gpus] == [
        (index, "Mock GPU", 16 << 30) for index in (0, 1)
    ]
    for gpu in machine.gpus:
        assert {ceiling.name: ceiling.value for ceiling in gpu.ceilings} == pytest.approx(RATES, rel=1e-4)
    assert re.search(r"1 +10,000 +20,000 +1,000 +10.0 +10.0 +Mock GPU", render_machine(machine))


@pytest.mark.parametrize(
    ("fault", "devices", "warning"),
    [
        ("no_gpu", [], None),
        ("stub", [], None),
        ("mismatch", [], "No GPU was measured: cuInit returned CUDA_ERROR_MOCK"),
        ("exclusive", [1], "GPU 0 was not measured: cuDevicePrimaryCtxRetain returned"),
    ],
)
def test_an_absent_gpu_is_silent_and_a_broken_one_is_named(machine, mock_cuda, fault, devices, warning):
    before = msgspec.json.encode(msgspec.structs.replace(machine, gpus=(), warnings=())).decode()
    variables = {"LD_LIBRARY_PATH": str(mock_cuda.driver.parent), "MOCK_CUDA_FAULT": fault}
    output = run_command(sys.executable, "-c", MEASURE_SCRIPT, input=before, env=variables).stdout
    measured = msgspec.json.decode(output, type=Machine)

    assert [gpu.device for gpu in measured.gpus] == devices
    assert [text.startswith(warning) for text in measured.warnings] == ([True] if warning else [])
    assert ("GPU" in render_machine(measured)) == bool(warning)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_120"])
def test_nvidias_assembler_takes_the_kernels_without_spills(tmp_path, architecture):
    for ptx in (generate_fma_ptx(64), generate_fma_ptx(32), COPY_PTX):
        (tmp_path / "kernel.ptx").write_text(ptx)
        options = ("-v", "--warning-as-error", f"-arch={architecture}", "-o", "kernel.cubin")
        log = run_command(TOOLKIT / "bin" / "ptxas", *options, "kernel.ptx", cwd=tmp_path).stderr
        assert " 0 bytes spill stores" in log
        assert int(re.search(r"Used (\d+) registers", log)[1]) <= 32, "more would leave a multiprocessor part empty"


@pytest.mark.parametrize("major", [12, 13])
def test_the_drivers_functions_have_nvidias_parameters(tmp_path, major):
    """Compares the size of each parameter, and of what a pointer's result is written to."""
    checks = [
        "#define __CUDA_API_VERSION_INTERNAL  // declares the older symbols too",
        "#include <cuda.h>",
        "#include <tuple>",
        "template <int N, typename... T> std::tuple_element_t<N, std::tuple<T...>> at(CUresult (*)(T...));",
        "template <typename... T> constexpr int count(CUresult (*)(T...)) { return sizeof...(T); }",
    ]
    for name, parameters in cuda_driver._PARAMETERS.items():
        checks.append(f"static_assert(count({name}) == {len(parameters)});")
        for index, kind in enumerate(parameters):
            checks.append(f"static_assert(sizeof at<{index}>({name}) == {ctypes.sizeof(kind)});")
            if hasattr(kind, "contents"):
                checks.append(f"static_assert(sizeof *at<{index}>({name}) == {ctypes.sizeof(kind._type_)});")
    (tmp_path / "check.cpp").write_text("\n".join(checks))
    run_command("g++", "-std=c++17", "-fsyntax-only", *INCLUDES[major], tmp_path / "check.cpp")
