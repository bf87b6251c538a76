"""Every wrapper forwards to the symbol version that its caller was linked against."""

import functools
import re
from collections import defaultdict

import pytest
from support.cli import run_command
from support.probe import (
    GLIBC_2_17,
    GLIBC_2_28,
    HARM_PROGRAMS,
    PROBE_SOURCES,
    SYSTEM_GLIBC,
    assert_unharmed,
    for_each_glibc,
)
from support.programs import ONLY_X86, get_row, list_modes

import hpcaudit
from hpcaudit.native import get_native_path

VERSIONS = HARM_PROGRAMS / "versions.c"
ALL_GLIBC_VERSIONS = for_each_glibc(SYSTEM_GLIBC, GLIBC_2_28, GLIBC_2_17)


def read_exports(library):
    """(name, version or None, whether it is the default, address) of each function that `library` defines."""
    listing = run_command("nm", "--dynamic", "--defined-only", "--with-symbol-versions", library).stdout
    rows = re.findall(r"^(\w+) [TWi] (\w+)(?:(@@?)(\S+))?$", listing, re.MULTILINE)
    return [(name, version or None, separator != "@", address) for address, name, separator, version in rows]


@functools.cache
def read_definitions(glibc):
    """For each function of glibc and libgomp, its (library, version, is_default, address) tuples."""
    definitions = defaultdict(list)
    for name in ("libc.so.6", "libpthread.so.0", "libdl.so.2", "libgomp.so.1"):
        library = next(path for directory in glibc.library_directories if (path := directory / name).exists())
        for function, *details in read_exports(library):
            definitions[function].append((name, *details))
    return definitions


@functools.cache
def list_wrappers():
    """(name, version or None) of the probe's exports, without MPI's."""
    exports = read_exports(get_native_path("libhpcaudit.so"))
    return [(name, version) for name, version, _, _ in exports if version != "PROBE"]


@ALL_GLIBC_VERSIONS
def test_unversioned_wrappers_have_one_implementation(glibc):
    """Such a wrapper takes references of every version, so all versions in a library must be the same code."""
    definitions = read_definitions(glibc)
    checked = {name: definitions[name] for name, version in list_wrappers() if not version and name in definitions}
    ambiguous = [
        name
        for name, entries in checked.items()
        if len({(library, address) for library, _, _, address in entries}) > len({entry[0] for entry in entries})
    ]

    assert len(checked) > 150
    assert ambiguous == []


def test_functions_that_old_glibc_lacks_are_hidden_from_dlsym():
    newest, oldest = read_definitions(SYSTEM_GLIBC), read_definitions(GLIBC_2_17)

    assert [name for name, version in list_wrappers() if not version and name in newest and name not in oldest] == []


@ALL_GLIBC_VERSIONS
def test_current_version_of_every_wrapped_function_is_wrapped(glibc):
    wrappers, definitions = set(list_wrappers()), read_definitions(glibc)
    current = {(name, entry[1]) for name, _ in wrappers for entry in definitions.get(name, ()) if entry[2]}

    assert [entry for entry in current if entry not in wrappers and (entry[0], None) not in wrappers] == []


@ALL_GLIBC_VERSIONS
def test_own_lookup_agrees_with_dlvsym_for_every_wrapper(glibc):
    sources = ("-D_GNU_SOURCE", f"-I{PROBE_SOURCES}", PROBE_SOURCES / "loader" / "symbols.c")
    program = glibc.build_program(HARM_PROGRAMS / "print_symbols.c", *sources, "-Wl,--no-as-needed", "-lgomp", "-ldl")
    queries = [
        (f"{name} {version or '-'}", f"{library} {defined_version}")
        for name, version in list_wrappers()
        for library, defined_version, is_default, _ in read_definitions(glibc).get(name, ())
        if (defined_version == version if version else is_default)
    ]
    matches = run_command(program, input="\n".join(map(" ".join, queries))).stdout.splitlines()

    assert len(queries) > 150
    assert set(matches) == {wrapper for wrapper, _ in queries}


@ONLY_X86
@ALL_GLIBC_VERSIONS
@pytest.mark.parametrize("mode", list_modes(VERSIONS))
def test_old_and_current_versions_behave_as_without_the_probe(mode, glibc, tmp_path):
    run_directory = assert_unharmed(tmp_path, glibc.build_program(VERSIONS, "-fopenmp"), mode, timeout=20)

    if expected := {"nested-lock": ("omp_lock", 10), "condition": ("pthread_cond_wait", 1)}.get(mode):
        assert get_row(hpcaudit.load(run_directory).functions, name=expected[0])["calls"] == expected[1]


@ALL_GLIBC_VERSIONS
def test_fortran_nested_lock(glibc, tmp_path):
    assert_unharmed(tmp_path, glibc.build_program(HARM_PROGRAMS / "nested_lock.f90", "-fopenmp"), timeout=20)
