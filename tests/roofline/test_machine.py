import json
import os
import re
import subprocess

import llvmlite.binding as llvm
import msgspec
import pytest
from support.cli import HPCAUDIT, run_command, run_hpcaudit

from hpcaudit.errors import HpcauditError
from hpcaudit.model.machine import Ceiling, Core, Machine
from hpcaudit.roofline.ceilings import kernels, measure, node, thread_team, workloads
from hpcaudit.roofline.ceilings.peaks import DataSheet, compute_theoretical_peaks
from hpcaudit.roofline.ceilings.topology import VECTOR_UNITS, compute_node_kind, detect_topology, select_spread_cpus


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.fixture
def two_sockets(tmp_path):
    """Each socket has 4 cores of 2 threads, and an L3 for every 2 cores. CPU n + 8 is the sibling of n."""
    for cpu in range(16):
        core = cpu % 8
        files = {
            "topology/thread_siblings_list": f"{core},{core + 8}",
            "topology/physical_package_id": core // 4,
            f"node{core // 4}/cpulist": "",
            "cpufreq/cpuinfo_max_freq": 3700000,
        }
        caches = [(1, "Data", "32K", core), (1, "Instruction", "64K", core), (3, "Unified", "16384K", core // 2)]
        for index, cache in enumerate(caches):
            names = (f"cache/index{index}/{name}" for name in ("level", "type", "size", "shared_cpu_list"))
            files.update(zip(names, cache, strict=True))
        write_files(tmp_path / f"sys/devices/system/cpu/cpu{cpu}", files)
    return tmp_path


def test_topology_counts_cores_not_threads_and_spreads_over_nodes_and_caches(two_sockets):
    topology = detect_topology(range(16), two_sockets)
    assert (topology.sockets, topology.numa_nodes, len(topology.cores), topology.max_ghz) == (2, [0, 1], 8, 3.7)
    assert [(cache.level, cache.size_bytes, len(cache.instances)) for cache in topology.caches] == [
        (1, 32 << 10, 8),
        (3, 16 << 20, 4),
    ]
    assert select_spread_cpus(topology) == (0, 4, 2, 6, 1, 5, 3, 7)


def test_equal_parts_of_a_node_are_of_one_kind(two_sockets):
    first, second, split = (
        compute_node_kind(detect_topology(cpus, two_sockets)) for cpus in ([0, 1, 8], [6, 7], [0, 4])
    )
    assert first == second != split


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/job/step", "job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000",
         "job/memory.max": 10**9},
        {"proc/self/cgroup": "3:cpu,cpuacct:/job\n2:memory:/job", "cpu,cpuacct/job/cpu.cfs_quota_us": 250000,
         "cpu,cpuacct/job/cpu.cfs_period_us": 100000, "memory/job/memory.limit_in_bytes": 10**9},
    ],
)  # fmt: skip
def test_cgroup_limits_narrow_the_node(two_sockets, files):
    write_files(
        two_sockets, {name if "proc" in name else f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    )
    topology = detect_topology(range(16), two_sockets)
    assert (topology.cpu_quota, select_spread_cpus(topology), topology.memory_bytes) == (2.5, (0, 4), 10**9)


def test_peaks_match_the_textbook_example(two_sockets):
    topology = msgspec.structs.replace(
        detect_topology(range(4), two_sockets), vector_unit=VECTOR_UNITS["avx2", "fma"], microarchitecture="haswell"
    )
    ceilings = [Ceiling("fp64_fma", 200, "GFLOP/s", 4, 200, 1), Ceiling("dram", 25, "GB/s", 4, 25, 1)]
    peaks = compute_theoretical_peaks(topology, ceilings, 3.0, DataSheet(memory_mts=2133, memory_channels=2))
    values = (peaks.fp64_gflops, peaks.dram_gb_per_s, peaks.balance_flops_per_byte)
    assert values == pytest.approx((236.8, 34.128, 6.9386), rel=1e-4)
    unknown = compute_theoretical_peaks(
        msgspec.structs.replace(topology, microarchitecture="new"), ceilings, 3.0, DataSheet()
    )
    assert (unknown.fp64_gflops, unknown.dram_gb_per_s, unknown.measured_balance_flops_per_byte) == (None, None, 8)


@pytest.mark.parametrize(
    ("features", "triple", "arithmetic", "streaming_store"),
    [
        (("avx512f",), "x86_64-linux-gnu", r"vfmadd\d+pd.*zmm", r"vmovntp.\s+%zmm"),
        (("avx2", "fma"), "x86_64-linux-gnu", r"vfmadd\d+pd.*ymm", r"vmovntp.\s+%ymm"),
        (("avx",), "x86_64-linux-gnu", r"v(add|mul)pd.*ymm", r"vmovntp.\s+%ymm"),
        (("sse2",), "x86_64-linux-gnu", r"\t(add|mul)pd.*xmm", r"\tmovntp.\s+%xmm"),
        (("neon",), "aarch64-linux-gnu", r"fmla\s+v\d+\.2d", r"stnp"),
    ],
)
def test_each_vector_unit_gets_the_instructions_that_are_counted(features, triple, arithmetic, streaming_store):
    unit = VECTOR_UNITS[features]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    module = llvm.parse_assembly(kernels.generate_module_ir(unit))
    module.verify()
    # llvmlite reads inline assembly for the host alone.
    without_clock = re.sub(r"define void @clock_chain.*?\n}", "", kernels.generate_module_ir(unit), flags=re.DOTALL)
    target = llvm.Target.from_triple(triple).create_target_machine(
        features=",".join(f"+{feature}" for feature in features)
    )
    assembly = target.emit_assembly(llvm.parse_assembly(without_clock))
    widest = kernels.list_compute_kernels(unit)[0]
    body = assembly.partition(f"\n{widest.name}:")[2].partition(".Lfunc_end")[0]
    assert len(re.findall(arithmetic, body)) == widest.chains
    assert re.search(streaming_store, assembly.partition("\ntriad_nt:")[2])


def test_a_kernel_that_computes_wrongly_is_refused():
    unit, cpu = detect_topology().vector_unit, min(os.sched_getaffinity(0))
    with thread_team.ThreadTeam([cpu], unit) as threads:
        memory = threads.allocate({cpu: 4096})
        triad = workloads.MemoryWorkload(kernels.MemoryKernel("triad"), 4096, unit.bits // 8)
        assert threads.measure_time_s(triad, memory, 3) > 0
        memory[cpu].c[511] = 0
        with pytest.raises(HpcauditError, match="triad gave a wrong result"):
            threads.measure_time_s(triad, memory, 3)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_numa_placement_is_measured_from_the_first_node_to_each(monkeypatch):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    cores = tuple(Core((cpu,), index, index) for index, cpu in enumerate(cpus))
    monkeypatch.setattr(measure, "_FULL", measure._QUICK)
    ceilings, _ = measure.measure_ceilings(msgspec.structs.replace(detect_topology(cpus), cores=cores), quick=False)
    assert [ceiling.name for ceiling in ceilings if "numa" in ceiling.name] == [
        "numa_0_to_0_triad",
        "numa_0_to_1_triad",
    ]


def test_too_little_memory_is_refused_before_any_is_touched():
    with pytest.raises(HpcauditError, match="Request more memory"):
        measure.measure_ceilings(msgspec.structs.replace(detect_topology(), memory_bytes=10**8), quick=True)


def test_machine_prints_its_ceilings_and_caches_those_of_an_idle_node(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(Machine, "is_disturbed", False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    machine = cli("machine", "--json", "--quick", "--ghz", "2", "--fma-units", "1")
    units = {ceiling["name"]: ceiling["unit"] for ceiling in machine["ceilings"]}
    assert (units["fp64_fma"], units["dram_triad"], units["dram_copy_nt"]) == ("GFLOP/s", "GB/s", "GB/s")
    assert all(0 < ceiling["low"] <= ceiling["value"] for ceiling in machine["ceilings"])
    assert (machine["peaks"]["ghz"], machine["peaks"]["dram_gb_per_s"]) == (2, None)
    assert json.loads(msgspec.json.encode(node.get_local_machine())) == machine


def test_an_unwritable_cache_is_only_a_warning(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    monkeypatch.setattr(Machine, "is_disturbed", False)
    assert "Set XDG_CACHE_HOME" in node.measure_machine(quick=True).warnings[-1]


def test_machine_uses_only_the_cpus_in_its_affinity_mask():
    command = ("taskset", "-c", max(os.sched_getaffinity(0)), HPCAUDIT, "machine", "--quick")
    text = run_command(*command).stdout
    assert "1 core," in text
    assert "2 threads" not in text


@pytest.mark.parametrize(
    "arguments", [("--ghz", "2,4"), ("--ghz", "nan"), ("--fma-units", "0"), ("--memory-mts", "4800")]
)
def test_invalid_data_sheet_values_are_named(arguments):
    assert arguments[0] in run_hpcaudit("machine", *arguments, exit_code=2).stderr


def test_ceilings_measured_beside_another_process_are_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy_loop:
        try:
            machine = node.measure_machine(quick=True)
        finally:
            busy_loop.kill()
    assert machine.other_cpu_load > 0.25 and machine.is_disturbed
    assert list(tmp_path.rglob("*.json")) == []

    node.write_cached_machine(machine)
    assert node.read_cached_machine(machine.kind) is None
