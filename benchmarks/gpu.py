"""Checks hpcaudit on a real NVIDIA GPU, and measures its overhead there. Exits with 1 unless every check passes.

Needs an idle GPU, g++, MPI (mpicc and mpiexec), ncu, and a Python with CuPy, JAX and PyTorch, whose wheels also
provide NCCL. nvcc comes from PATH, or else from the wheels of the `dev` extra, which need a driver for CUDA 13.
"""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gpu_harness import (
    HPCAUDIT,
    PROGRAM_SOURCE,
    CommandError,
    build_scenarios,
    check_equal,
    check_range,
    failures,
    find_source_line,
    load_report,
    record_run,
    report_check,
    run_command,
)
from gpu_programs import ARRAY_BYTES, LAUNCH_COUNT, TRAINING_STEPS

from hpcaudit.analysis.statistics import estimate_paired_ratio

GRID_BYTES, HALO_BYTES = 8 << 20, 8 << 10
TWO_RANKS = ("mpiexec", "-n", 2)


def get_finding_kinds(report):
    return [finding["kind"] for finding in report["findings"]]


def check_jacobi(_):
    for runtime in ("static", "shared"):
        output, report = load_report(build_scenarios(runtime), "jacobi", 100)
        gpu, kernel = report["gpu"], report["gpu"]["kernels"][0]
        check_equal(f"{runtime} runtime: output and warnings", (output, report["warnings"]), ("done\n", []))
        attributes = [kernel[key] for key in ("name", "calls", "grid", "block", "function")]
        check_equal("kernel", attributes, ["solver::sweep<double>", 100, "32x128x1", "32x8x1", "launch_sweep"])
        check_range("kernel time, s", kernel["time_s"], 0.198, 0.22)
        check_equal("bytes in and out", (gpu["copy_in_bytes"], gpu["copy_out_bytes"]), (GRID_BYTES, 100 * HALO_BYTES))
        pageable = {row["direction"]: row["pageable"] for row in gpu["copies"] if row["kind"] == "copy"}
        check_equal("pageable", pageable, {"in": True, "out": False})
        check_equal("events in the NVTX range", {row["name"]: row["events"] for row in gpu["regions"]}, {"solve": 200})
        allocated = [row["allocated_bytes"] for row in gpu["calls"] if row["call"] == "cudaMalloc"]
        check_equal("allocated bytes", sum(filter(None, allocated)), 2 * GRID_BYTES)


def check_trace(_):
    """An arrow is drawn only where the device's clock puts the work after its launch."""
    load_report(build_scenarios(), "jacobi", 100, options=["--trace"])
    run_command(HPCAUDIT, "export", "run", "--to", "chrome", "-o", "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    check_equal("kernels in the export", sum(event.get("name") == "solver::sweep<double>" for event in events), 100)
    check_range("launch arrows", sum(event["ph"] == "s" for event in events), 190, 202)


def check_streams(_):
    gpu = load_report(build_scenarios(), "streams")[1]["gpu"]
    check_equal("launches and streams", (gpu["kernels"][0]["calls"], len(gpu["kernels"][0]["streams"])), (20, 2))
    check_range("sum of the kernels, s", gpu["kernels"][0]["time_s"], 0.396, 0.42)
    check_range("time with a kernel on the device, s", gpu["devices"][0]["kernel_s"], 0.198, 0.24)


def check_graph(_):
    output, report = load_report(build_scenarios(), "graph")
    check_equal("output and warnings", (output, report["warnings"]), ("done\n", []))
    check_equal("kernels", [(row["calls"], row["function"]) for row in report["gpu"]["kernels"]], [(60, "replay")])


def check_exit_paths(_):
    for exit_path, name in ((0, "return"), (1, "_exit"), (2, "cudaDeviceReset"), (5, "fork")):
        kernel = load_report(build_scenarios(), "exit_paths", exit_path)[1]["gpu"]["kernels"][0]
        check_range(f"kernel time after {name}, s", kernel["calls"] * (kernel["mean_s"] or 0), 0.0099, 0.011)


def check_occupancy(_):
    for scenario in ("low_occupancy", "small_grid"):
        report = load_report(build_scenarios(), scenario, focus="loop")[1]
        check_equal(f"{scenario} is found", f"gpu_{scenario}" in get_finding_kinds(report), True)
    output, report = load_report(build_scenarios(), "runtime_occupancy")
    check_equal("occupancy, against the runtime's", report["gpu"]["kernels"][0]["occupancy"], float(output.split()[0]))


def check_migrations(_):
    output, report = load_report(build_scenarios(), "managed")
    migrated = {row["direction"]: row["bytes"] / GRID_BYTES for row in report["gpu"]["migrations"]}
    check_equal("output and warnings", (output, report["warnings"]), ("done\n", []))
    check_range("arrays migrated to the device", migrated.get("in"), 19.8, 20)
    check_range("arrays migrated to the host", migrated.get("out"), 18.8, 19)
    check_equal("the thrashing is found", "gpu_page_migrations" in get_finding_kinds(report), True)


def check_hybrid(_):
    program = ("env", "OMP_NUM_THREADS=2", *TWO_RANKS, build_scenarios("static", with_mpi=True))
    report = load_report(*program, "jacobi", 50, 1)[1]
    check_equal("groups", {"MPI", "OMP", "CUDA"} - {row["group"] for row in report["groups"]}, set())
    check_equal("launches", report["gpu"]["kernels"][0]["calls"], 100)
    check_equal("ranks on the GPU", report["gpu"]["devices"][0]["ranks"], [0, 1])


def check_nccl(options):
    libraries = run_command(options.python, PROGRAM_SOURCE, "print_nccl_library").strip()
    program = (*TWO_RANKS, build_scenarios("static", with_mpi=True, nccl=libraries), "nccl")
    collectives = load_report(*program, 5, 20, focus="loop")[1]["gpu"]["collectives"]
    expected = [("AllGather", "exchange_rows"), ("AllReduce", "reduce_gradients"), ("SendRecv", "exchange_rows")]
    check_equal("operations and sites", sorted((row["name"], row["function"]) for row in collectives), expected)
    check_equal("calls and bytes", {(row["calls"], row["bytes"]) for row in collectives}, {(40, 40 * 10**6)})
    # Rank 0 works on the host for 15 ms before each step. Time slicing on a shared GPU adds to both ranks' kernels.
    collective = load_report(*program, 2, 20, focus="loop")[1]["gpu"]["collectives"][0]
    check_range("wait per step on rank 1, s", collective["wait_s"] and collective["wait_s"] * 2 / 20, 0.007, 0.025)


def check_python_launches(options, program, kernel_name, source_text):
    output, report = load_report(options.python, PROGRAM_SOURCE, program)
    gpu = report["gpu"]
    check_equal("output and warnings", (output, report["warnings"]), ("True\n", []))
    kernels = [(row["calls"], row["function"]) for row in gpu["kernels"] if kernel_name in row["name"]]
    check_equal("launches", kernels, [(LAUNCH_COUNT, program)])
    lines = {row["line"] for row in gpu["calls"] if row["kind"] == "launch" and row["calls"] >= LAUNCH_COUNT}
    check_equal("Python line", lines, {find_source_line(source_text)})
    return gpu["copy_in_bytes"], gpu["copy_out_bytes"]


def check_cupy(options):
    copied_bytes = check_python_launches(options, "run_cupy", "twice", "twice(values, values)")
    check_equal("bytes in and out", copied_bytes, (ARRAY_BYTES, ARRAY_BYTES))


def check_jax(options):
    check_python_launches(options, "run_jax", "multiply", "values = twice(values)")


def check_pytorch(options):
    copied_bytes = check_python_launches(options, "run_torch", "elementwise_kernel", "values.mul_(2)")
    check_equal("bytes in and out", copied_bytes, (ARRAY_BYTES, ARRAY_BYTES))
    program = (options.python, PROGRAM_SOURCE, "run_torch_with_profiler")
    check_equal("kernels that the program's torch.profiler sees", record_run(*program), f"{LAUNCH_COUNT}\n")


def check_training(options):
    """A DistributedDataParallel training loop on two ranks."""
    torchrun = (options.python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    output, report = load_report(*torchrun, "--nproc-per-node=2", PROGRAM_SOURCE, "train_torch_model")
    check_equal("ranks, and those whose loss fell", (report["run"]["ranks"], output.count("True")), (2, 2))
    line = find_source_line("distributed.all_reduce(")
    rows = [(row["name"], row["calls"], row["bytes"]) for row in report["gpu"]["collectives"] if row["line"] == line]
    check_equal("all-reduce of the loss", rows, [("AllReduce", 2 * TRAINING_STEPS, 8 * TRAINING_STEPS)])
    all_reduce_count = sum(row["calls"] for row in report["gpu"]["collectives"] if row["name"] == "AllReduce")
    check_range("all-reduces per step and rank", all_reduce_count / (2 * TRAINING_STEPS), 2, 3)


def check_ceilings(options):
    machine = json.loads(run_command(HPCAUDIT, "machine", "--quick", "--json"))
    if not machine["gpus"]:
        raise CommandError(f"no GPU was measured: {machine['warnings']}")
    rates = {ceiling["name"]: ceiling["value"] for ceiling in machine["gpus"][0]["ceilings"]}
    print(f"       {machine['gpus'][0]['name']}:", ", ".join(f"{name} {value:,.0f}" for name, value in rates.items()))
    check_range("fp32_fma / fp64_fma", rates["fp32_fma"] / rates["fp64_fma"], 1.8, 70)
    torch_rates = map(float, run_command(options.python, PROGRAM_SOURCE, "measure_torch_rates").split())
    max_ratios = {"fp32_fma": 2, "memory_copy": 1.25, "host_to_device": 1.25}
    for (name, max_ratio), torch_rate in zip(max_ratios.items(), torch_rates, strict=True):
        check_range(f"{name} / PyTorch's rate", rates[name] / torch_rate, 0.9, max_ratio)


def run_alternating(round_count, **variants):
    """The first number that each variant prints. The order reverses each round, so that drift favours none."""
    order, values = list(variants), {name: [] for name in variants}
    for _ in range(round_count):
        for name in order:
            values[name].append(float(variants[name]().split()[0]))
        order.reverse()
    return {name: np.array(series) for name, series in values.items()}


def check_overhead(options):
    program = (build_scenarios(), "launches", 10_000, 100_000)
    check_equal("launches recorded", load_report(*program)[1]["gpu"]["kernels"][0]["calls"], 10_000)
    times_s = run_alternating(
        options.rounds, baseline=lambda: run_command(*program), profiled=lambda: record_run(*program)
    )
    ratio = estimate_paired_ratio(times_s["profiled"], times_s["baseline"])
    check_range(f"time ratio for kernels of 100 us (95% CI {ratio.low:.4f} to {ratio.high:.4f})", ratio.value, 0, 1.02)


def check_launch_cost(options):
    program = (options.python, PROGRAM_SOURCE, "time_torch_launches")
    # A run that measured nothing would look cheap.
    check_equal("Python function", load_report(*program)[1]["gpu"]["kernels"][0]["function"], "add_one")
    times_s = run_alternating(
        options.rounds,
        baseline=lambda: run_command(*program),
        hpcaudit=lambda: record_run(*program),
        torch_profiler=lambda: run_command(*program, "CPU", "CUDA"),
        torch_profiler_with_stack=lambda: run_command(*program, "CPU", "CUDA", "stack"),
    )
    baseline_s = times_s.pop("baseline")
    added_us = {name: statistics.median(values - baseline_s) * 1e6 for name, values in times_s.items()}
    costs = ", ".join(f"{name} {cost_us:.2f}" for name, cost_us in added_us.items())
    print(f"       microseconds added to a launch of {statistics.median(baseline_s) * 1e6:.2f}: {costs}")
    check_range("our cost / torch.profiler's", added_us["hpcaudit"] / added_us["torch_profiler"], -math.inf, 0.5)


def check_memory(_):
    peaks_bytes = []
    for count in (10**6, 10**7):
        report = load_report(build_scenarios(), "launches", count, 0)[1]
        gpu = report["gpu"]
        check_equal("launches recorded and dropped", (gpu["kernels"][0]["calls"], gpu["dropped_records"]), (count, 0))
        peaks_bytes.append(report["memory"]["peak_rank_bytes"])
    growth_mb = (peaks_bytes[1] - peaks_bytes[0]) / 1e6
    check_range("MB more for ten million launches than for one million", growth_mb, -math.inf, 16)


def main():
    parts = {
        name.removeprefix("check_"): function
        for name, function in globals().items()
        if name.startswith("check_") and function.__module__ == __name__ and function.__code__.co_argcount == 1
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=7, choices=range(3, 100), metavar="N")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has CuPy, JAX and PyTorch")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the last run of each part in DIR")
    options = parser.parse_args()
    keep_directory = options.keep and options.keep.resolve()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for name in options.only or parts:
            print(name, flush=True)
            start_s = time.monotonic()
            try:
                parts[name](options)
            except (CommandError, LookupError) as error:
                report_check(name, False, repr(error))
            print(f"       {time.monotonic() - start_s:.0f} s")
            if keep_directory and Path("run").exists():
                keep_directory.mkdir(parents=True, exist_ok=True)
                Path("run").move(keep_directory / name)
    print(f"{len(failures)} failed" if failures else "All passed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
