"""The probe as other builds make it: from an sdist, under UBSan, and for other architectures."""

import re
import sys
import zipfile
from pathlib import Path

from support.cli import run_command
from support.programs import MPICH, PROGRAMS, TWO_THREADS, build_program, get_row

import hpcaudit as package

ROOT = Path(__file__).parents[2]
BUILD = (sys.executable, "-m", "build", "--no-isolation")


def test_wheel_from_the_sdist_works_outside_the_checkout(tmp_path):
    run_command(*BUILD, "--outdir", tmp_path, ROOT, timeout=600)
    (wheel,) = tmp_path.glob("*-py3-none-manylinux_2_17_*.whl")
    site_directory = tmp_path / "site packages"
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site_directory, wheel)

    def run_installed_hpcaudit(*words):
        return run_command(
            sys.executable, "-m", "hpcaudit", *words, cwd=tmp_path, env={"PYTHONPATH": str(site_directory)}
        )

    assert run_installed_hpcaudit("include").stdout == f"{site_directory}/hpcaudit/include\n"
    assert (
        "uneven_work"
        in run_installed_hpcaudit("run", "--", *MPICH.launch(2, build_program("imbalance.c", mpi=MPICH))).stderr
    )
    needed = re.findall(
        r"NEEDED +(\S+)\.so", run_command("objdump", "-p", site_directory / "hpcaudit/_native/libhpcaudit.so").stdout
    )
    assert set(needed) <= {"libc", "libdl", "ld-linux-x86-64", "ld-linux-aarch64"}


def test_no_undefined_behaviour(tmp_path):
    flags = ("-Werror", "-O0", "-fsanitize=undefined", "-fno-sanitize-recover=all")
    run_command(sys.executable, ROOT / "src/hpcaudit/probe/build.py", tmp_path, *flags, env={"CC": "gcc"}, timeout=600)
    probe = tmp_path / "libhpcaudit.so"
    commands = [
        MPICH.launch(2, build_program("every_call.c", "-fno-optimize-sibling-calls", mpi=MPICH)),
        [build_program("openmp_cases.c", "-fopenmp", compiler="gcc"), "tasks"],
        [build_program("openmp_cases.c", "-fopenmp", compiler="clang"), "tasks"],
        [build_program("files.cpp")],
        [build_program("regions.c", "-no-pie", "-fno-pic"), "badly"],
        *([build_program("hostile.cpp"), mode] for mode in ("exceptions", "dlopen", "threads")),
    ]
    for index, command in enumerate(commands):
        run_directory = tmp_path / f"run-{index}"
        run_directory.mkdir()
        env = {
            "LD_PRELOAD": str(probe),
            "HPCAUDIT_OUTPUT": str(run_directory),
            "HPCAUDIT_SAMPLE_HZ": "5000",
            **TWO_THREADS,
        }
        assert run_command(*command, cwd=run_directory, env=env).stderr == ""
        assert any(run_directory.glob("*.rank"))


def test_aarch64_wheel_records_stacks_under_qemu(tmp_path):
    run_command(*BUILD, "--wheel", "--outdir", tmp_path, ROOT, env={"HPCAUDIT_TARGET_ARCH": "aarch64"}, timeout=600)
    (wheel,) = tmp_path.glob("*-manylinux_2_17_aarch64.whl")
    probe = zipfile.ZipFile(wheel).extract("hpcaudit/_native/libhpcaudit.so", tmp_path)
    program = tmp_path / "imbalance"
    zig = (sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.17")
    run_command(*zig, "-O2", "-g", "-fasynchronous-unwind-tables", PROGRAMS / "imbalance.c", "-o", program)
    settings = ("-E", f"LD_PRELOAD={probe}", "-E", f"HPCAUDIT_OUTPUT={tmp_path}")
    run_command("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", *settings, program)

    functions = package.load(tmp_path).functions
    assert get_row(functions, name="main")["total_s"] >= get_row(functions, name="uneven_work")["total_s"] > 0.02
