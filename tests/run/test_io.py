import random
import sys
from pathlib import Path

import pytest
from support.programs import build_program, find_marked_line, get_row, record_program

import hpcaudit


def get_bytes_by_file(report):
    return {Path(file["path"]).name: (file["read_bytes"], file["written_bytes"]) for file in report.io.files.to_dicts()}


@pytest.mark.parametrize("flags", [(), ("-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64")], ids=["plain", "fortified"])
def test_posix_stdio_and_streams(flags, tmp_path):
    report, _ = record_program(tmp_path, build_program("files.cpp", *flags))

    assert get_bytes_by_file(report) == {
        "posix.dat": (10000, 10100),
        "stdio.dat": (23007, 23007),
        "stream.dat": (50000, 50000),
    }
    assert (report.io.read_bytes, report.io.written_bytes) == (83007, 83107)
    posix = get_row(report.io.sites, line=find_marked_line("files.cpp", "posix write"))
    assert (posix["call"], posix["calls"], posix["written_bytes"]) == ("write", 10, 10000)
    assert report.io.sites.filter(line=find_marked_line("files.cpp", "stream write"))["written_bytes"].sum() == 50000
    assert get_row(report.io.sizes, call="write", min_bytes=512)["count"] == 10


@pytest.mark.parametrize("arguments", [(), ("threaded",)], ids=["single-threaded", "threaded"])
def test_every_character_is_moved_and_counted(arguments, tmp_path):
    contents = {"first": random.Random(1).randbytes(10_000), "second": random.Random(2).randbytes(70)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    report, finished = record_program(tmp_path, build_program("characters.c"), *arguments)

    assert int(finished.stdout) == sum(b"".join(contents.values()))
    assert {name: (tmp_path / f"{name}.copy").read_bytes() for name in contents} == contents
    assert get_bytes_by_file(report) == {
        "first": (10_000, 0),
        "first.copy": (0, 10_000),
        "second": (70, 0),
        "second.copy": (0, 70),
    }
    assert report.io.sites.filter(call="fgetc")["calls"].sum() == 10_070 + 2  # with the two that return EOF
    assert hpcaudit.load(tmp_path / "run", focus="second").io.written_bytes == 70


def test_fortran_including_the_flush_at_exit(tmp_path):
    report, _ = record_program(tmp_path, build_program("files.f90"))

    assert get_bytes_by_file(report) == {"field.dat": (0, 800000), "log.txt": (0, 5)}
    assert report.io.sites.filter(line=find_marked_line("files.f90", "field"))["written_bytes"].sum() == 800000
    assert [(region.name, region.calls, region.flags) for region in report.regions] == [("output", 1, [])]


def test_h5py_writer_matches_the_kernels_count(tmp_path):
    # The count for the whole process would include the probe's checkpoints.
    script = (
        "import h5py, numpy\n"
        "def read_written_bytes(): return int(open('/proc/thread-self/io').read().split()[3])\n"
        "initial_bytes = read_written_bytes()\n"
        "with h5py.File('out.h5', 'w') as file: file['field'] = numpy.ones(500_000)\n"
        "print(read_written_bytes() - initial_bytes)"
    )
    report, finished = record_program(tmp_path, sys.executable, "-B", "-c", script)

    assert get_bytes_by_file(report) == {"out.h5": (0, int(finished.stdout))}
    assert report.io.written_bytes >= 4_000_000


def test_files_past_the_limit_share_a_bucket(tmp_path):
    report, _ = record_program(tmp_path, build_program("files.cpp"), "many", 20000)

    assert report.io.written_bytes == 200000
    assert report.io.files.height <= 1024
    assert get_row(report.io.files, path="(other files)")["written_bytes"] == 10 * (20000 - report.io.files.height + 1)
